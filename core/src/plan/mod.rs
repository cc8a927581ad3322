//! Graphs of functions, and how they run.
//!
//! A [`Graph`] is pure structure. A [`Registry`] says what each node does, a [`Placement`] where it
//! runs, and a [`Memory`] what may be cached. A [`Plan`] is the decided shape of a run, as data.
//! Whoever runs it gives the [`Executor`] a [`Transport`] for each host, a [`Keeper`] and a
//! [`Watcher`].
//!
//! **Law:** for any graph, placement and cache contents, the result equals that of a plain
//! sequential walk.
//!
//! ```
//! use tidemill_core::plan::{RunOptions, node};
//! use tidemill_core::{Executor, Graph, Plan, Registry, Value};
//!
//! let graph = Graph::from(node("split") >> (node("left") | node("right")) >> node("join"));
//! let mut registry = Registry::new();
//! registry.insert("split", Ok).insert("right", Ok).insert("join", Ok);
//! registry.insert("left", |input: Value| Ok(Value::from(vec![input])));
//!
//! let output = Executor::inline().run(&Plan::new(&graph)?, &registry, 7.into(), RunOptions::default())?;
//! assert_eq!(output.get("left"), Some(&Value::from(vec![7.into()])));
//! assert_eq!(output.get("right"), Some(&7.into()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod board;
mod cache;
mod error;
mod executor;
mod flow;
mod graph;
mod host;
mod keeper;
mod links;
mod memory;
mod node;
mod placement;
mod pool;
mod print;
mod run;
mod shape;
mod slices;
mod transport;
mod watcher;

pub use error::{RunError, TransportError};
pub use executor::{Executor, RunOptions};
pub use flow::{Flow, node};
pub use graph::{Graph, GraphError, NodeId};
pub use host::Station;
pub use keeper::{Keeper, KeeperError, Key, Keys};
pub use memory::{Memory, NodeMemory};
pub use node::{Context, Node, NodeError, Registry};
pub use placement::{Host, Placement};
pub use shape::{Plan, Sequence, Step};
pub use transport::{Cargo, Outcome, Transport};
pub use watcher::{Fact, Watcher};

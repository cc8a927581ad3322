//! Graphs of functions, and how they run.
//!
//! A [`Graph`] is pure structure. A [`Plan`] is the decided shape of a run, as data. A
//! [`Registry`] says what each node does, and an [`Executor`] puts the two together.
//!
//! ```
//! use tidemill_core::{Executor, Graph, Plan, Registry, Value};
//!
//! let mut graph = Graph::new();
//! graph.chain(["wrap", "wrap again"]);
//! let mut registry = Registry::new();
//! for id in ["wrap", "wrap again"] {
//!     registry.insert(id, |input: Value| Ok(Value::from(vec![input])));
//! }
//! let output = Executor::inline().run(&Plan::new(&graph)?, &registry, 7.into(), None)?;
//! assert_eq!(output, Value::from(vec![Value::from(vec![7.into()])]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod executor;
mod graph;
mod node;
mod pool;
mod print;
mod shape;
mod watcher;

pub use executor::{Executor, RunError};
pub use graph::{Graph, GraphError, NodeId};
pub use node::{Context, Node, NodeError, Registry};
pub use shape::{Plan, Sequence, Step};
pub use watcher::{Fact, Watcher};

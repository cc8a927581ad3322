//! One link for everything that Tidemill's processes say to each other, and the
//! [`Transport`](tidemill_core::Transport) that runs plans over it.
//!
//! Both ends of a link prove that they hold the [`ClusterKey`], and a link that leaves the machine
//! is mutual TLS. Calls overlap on one connection, a large message holds up no small one, and
//! neither a call nor an idle connection has a thread. Whatever is malformed, oversized or
//! unproven closes its own link, with the reason in a `tracing` warning.
//!
//! ```
//! use std::sync::Arc;
//!
//! use tidemill_core::plan::{RunOptions, Station, node};
//! use tidemill_core::{Executor, Placement, Plan, Registry, Value};
//! use tidemill_transport_tcp::{ClusterKey, Config, TcpTransport, serve};
//!
//! let config = Config::new(ClusterKey::generate()?); // Between processes: `ClusterKey::load_default()`.
//! let mut registry = Registry::new();
//! registry.insert("wrap", |input: Value| Ok(Value::from(vec![input])));
//! let host = serve("127.0.0.1:0", &config, Station::new("far", registry))?;
//!
//! let plan = Plan::placed(&node("wrap").into(), Placement::new().on("far", ["wrap"]))?;
//! let options = RunOptions::default().transport("far", Arc::new(TcpTransport::new(host.address(), &config)));
//! let output = Executor::inline().run(&plan, &Registry::new(), 7.into(), options)?;
//! assert_eq!(output, Value::from(vec![7.into()]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod call;
mod client;
mod config;
mod error;
mod frames;
mod handshake;
mod key;
mod link;
mod reactor;
mod server;
mod socket;
mod tls;
mod transport;

pub use call::{Answer, Call};
pub use client::Client;
pub use config::Config;
pub use error::LinkError;
pub use key::ClusterKey;
pub use server::{Responder, Server, Service};
pub use transport::{TcpTransport, host_service, serve};

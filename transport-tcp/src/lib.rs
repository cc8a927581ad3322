#![doc = include_str!("../README.md")]
//!
//! [`Server`] and [`Client`] make plain calls, and [`TcpTransport`] is a
//! [`Transport`](tidemill_core::Transport). Whatever is malformed, oversized or unproven closes its own
//! link, with the reason in a `tracing` warning.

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
mod serving;
mod socket;
mod tls;
mod transport;

pub use call::{Answer, Call};
pub use client::Client;
pub use config::Config;
pub use error::LinkError;
pub use key::ClusterKey;
pub use server::{Server, Service};
pub use serving::Responder;
pub use tidemill_core;
pub use transport::{TcpTransport, host_service, serve};

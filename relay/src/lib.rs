#![doc = include_str!("../README.md")]
//!
//! An [`Outbox`] keeps a queue for each client, in memory or in a [`Journal`](tidemill_core::Journal). A
//! [`MessageRelay`] hands a queue's messages to a [`Listener`], within the process or over TCP.

mod background;
mod batch;
mod config;
mod error;
mod inbox;
mod journal;
mod listener;
mod outbox;
mod position;
mod protocol;
mod receipt;
mod relay;
mod set;
mod shared;
#[cfg(test)]
mod simulation;
#[cfg(feature = "tcp")]
mod tcp;
mod upstream;

pub use batch::MessageBatch;
pub use bytes::Bytes;
pub use config::Limits;
pub use error::{Closed, GetError, ListenerError, RelayError, SendError, WaitError};
pub use inbox::Inbox;
pub use listener::{Delivery, Listener, OnFailure};
pub use outbox::Outbox;
pub use position::{Epoch, Position, ReaderId};
pub use protocol::cursor::{NewReader, ReaderStatus};
pub use protocol::session::{Arrival, Gap};
pub use receipt::Receipt;
pub use relay::MessageRelay;
pub use set::RelaySet;
pub use tidemill_core;
pub use tidemill_core::wait::Cancel;
#[cfg(feature = "tcp")]
pub use tidemill_transport_tcp::{ClusterKey, Config, Server};
pub use upstream::Upstream;

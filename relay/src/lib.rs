//! Ordered, acknowledged delivery from a server to the clients that connect to it, without a broker.
//!
//! An [`Outbox`] keeps a queue for each client, in memory or in a
//! [`Journal`](tidemill_core::Journal). A [`MessageRelay`] hands a queue's messages to a
//! [`Listener`], within the process or over TCP. Under any losses, repeats, reconnections and crashes,
//! a listener that stores its watermark sees what was sent, in order and once, or an explicit [`Gap`].
//! A [`Receipt`] resolves only after its message was handled.
//!
//! ```
//! use std::time::Duration;
//!
//! use tidemill_relay::{Cancel, Delivery, MessageRelay, Outbox};
//!
//! let (outbox, stop) = (Outbox::default(), Cancel::default());
//! let mut relay = MessageRelay::new(&outbox, "billing", |delivery: Delivery<'_>| match delivery {
//!     Delivery::Message(_, order) => Ok(println!("billing {}", str::from_utf8(order)?)),
//!     other => Err(format!("{other:?}").into()),
//! });
//! std::thread::scope(|scope| {
//!     scope.spawn(|| relay.run(&stop));
//!     let receipt = outbox.send_message("billing", b"order 1")?;
//!     receipt.wait(Duration::from_secs(10))?;
//!     stop.cancel();
//!     Ok::<(), Box<dyn std::error::Error>>(())
//! })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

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
pub use tidemill_core::wait::Cancel;
#[cfg(feature = "tcp")]
pub use tidemill_transport_tcp::{ClusterKey, Config, Server};
pub use upstream::Upstream;

//! Jobs that find each other by name, without a broker: typed topics with progress, services, and
//! hosts of plans.
//!
//! A [`CoordinatorServer`] holds the names and nothing else. Each job has a [`Coordinator`], from
//! [`execute`] or [`Coordinator::connect`], and data goes straight from job to job.
//!
//! ```
//! use tidemill_catalog::{Coordinator, CoordinatorServer, Event, PublishOptions};
//! # use std::time::Duration;
//!
//! let server = CoordinatorServer::local()?; // Between processes: `JobOptions::new("shop")`.
//! let shop = Coordinator::connect(server.job("shop"))?;
//! let mut orders = shop.publisher::<u64, (String, u32)>("orders", PublishOptions::default())?;
//!
//! let billing = Coordinator::connect(server.job("billing"))?;
//! let mut subscription = billing.subscribe::<u64, (String, u32)>("orders", false)?;
//! orders.send(&0, &("tea".to_owned(), 2))?;
//! orders.advance_to(1)?;
//! while subscription.frontier().less_equal(&0) {
//!     if let Some(Event::Batch(batch)) = subscription.receive(Duration::from_secs(10))? {
//!         assert_eq!(batch.rows()?, [("tea".to_owned(), 2)]);
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod claim;
mod coordinator;
mod dataflow;
mod describe;
mod directory;
mod error;
mod host;
mod listing;
mod options;
mod protocol;
mod router;
mod server;
mod service;
mod team;
mod topic;

pub use coordinator::Coordinator;
pub use dataflow::{ExecuteError, Partition, execute};
pub use describe::{Description, TypeName, Undescribable};
pub use error::{CallError, CoordinatorError, PublicationError, SubscriptionError};
pub use host::{HostTransport, Service};
pub use listing::{Binding, Catalog, Kind, Publication};
pub use options::{Blocking, DEFAULT_ADDRESS, JobOptions};
pub use server::CoordinatorServer;
pub use service::{Client, Method, Methods, PendingCall, Reply};
pub use team::{Farewell, Member, Seat, Team, TeamError};
pub use tidemill_relay::{Epoch, Position};
pub use tidemill_transport_tcp::{ClusterKey, Config};
pub use topic::{
    AnyTime, Batch, Bookmark, Columns, Event, Json, Payload, PublishOptions, Publisher,
    RemoteTimestamp, Start, SubscribeOptions, Subscriber, Subscription, TopicStatus,
};

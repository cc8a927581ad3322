#![doc = include_str!("../README.md")]
//!
//! Each job has a [`Coordinator`], from [`execute`] or [`Coordinator::connect`]. A [`CoordinatorServer`]
//! is what they connect to.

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
pub use tidemill_core;
pub use tidemill_relay::{Epoch, Position};
pub use tidemill_transport_tcp::{ClusterKey, Config};
pub use timely;
pub use topic::{
    AnyTime, Batch, Bookmark, Columns, Event, Json, Payload, PublishOptions, Publisher,
    RemoteTimestamp, Start, SubscribeOptions, Subscriber, Subscription, TopicStatus,
};

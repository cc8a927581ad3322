//! Topics: batches of data at times, and the frontier that says which times are complete.
//!
//! A topic is one queue of the relay, with a reader for each subscriber. No record arrives at a time
//! that the subscriber's frontier has passed, and each passed time from its start on is complete.
//!
//! A subscriber that joins late is told the greatest times that were sent before, and passes over all
//! times up to those. A durable topic holds a time's data until its frontier has passed, and then
//! commits both as one, so that a publisher that replays its input sends nothing twice.

mod batch;
mod control;
mod hosting;
mod member;
mod message;
mod options;
mod payload;
mod publisher;
mod sending;
mod subscription;

pub use batch::Batch;
pub use control::Subscriber;
pub use options::{Bookmark, PublishOptions, SubscribeOptions};
pub use payload::{AnyTime, Columns, Json, Payload, RemoteTimestamp};
pub use publisher::Publisher;
pub(crate) use sending::Topic;
pub use subscription::{Event, Start, Subscription, TopicStatus};

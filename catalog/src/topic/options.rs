//! How to publish, and how to subscribe.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidemill_core::Journal;
use tidemill_core::journal::JournalError;
use tidemill_relay::Position;

use crate::Blocking;

type Open = dyn Fn(&str) -> Result<Box<dyn Journal>, JournalError> + Send + Sync;

/// How a topic is kept.
#[derive(Clone)]
#[non_exhaustive]
pub struct PublishOptions {
    pub(super) journal: Option<Arc<Open>>,
    /// All is kept until so many named subscribers have come. The default is none.
    pub readers: usize,
    /// How much a durable topic keeps, before it is full. The default is 10 GiB. Any topic keeps up
    /// to 16 MiB in memory.
    pub retain_bytes: u64,
    /// How long a call waits while the topic is full. A dataflow then warns, and waits on. The
    /// default is a minute.
    pub patience: Duration,
    /// Whether a subscriber that has used up that patience is cut off, with an error at its end.
    pub cuts_off: bool,
    /// How long a dataflow's topic waits at its end for its subscribers. The default is 30 s.
    pub drain_max: Duration,
    /// How long a subscriber without a name may be gone. The default is 10 s.
    pub grace: Duration,
    /// Text for subscribers, which they find in [`TopicStatus::about`](super::TopicStatus::about).
    pub about: String,
}

impl Default for PublishOptions {
    fn default() -> Self {
        PublishOptions {
            journal: None,
            readers: 0,
            retain_bytes: 10 << 30,
            patience: Duration::from_secs(60),
            cuts_off: false,
            drain_max: Duration::from_secs(30),
            grace: Duration::from_secs(10),
            about: String::new(),
        }
    }
}

impl PublishOptions {
    /// A topic that survives its publisher's crash, in the journal that `open` gives for its name.
    pub fn durable<J: Journal + 'static>(
        open: impl Fn(&str) -> Result<J, JournalError> + Send + Sync + 'static,
    ) -> PublishOptions {
        let open = move |topic: &str| open(topic).map(|journal| Box::new(journal) as _);
        PublishOptions { journal: Some(Arc::new(open)), ..PublishOptions::default() }
    }
}

/// Where a subscription stands in each of its topics. Store it with the effects of what was read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark(pub BTreeMap<String, Position>);

/// How to subscribe. `true`, `false` and a `Duration` convert to it, as to [`Blocking`].
#[derive(Clone, Debug, Default)]
pub struct SubscribeOptions {
    pub(super) blocking: Blocking,
    pub(super) name: Option<String>,
    pub(super) bookmark: Bookmark,
    pub(super) from_now: bool,
    pub(super) each_alone: bool,
}

impl SubscribeOptions {
    /// A subscriber without a name, which waits for the topic if it is `blocking`.
    pub fn new(blocking: impl Into<Blocking>) -> SubscribeOptions {
        SubscribeOptions { blocking: blocking.into(), ..SubscribeOptions::default() }
    }

    /// The publisher keeps all that this subscriber has not [acknowledged](super::Subscription::acknowledge),
    /// until it is forgotten. On a durable topic, it first starts at the oldest time that is kept whole.
    pub fn named(self, name: &str) -> SubscribeOptions {
        SubscribeOptions { name: Some(name.to_owned()), ..self }
    }

    /// A named subscriber resumes here, and not where it last acknowledged.
    pub fn resuming(self, bookmark: Bookmark) -> SubscribeOptions {
        SubscribeOptions { bookmark, ..self }
    }

    /// Each topic of a group starts where it would alone: for topics whose times are unrelated.
    pub fn each_alone(self) -> SubscribeOptions {
        SubscribeOptions { each_alone: true, ..self }
    }

    /// Lets a subscription that lacks the topic's history become a timely stream.
    pub fn from_now(self) -> SubscribeOptions {
        SubscribeOptions { from_now: true, ..self }
    }
}

impl From<bool> for SubscribeOptions {
    fn from(blocking: bool) -> Self {
        SubscribeOptions::new(blocking)
    }
}

impl From<Duration> for SubscribeOptions {
    fn from(timeout: Duration) -> Self {
        SubscribeOptions::new(timeout)
    }
}

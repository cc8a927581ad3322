//! What a run tells its caller as it goes.

use std::time::Duration;

use super::NodeId;

/// Something that happened in a run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fact {
    /// A node gave its output.
    Ran {
        /// Which.
        node: NodeId,
        /// How long it took.
        elapsed: Duration,
    },
    /// A node failed or panicked.
    Failed {
        /// Which.
        node: NodeId,
        /// Why.
        reason: String,
    },
    /// The run is over. No fact follows.
    Finished {
        /// Whether it has a result.
        succeeded: bool,
    },
}

/// Hears each [`Fact`] of one run as it happens, on whichever thread. Closures are watchers.
pub trait Watcher: Send + Sync {
    /// Takes note of `fact`.
    fn hear(&self, fact: &Fact);
}

impl<F: Fn(&Fact) + Send + Sync> Watcher for F {
    fn hear(&self, fact: &Fact) {
        self(fact);
    }
}

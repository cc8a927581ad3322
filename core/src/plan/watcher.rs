//! What a run tells its caller as it goes.

use std::time::Duration;

use super::{Host, NodeId};

/// Something that happened in a run. Of a mapped node, `items` says to how many items.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Fact {
    /// A node gave its output.
    Ran {
        /// Which.
        node: NodeId,
        /// On how many items it was called.
        items: Option<usize>,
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
    /// A node's output came from the keeper.
    Recalled {
        /// Which.
        node: NodeId,
        /// How many items did.
        items: Option<usize>,
    },
    /// A node's output went to the keeper.
    Kept {
        /// Which.
        node: NodeId,
        /// How many items did.
        items: Option<usize>,
    },
    /// The keeper failed, and the run goes on without it.
    KeeperFailed {
        /// For which node.
        node: NodeId,
        /// Why.
        reason: String,
    },
    /// A node was not needed, because it only fed what was recalled.
    Skipped {
        /// Which.
        node: NodeId,
    },
    /// A slice left for a host.
    Left {
        /// Which host.
        host: Host,
        /// The slice's nodes.
        nodes: Vec<NodeId>,
    },
    /// The run, or a host's part in it, is over.
    Finished {
        /// Whether it has a result.
        succeeded: bool,
    },
}

/// Hears each [`Fact`] of one run as it happens, on whichever thread. Closures are watchers.
pub trait Watcher: Send + Sync {
    /// Takes note of `fact`, which happened on `host` unless it happened here.
    fn hear(&self, fact: &Fact, host: Option<&Host>);
}

impl<F: Fn(&Fact, Option<&Host>) + Send + Sync> Watcher for F {
    fn hear(&self, fact: &Fact, host: Option<&Host>) {
        self(fact, host);
    }
}

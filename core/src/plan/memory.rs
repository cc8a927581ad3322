//! What is known of each node, which decides what can be cached.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::NodeId;
use crate::Value;

/// What is known of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct NodeMemory {
    /// What it is. Change this when its code does something else.
    pub identity: Arc<str>,
    /// What it was built with. The node gets this from its [`Context`](super::Context).
    pub arguments: Value,
    /// The digest of its state if that is frozen, so that the same input gives the same output.
    pub state: Option<Arc<str>>,
    /// Whether its output is kept.
    pub kept: bool,
    /// Whether it is called on each item of a list, and gives the list of its outputs.
    pub mapped: bool,
}

impl NodeMemory {
    /// A node whose state is frozen at `digest`, which may be empty if it has none.
    pub fn frozen(identity: &str, digest: &str) -> NodeMemory {
        NodeMemory {
            identity: identity.into(),
            state: Some(digest.into()),
            ..NodeMemory::default()
        }
    }

    /// Built with `arguments`.
    pub fn with(self, arguments: impl Into<Value>) -> NodeMemory {
        NodeMemory { arguments: arguments.into(), ..self }
    }

    /// With its output kept.
    pub fn kept(self) -> NodeMemory {
        NodeMemory { kept: true, ..self }
    }

    /// Called item by item.
    pub fn mapped(self) -> NodeMemory {
        NodeMemory { mapped: true, ..self }
    }
}

/// What is known of each node. One that is not mentioned is not frozen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Memory(pub(super) BTreeMap<NodeId, NodeMemory>);

impl Memory {
    /// Nothing is known.
    pub fn new() -> Memory {
        Memory::default()
    }

    /// Says what is known of `node`, in place of anything said before.
    pub fn insert(&mut self, node: impl Into<NodeId>, memory: NodeMemory) -> &mut Memory {
        self.0.insert(node.into(), memory);
        self
    }

    /// What is known of `node`.
    pub fn get(&self, node: &str) -> Option<&NodeMemory> {
        self.0.get(node)
    }
}

//! What a node does.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Memory, NodeId, Placement};
use crate::Value;
use crate::wait::Cancel;

/// Why a node failed.
pub type NodeError = Box<dyn std::error::Error + Send + Sync>;

/// A function from value to value. Closures of one argument are nodes.
///
/// A root gets the graph's input, a node with one producer gets its output, and a node with
/// several gets a map keyed by producer.
pub trait Node: Send + Sync {
    /// Computes the node's output.
    fn call(&self, input: Value, context: &Context<'_>) -> Result<Value, NodeError>;
}

impl<F: Fn(Value) -> Result<Value, NodeError> + Send + Sync> Node for F {
    fn call(&self, input: Value, _: &Context<'_>) -> Result<Value, NodeError> {
        self(input)
    }
}

/// What a node may know of the run that calls it.
#[derive(Debug)]
pub struct Context<'a> {
    pub(super) node: &'a NodeId,
    pub(super) cancel: &'a Cancel,
    pub(super) placement: &'a Placement,
    pub(super) memory: Option<&'a Memory>,
}

impl Context<'_> {
    /// Whether the run has ended, so that a long node may as well stop.
    pub fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled()
    }

    /// The device that the node was placed on.
    pub fn device(&self) -> Option<&str> {
        self.placement.device_of(self.node)
    }

    /// What the run's [`Memory`] says that the node was built with, or null.
    pub fn arguments(&self) -> &Value {
        self.memory
            .and_then(|memory| memory.get(self.node))
            .map_or(&Value::Null, |node| &node.arguments)
    }
}

/// The implementation of each node id.
#[derive(Clone, Default)]
pub struct Registry(HashMap<NodeId, Arc<dyn Node>>);

impl Registry {
    /// A registry without nodes.
    pub fn new() -> Registry {
        Registry::default()
    }

    /// Makes `node` the implementation of `id`, in place of any other.
    pub fn insert(&mut self, id: impl Into<NodeId>, node: impl Node + 'static) -> &mut Registry {
        self.0.insert(id.into(), Arc::new(node));
        self
    }

    /// As [`insert`](Self::insert), for a closure that also takes its [`Context`].
    pub fn insert_with_context(
        &mut self,
        id: impl Into<NodeId>,
        node: impl Fn(Value, &Context<'_>) -> Result<Value, NodeError> + Send + Sync + 'static,
    ) -> &mut Registry {
        struct WithContext<F>(F);
        impl<F: Fn(Value, &Context<'_>) -> Result<Value, NodeError> + Send + Sync> Node for WithContext<F> {
            fn call(&self, input: Value, context: &Context<'_>) -> Result<Value, NodeError> {
                self.0(input, context)
            }
        }
        self.insert(id, WithContext(node))
    }

    /// The implementation of `id`.
    pub fn get(&self, id: &str) -> Option<&Arc<dyn Node>> {
        self.0.get(id)
    }
}

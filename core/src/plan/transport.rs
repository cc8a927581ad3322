//! How a slice of a plan gets to another host, and what comes back.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Keys, Memory, NodeId, Placement, Plan, TransportError, Watcher};
use crate::Value;
use crate::wait::Cancel;

/// A way to one host. [`laws::check_transport`](crate::laws::check_transport) tests one.
pub trait Transport: Send + Sync {
    /// Has the host run `plan`, and tells `watcher` its facts as they happen.
    fn dispatch(
        &self,
        plan: &Plan,
        cargo: Cargo,
        watcher: Option<Arc<dyn Watcher>>,
    ) -> Result<Outcome, TransportError>;
}

/// What goes with a slice. Code never does.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Cargo {
    /// The graph's input, if the slice has a root; else null.
    pub input: Value,
    /// The outputs that the slice reads and does not make. Its plan has a step for each.
    pub known: BTreeMap<NodeId, Value>,
    /// Their keys, as far as the sender has them.
    pub keys: BTreeMap<NodeId, Keys>,
    /// The nodes whose outputs are to come back. The last gives [`Outcome::last`].
    pub wanted: Vec<NodeId>,
    /// Where the slice's nodes run.
    pub placement: Placement,
    /// What is known of them.
    pub memory: Memory,
    /// Calls the dispatch off.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub cancel: Cancel,
}

impl Cargo {
    /// An error unless all of it can leave this process.
    pub fn check_travels(&self) -> Result<(), TransportError> {
        let known = self.known.iter().map(|(node, value)| ("the output of", &**node, value));
        let arguments = self
            .memory
            .0
            .iter()
            .map(|(node, memory)| ("the arguments of", &**node, &memory.arguments));
        let stuck = known
            .chain(arguments)
            .chain([("the input of", "the graph", &self.input)])
            .find(|part| !part.2.travels());
        stuck.map_or(Ok(()), |(what, whose, _)| {
            Err(TransportError::CannotTravel(format!("{what} {whose}")))
        })
    }
}

/// What comes back from a slice.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Outcome {
    /// The output of the last node that was wanted.
    pub last: Value,
    /// The outputs of the others.
    pub produced: BTreeMap<NodeId, Value>,
    /// The keys of all those, as far as the host has them.
    pub keys: BTreeMap<NodeId, Keys>,
}

impl Outcome {
    /// Without the `produced` values that cannot travel, which may never be missed. A `last` that
    /// cannot is an error.
    pub fn travelling(mut self) -> Result<Outcome, TransportError> {
        self.produced.retain(|_, value| value.travels());
        self.last
            .travels()
            .then_some(self)
            .ok_or_else(|| TransportError::CannotTravel("the slice's last output".to_owned()))
    }
}

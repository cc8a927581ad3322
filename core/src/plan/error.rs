//! Why a run or a dispatch has no result.

use std::fmt;

use super::{Host, NodeError, NodeId};

/// Why a run has no result.
#[derive(Debug)]
#[non_exhaustive]
pub enum RunError {
    /// The registry has no such node. Nothing ran.
    Unknown(NodeId),
    /// The plan uses a host for which no transport was given. Nothing ran.
    NoTransport(Host),
    /// A node's output is to be kept, but it depends on a node that is not frozen. Nothing ran.
    NotFrozen {
        /// The one to be kept.
        kept: NodeId,
        /// The one that may give another output next time.
        unfrozen: NodeId,
    },
    /// A node failed or panicked.
    Failed {
        /// Which.
        node: NodeId,
        /// Where, unless it was here.
        host: Option<Host>,
        /// Why.
        cause: NodeError,
    },
    /// A node's output cannot travel, and a node elsewhere reads it.
    Lost {
        /// The node that made it.
        producer: NodeId,
        /// The node that reads it.
        reader: NodeId,
    },
    /// A slice did not come back.
    Transport {
        /// From where.
        host: Host,
        /// Why.
        cause: TransportError,
    },
    /// The run was cancelled.
    Cancelled,
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            RunError::Unknown(node) => write!(f, "the registry has no node {node:?}"),
            RunError::NoTransport(host) => write!(f, "no transport was given for host {host:?}"),
            RunError::NotFrozen { kept, unfrozen } => {
                write!(f, "{kept:?} cannot be kept, because {unfrozen:?} is not frozen")
            }
            RunError::Failed { node, host: None, cause } => {
                write!(f, "node {node:?} failed: {cause}")
            }
            RunError::Failed { node, host: Some(host), cause } => {
                write!(f, "node {node:?} failed on host {host:?}: {cause}")
            }
            RunError::Lost { producer, reader } => write!(
                f,
                "the output of {producer:?} cannot leave its process, and {reader:?} runs elsewhere"
            ),
            RunError::Transport { host, cause } => write!(f, "host {host:?}: {cause}"),
            RunError::Cancelled => f.write_str("the run was cancelled"),
        }
    }
}

impl std::error::Error for RunError {}

/// Why a dispatch has no outcome.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum TransportError {
    /// The host was not reached. Nothing ran.
    Unreachable(String),
    /// The host would not run the slice. Nothing ran.
    Refused(String),
    /// The host was lost after the slice was sent. It may have run.
    Interrupted(String),
    /// The slice's input or its last output cannot travel.
    CannotTravel(String),
    /// A node failed or panicked.
    Failed {
        /// Which.
        node: NodeId,
        /// The host to which it was passed on, if it was.
        host: Option<Host>,
        /// Why.
        reason: String,
    },
    /// As [`RunError::Lost`], for a producer and a reader within the slice.
    Lost(NodeId, NodeId),
    /// The deadline passed.
    TimedOut,
    /// The dispatch was cancelled.
    Cancelled,
}

impl fmt::Display for TransportError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            TransportError::Unreachable(why) => write!(f, "unreachable: {why}"),
            TransportError::Refused(why) => write!(f, "refused: {why}"),
            TransportError::Interrupted(why) => {
                write!(f, "lost during a dispatch, which may have run: {why}")
            }
            TransportError::CannotTravel(what) => write!(f, "{what} cannot travel"),
            TransportError::Failed { node, reason, .. } => {
                write!(f, "node {node:?} failed: {reason}")
            }
            TransportError::Lost(producer, reader) => {
                write!(f, "the output of {producer:?} cannot reach {reader:?}")
            }
            TransportError::TimedOut => f.write_str("the deadline passed"),
            TransportError::Cancelled => f.write_str("cancelled"),
        }
    }
}

impl std::error::Error for TransportError {}

impl RunError {
    /// What a dispatch to `host` means for the run that made it.
    pub(super) fn from_host(host: &Host, error: TransportError) -> RunError {
        match error {
            TransportError::Failed { node, host: third, reason } => {
                RunError::Failed { node, host: third.or(Some(host.clone())), cause: reason.into() }
            }
            TransportError::Lost(producer, reader) => RunError::Lost { producer, reader },
            TransportError::Cancelled => RunError::Cancelled,
            cause => RunError::Transport { host: host.clone(), cause },
        }
    }
}

impl From<RunError> for TransportError {
    /// What a host's run means for whoever dispatched it.
    fn from(error: RunError) -> TransportError {
        match error {
            RunError::Failed { node, host, cause } => {
                TransportError::Failed { node, host, reason: cause.to_string() }
            }
            RunError::Lost { producer, reader } => TransportError::Lost(producer, reader),
            RunError::Cancelled => TransportError::Cancelled,
            RunError::Transport { .. } => TransportError::Interrupted(error.to_string()),
            RunError::Unknown(_) | RunError::NoTransport(_) | RunError::NotFrozen { .. } => {
                TransportError::Refused(error.to_string())
            }
        }
    }
}

//! Which node feeds which. Knows nothing of what nodes do or where they run.

use std::fmt;
use std::sync::Arc;

/// A node's name.
pub type NodeId = Arc<str>;

/// Nodes and the edges between them. Mistakes are reported when it is planned.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Graph {
    pub(super) nodes: Vec<NodeId>,
    pub(super) edges: Vec<(NodeId, NodeId)>,
}

impl Graph {
    /// A graph without nodes.
    pub fn new() -> Graph {
        Graph::default()
    }

    /// Adds a node. Adding it again changes nothing.
    pub fn node(&mut self, id: impl Into<NodeId>) -> &mut Graph {
        self.nodes.push(id.into());
        self
    }

    /// Feeds `from`'s output to `to`. Adding it again changes nothing.
    pub fn edge(&mut self, from: impl Into<NodeId>, to: impl Into<NodeId>) -> &mut Graph {
        self.edges.push((from.into(), to.into()));
        self
    }

    /// Adds nodes, each feeding the next.
    pub fn chain(&mut self, ids: impl IntoIterator<Item = impl Into<NodeId>>) -> &mut Graph {
        let first = self.nodes.len();
        self.nodes.extend(ids.into_iter().map(Into::into));
        let pairs = self.nodes[first..].windows(2);
        self.edges.extend(pairs.map(|pair| (pair[0].clone(), pair[1].clone())));
        self
    }
}

/// Why a graph has no plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GraphError {
    /// It has no nodes.
    Empty,
    /// An edge or the placement names a node that was never added.
    UnknownNode(NodeId),
    /// Each of these nodes feeds the next, and the last feeds the first.
    Cycle(Vec<NodeId>),
    /// The gateways on the way to this host go in a circle.
    GatewayCycle(super::Host),
}

impl fmt::Display for GraphError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            GraphError::Empty => f.write_str("the graph has no nodes"),
            GraphError::UnknownNode(id) => write!(f, "the graph has no node {id:?}"),
            GraphError::GatewayCycle(host) => write!(f, "the gateways to {host:?} go in a circle"),
            GraphError::Cycle(ids) => write!(f, "the graph has a cycle: {}", ids.join(" → ")),
        }
    }
}

impl std::error::Error for GraphError {}

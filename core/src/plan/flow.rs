//! Graphs as expressions: `a >> (b | c) >> d`.

use std::ops::{BitOr, Shr};

use super::{Graph, NodeId};

/// Part of a graph, with the nodes at which it starts and ends.
///
/// `a >> b` feeds every end of `a` to every start of `b`, and `a | b` puts them side by side. A
/// name that appears twice is one node.
#[derive(Clone, Debug)]
pub struct Flow {
    graph: Graph,
    starts: Vec<NodeId>,
    ends: Vec<NodeId>,
}

/// A flow of one node.
pub fn node(id: impl Into<NodeId>) -> Flow {
    let id = id.into();
    Flow {
        graph: Graph { nodes: vec![id.clone()], edges: Vec::new() },
        starts: vec![id.clone()],
        ends: vec![id],
    }
}

impl From<&str> for Flow {
    fn from(id: &str) -> Flow {
        node(id)
    }
}

impl From<Flow> for Graph {
    fn from(flow: Flow) -> Graph {
        flow.graph
    }
}

impl Flow {
    fn absorb(&mut self, other: Graph) {
        self.graph.nodes.extend(other.nodes);
        self.graph.edges.extend(other.edges);
    }
}

impl<F: Into<Flow>> Shr<F> for Flow {
    type Output = Flow;

    fn shr(mut self, next: F) -> Flow {
        let Flow { graph, starts, ends } = next.into();
        self.absorb(graph);
        for from in std::mem::replace(&mut self.ends, ends) {
            self.graph.edges.extend(starts.iter().map(|to| (from.clone(), to.clone())));
        }
        self
    }
}

impl<F: Into<Flow>> BitOr<F> for Flow {
    type Output = Flow;

    fn bitor(mut self, other: F) -> Flow {
        let Flow { graph, starts, ends } = other.into();
        self.absorb(graph);
        self.starts.extend(starts);
        self.ends.extend(ends);
        self
    }
}

//! Decides the shape of a run, in near-linear time and without recursion.

use std::ops::Range;
use std::sync::Arc;

use super::links::{Links, Lists};
use super::{Graph, GraphError, Host, NodeId, Placement, slices};

/// The shape of a run: steps, strung into sequences, which fall into concurrent waves.
///
/// A sequence waits for its own producers only, never for the rest of their wave, so every graph
/// keeps its parallelism. A plan prints as text, and [`to_dot`](Self::to_dot) gives Graphviz.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan(Arc<Shape>);

#[derive(Debug, PartialEq, Eq)]
struct Shape {
    steps: Vec<Step>,
    sequences: Vec<Sequence>,
    placement: Placement,
}

/// One call of a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// The node.
    pub node: NodeId,
    /// The steps whose outputs it takes. All come earlier in the plan.
    pub inputs: Vec<usize>,
}

/// Steps that start as one: here, a chain in which each is the only reader of the one before; on
/// another host, a slice of any shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sequence {
    /// Its steps.
    pub steps: Range<usize>,
    /// The host to which it is sent, if it is a slice.
    pub host: Option<Host>,
    /// The sequences that wait for it.
    pub readers: Vec<usize>,
    /// The length of the longest path of sequences that leads to it.
    pub wave: usize,
}

impl Plan {
    /// Plans `graph` to run here.
    pub fn new(graph: &Graph) -> Result<Plan, GraphError> {
        Plan::placed(graph, &Placement::default())
    }

    /// Plans `graph` to run where `placement` says.
    pub fn placed(graph: &Graph, placement: &Placement) -> Result<Plan, GraphError> {
        Plan::seen_from(None, graph, placement)
    }

    pub(super) fn seen_from(
        here: Option<&Host>,
        graph: &Graph,
        placement: &Placement,
    ) -> Result<Plan, GraphError> {
        let links = Links::new(graph, placement.nodes())?;
        let hop = |id: &&NodeId| {
            placement.next_hop(id, here).map_err(|host| GraphError::GatewayCycle(host.clone()))
        };
        let hosts = links.ids.iter().map(hop).collect::<Result<Vec<_>, _>>()?;
        let (count, units) = (hosts.len(), slices::units(&links, &hosts));
        let members = Lists::new(count, links.order.iter().map(|&node| (units[node], node)));

        // By unit: the edges into it from units that are not planned yet, its wave and its sequence.
        let (mut waiting, mut waves, mut sequence_of) =
            (vec![0; count], vec![0; count], vec![0; count]);
        for node in 0..count {
            waiting[units[node]] +=
                links.inputs.of(node).iter().filter(|&&input| units[input] != units[node]).count();
        }
        let mut queue: Vec<usize> =
            (0..count).filter(|&unit| units[unit] == unit && waiting[unit] == 0).collect();
        let (mut steps, mut sequences, mut step_of) =
            (Vec::with_capacity(count), Vec::<Sequence>::new(), vec![0; count]);
        while let Some(&unit) = queue.get(sequences.len()) {
            let (index, first) = (sequences.len(), steps.len());
            sequence_of[unit] = index;
            for &node in members.of(unit) {
                step_of[node] = steps.len();
                steps.push(Step {
                    node: links.ids[node].clone(),
                    inputs: links.inputs.of(node).iter().map(|&input| step_of[input]).collect(),
                });
                for &input in links.inputs.of(node).iter().filter(|&&input| units[input] != unit) {
                    let readers = &mut sequences[sequence_of[units[input]]].readers;
                    readers.extend((readers.last() != Some(&index)).then_some(index));
                }
                for reader in links
                    .readers
                    .of(node)
                    .iter()
                    .map(|&reader| units[reader])
                    .filter(|&reader| reader != unit)
                {
                    waves[reader] = waves[reader].max(waves[unit] + 1);
                    waiting[reader] -= 1;
                    queue.extend((waiting[reader] == 0).then_some(reader));
                }
            }
            sequences.push(Sequence {
                steps: first..steps.len(),
                host: hosts[unit].cloned(),
                readers: Vec::new(),
                wave: waves[unit],
            });
        }
        Ok(Plan(Arc::new(Shape { steps, sequences, placement: placement.clone() })))
    }

    /// The steps, producers before readers.
    pub fn steps(&self) -> &[Step] {
        &self.0.steps
    }

    /// The sequences, wave by wave.
    pub fn sequences(&self) -> &[Sequence] {
        &self.0.sequences
    }

    /// The sequences of each wave. Those of one wave can run at the same time.
    pub fn waves(&self) -> impl Iterator<Item = &[Sequence]> {
        self.sequences().chunk_by(|a, b| a.wave == b.wave)
    }

    /// The placement that it was made for.
    pub fn placement(&self) -> &Placement {
        &self.0.placement
    }

    /// The graph that it was made from, which is the form in which it travels.
    pub fn graph(&self) -> Graph {
        let (mut graph, steps) = (Graph::new(), self.steps());
        for Step { node, inputs } in steps {
            graph.node(node.clone());
            graph
                .edges
                .extend(inputs.iter().map(|&input| (steps[input].node.clone(), node.clone())));
        }
        graph
    }
}

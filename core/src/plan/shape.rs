//! Decides the shape of a run, in near-linear time and without recursion.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::{Graph, GraphError, NodeId};

/// The shape of a run: steps, strung into sequences, which fall into concurrent waves.
///
/// A sequence waits for its own producers only, never for the rest of their wave, so every graph
/// keeps its parallelism. A plan prints as text, and [`to_dot`](Self::to_dot) gives Graphviz.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    steps: Arc<[Step]>,
    sequences: Arc<[Sequence]>,
}

/// One call of a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// The node.
    pub node: NodeId,
    /// The steps whose outputs it takes. All come earlier in the plan.
    pub inputs: Vec<usize>,
}

/// Steps that run one after another, each the only reader of the one before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sequence {
    /// Its steps.
    pub steps: Range<usize>,
    /// The sequences whose last outputs its first step takes.
    pub producers: Vec<usize>,
    /// The sequences that take its last output.
    pub readers: Vec<usize>,
    /// The length of the longest path of sequences that leads to it.
    pub wave: usize,
}

impl Plan {
    /// Plans `graph`.
    pub fn new(graph: &Graph) -> Result<Plan, GraphError> {
        let links = Links::new(graph)?;
        let count = links.ids.len();
        let mut waiting: Vec<usize> = links.inputs.iter().map(Vec::len).collect();
        let mut heads: Vec<usize> = (0..count).filter(|&node| waiting[node] == 0).collect();
        // For each planned node, its step and its sequence.
        let mut placed = vec![(0, 0); count];
        let (mut steps, mut sequences) = (Vec::with_capacity(count), Vec::<Sequence>::new());
        while let Some(&head) = heads.get(sequences.len()) {
            let (index, first) = (sequences.len(), steps.len());
            let mut node = head;
            loop {
                placed[node] = (steps.len(), index);
                let inputs = links.inputs[node].iter().map(|&input| placed[input].0).collect();
                steps.push(Step { node: links.ids[node].clone(), inputs });
                match links.readers[node][..] {
                    [only] if links.inputs[only].len() == 1 => node = only,
                    _ => break,
                }
                waiting[node] = 0;
            }
            for &reader in &links.readers[node] {
                waiting[reader] -= 1;
                heads.extend((waiting[reader] == 0).then_some(reader));
            }
            let producers: Vec<_> = links.inputs[head].iter().map(|&n| placed[n].1).collect();
            producers.iter().for_each(|&producer| sequences[producer].readers.push(index));
            let wave = producers.iter().map(|&p| sequences[p].wave + 1).max().unwrap_or(0);
            sequences.push(Sequence {
                steps: first..steps.len(),
                producers,
                readers: vec![],
                wave,
            });
        }
        match waiting.iter().position(|&inputs| inputs > 0) {
            Some(stuck) => Err(GraphError::Cycle(links.cycle_above(stuck, &waiting))),
            None => Ok(Plan { steps: steps.into(), sequences: sequences.into() }),
        }
    }

    /// The steps, producers before readers.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The sequences, wave by wave.
    pub fn sequences(&self) -> &[Sequence] {
        &self.sequences
    }

    /// The sequences of each wave. Those of one wave can run at the same time.
    pub fn waves(&self) -> impl Iterator<Item = &[Sequence]> {
        self.sequences.chunk_by(|a, b| a.wave == b.wave)
    }
}

/// A graph by node number, without repeats.
struct Links<'a> {
    ids: Vec<&'a NodeId>,
    inputs: Vec<Vec<usize>>,
    readers: Vec<Vec<usize>>,
}

impl<'a> Links<'a> {
    fn new(graph: &'a Graph) -> Result<Self, GraphError> {
        let (mut ids, mut numbers) = (Vec::new(), HashMap::with_capacity(graph.nodes.len()));
        for id in &graph.nodes {
            numbers.entry(id).or_insert_with(|| {
                ids.push(id);
                ids.len() - 1
            });
        }
        let number = |id| numbers.get(id).ok_or_else(|| GraphError::UnknownNode(NodeId::clone(id)));
        let mut inputs = vec![Vec::new(); ids.len()];
        for (from, to) in &graph.edges {
            inputs[*number(to)?].push(*number(from)?);
        }
        let mut readers = vec![Vec::new(); ids.len()];
        for (node, inputs) in inputs.iter_mut().enumerate() {
            inputs.sort_unstable();
            inputs.dedup();
            inputs.iter().for_each(|&input| readers[input].push(node));
        }
        if ids.is_empty() { Err(GraphError::Empty) } else { Ok(Links { ids, inputs, readers }) }
    }

    /// Every stuck node has a stuck input, so walking upstream must come round.
    fn cycle_above(&self, mut node: usize, waiting: &[usize]) -> Vec<NodeId> {
        let (mut path, mut place) = (Vec::new(), HashMap::new());
        while !place.contains_key(&node) {
            place.insert(node, path.len());
            path.push(self.ids[node].clone());
            node = self.inputs[node].iter().copied().find(|&n| waiting[n] > 0).unwrap_or(node);
        }
        path.drain(place[&node]..).rev().collect()
    }
}

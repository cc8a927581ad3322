//! A graph by node number, checked and put in order.

use std::collections::HashMap;

use super::{Graph, GraphError, NodeId};

/// A list of numbers for each node, all in one allocation.
pub(super) struct Lists {
    starts: Vec<usize>,
    items: Vec<usize>,
}

impl Lists {
    /// From pairs of a list's number and an item of it, which keep their order.
    pub(super) fn new(
        count: usize,
        pairs: impl DoubleEndedIterator<Item = (usize, usize)> + Clone,
    ) -> Lists {
        let mut starts = vec![0; count + 1];
        pairs.clone().for_each(|(list, _)| starts[list] += 1);
        (1..=count).for_each(|list| starts[list] += starts[list - 1]);
        let mut items = vec![0; starts[count]];
        for (list, item) in pairs.rev() {
            starts[list] -= 1;
            items[starts[list]] = item;
        }
        Lists { starts, items }
    }

    pub(super) fn of(&self, list: usize) -> &[usize] {
        &self.items[self.starts[list]..self.starts[list + 1]]
    }
}

pub(super) struct Links<'a> {
    pub(super) ids: Vec<&'a NodeId>,
    pub(super) inputs: Lists,
    pub(super) readers: Lists,
    /// The nodes, producers before readers.
    pub(super) order: Vec<usize>,
}

impl<'a> Links<'a> {
    /// `mentioned` are further names that must be nodes.
    pub(super) fn new(
        graph: &'a Graph,
        mut mentioned: impl Iterator<Item = &'a NodeId>,
    ) -> Result<Self, GraphError> {
        let (mut ids, mut numbers) = (Vec::new(), HashMap::with_capacity(graph.nodes.len()));
        for id in &graph.nodes {
            numbers.entry(id).or_insert_with(|| {
                ids.push(id);
                ids.len() - 1
            });
        }
        let number =
            |id| numbers.get(id).copied().ok_or_else(|| GraphError::UnknownNode(NodeId::clone(id)));
        mentioned.try_for_each(|id| number(id).map(drop))?;
        let mut edges = graph
            .edges
            .iter()
            .map(|(from, to)| Ok((number(from)?, number(to)?)))
            .collect::<Result<Vec<_>, _>>()?;
        edges.sort_unstable();
        edges.dedup();
        let inputs = Lists::new(ids.len(), edges.iter().map(|&(from, to)| (to, from)));
        let readers = Lists::new(ids.len(), edges.iter().copied());

        let mut waiting: Vec<usize> = (0..ids.len()).map(|node| inputs.of(node).len()).collect();
        let mut order: Vec<usize> = (0..ids.len()).filter(|&node| waiting[node] == 0).collect();
        for next in 0..ids.len() {
            for &reader in order.get(next).map_or(&[][..], |&node| readers.of(node)) {
                waiting[reader] -= 1;
                order.extend((waiting[reader] == 0).then_some(reader));
            }
        }
        let links = Links { ids, inputs, readers, order };
        match waiting.iter().position(|&inputs| inputs > 0) {
            Some(stuck) => Err(GraphError::Cycle(links.cycle_above(stuck, &waiting))),
            None if links.ids.is_empty() => Err(GraphError::Empty),
            None => Ok(links),
        }
    }

    /// Every stuck node has a stuck input, so walking upstream must come round.
    fn cycle_above(&self, mut node: usize, waiting: &[usize]) -> Vec<NodeId> {
        let (mut path, mut place) = (Vec::new(), HashMap::new());
        while !place.contains_key(&node) {
            place.insert(node, path.len());
            path.push(self.ids[node].clone());
            node = self.inputs.of(node).iter().copied().find(|&n| waiting[n] > 0).unwrap_or(node);
        }
        path.drain(place[&node]..).rev().collect()
    }
}

//! Decides which nodes run as one unit: a chain here, or a slice on another host.
//!
//! A node's *level* counts changes of host along the way to it, and is then raised as far as its
//! readers allow. Neighbours with one host and one level share a slice. Every edge between slices
//! leads to a higher level, so slices never wait for each other in a circle.

use super::Host;
use super::links::Links;

/// For each node, a node that stands for its unit.
pub(super) fn units(links: &Links<'_>, hosts: &[Option<&Host>]) -> Vec<usize> {
    let hop = |a: usize, b: usize| usize::from(hosts[a] != hosts[b]);
    let mut levels = vec![0; hosts.len()];
    if hosts.iter().any(Option::is_some) {
        for &node in &links.order {
            levels[node] = links
                .inputs
                .of(node)
                .iter()
                .map(|&input| levels[input] + hop(input, node))
                .max()
                .unwrap_or(0);
        }
        for &node in links.order.iter().rev() {
            let latest = links
                .readers
                .of(node)
                .iter()
                .map(|&reader| levels[reader] - hop(node, reader))
                .min();
            levels[node] = latest.unwrap_or(levels[node]);
        }
    }
    let mut parents: Vec<usize> = (0..hosts.len()).collect();
    for &node in &links.order {
        for &input in links.inputs.of(node).iter().filter(|&&input| hosts[input] == hosts[node]) {
            let together = match hosts[node] {
                Some(_) => levels[input] == levels[node],
                None => links.inputs.of(node).len() == 1 && links.readers.of(input).len() == 1,
            };
            if together {
                let (ours, theirs) = (root(&mut parents, node), root(&mut parents, input));
                parents[ours] = theirs;
            }
        }
    }
    (0..hosts.len()).map(|node| root(&mut parents, node)).collect()
}

fn root(parents: &mut [usize], mut node: usize) -> usize {
    while parents[node] != node {
        parents[node] = parents[parents[node]];
        node = parents[node];
    }
    node
}

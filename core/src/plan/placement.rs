//! Where nodes run.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::NodeId;

/// A host's name, which is never an address: a [`Transport`](super::Transport) knows how to reach it.
pub type Host = Arc<str>;

/// Each node's host and device. A node without a host runs at home.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Placement {
    hosts: BTreeMap<NodeId, Host>,
    devices: BTreeMap<NodeId, Arc<str>>,
    gateways: BTreeMap<Host, Host>,
}

impl Placement {
    /// Everything at home.
    pub fn new() -> Placement {
        Placement::default()
    }

    /// Runs `nodes` on `host`.
    pub fn on(
        &mut self,
        host: impl Into<Host>,
        nodes: impl IntoIterator<Item = impl Into<NodeId>>,
    ) -> &mut Self {
        let host = host.into();
        self.hosts.extend(nodes.into_iter().map(|node| (node.into(), host.clone())));
        self
    }

    /// Tells `node` to use `device`, such as `cuda:0`. Only the node gives that a meaning.
    pub fn device(&mut self, node: impl Into<NodeId>, device: &str) -> &mut Self {
        self.devices.insert(node.into(), device.into());
        self
    }

    /// Reaches `host` through `gateway`, which passes its slices on.
    pub fn via(&mut self, host: impl Into<Host>, gateway: impl Into<Host>) -> &mut Self {
        self.gateways.insert(host.into(), gateway.into());
        self
    }

    /// The host of `node`, unless that is home.
    pub fn host_of(&self, node: &str) -> Option<&Host> {
        self.hosts.get(node)
    }

    /// The device of `node`.
    pub fn device_of(&self, node: &str) -> Option<&str> {
        self.devices.get(node).map(|device| &**device)
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &NodeId> {
        self.hosts.keys().chain(self.devices.keys())
    }

    /// Where `here` sends `node`. `Err` with its host if that host's gateways go in a circle.
    pub(super) fn next_hop(&self, node: &str, here: Option<&Host>) -> Result<Option<&Host>, &Host> {
        let Some(host) = self.host_of(node).filter(|&host| Some(host) != here) else {
            return Ok(None);
        };
        let route = std::iter::successors(Some(host), |&hop| {
            self.gateways.get(hop).filter(|&gateway| Some(gateway) != here)
        });
        match route.take(self.gateways.len() + 2).enumerate().last() {
            Some((hops, first)) if hops <= self.gateways.len() => Ok(Some(first)),
            _ => Err(host),
        }
    }

    /// Just what concerns `nodes`.
    pub(super) fn of<'a>(&self, nodes: impl Iterator<Item = &'a NodeId> + Clone) -> Placement {
        let pick = |all: &BTreeMap<NodeId, Arc<str>>| {
            nodes.clone().filter_map(|node| Some((node.clone(), all.get(node)?.clone()))).collect()
        };
        Placement {
            hosts: pick(&self.hosts),
            devices: pick(&self.devices),
            gateways: self.gateways.clone(),
        }
    }
}

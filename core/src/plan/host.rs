//! The far end of a transport: runs the slices that it is given.

use std::collections::HashMap;
use std::sync::Arc;

use super::run::{Given, Run};
use super::{
    Cargo, Executor, Host, Keeper, Memory, Outcome, Plan, Registry, RunOptions, Transport,
    TransportError, Watcher,
};

/// What a host serves: its nodes, what it knows of them, and its ways to further hosts.
///
/// It is also the [`Transport`] to itself, within one process and under the same rules.
#[derive(Clone)]
pub struct Station {
    name: Host,
    registry: Registry,
    memory: Memory,
    executor: Executor,
    options: RunOptions,
}

impl Station {
    /// The host called `name`. It runs each slice on the thread that brings it.
    pub fn new(name: impl Into<Host>, registry: Registry) -> Station {
        Station {
            name: name.into(),
            registry,
            memory: Memory::new(),
            executor: Executor::inline(),
            options: RunOptions::default(),
        }
    }

    /// The name by which plans know it.
    pub fn name(&self) -> &Host {
        &self.name
    }

    /// Says what its nodes are. A caller that knows a node otherwise is refused.
    pub fn memory(self, memory: Memory) -> Station {
        Station { memory, ..self }
    }

    /// Runs slices with `executor`, so that their branches can run at once.
    pub fn executor(self, executor: Executor) -> Station {
        Station { executor, ..self }
    }

    /// Recalls and keeps outputs with `keeper`.
    pub fn keeper(self, keeper: Arc<dyn Keeper>) -> Station {
        Station { options: self.options.keeper(keeper), ..self }
    }

    /// Passes slices on to `host` by `transport`.
    pub fn transport(self, host: impl Into<Host>, transport: Arc<dyn Transport>) -> Station {
        Station { options: self.options.transport(host, transport), ..self }
    }

    fn check(&self, plan: &Plan, cargo: &Cargo) -> Result<(), String> {
        for sequence in plan.sequences() {
            for node in plan.steps()[sequence.steps.clone()].iter().map(|step| &step.node) {
                if let Some(host) = sequence
                    .host
                    .as_ref()
                    .filter(|&host| !self.options.transports.contains_key(host))
                {
                    return Err(format!(
                        "this is host {:?}, which has no way to {host:?}",
                        self.name
                    ));
                }
                let claimed = cargo.memory.get(node).filter(|claim| {
                    sequence.host.is_none() && (claim.state.is_some() || !claim.identity.is_empty())
                });
                let ours = self.memory.get(node).map(|ours| (&ours.identity, &ours.state));
                if let Some(claim) = claimed
                    .map(|claim| (&claim.identity, &claim.state))
                    .filter(|&claim| Some(claim) != ours)
                {
                    let describe = |(identity, state): (&Arc<str>, &Option<Arc<str>>)| match state {
                        Some(digest) => format!("{identity:?} with state {digest:?}"),
                        None => format!("{identity:?}, not frozen"),
                    };
                    return Err(format!(
                        "the caller's node {node:?} is {}, and this host's is {}",
                        describe(claim),
                        ours.map_or("not declared".to_owned(), describe)
                    ));
                }
            }
        }
        Ok(())
    }
}

impl Transport for Station {
    fn dispatch(
        &self,
        plan: &Plan,
        cargo: Cargo,
        watcher: Option<Arc<dyn Watcher>>,
    ) -> Result<Outcome, TransportError> {
        cargo.check_travels()?;
        let plan = match cargo
            .placement
            .nodes()
            .all(|node| cargo.placement.host_of(node) == Some(&self.name))
        {
            true if plan.sequences().iter().all(|sequence| sequence.host.is_none()) => plan.clone(),
            _ => Plan::seen_from(Some(&self.name), &plan.graph(), &cargo.placement)
                .map_err(|error| TransportError::Refused(error.to_string()))?,
        };
        self.check(&plan, &cargo).map_err(TransportError::Refused)?;
        let Cargo { input, known, keys, mut wanted, placement, memory, cancel } = cargo;
        let numbers: HashMap<_, _> = plan.steps().iter().map(|step| &step.node).zip(0..).collect();
        let steps: Option<Vec<usize>> =
            wanted.iter().map(|node| numbers.get(node).copied()).collect();
        let steps = steps.filter(|steps| !steps.is_empty()).ok_or_else(|| {
            TransportError::Refused("the slice lacks what is wanted of it".to_owned())
        })?;

        let options = RunOptions {
            memory: Some(memory.into()),
            watcher,
            cancel: Some(cancel),
            ..self.options.clone()
        };
        let given = Given { input, known, keys, wanted: &steps, placement: Some(placement) };
        Run::execute(&self.executor, &plan, &self.registry, given, options, |run, board| {
            let keys = wanted
                .iter()
                .zip(&steps)
                .filter_map(|(node, &step)| Some((node.clone(), run.keys(step)?.clone())))
                .collect();
            let last = wanted
                .pop()
                .zip(steps.last())
                .map(|(_, &step)| board.outputs[step].take())
                .unwrap_or_default();
            let produced = wanted
                .into_iter()
                .zip(&steps)
                .map(|(node, &step)| (node, board.outputs[step].take()))
                .collect();
            Outcome { last, produced, keys }
        })?
        .travelling()
    }
}

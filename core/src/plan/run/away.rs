//! Sends a slice to its host, with only what it reads, and takes back only what is read here.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, MutexGuard};

use super::{Run, Worked, contained};
use crate::lock;
use crate::plan::board::Board;
use crate::plan::{
    Cargo, Fact, Graph, Host, Memory, Outcome, Plan, RunError, TransportError, Watcher,
};

impl Run {
    pub(super) fn run_away<'a>(
        &'a self,
        mut board: MutexGuard<'a, Board>,
        steps: Range<usize>,
        host: &Host,
    ) -> Worked<'a> {
        let members: Vec<usize> = steps.clone().filter(|&step| self.runs[step]).collect();
        if members.is_empty() {
            return (board, Ok(()));
        }
        let (graph, mut cargo) = self.pack(&mut board, &members, &steps);
        let wanted: Vec<usize> = members
            .iter()
            .copied()
            .filter(|&step| board.outputs[step].readers > 0 || self.kept_keys(step).is_some())
            .collect();
        drop(board);

        cargo.wanted = wanted.iter().map(|&step| self.node(step)).collect();
        self.tell(|| Fact::Left {
            host: host.clone(),
            nodes: members.iter().map(|&step| self.node(step)).collect(),
        });
        let outputs =
            self.dispatch(host, &graph, cargo).map(|Outcome { last, mut produced, .. }| {
                produced.extend(wanted.last().map(|&step| (self.node(step), last)));
                let outputs = wanted.iter().map(|&step| (step, produced.remove(&self.node(step))));
                outputs
                    .inspect(|(step, output)| {
                        output.iter().for_each(|output| self.keep(*step, output))
                    })
                    .collect::<Vec<_>>()
            });

        let mut board = lock(&self.board);
        let unpack = |(step, output): (usize, Option<_>)| match output {
            _ if board.outputs[step].readers == 0 => Ok(()),
            Some(output) => {
                board.outputs[step].value = output;
                Ok(())
            }
            None => Err(self.lost(step, &steps, host)),
        };
        let outcome = outputs.and_then(|outputs| outputs.into_iter().try_for_each(unpack));
        (board, outcome)
    }

    /// Takes the slice's inputs off the board, and counts off the readers within it.
    fn pack(&self, board: &mut Board, members: &[usize], steps: &Range<usize>) -> (Graph, Cargo) {
        let (mut graph, mut cargo) =
            (Graph::new(), Cargo { cancel: self.cancel.clone(), ..Cargo::default() });
        for &member in members {
            let inputs = &self.plan.steps()[member].inputs;
            if inputs.is_empty() {
                cargo.input = board.input.take();
            }
            for &input in inputs {
                let value = board.outputs[input].take();
                if !(steps.contains(&input) && self.runs[input])
                    && cargo.known.insert(self.node(input), value).is_none()
                {
                    cargo
                        .keys
                        .extend(self.keys(input).map(|keys| (self.node(input), keys.clone())));
                    graph.node(self.node(input));
                }
                graph.edge(self.node(input), self.node(member));
            }
            graph.node(self.node(member));
        }
        cargo.placement =
            self.placement().of(members.iter().map(|&step| &self.plan.steps()[step].node));
        let memories =
            members.iter().filter_map(|&step| Some((self.node(step), self.memory(step)?.clone())));
        cargo.memory = Memory(BTreeMap::from_iter(memories));
        (graph, cargo)
    }

    fn dispatch(&self, host: &Host, graph: &Graph, cargo: Cargo) -> Result<Outcome, RunError> {
        if self.cancel.is_cancelled() {
            return Err(RunError::Cancelled);
        }
        let named = |watcher: Arc<dyn Watcher>| {
            let host = host.clone();
            Arc::new(move |fact: &Fact, third: Option<&Host>| {
                drop(contained(|| watcher.hear(fact, third.or(Some(&host)))))
            }) as _
        };
        let plan = Plan::new(graph).map_err(|error| TransportError::Refused(error.to_string()));
        let dispatch = |plan| {
            self.options.transports[host].dispatch(
                &plan,
                cargo,
                self.options.watcher.clone().map(named),
            )
        };
        let outcome =
            contained(|| plan.and_then(dispatch)).map_err(TransportError::Interrupted).flatten();
        outcome.map_err(|error| RunError::from_host(host, error))
    }

    /// The error for a step whose output was wanted and did not come back.
    fn lost(&self, producer: usize, slice: &Range<usize>, host: &Host) -> RunError {
        let reads =
            |&step: &usize| self.runs[step] && self.plan.steps()[step].inputs.contains(&producer);
        match (slice.end..self.runs.len()).find(reads) {
            Some(reader) => {
                RunError::Lost { producer: self.node(producer), reader: self.node(reader) }
            }
            None => RunError::from_host(
                host,
                TransportError::CannotTravel(format!("the output of {}", self.node(producer))),
            ),
        }
    }
}

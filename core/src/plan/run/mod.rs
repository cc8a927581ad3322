//! One run of a plan: what it needs, and the threads that work through it.
//!
//! Each value is freed after its last reader has taken it.

mod away;
mod here;
mod keeping;

use std::collections::BTreeMap;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::board::{Board, Shared};
use super::cache::{self, Hasher};
use super::pool::Pool;
use super::{
    Executor, Fact, Keys, Node, NodeId, NodeMemory, Placement, Plan, Registry, RunError, RunOptions,
};
use crate::wait::Cancel;
use crate::{Value, lock};

/// What a run starts from, and what it is for.
#[derive(Default)]
pub(super) struct Given<'a> {
    pub(super) input: Value,
    pub(super) known: BTreeMap<NodeId, Value>,
    pub(super) keys: BTreeMap<NodeId, Keys>,
    /// The steps whose outputs are the result.
    pub(super) wanted: &'a [usize],
    /// In place of the plan's.
    pub(super) placement: Option<Placement>,
}

pub(super) struct Run {
    plan: Plan,
    placement: Option<Placement>,
    options: RunOptions,
    hasher: Option<Hasher>,
    cancel: Cancel,
    pool: Option<Pool>,
    /// By step: its node if it runs here, and whether it has to run at all.
    nodes: Vec<Option<Arc<dyn Node>>>,
    runs: Vec<bool>,
    /// By step, unless there are none at all.
    keys: Vec<Option<Keys>>,
    board: Mutex<Board>,
    changed: Condvar,
}

impl Run {
    /// Runs `plan`, and has `result` take what was wanted from the board.
    pub(super) fn execute<T>(
        executor: &Executor,
        plan: &Plan,
        registry: &Registry,
        mut given: Given<'_>,
        options: RunOptions,
        result: impl FnOnce(&Run, &mut Board) -> T,
    ) -> Result<T, RunError> {
        let mut run = Run {
            plan: plan.clone(),
            placement: given.placement.take(),
            hasher: options.keeper.clone().map(Hasher),
            cancel: options.cancel.as_ref().map(Cancel::child).unwrap_or_default(),
            options,
            pool: executor.pool.clone(),
            nodes: Vec::new(),
            runs: Vec::new(),
            keys: Vec::new(),
            board: Mutex::default(),
            changed: Condvar::new(),
        };
        let prepared = run.prepare(registry, given);
        let run = Arc::new(run);
        let outcome = prepared.and_then(|()| {
            let mut board = run.work(lock(&run.board));
            while board.running > 0 {
                board.caller_waits = true;
                board = run.work(run.changed.wait(board).unwrap_or_else(PoisonError::into_inner));
            }
            board.ready.clear();
            board.error.take().map_or_else(|| Ok(result(&run, &mut board)), Err)
        });
        run.tell(|| Fact::Finished { succeeded: outcome.is_ok() });
        outcome
    }

    /// Finds the nodes, recalls what is kept, and works out what is left to run.
    fn prepare(&mut self, registry: &Registry, mut given: Given<'_>) -> Result<(), RunError> {
        let (plan, count) = (self.plan.clone(), self.plan.steps().len());
        for sequence in plan.sequences() {
            if let Some(host) =
                sequence.host.as_ref().filter(|&host| !self.options.transports.contains_key(host))
            {
                return Err(RunError::NoTransport(host.clone()));
            }
            for node in plan.steps()[sequence.steps.clone()].iter().map(|step| &step.node) {
                let here = sequence.host.is_none() && !given.known.contains_key(node);
                self.nodes.push(
                    here.then(|| {
                        registry.get(node).cloned().ok_or_else(|| RunError::Unknown(node.clone()))
                    })
                    .transpose()?,
                );
            }
        }
        if self
            .options
            .memory
            .as_ref()
            .is_some_and(|memory| memory.0.values().any(|node| node.kept))
        {
            let memories: Vec<_> = (0..count).map(|step| self.memory(step)).collect();
            let known = plan.steps().iter().map(|step| {
                given.known.get(&step.node).map(|value| (value, given.keys.get(&step.node)))
            });
            self.keys = cache::keys(
                &plan,
                self.placement(),
                &memories,
                &known.collect::<Vec<_>>(),
                &given.input,
                self.hasher.as_ref(),
            )?;
        }
        let (mut input, mut outputs) =
            (Shared { value: given.input, readers: 0 }, vec![Shared::default(); count]);
        given.wanted.iter().for_each(|&step| outputs[step].readers += 1);
        self.runs = vec![false; count];
        for (index, step) in plan.steps().iter().enumerate().rev() {
            let known = given.known.remove(&step.node);
            if outputs[index].readers == 0 {
                known.is_none().then(|| self.tell(|| Fact::Skipped { node: step.node.clone() }));
            } else if let Some(value) = known.or_else(|| self.recall(index)) {
                outputs[index].value = value;
            } else {
                self.runs[index] = true;
                input.readers += usize::from(step.inputs.is_empty());
                step.inputs.iter().for_each(|&input| outputs[input].readers += 1);
            }
        }
        self.board = Mutex::new(Board::new(&plan, input, outputs));
        Ok(())
    }

    /// Runs sequences until none is ready.
    fn work<'a>(self: &'a Arc<Self>, mut board: MutexGuard<'a, Board>) -> MutexGuard<'a, Board> {
        while board.error.is_none()
            && let Some(index) = board.ready.pop()
        {
            let sequence = &self.plan.sequences()[index];
            board.running += 1;
            self.recruit(&mut board);
            let outcome;
            (board, outcome) = match &sequence.host {
                None => self.run_here(board, sequence.steps.clone()),
                Some(host) => self.run_away(board, sequence.steps.clone(), host),
            };
            board.running -= 1;
            if let Err(error) = outcome {
                board.error.get_or_insert(error);
                self.cancel.cancel();
            }
            board.release(&self.plan, index);
            if mem::take(&mut board.caller_waits) {
                self.changed.notify_one();
            }
        }
        board
    }

    fn recruit(self: &Arc<Self>, board: &mut Board) {
        let Some(pool) = &self.pool else { return };
        if !board.ready.is_empty() && board.helpers < pool.threads {
            board.helpers += 1;
            let run = self.clone();
            pool.offer(move || run.work(lock(&run.board)).helpers -= 1);
        }
    }

    fn node(&self, step: usize) -> NodeId {
        self.plan.steps()[step].node.clone()
    }

    fn placement(&self) -> &Placement {
        self.placement.as_ref().unwrap_or(self.plan.placement())
    }

    fn memory(&self, step: usize) -> Option<&NodeMemory> {
        self.options.memory.as_ref()?.get(&self.plan.steps()[step].node)
    }

    pub(super) fn keys(&self, step: usize) -> Option<&Keys> {
        self.keys.get(step)?.as_ref()
    }

    fn tell(&self, fact: impl FnOnce() -> Fact) {
        if let Some(watcher) = &self.options.watcher {
            let _ = contained(|| watcher.hear(&fact(), None));
        }
    }
}

/// Calls a user's code. A panic must not strand the threads that wait for this one.
fn contained<T>(call: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|panic| {
        let owned = panic.downcast_ref::<String>().map(String::as_str);
        format!(
            "panicked: {}",
            owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
        )
    })
}

/// The board, locked again, and how a sequence ended.
type Worked<'a> = (MutexGuard<'a, Board>, Result<(), RunError>);

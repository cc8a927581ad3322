//! Starts runs.

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;

use super::pool::Pool;
use super::run::{Given, Run};
use super::{Host, Keeper, Memory, Plan, Registry, RunError, Transport, Watcher};
use crate::Value;
use crate::wait::{self, Cancel, Pending};

/// Runs plans, on the caller's thread and on a pool that it reuses.
///
/// The pool helps only when several sequences are ready at once. A slice takes one thread while it
/// is away.
#[derive(Clone, Debug)]
pub struct Executor {
    pub(super) pool: Option<Pool>,
}

/// What whoever runs a plan brings to it.
#[derive(Clone, Default)]
pub struct RunOptions {
    pub(super) memory: Option<Arc<Memory>>,
    pub(super) keeper: Option<Arc<dyn Keeper>>,
    pub(super) transports: BTreeMap<Host, Arc<dyn Transport>>,
    pub(super) watcher: Option<Arc<dyn Watcher>>,
    pub(super) cancel: Option<Cancel>,
}

impl RunOptions {
    /// What is known of the nodes.
    pub fn memory(self, memory: impl Into<Arc<Memory>>) -> Self {
        RunOptions { memory: Some(memory.into()), ..self }
    }

    /// Recalls and keeps outputs here. Hosts may have keepers of their own.
    pub fn keeper(self, keeper: Arc<dyn Keeper>) -> Self {
        RunOptions { keeper: Some(keeper), ..self }
    }

    /// Reaches `host` by `transport`.
    pub fn transport(mut self, host: impl Into<Host>, transport: Arc<dyn Transport>) -> Self {
        self.transports.insert(host.into(), transport);
        self
    }

    /// Tells `watcher` the run's facts.
    pub fn watcher(self, watcher: impl Watcher + 'static) -> Self {
        RunOptions { watcher: Some(Arc::new(watcher)), ..self }
    }

    /// Lets `cancel` end the run. It then waits only for the nodes that are running here.
    pub fn cancel(self, cancel: Cancel) -> Self {
        RunOptions { cancel: Some(cancel), ..self }
    }
}

impl Executor {
    /// An executor that uses the calling thread alone.
    pub fn inline() -> Executor {
        Executor { pool: None }
    }

    /// An executor that runs up to `threads` nodes at once, the caller's thread included.
    pub fn with_threads(threads: NonZeroUsize) -> io::Result<Executor> {
        Ok(Executor { pool: Some(Pool::new(threads.get() - 1)?) })
    }

    /// Runs `plan` on `input`. The result is the output of the node that nothing reads or, if
    /// there are several, a map of their outputs.
    pub fn run(
        &self,
        plan: &Plan,
        registry: &Registry,
        input: Value,
        options: RunOptions,
    ) -> Result<Value, RunError> {
        let mut read = vec![false; plan.steps().len()];
        plan.steps().iter().flat_map(|step| &step.inputs).for_each(|&input| read[input] = true);
        let leaves: Vec<usize> = (0..read.len()).filter(|&step| !read[step]).collect();
        let given = Given { input, wanted: &leaves, ..Given::default() };
        Run::execute(self, plan, registry, given, options, |_, board| board.gather(plan, &leaves))
    }

    /// As [`run`](Self::run), on a thread of its own, for a caller that must not block.
    pub fn spawn(
        &self,
        plan: &Plan,
        registry: &Registry,
        input: Value,
        options: RunOptions,
    ) -> io::Result<Pending<Result<Value, RunError>>> {
        let (executor, plan, registry, (promise, pending)) =
            (self.clone(), plan.clone(), registry.clone(), wait::promise());
        let run = move || promise.keep(executor.run(&plan, &registry, input, options));
        std::thread::Builder::new().name("tidemill-run".to_owned()).spawn(run).map(|_| pending)
    }
}

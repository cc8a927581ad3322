//! Runs a plan in this process.
//!
//! The calling thread always works; a pool only helps when several sequences are ready at once.
//! Each value is freed after its last reader has taken it.

use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use std::{fmt, io, mem};

use super::pool::Pool;
use super::{Context, Fact, Node, NodeError, NodeId, Plan, Registry, Watcher};
use crate::{Value, lock};

/// Runs plans, on the caller's thread and on a pool that it reuses.
#[derive(Clone, Debug)]
pub struct Executor {
    pool: Option<Pool>,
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
        watcher: Option<Arc<dyn Watcher>>,
    ) -> Result<Value, RunError> {
        let find = |id: &NodeId| registry.get(id).cloned().ok_or(RunError::Unknown(id.clone()));
        let nodes = plan.steps().iter().map(|step| find(&step.node)).collect::<Result<_, _>>()?;
        let run = Arc::new(Run {
            plan: plan.clone(),
            nodes,
            watcher,
            pool: self.pool.clone(),
            cancelled: AtomicBool::new(false),
            board: Mutex::new(Board::new(plan, input)),
            changed: Condvar::new(),
        });
        let mut board = run.work(lock(&run.board));
        while board.running > 0 {
            board.caller_waits = true;
            board = run.work(run.changed.wait(board).unwrap_or_else(PoisonError::into_inner));
        }
        let leaves =
            (0..plan.sequences().len()).filter(|&s| plan.sequences()[s].readers.is_empty());
        let leaves: Vec<usize> = leaves.collect();
        let outcome = board.error.take().map_or_else(|| Ok(board.gather(plan, &leaves)), Err);
        drop(board);
        run.tell(|| Fact::Finished { succeeded: outcome.is_ok() });
        outcome
    }
}

struct Run {
    plan: Plan,
    nodes: Vec<Arc<dyn Node>>,
    watcher: Option<Arc<dyn Watcher>>,
    pool: Option<Pool>,
    cancelled: AtomicBool,
    board: Mutex<Board>,
    changed: Condvar,
}

/// A value, and how many readers have yet to take it.
struct Shared(Value, usize);

impl Shared {
    fn take(&mut self) -> Value {
        self.1 = self.1.saturating_sub(1);
        if self.1 == 0 { mem::take(&mut self.0) } else { self.0.clone() }
    }
}

/// The state of a run. Vectors are indexed by sequence.
struct Board {
    input: Shared,
    outputs: Vec<Shared>,
    waiting: Vec<usize>,
    ready: Vec<usize>,
    running: usize,
    helpers: usize,
    caller_waits: bool,
    error: Option<RunError>,
}

impl Board {
    fn new(plan: &Plan, input: Value) -> Board {
        let sequences = plan.sequences();
        let waiting: Vec<usize> = sequences.iter().map(|s| s.producers.len()).collect();
        let ready: Vec<usize> = (0..waiting.len()).rev().filter(|&s| waiting[s] == 0).collect();
        Board {
            input: Shared(input, ready.len()),
            outputs: sequences.iter().map(|s| Shared(Value::Null, s.readers.len())).collect(),
            waiting,
            ready,
            running: 0,
            helpers: 0,
            caller_waits: false,
            error: None,
        }
    }

    fn gather(&mut self, plan: &Plan, producers: &[usize]) -> Value {
        let name = |s: usize| plan.steps()[plan.sequences()[s].steps.end - 1].node.clone();
        match *producers {
            [] => self.input.take(),
            [only] => self.outputs[only].take(),
            _ => producers.iter().map(|&s| (name(s), self.outputs[s].take())).collect(),
        }
    }
}

impl Run {
    /// Runs sequences until none is ready.
    fn work<'a>(self: &'a Arc<Self>, mut board: MutexGuard<'a, Board>) -> MutexGuard<'a, Board> {
        while board.error.is_none()
            && let Some(index) = board.ready.pop()
        {
            let sequence = &self.plan.sequences()[index];
            let input = board.gather(&self.plan, &sequence.producers);
            board.running += 1;
            self.recruit(&mut board);
            drop(board);
            let outcome = sequence.steps.clone().try_fold(input, |value, s| self.call(s, value));
            board = lock(&self.board);
            board.running -= 1;
            match outcome {
                Ok(output) => board.outputs[index].0 = output,
                Err(error) => {
                    self.cancelled.store(true, Ordering::Relaxed);
                    board.error.get_or_insert(error);
                }
            }
            for &reader in sequence.readers.iter().rev() {
                board.waiting[reader] -= 1;
                if board.waiting[reader] == 0 {
                    board.ready.push(reader);
                }
            }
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

    fn call(&self, step: usize, input: Value) -> Result<Value, RunError> {
        let node = || self.plan.steps()[step].node.clone();
        let started = self.watcher.as_ref().map(|_| Instant::now());
        let context = Context { cancelled: &self.cancelled };
        let cause = match catch_unwind(AssertUnwindSafe(|| self.nodes[step].call(input, &context)))
        {
            Ok(Ok(output)) => {
                let elapsed = started.map(|started| started.elapsed()).unwrap_or_default();
                self.tell(|| Fact::Ran { node: node(), elapsed });
                return Ok(output);
            }
            Ok(Err(cause)) => cause,
            Err(panic) => {
                let owned = panic.downcast_ref::<String>().map(String::as_str);
                let message = owned.or(panic.downcast_ref::<&str>().copied());
                format!("panicked: {}", message.unwrap_or("no message")).into()
            }
        };
        self.tell(|| Fact::Failed { node: node(), reason: cause.to_string() });
        Err(RunError::Failed { node: node(), cause })
    }

    fn tell(&self, fact: impl FnOnce() -> Fact) {
        if let Some(watcher) = &self.watcher {
            // A watcher that panics must not strand the threads that wait for this one.
            let _ = catch_unwind(AssertUnwindSafe(|| watcher.hear(&fact())));
        }
    }
}

/// Why a run has no result.
#[derive(Debug)]
#[non_exhaustive]
pub enum RunError {
    /// The registry has no such node. Nothing ran.
    Unknown(NodeId),
    /// A node failed or panicked.
    Failed {
        /// Which.
        node: NodeId,
        /// Why.
        cause: NodeError,
    },
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            RunError::Unknown(node) => write!(f, "the registry has no node {node:?}"),
            RunError::Failed { node, cause } => write!(f, "node {node:?} failed: {cause}"),
        }
    }
}

impl std::error::Error for RunError {}

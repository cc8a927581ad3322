//! Topics as timely streams, in both directions.
//!
//! An operator has no one to return an error to, and dropping its capabilities would look like the
//! end of its stream. So an error unwinds every worker that has one of these operators, and
//! [`execute`] returns it. Outside `execute`, it is a panic.

mod execute;
mod publish;
mod subscribe;

use std::any::Any;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};

pub use execute::{ExecuteError, execute};
use parking_lot::Mutex;
pub use publish::Partition;
use tidemill_core::wait::Pending;
use timely::scheduling::SyncActivator;

use crate::PublicationError;

/// What the workers of one job share.
#[derive(Default)]
pub(crate) struct Workers(Mutex<State>);

type Made = OnceLock<Box<dyn Any + Send + Sync>>;

#[derive(Default)]
struct State {
    is_in_execute: bool,
    failure: Option<ExecuteError>,
    operators: Vec<Waker>,
    /// What the first worker to build an operator has made for all, and how many have taken it.
    shared: HashMap<usize, (Arc<Made>, usize)>,
    /// The topics that are to end for good, and those that are not.
    finishing: BTreeSet<String>,
    suspending: BTreeSet<String>,
    /// The frontier of each topic when it was opened.
    resumed: HashMap<String, Box<dyn Any + Send>>,
    draining: Vec<Pending<Result<(), PublicationError>>>,
}

/// What unwinds a worker of a job that has failed.
struct Aborted;

struct Activate(SyncActivator);

impl Wake for Activate {
    fn wake(self: Arc<Self>) {
        // Its worker may have ended.
        let _ = self.0.activate();
    }
}

impl Workers {
    /// A waker of an operator, which is also woken if the job fails.
    fn enrol(&self, activator: SyncActivator) -> Waker {
        let waker = Waker::from(Arc::new(Activate(activator)));
        self.0.lock().operators.push(waker.clone());
        waker
    }

    fn record(&self, failure: ExecuteError) {
        let mut state = self.0.lock();
        state.failure.get_or_insert(failure);
        state.operators.drain(..).for_each(Waker::wake);
    }

    /// Returns only if neither `outcome` nor the job has failed.
    fn check<T>(&self, outcome: Result<T, impl Into<ExecuteError>>) -> T {
        let value = outcome.map_err(|error| self.record(error.into()));
        let state = self.0.lock();
        match (value, state.failure.clone()) {
            (Ok(value), None) => value,
            (_, Some(failure)) if !state.is_in_execute => panic!("{failure}"),
            _ => std::panic::resume_unwind(Box::new(Aborted)),
        }
    }

    fn check_job(&self) {
        self.check(Ok::<(), ExecuteError>(()));
    }

    /// Gives each of `takers` workers what `make` gives the first of them.
    fn share<T: Any + Clone + Send + Sync>(
        &self,
        id: usize,
        takers: usize,
        make: impl FnOnce() -> T,
    ) -> T {
        let mut state = self.0.lock();
        let (slot, taken) = state.shared.entry(id).or_default();
        let slot = slot.clone();
        *taken += 1;
        if *taken == takers {
            state.shared.remove(&id);
        }
        drop(state);
        let made = slot.get_or_init(|| Box::new(make())).downcast_ref::<T>();
        made.expect("all workers build the same dataflow").clone()
    }
}

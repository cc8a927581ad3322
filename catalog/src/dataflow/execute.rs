//! Runs a timely computation as a job of the catalog.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use timely::worker::Worker;

use super::Aborted;
use crate::coordinator::finish;
use crate::{Coordinator, CoordinatorError, JobOptions, PublicationError, SubscriptionError};

/// Why a job has failed. Its topics are then incomplete, and none looks finished.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ExecuteError {
    /// The coordinator cannot be used.
    #[error(transparent)]
    Coordinator(#[from] CoordinatorError),
    /// A topic could not be published to its end.
    #[error(transparent)]
    Publication(#[from] PublicationError),
    /// A topic could not be read to its end.
    #[error(transparent)]
    Subscription(#[from] SubscriptionError),
    /// A worker's logic has returned this error.
    #[error(transparent)]
    Logic(Arc<dyn Error + Send + Sync>),
    /// A worker has panicked, or could not be started.
    #[error("{0}")]
    Worker(String),
}

/// Registers a job and runs `logic` on each of timely's workers, as [`timely::execute()`] does. It returns
/// once their dataflows have ended and their topics are drained, with what each returned.
pub fn execute<R, F>(
    job: JobOptions,
    timely: timely::Config,
    logic: F,
) -> Result<Vec<R>, ExecuteError>
where
    R: Send + 'static,
    F: Fn(&mut Worker, Coordinator) -> Result<R, Box<dyn Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
{
    let coordinator = Coordinator::connect(job)?;
    let (workers, theirs) = (&coordinator.0.workers, coordinator.clone());
    workers.0.lock().is_in_execute = true;
    let work = move |worker: &mut Worker| {
        let workers = &theirs.0.workers;
        // No operator has this address, but activating it unparks the worker.
        workers.enrol(worker.sync_activator_for(vec![usize::MAX]));
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let returned =
                logic(worker, theirs.clone()).map_err(|error| ExecuteError::Logic(error.into()));
            let returned = workers.check(returned);
            while worker.has_dataflows() {
                workers.check_job();
                worker.step_or_park(None);
            }
            returned
        }));
        if outcome.as_ref().is_err_and(|panic| !panic.is::<Aborted>()) {
            workers.record(ExecuteError::Worker(format!("worker {} has panicked", worker.index())));
        }
        worker
            .installed_dataflows()
            .into_iter()
            .for_each(|dataflow| worker.drop_dataflow(dataflow));
        outcome.ok()
    };
    let returned = timely::execute(timely, work).map_err(ExecuteError::Worker)?.join();
    let drained = coordinator.drain();
    workers.0.lock().failure.take().map_or(Ok(()), Err)?;
    drained?;
    let lost = || ExecuteError::Worker("a worker has panicked".to_owned());
    returned.into_iter().map(|outcome| outcome.ok().flatten().ok_or_else(lost)).collect()
}

impl Coordinator {
    /// Blocks until the topics whose streams have ended are drained. [`execute`] does this itself.
    pub fn drain(&self) -> Result<(), PublicationError> {
        let draining = std::mem::take(&mut self.0.workers.0.lock().draining);
        Vec::from_iter(draining.into_iter().filter_map(finish)).into_iter().collect()
    }
}

//! Runs a timely computation as a job of the catalog, on one process or several.

use std::error::Error;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use timely::CommunicationConfig;
use timely::communication::AllocatorBuilder;
use timely::worker::Worker;

use super::Aborted;
use crate::coordinator::finish;
use crate::{
    Coordinator, CoordinatorError, Farewell, JobOptions, PublicationError, Seat, SubscriptionError,
    TeamError,
};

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
    /// This process cannot be part of the job.
    #[error(transparent)]
    Team(#[from] TeamError),
    /// Another process has died or fallen silent. Calling [`execute`] again waits for it.
    #[error("{0}")]
    PeerLost(String),
    /// A worker's logic has returned this error.
    #[error(transparent)]
    Logic(Arc<dyn Error + Send + Sync>),
    /// A worker has panicked or could not be started, or another process has failed.
    #[error("{0}")]
    Worker(String),
}

type Returned<R> = Result<R, Box<dyn Error + Send + Sync>>;

/// Registers a job and runs `logic` on each of timely's workers, as [`timely::execute()`] does. It returns
/// once their dataflows have ended and their topics are drained, with what each returned.
///
/// If the job is [one of several processes](JobOptions::process), this first waits for the others, and
/// gives the results of its own workers. A `logic` that steps its worker in a loop must then leave that
/// when [`Coordinator::has_failed`].
pub fn execute<R, F>(
    job: JobOptions,
    timely: timely::Config,
    logic: F,
) -> Result<Vec<R>, ExecuteError>
where
    R: Send + 'static,
    F: Fn(&mut Worker, Coordinator) -> Returned<R> + Send + Sync + 'static,
{
    let threads = match timely.communication {
        CommunicationConfig::Thread => 1,
        CommunicationConfig::Process(threads) | CommunicationConfig::ProcessBinary(threads) => {
            threads
        }
        CommunicationConfig::Cluster { .. } => {
            let why = "timely's own links are open to all: use `JobOptions::process`";
            return Err(ExecuteError::Worker(why.to_owned()));
        }
    };
    let (seat, coordinator) = (job.seat.clone(), Coordinator::connect(job)?);
    coordinator.0.workers.0.lock().is_in_execute = true;
    let Some(seat @ Seat { process, .. }) = seat else {
        let (allocators, _) = timely.communication.try_build().map_err(ExecuteError::Worker)?;
        return run(&coordinator, allocators, timely.worker, logic);
    };
    let member = coordinator.enlist(seat)?;
    let mut team = finish(member.meet(threads.try_into().unwrap_or(NonZeroUsize::MIN), &[]))?;
    let ours = coordinator.clone();
    let allocators = team.allocators(move |farewell| {
        ours.0.workers.record(match farewell {
            Farewell::Failed(why) => ExecuteError::Worker(why),
            Farewell::Lost(why) => ExecuteError::PeerLost(why),
            Farewell::Done(_) => return,
        });
    })?;
    let outcome = run(&coordinator, allocators, timely.worker, logic);
    team.part(&match &outcome {
        Ok(_) => Farewell::Done(Vec::new()),
        Err(ExecuteError::PeerLost(why)) => Farewell::Lost(why.clone()),
        Err(error) => Farewell::Failed(format!("process {process} has failed: {error}")),
    });
    outcome
}

fn run<R: Send + 'static>(
    coordinator: &Coordinator,
    allocators: Vec<AllocatorBuilder>,
    config: timely::WorkerConfig,
    logic: impl Fn(&mut Worker, Coordinator) -> Returned<R> + Send + Sync + 'static,
) -> Result<Vec<R>, ExecuteError> {
    let theirs = coordinator.clone();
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
    let guards = timely::execute::execute_from(allocators, Box::new(()), config, work);
    let returned = guards.map_err(ExecuteError::Worker)?.join();
    let drained = coordinator.drain();
    coordinator.0.workers.0.lock().failure.take().map_or(Ok(()), Err)?;
    drained?;
    let lost = || ExecuteError::Worker("a worker has panicked".to_owned());
    returned.into_iter().map(|outcome| outcome.ok().flatten().ok_or_else(lost)).collect()
}

impl Coordinator {
    /// Whether [`execute`] is about to return an error. Each worker is unparked when this comes true.
    pub fn has_failed(&self) -> bool {
        self.0.workers.0.lock().failure.is_some()
    }

    /// Blocks until the topics whose streams have ended are drained. [`execute`] does this itself.
    pub fn drain(&self) -> Result<(), PublicationError> {
        let draining = std::mem::take(&mut self.0.workers.0.lock().draining);
        Vec::from_iter(draining.into_iter().filter_map(finish)).into_iter().collect()
    }
}

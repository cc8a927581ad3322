//! A whole job: a source, windows of saws, and outputs, committed tick by tick on timely workers.

#[cfg(feature = "catalog")]
mod cluster;
mod control;
mod crew;
mod dataflow;
mod deputy;
mod leader;
mod notes;
mod read;
mod status;

use std::num::NonZeroUsize;
use std::thread;

#[cfg(feature = "catalog")]
pub use cluster::Follower;
pub use control::Control;
pub use notes::{MissingName, Notes, Reject, Tally};
pub use read::{Order, ReadSource, Report};
pub use status::{End, Event, Outcome, Status};
use timely::CommunicationConfig;
use timely::communication::AllocatorBuilder;

use self::crew::Role;
use self::dataflow::Lead;
use self::leader::Leader;
use crate::JobError;
use crate::commit::{Committer, Recovered, Share, Standing, State};
use crate::sink::Output;
use crate::source::{Feed, Source};
use crate::window::{Aggregation, Groups};

/// What a worker does with each chunk of type `C`.
pub trait Fold<C>: Aggregation {
    /// Feeds the chunk's rows to the saws of their groups, and takes note of what became of each.
    fn fold(
        &mut self,
        chunk: C,
        groups: &mut Groups<Self::Saws>,
        notes: &mut Notes,
    ) -> Result<(), JobError>;

    /// Makes the groups that are to have a result even if no row falls into them.
    fn seed(&self, _groups: &mut Groups<Self::Saws>) {}

    /// The names that the job asks for and no row that this worker read has had.
    fn missing_names(&self) -> Vec<MissingName> {
        Vec::new()
    }
}

/// What a job computes, which its state records so that no other job resumes from it.
pub trait Meaning {
    /// The text to record.
    fn describe(&self) -> String;

    /// Whether a job with the `recorded` text gives the same results.
    fn matches(&self, recorded: &str) -> bool {
        self.describe() == recorded
    }
}

impl Meaning for &str {
    fn describe(&self) -> String {
        (*self).to_owned()
    }
}

/// A job that is ready to run.
pub struct Job<S> {
    source: S,
    output: Output,
    rejects: Option<Output>,
    state: Option<(State, Box<dyn Meaning>)>,
    workers: NonZeroUsize,
    observer: Box<dyn FnMut(Event<'_>) + Send>,
    control: Control,
}

impl<S: Source> Job<S> {
    /// A job from `source` to `output`, on all cores and without a state.
    pub fn new(source: S, output: impl Into<Output>) -> Job<S> {
        let (observer, control) = (Box::new(|_: Event<'_>| {}), Control::default());
        Job {
            source,
            output: output.into(),
            rejects: None,
            state: None,
            workers: all_cores(),
            observer,
            control,
        }
    }

    /// Commits to `state`, and resumes from it if it was made with the same `meaning`.
    pub fn state(mut self, state: State, meaning: impl Meaning + 'static) -> Self {
        self.state = Some((state, Box::new(meaning)));
        self
    }

    /// Writes each row set aside to `rejects`, as a line of JSON.
    pub fn rejects(mut self, rejects: impl Into<Output>) -> Self {
        self.rejects = Some(rejects.into());
        self
    }

    /// Runs on this many timely workers. The output does not depend on it.
    pub fn workers(mut self, workers: NonZeroUsize) -> Self {
        self.workers = workers;
        self
    }

    /// Tells `observer` what happens. The job waits for it, so it should be quick.
    pub fn observer(mut self, observer: impl FnMut(Event<'_>) + Send + 'static) -> Self {
        self.observer = Box::new(observer);
        self
    }

    /// Lets `control` stop the job.
    pub fn control(mut self, control: Control) -> Self {
        self.control = control;
        self
    }

    /// Runs until the source is done or the job is stopped. Each worker makes its own `logic`.
    pub fn run<F>(
        mut self,
        logic: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<Outcome, JobError>
    where
        F: Fold<<S::Feed as Feed>::Chunk>,
    {
        let recovered = self.recover(Share::ALL, None)?;
        let allocators = self.own_allocators()?;
        self.lead(recovered, allocators, logic, || {})
    }

    /// Runs as process 0 of a job whose others each run a [`Follower`]. It waits for them first.
    ///
    /// If one dies, falls silent or is stopped, this ends with [`Disrupted`](JobError::Disrupted). A new
    /// job on the same state and `member` then goes on from the last commit.
    #[cfg(feature = "catalog")]
    pub fn run_with_followers<F>(
        mut self,
        member: &tidemill_catalog::Member,
        logic: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<Outcome, JobError>
    where
        F: Fold<<S::Feed as Feed>::Chunk>,
    {
        let (claim, control) =
            (self.state.as_ref().map(|_| fastrand::u64(..)), self.control.clone());
        let recovered =
            self.recover(Share { process: 0, processes: member.seat().processes }, claim)?;
        let standing = recovered.as_ref().map(|it| it.standing().clone()).unwrap_or_default();
        // The others learn from the state that it has finished, if they are there at all.
        if standing.closed == crate::time::EventTime::MAX {
            let allocators = self.own_allocators()?;
            return self.lead(recovered, allocators, logic, || {});
        }
        let mut team = match cluster::convene(member, self.workers, claim, &control) {
            Err(JobError::Stopped(_)) => {
                control.take_failure().map_or(Ok(()), Err)?;
                let end = End::stopped(self.source.progress().live);
                return Ok(Outcome { end, this_run: Tally::default(), total: standing.tally });
            }
            team => team?,
        };
        let outcome = cluster::allocators(&mut team, &control)
            .and_then(|allocators| self.lead(recovered, allocators, logic, || team.stand_down()));
        cluster::part(team, member, outcome.as_ref().map(|outcome| outcome.end), &control);
        outcome
    }

    fn own_allocators(&self) -> Result<Vec<AllocatorBuilder>, JobError> {
        let threads = CommunicationConfig::Process(self.workers.get());
        Ok(threads.try_build().map_err(JobError::Failed)?.0)
    }

    fn recover(&mut self, share: Share, claim: Option<u64>) -> Result<Option<Recovered>, JobError> {
        let Some((state, meaning)) = &mut self.state else { return Ok(None) };
        let recovered = state.recover(share, claim, &self.control)?;
        if recovered.meaning().is_some_and(|recorded| !meaning.matches(recorded)) {
            return Err(JobError::OtherJob(state.location()));
        }
        Ok(Some(recovered))
    }

    /// Runs this process's workers, and commits. `on_return` is called once they have all returned.
    fn lead<F: Fold<<S::Feed as Feed>::Chunk>>(
        self,
        recovered: Option<Recovered>,
        allocators: Vec<AllocatorBuilder>,
        logic: impl Fn() -> F + Send + Sync + 'static,
        on_return: impl FnOnce(),
    ) -> Result<Outcome, JobError> {
        let Job { mut source, output, rejects, state, observer, control, .. } = self;
        let (keep_rejects, mut committer) = (rejects.is_some(), Committer::new(output, rejects));
        let (mut standing, mut first_tick, mut restored, mut location) =
            (Standing::default(), 0, None, None);
        // The workers start even after an error here, as other processes' links wait for them.
        control.attempt(|| {
            source.start(recovered.as_ref().and_then(Recovered::partitions), &control)?;
            if let Some(((state, meaning), recovered)) = state.zip(recovered) {
                (standing, location) = (recovered.standing().clone(), Some(state.location()));
                first_tick = recovered.remap.upper().first().copied().unwrap_or(0);
                restored = Some(committer.resume(state, recovered, meaning.describe())?);
            }
            Ok(())
        });

        // With one tick being committed and one waiting, a slow output holds up the reading.
        let (ticks, finished) = crossbeam_channel::bounded(1);
        let (state, run) = (location, Default::default());
        let leader = Leader {
            source,
            standing,
            state,
            keep_rejects,
            observer,
            control: control.clone(),
            run,
        };
        let role = Role::Lead(Box::new(Lead { leader, committer: ticks, first_tick }));
        // This thread commits. It lets go of the channel if it fails, so that no worker waits on it.
        let commit = || _ = control.guard(|| committer.serve(&{ finished }));
        let (outcome, leader) =
            crew::run(allocators, role, logic, restored, &control, commit)?.unzip();
        on_return();

        let outcome = control.take_failure().map(Err).or(outcome);
        let outcome =
            outcome.unwrap_or(Err(JobError::Failed("the job had already failed".to_owned())));
        match &outcome {
            Ok(outcome) => {
                // The source is let go of first: the output may wait long for its readers.
                leader.into_iter().for_each(|mut leader: Leader<S>| leader.finish());
                committer.finish(outcome.end != End::Interrupted)?;
            }
            Err(JobError::Final(_)) => committer.finish(true)?,
            Err(JobError::MissingName(_) | JobError::Ambiguous(_)) => committer.abandon(false)?,
            Err(JobError::AllSetAside(_)) => committer.abandon(true)?,
            Err(_) => {}
        }
        outcome
    }
}

fn all_cores() -> NonZeroUsize {
    thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)
}

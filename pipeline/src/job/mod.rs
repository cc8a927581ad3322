//! A whole job: a source, windows of saws, and outputs, committed tick by tick on timely workers.

mod control;
mod dataflow;
mod leader;
mod notes;
mod read;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread;

pub use control::Control;
pub use notes::{MissingName, Notes, Reject, Tally};
use parking_lot::Mutex;
pub use read::{Order, ReadSource, Report};

use self::dataflow::Lead;
use self::leader::Leader;
use crate::JobError;
use crate::commit::{Committer, Standing, State};
use crate::sink::Output;
use crate::source::{Feed, Progress, Source};
use crate::time::EventTime;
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

/// Something that a running job tells its observer.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Where it stands, after each tick and while it waits.
    Status(&'a Status<'a>),
    /// One of the first few rows that this run set aside.
    SetAside(&'a Reject),
    /// No row so far has had a name, though later ones may.
    MissingName(&'a MissingName),
    /// Something about the input that the user should know.
    Notice(&'a str),
}

/// Where a job stands.
#[derive(Clone, Debug)]
pub struct Status<'a> {
    /// Where its source stands.
    pub progress: &'a Progress,
    /// The rows of all runs on this state.
    pub tally: Tally,
    /// Windows that end at or before this are closed.
    pub watermark: EventTime,
    /// The end of the oldest open window.
    pub next_end: Option<EventTime>,
    /// A name that no row has had.
    pub missing: Option<String>,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// Why.
    pub end: End,
    /// The rows of this run.
    pub this_run: Tally,
    /// The rows of all runs on this state.
    pub total: Tally,
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The input ended, and every window was written.
    Finished,
    /// An earlier run had finished, and the input has not grown.
    AlreadyFinished,
    /// All that is there was read. Open windows are in the state.
    CaughtUp,
    /// It was asked to stop on live input.
    Stopped,
    /// It was asked to stop before the end of input that ends.
    Interrupted,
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
        let workers = thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        let (observer, control) = (Box::new(|_: Event<'_>| {}), Control::default());
        Job {
            source,
            output: output.into(),
            rejects: None,
            state: None,
            workers,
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
    pub fn run<F>(self, logic: impl Fn() -> F + Send + Sync + 'static) -> Result<Outcome, JobError>
    where
        F: Fold<<S::Feed as Feed>::Chunk>,
    {
        let Job { mut source, output, rejects, state, workers, observer, control } = self;
        keep_freed_memory();
        let keep_rejects = rejects.is_some();
        let mut committer = Committer::new(output, rejects);
        let (mut standing, mut first_tick, mut restored, mut location) =
            (Standing::default(), 0, None, None);
        if let Some((mut state, meaning)) = state {
            let recovered = state.recover(&control)?;
            if recovered.meaning().is_some_and(|recorded| !meaning.matches(recorded)) {
                return Err(JobError::OtherJob(state.location()));
            }
            source.start(recovered.partitions(), &control)?;
            (standing, location) = (recovered.standing().clone(), Some(state.location()));
            first_tick = recovered.remap.upper().first().copied().unwrap_or(0);
            restored = Some(committer.resume(state, recovered, meaning.describe())?);
        } else {
            source.start(None, &control)?;
        }

        // With one tick being committed and one waiting, a slow output holds up the reading.
        let (ticks, finished) = crossbeam_channel::bounded(1);
        let feeds = Mutex::new((0..workers.get()).map(|_| source.feed()).collect::<Vec<_>>());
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
        let lead = Mutex::new(Some(Lead { leader, committer: ticks, first_tick }));
        let outcome = Arc::new(Mutex::new(None));
        let work = {
            let (control, outcome) = (control.clone(), outcome.clone());
            move |worker: &mut timely::worker::Worker| {
                control.enrol_worker(worker.index());
                let lead = lead.lock().take_if(|_| worker.index() == 0);
                let feed = feeds.lock().pop().expect("there is a feed for each worker");
                let ended = control.guard(|| {
                    dataflow::run(worker, lead, feed, &logic, restored.as_ref(), &control)
                });
                worker
                    .installed_dataflows()
                    .into_iter()
                    .for_each(|dataflow| worker.drop_dataflow(dataflow));
                ended.flatten().into_iter().for_each(|ended| *outcome.lock() = Some(ended));
            }
        };
        let guards = timely::execute(timely::Config::process(workers.get()), work)
            .map_err(JobError::Failed)?;
        // This thread commits. It lets go of the channel if it fails, so that no worker waits on it.
        control.guard(|| committer.serve(&{ finished }));
        drop(guards);

        let (outcome, leader) = outcome.lock().take().unzip();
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

/// glibc hands free memory back to the kernel after every chunk, and faults it in again for the
/// next, until it has seen a large block freed. That would cost a third of a job's time.
fn keep_freed_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(16 << 20)));
}

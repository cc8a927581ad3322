//! Where rows come from.
//!
//! A [`Source`] lives on the first worker and decides what each tick reads. Its [`Feed`] hands
//! that out to all workers, a chunk at a time.

mod files;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use files::{FileFeed, FileSource, FileState, Mode, Timing};
use serde::{Deserialize, Serialize};
use tidemill_reclock::Partitioned;

use crate::JobError;
use crate::job::Control;
use crate::time::{ClockRun, EventTime};

/// A source's own time: an offset in a numbered partition.
pub type Position = Partitioned<u64, u64>;

/// Where a chunk starts. Chunks of one tick are ordered by this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    /// The partition.
    pub partition: u64,
    /// The offset within it.
    pub offset: u64,
}

/// Input that is read in ticks, and can be resumed after any of them.
///
/// For the same input to give the same output, what a tick admits must depend only on the input,
/// on `bytes_max` and on what [`checkpoint`](Self::checkpoint) saves.
pub trait Source: Send + 'static {
    /// What workers read from.
    type Feed: Feed;

    /// A feed for one worker.
    fn feed(&self) -> Self::Feed;

    /// Starts afresh, or from the last commit. `control` can wake a job that is waiting.
    fn start(&mut self, saved: Option<Vec<Saved>>, control: &Control) -> Result<(), JobError>;

    /// Makes about `bytes_max` of input available to the feeds. False if there is none just now.
    fn admit(&mut self, bytes_max: u64) -> Result<bool, JobError>;

    /// Ends a tick once the feeds have run dry, given the times in its chunks, in order.
    fn settle(&mut self, clocks: &[(Place, ClockRun)]) -> Result<(), JobError>;

    /// Where the source stands.
    fn progress(&mut self) -> Progress;

    /// Whether no window can close before the input ends. Where ticks end then changes no result.
    fn closes_only_at_end(&self) -> bool {
        false
    }

    /// What the next commit must record.
    fn checkpoint(&mut self) -> Result<Checkpoint, JobError>;

    /// Each partition, for whoever watches the job.
    fn partitions(&self) -> Vec<PartitionStatus> {
        Vec::new()
    }

    /// Ends a run that has succeeded, after its last commit. It gives what the user should be told.
    fn finish(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// In a job of several `processes`, takes the others' shares out of what was admitted. All of them
    /// together must make the chunks that one would. By default, process 0 reads everything.
    fn divide(&mut self, _processes: usize) -> Result<Shares, JobError> {
        Ok(Shares::default())
    }

    /// Makes a share available to the feeds of another process, whose source is never started.
    fn accept(&mut self, _share: &[u8]) -> Result<(), JobError> {
        Ok(())
    }

    /// What process 0 must know of a share, once the feeds have run dry.
    fn account(&mut self) -> Result<Vec<u8>, JobError> {
        Ok(Vec::new())
    }

    /// Takes in each process's account, after each [`divide`](Self::divide).
    fn reconcile(&mut self, _accounts: BTreeMap<usize, Vec<u8>>) -> Result<(), JobError> {
        Ok(())
    }
}

/// What the processes other than the first read in one round.
#[derive(Clone, Debug, Default)]
pub struct Shares {
    /// Each one's share, in the source's own form.
    pub shares: BTreeMap<usize, Vec<u8>>,
    /// Whether the chunks are only made, and not folded. The same tick is then divided again.
    pub is_trial: bool,
}

/// How far one file or topic has been read.
#[derive(Clone, Debug, Serialize)]
pub struct PartitionStatus {
    /// Its name.
    pub name: String,
    /// How much of it has been read.
    pub bytes_read: u64,
    /// How much there is, if that is known.
    pub bytes_total: Option<u64>,
    /// How far it has come in event time.
    pub clock: Option<EventTime>,
    /// Whether it is a topic whose publisher cannot be reached.
    pub is_down: bool,
}

/// One worker's access to what a [`Source`] has admitted. Each chunk goes to one worker.
pub trait Feed: Send + 'static {
    /// A run of whole records.
    type Chunk;

    /// The next chunk of this tick.
    fn next(&mut self) -> Result<Option<(Place, Self::Chunk)>, JobError>;
}

/// A partition as it was committed.
#[derive(Clone, Debug)]
pub struct Saved {
    /// Its number.
    pub partition: u64,
    /// The offset to read next, from the remap.
    pub offset: u64,
    /// What the source last saved for it.
    pub state: Vec<u8>,
}

/// A source's part of a commit.
#[derive(Clone, Debug, Default)]
pub struct Checkpoint {
    /// The positions not read yet. It never moves back, and is never empty.
    pub frontier: Vec<Position>,
    /// The new state of each partition that changed, or `None` to forget it.
    pub changes: Vec<(u64, Option<Vec<u8>>)>,
    /// Is called once the tick can never be read again. A later one's call may stand for it.
    pub on_commit: Option<OnCommit>,
}

/// See [`Checkpoint::on_commit`].
#[derive(Clone)]
pub struct OnCommit(pub(crate) Arc<dyn Fn() -> Result<(), JobError> + Send + Sync>);

impl OnCommit {
    /// Has `call` made, on the committing thread. Its error stops the job.
    pub fn new(call: impl Fn() -> Result<(), JobError> + Send + Sync + 'static) -> OnCommit {
        OnCommit(Arc::new(call))
    }
}

impl fmt::Debug for OnCommit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OnCommit")
    }
}

/// Where a source stands.
#[derive(Clone, Debug)]
pub struct Progress {
    /// Whether there is more to read.
    pub phase: Phase,
    /// Whether input may come after all that is there now.
    pub live: bool,
    /// Windows that end at or before this may close.
    pub watermark: EventTime,
    /// How far the watermark stays behind the slowest clock.
    pub lag: Duration,
    /// The partition that keeps the watermark where it is.
    pub holder: Option<String>,
    /// A partition whose last row cannot yet be told to be complete.
    pub pending: Option<String>,
    /// How much of the input has been read.
    pub bytes_read: u64,
    /// How much there is, if that is known.
    pub bytes_total: Option<u64>,
    /// Whether there are changes to commit even though nothing was read.
    pub changed: bool,
    /// What the user should be told, each once.
    pub notices: Vec<String>,
}

/// Whether a source has more to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It has.
    Reading,
    /// Not now: ask again when woken, or after this long.
    Waiting(Duration),
    /// Not in this run. Open windows stay open.
    CaughtUp,
    /// Never again. All windows close.
    Ended,
}

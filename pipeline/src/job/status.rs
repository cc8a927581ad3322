//! What a job tells of itself, while it runs and when it ends.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{MissingName, Reject, Tally};
use crate::source::{PartitionStatus, Progress};
use crate::time::EventTime;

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
    pub(super) list: Lister<'a>,
}

#[derive(Clone, Copy)]
pub(super) struct Lister<'a>(pub(super) &'a dyn Fn() -> Vec<PartitionStatus>);

impl fmt::Debug for Lister<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Status<'_> {
    /// Each file or topic. This takes time in proportion to their number.
    pub fn partitions(&self) -> Vec<PartitionStatus> {
        self.list.0()
    }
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

impl End {
    pub(super) fn stopped(is_live: bool) -> End {
        if is_live { End::Stopped } else { End::Interrupted }
    }
}

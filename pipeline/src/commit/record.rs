//! What a job's journal holds. **This is a stored format**: a version byte, then postcard.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::error::Unwritable;
use crate::job::{MissingName, Tally};
use crate::sink::Written;
use crate::time::EventTime;

const FORMAT_VERSION: u8 = 1;

/// No count, offset or time comes near this, so sums of stored ones that are below it cannot overflow.
pub(crate) const COUNT_MAX: u64 = 1 << 60;

pub(super) const IMPLAUSIBLE: &str = "it holds a number that cannot be";

/// The results, then the rows set aside.
pub(super) const OUTPUTS: usize = 2;

/// One entry. An append is any number of the first two kinds, then the commit that names them.
#[derive(Serialize, Deserialize)]
pub(super) enum Record<'a> {
    /// A piece of window state.
    State {
        #[serde(with = "serde_bytes")]
        replaces: &'a [u8],
        #[serde(with = "serde_bytes")]
        entries: &'a [u8],
    },
    /// Bytes for one of the outputs.
    Output(u8, #[serde(with = "serde_bytes")] &'a [u8]),
    Commit(Box<Commit>),
    /// Nothing before this counts.
    Abandoned,
    /// A new owner has taken over. Its number tells the job's other processes that they see its state.
    Claimed(u64),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Commit {
    /// An entry of the remap.
    pub(super) binding: Option<ByteBuf>,
    /// What the job computes. A commit that has this also has all partitions and the whole remap,
    /// so it needs no commit before it.
    pub(super) meaning: Option<String>,
    pub(super) partitions: Vec<(u64, Option<ByteBuf>)>,
    pub(super) standing: Standing,
    /// The entries that may hold state. All before them is garbage.
    pub(super) state: Range<u64>,
    /// The entries that hold this commit's output, which goes after what was `written`.
    pub(super) output: Range<u64>,
    pub(super) written: [Written; OUTPUTS],
}

/// Where a job stands after a tick.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    /// A row is late if its window ends at or before this. `MAX` once the input has ended.
    pub watermark: EventTime,
    /// The windows that end at or before this have been written. It trails the watermark while a
    /// large close is spread over several ticks.
    pub closed: EventTime,
    /// What became of the rows so far.
    pub tally: Tally,
    /// How much the next tick may read.
    pub bytes_max: u64,
    /// The names that no row has had yet, once a tick has looked for them.
    pub missing: Option<Vec<MissingName>>,
}

impl Default for Standing {
    fn default() -> Self {
        let before_all = EventTime::MIN;
        Standing {
            watermark: before_all,
            closed: before_all,
            tally: Tally::default(),
            bytes_max: 0,
            missing: None,
        }
    }
}

impl<'a> Record<'a> {
    pub(super) fn encode(&self) -> Result<Vec<u8>, Unwritable> {
        postcard::serialize_with_flavor(self, vec![FORMAT_VERSION])
    }

    pub(super) fn decode(bytes: &'a [u8]) -> Result<Record<'a>, String> {
        let Some((&FORMAT_VERSION, body)) = bytes.split_first() else {
            return Err("it has a format that this version lacks".to_owned());
        };
        let record: Record = postcard::from_bytes(body)
            .map_err(|why| format!("it is no record of a job: {why:?}"))?;
        record.is_plausible().then_some(record).ok_or_else(|| IMPLAUSIBLE.to_owned())
    }

    fn is_plausible(&self) -> bool {
        match self {
            Record::Commit(commit) => {
                let Standing { tally: Tally { counted, filtered, set_aside }, bytes_max, .. } =
                    commit.standing;
                let lens = commit.written.iter().map(|it| it.len);
                lens.chain([counted, filtered, set_aside, bytes_max]).all(|count| count < COUNT_MAX)
                    && commit.written.iter().all(|it| it.tail.len() as u64 <= it.len)
            }
            _ => true,
        }
    }
}

//! What became of the rows of a chunk.

use std::fmt;
use std::ops::{AddAssign, Range};

use memchr::memchr_iter;
use serde::{Deserialize, Serialize};
use tidemill_core::value::Fault;

use crate::format::Chunk;
use crate::time::{ClockRun, EventTime};

/// How many rows set aside are shown one by one.
pub(super) const SHOWN_REJECTS_MAX: usize = 5;

/// How much of a row that is over the record limit is kept.
const OVERLONG_BYTES_KEPT: usize = 4096;

/// Counts of rows. Every row read is counted, filtered out or set aside.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// Rows that went into a result.
    pub counted: u64,
    /// Rows that the job did not want.
    pub filtered: u64,
    /// Rows that could not be used, or came late.
    pub set_aside: u64,
}

impl Tally {
    /// All rows.
    pub fn read(&self) -> u64 {
        self.counted + self.filtered + self.set_aside
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Tally) {
        self.counted += other.counted;
        self.filtered += other.filtered;
        self.set_aside += other.set_aside;
    }
}

/// A row that was set aside.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reject {
    /// Where it came from.
    pub file: String,
    /// The line on which it starts, from 1.
    pub line: u64,
    /// Why it could not be used.
    pub reason: String,
    /// Its text. Bytes that are not UTF-8 are written as `\xNN`.
    pub raw: String,
}

impl fmt::Display for Reject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.file, self.line, self.reason)
    }
}

/// A name that a job asks for and no row has had.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MissingName {
    /// The name.
    pub name: String,
    /// The most similar one that a row did have.
    pub nearest: Option<String>,
}

/// What a [`Fold`](super::Fold) reports of one chunk.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Notes {
    /// A row is late, and must be set aside, if its window ends at or before this.
    pub watermark: EventTime,
    /// The times of all rows, filtered out or not.
    pub clock: ClockRun,
    /// What became of the rows. Setting one aside counts it.
    pub tally: Tally,
    /// Lines of output that belong to no window.
    #[serde(with = "serde_bytes")]
    pub rows: Vec<u8>,
    /// Every reject as a line of JSON, if the job keeps them.
    pub(super) rejects: Option<serde_bytes::ByteBuf>,
    pub(super) first_rejects: Vec<Reject>,
    pub(super) first_ambiguous: Option<Reject>,
}

impl Notes {
    /// Sets a row aside. Rows must come in order. An ambiguous one stops a job on input that ends.
    pub fn set_aside(&mut self, fault: Fault, reject: impl FnOnce() -> Reject) {
        self.tally.set_aside += 1;
        let shown = self.first_rejects.len() < SHOWN_REJECTS_MAX;
        let stops = fault == Fault::Ambiguous && self.first_ambiguous.is_none();
        if !(shown || stops || self.rejects.is_some()) {
            return;
        }
        let reject = reject();
        if let Some(lines) = &mut self.rejects {
            serde_json::to_writer(&mut **lines, &reject)
                .expect("text and numbers always serialize");
            lines.push(b'\n');
        }
        self.first_ambiguous = self.first_ambiguous.take().or(stops.then(|| reject.clone()));
        self.first_rejects.extend(shown.then_some(reject));
    }

    /// Sets aside records of `chunk`, each given by its place in [`Chunk::bytes`], in any order.
    pub fn set_aside_records(
        &mut self,
        chunk: &Chunk,
        mut records: Vec<(Range<usize>, Fault, String)>,
    ) {
        records.sort_by_key(|(place, ..)| place.start);
        let (mut at, mut line) = (0, chunk.line);
        for (place, fault, reason) in records {
            self.set_aside(fault, || {
                line += memchr_iter(b'\n', &chunk.bytes()[at..place.start]).count() as u64;
                at = place.start;
                let mut bytes = &chunk.bytes()[place];
                if bytes.len() > crate::format::RECORD_BYTES_MAX {
                    bytes = &bytes[..OVERLONG_BYTES_KEPT];
                }
                let mut raw = String::with_capacity(bytes.len());
                for part in bytes.trim_suffix(b"\r").utf8_chunks() {
                    raw.push_str(part.valid());
                    raw.extend(part.invalid().iter().map(|byte| format!("\\x{byte:02X}")));
                }
                Reject { file: chunk.file.to_string(), line, reason, raw }
            });
        }
    }
}

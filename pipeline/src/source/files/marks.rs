//! A file's identity: hashes of what was read from it.
//!
//! Paths and inodes are reused, and headers repeat. A file is the one that was read if it has the
//! same first row, the same bytes at offsets spread through it, and the same bytes before the
//! position to resume from.

use std::io;

use memchr::memchr;
use serde::{Deserialize, Serialize};

use super::content::Content;
use crate::commit::COUNT_MAX;

pub(super) const MARK_BYTES: usize = 512;
/// Each of this many rows has a mark: logs often start with the same few.
const FIRST_ROWS: usize = 6;

/// The hash of the bytes right before an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) end: u64,
    pub(super) len: u16,
    hash: [u8; 8],
}

impl Mark {
    /// The mark for the last of `bytes`, which end at `end`.
    pub(super) fn of(bytes: &[u8], end: u64) -> Mark {
        let bytes = &bytes[bytes.len().saturating_sub(MARK_BYTES)..];
        let mut hash = [0; 8];
        hash.copy_from_slice(&blake3::hash(bytes).as_bytes()[..8]);
        Mark { end, len: bytes.len() as u16, hash }
    }

    pub(super) fn start(&self) -> u64 {
        self.end - u64::from(self.len)
    }

    /// Whether `content` has these bytes, or `None` if it ends before they do.
    pub(super) fn is_in(&self, content: &Content) -> io::Result<Option<bool>> {
        let (bytes, short) = content.peek(self.start(), self.len.into())?;
        Ok(short.is_none().then(|| Mark::of(&bytes, self.end) == *self))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Marks {
    /// The start of the first row, known before anything is read.
    pub(super) first: Mark,
    /// Ends of rows: the first few, then each half as far again into the file as the one before.
    spread: Vec<Mark>,
    /// The bytes before the position to resume from.
    pub(super) last: Option<Mark>,
}

/// How another file compares with what was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Agreement {
    /// It has all of it.
    Whole,
    /// It ends earlier, and agrees as far as can be told.
    Shorter,
    /// It differs somewhere before this offset.
    DiffersBy(u64),
}

impl Marks {
    pub(super) fn new(first: Mark) -> Marks {
        Marks { first, spread: Vec::new(), last: None }
    }

    /// Takes note of `bytes`, which were just read from `offset`.
    pub(super) fn note(&mut self, offset: u64, bytes: &[u8]) {
        loop {
            let from = self.due(self.spread.len()).saturating_sub(offset) as usize;
            let unmarked =
                self.spread.last().map_or(0, |mark| mark.end.saturating_sub(offset) as usize);
            let Some(len) = bytes.get(from..).and_then(|rest| memchr(b'\n', rest)) else { return };
            let end = from + len + 1;
            self.spread.push(Mark::of(&bytes[unmarked..end], offset + end as u64));
        }
    }

    /// The spread mark with this index is at the first line feed from here on.
    fn due(&self, index: usize) -> u64 {
        let start = self.first.start();
        let previous = index.checked_sub(1).map_or(start, |previous| self.spread[previous].end);
        previous + if index < FIRST_ROWS { 0 } else { (previous - start) / 2 }
    }

    /// Whether reading up to `end` cannot pass the places of two more marks.
    pub(super) fn gain_one_at_most(&self, end: u64) -> bool {
        let next = self.due(self.spread.len());
        self.spread.len() >= FIRST_ROWS && end < next + (next - self.first.start()) / 2
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Mark> {
        [&self.first].into_iter().chain(&self.spread).chain(&self.last)
    }

    /// Whether reading some file could have given these.
    pub(super) fn are_plausible(&self) -> bool {
        self.all().all(|mark| (mark.len.into()..COUNT_MAX).contains(&mark.end))
            && self.spread.iter().all(|mark| mark.end >= self.first.start())
    }

    /// The marks of a file that shares the bytes before `end` with this one.
    pub(super) fn until(&self, end: Mark) -> Marks {
        let spread = self.spread.iter().copied().filter(|mark| mark.end <= end.end).collect();
        Marks { first: self.first, spread, last: Some(end) }
    }

    /// Whether `content` has the first and the last mark: enough for a file that only grew.
    pub(super) fn bracket(&self, content: &Content) -> io::Result<bool> {
        let has = |mark: Mark| io::Result::Ok(mark.is_in(content)? == Some(true));
        Ok(has(self.first)? && self.last.map_or(Ok(true), has)?)
    }

    pub(super) fn compare(&self, content: &Content) -> io::Result<Agreement> {
        for (index, mark) in self.all().enumerate() {
            match mark.is_in(content)? {
                Some(true) => {}
                Some(false) => return Ok(Agreement::DiffersBy(mark.end)),
                // It ends before the mark, so it must not have a line feed where the mark had none.
                None if (1..=self.spread.len()).contains(&index) => {
                    // It may have grown since, so the mark's own line feed is left out.
                    let due = self.due(index - 1);
                    let len = mark.end.saturating_sub(due + 1).min(1 << 20);
                    let rest = content.peek(due, len as usize)?.0;
                    return Ok(if rest.contains(&b'\n') {
                        Agreement::DiffersBy(mark.end)
                    } else {
                        Agreement::Shorter
                    });
                }
                None => return Ok(Agreement::Shorter),
            }
        }
        Ok(Agreement::Whole)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn no_mark_starts_before_its_file() {
        assert_eq!(
            [3, 4].map(|end| Marks::new(Mark::of(b"four", end)).are_plausible()),
            [false, true]
        );
    }

    #[test]
    fn a_copy_that_is_being_written_never_differs() {
        let rows = b"a row of some length\n".repeat(50);
        let mut marks = Marks::new(Mark::of(&rows[..20], 20));
        marks.note(0, &rows);
        for _ in 0..200 {
            let mut copy = tempfile::tempfile().unwrap();
            copy.write_all(&rows[..21]).unwrap();
            let content = Content::of_file(copy.try_clone().unwrap(), None).unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| rows[21..].chunks(7).for_each(|part| copy.write_all(part).unwrap()));
                let mut verdicts = std::iter::repeat_with(|| marks.compare(&content).unwrap());
                assert_eq!(verdicts.find(|&v| v != Agreement::Shorter), Some(Agreement::Whole));
            });
        }
    }
}

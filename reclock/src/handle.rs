//! The remap in a journal.
//!
//! An entry either extends the log or, to compact it, replaces all of it. Holds are in the log
//! too, so they bind every process and outlive their reader's crash.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidemill_core::journal::{Appended, Journal, JournalError};
use timely::progress::Timestamp;

use crate::frontier::{less_equal, minimal};
use crate::{ReclockBatch, ReclockError, Remap, Target};

const FORMAT_VERSION: u8 = 1;
const PAGE_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Entry<F, T> {
    /// Whether the batch is the whole remap.
    whole: bool,
    batch: ReclockBatch<F, T>,
    holds: BTreeMap<String, Vec<T>>,
}

/// A write lost a race, and changed nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UpperMismatch<T> {
    /// The log's real upper.
    pub actual: Vec<T>,
}

/// Reads and writes a remap in any [`Journal`].
#[derive(Debug)]
pub struct RemapHandle<F, T, J> {
    journal: J,
    /// The number of the first entry that `remap` lacks.
    next: u64,
    remap: Remap<F, T>,
    holds: BTreeMap<String, Vec<T>>,
    /// Updates in `remap` that [`read`](Self::read) has yet to return.
    unread: Vec<(F, T, i64)>,
}

impl<F: Timestamp, T: Target, J: Journal> RemapHandle<F, T, J> {
    /// A handle that has read nothing yet.
    pub fn new(journal: J) -> Self {
        let (holds, unread) = Default::default();
        RemapHandle { journal, next: 0, remap: Remap::default(), holds, unread }
    }

    /// The remap as this handle last saw it.
    pub fn remap(&self) -> &Remap<F, T> {
        &self.remap
    }

    /// The journal beneath.
    pub fn journal_mut(&mut self) -> &mut J {
        &mut self.journal
    }

    /// Everything in the log since the last call, whoever wrote it.
    pub fn read(&mut self) -> Result<ReclockBatch<F, T>, ReclockError> {
        self.sync()?;
        Ok(self.take_unread())
    }

    /// Appends `updates` and moves the upper to `new_upper`, if it is at `expected_upper`.
    pub fn compare_and_append(
        &mut self,
        updates: &[(F, T, i64)],
        expected_upper: &[T],
        new_upper: &[T],
    ) -> Result<Result<(), UpperMismatch<T>>, ReclockError> {
        let expected = minimal(expected_upper.iter().cloned());
        if self.remap.upper() != expected {
            self.sync()?;
        }
        let outcome = self.write(|handle| {
            let since = handle.remap.since().to_vec();
            let batch =
                ReclockBatch { updates: updates.to_vec(), upper: new_upper.to_vec(), since };
            if handle.remap.upper() != expected {
                return Ok(None);
            }
            // Or two writers could both succeed at one upper.
            if less_equal(&minimal(new_upper.iter().cloned()), &expected) {
                return Err(ReclockError::Invalid("the upper does not move".to_owned()));
            }
            handle.remap.check(&batch)?;
            Ok(Some(Entry { whole: false, batch, holds: handle.holds.clone() }))
        });
        Ok(outcome?.ok_or_else(|| UpperMismatch { actual: self.remap.upper().to_vec() }))
    }

    /// Keeps times at and beyond `since` apart for `reader`, until it holds again or releases.
    pub fn hold(&mut self, reader: &str, since: &[T]) -> Result<(), ReclockError> {
        self.change_holds(|remap, holds| {
            if !less_equal(remap.since(), since) {
                let (time, since) = (format!("{since:?}"), format!("{:?}", remap.since()));
                return Err(ReclockError::Compacted { time, since });
            }
            holds.insert(reader.to_owned(), since.to_vec());
            Ok(())
        })
    }

    /// Ends `reader`'s hold, if it has one.
    pub fn release(&mut self, reader: &str) -> Result<(), ReclockError> {
        self.change_holds(|_, holds| {
            holds.remove(reader);
            Ok(())
        })
    }

    /// Moves times before `since` up to it and trims the journal, as far as the oldest hold and
    /// the upper allow.
    pub fn compact(&mut self, since: &[T]) -> Result<(), ReclockError> {
        self.sync()?;
        let compacted = self.write(|handle| {
            let limits = handle.holds.values().flatten().chain(handle.remap.upper());
            let wanted = minimal(since.iter().chain(limits).cloned());
            let old = handle.remap.since();
            let since = minimal(wanted.iter().flat_map(|a| old.iter().map(move |b| a.join(b))));
            let mut remap = handle.remap.clone();
            remap.apply(&ReclockBatch { updates: vec![], upper: remap.upper().to_vec(), since })?;
            let entry = Entry { whole: true, batch: remap.to_batch(), holds: handle.holds.clone() };
            Ok((remap.since() != old).then_some(entry))
        })?;
        if compacted {
            self.journal.trim(self.next - 1)?;
        }
        Ok(())
    }

    fn change_holds(
        &mut self,
        change: impl Fn(&Remap<F, T>, &mut BTreeMap<String, Vec<T>>) -> Result<(), ReclockError>,
    ) -> Result<(), ReclockError> {
        let entry = |handle: &Self| {
            let mut holds = handle.holds.clone();
            change(&handle.remap, &mut holds)?;
            Ok(Some(Entry { whole: false, batch: handle.batch_of(Vec::new()), holds }))
        };
        self.write(entry).map(drop)
    }

    /// Appends the entry that `make` gives, asking again after each lost race. False if it gave none.
    fn write(
        &mut self,
        make: impl Fn(&Self) -> Result<Option<Entry<F, T>>, ReclockError>,
    ) -> Result<bool, ReclockError> {
        for _ in 0..crate::minter::ATTEMPTS_MAX {
            let Some(entry) = make(self)? else { return Ok(false) };
            let bytes = postcard::serialize_with_flavor(&entry, vec![FORMAT_VERSION])
                .map_err(|error| ReclockError::Invalid(error.to_string()))?;
            if self.journal.compare_and_append(self.next, &[&bytes])? == Appended::Done {
                self.absorb(entry, self.next)?;
                return Ok(true);
            }
            self.sync()?;
        }
        Err(ReclockError::Contended(crate::minter::ATTEMPTS_MAX))
    }

    pub(crate) fn sync(&mut self) -> Result<(), ReclockError> {
        loop {
            let page = self.journal.read(self.next, PAGE_BYTES)?;
            if page.first < self.next {
                return Err(self.damaged(page.first, "is gone, though it was read before"));
            } else if page.entries.is_empty() && page.first == self.next {
                return Ok(());
            } else if page.entries.is_empty() {
                return Err(self.damaged(self.next, "was trimmed with nothing in its place"));
            }
            for (number, bytes) in (page.first..).zip(&page.entries) {
                let entry = match bytes.split_first() {
                    Some((&FORMAT_VERSION, body)) => postcard::from_bytes_exact(body).ok(),
                    _ => return Err(self.damaged(number, "has a format that this version lacks")),
                };
                let Some(entry) = entry else {
                    return Err(self.damaged(number, "is not a binding between these types"));
                };
                self.absorb(entry, number)?;
            }
        }
    }

    fn absorb(&mut self, entry: Entry<F, T>, number: u64) -> Result<(), ReclockError> {
        let applied = if entry.whole {
            let mut remap = Remap::default();
            remap.apply(&entry.batch).map(|()| {
                let updates = self.remap.difference(&remap).updates;
                self.remap = remap;
                updates
            })
        } else if number == self.next {
            self.remap.apply(&entry.batch).map(|()| entry.batch.updates)
        } else {
            return Err(self.damaged(self.next, "was trimmed with nothing in its place"));
        };
        self.unread
            .extend(applied.map_err(|error| self.damaged(number, format!("is an {error}")))?);
        (self.holds, self.next) = (entry.holds, number + 1);
        Ok(())
    }

    pub(crate) fn take_unread(&mut self) -> ReclockBatch<F, T> {
        let updates = std::mem::take(&mut self.unread);
        self.batch_of(updates)
    }

    fn batch_of(&self, updates: Vec<(F, T, i64)>) -> ReclockBatch<F, T> {
        ReclockBatch {
            updates,
            upper: self.remap.upper().to_vec(),
            since: self.remap.since().to_vec(),
        }
    }

    fn damaged(&self, number: u64, what: impl std::fmt::Display) -> ReclockError {
        JournalError::damaged(self.journal.location(), format!("remap entry {number} {what}"))
            .into()
    }
}

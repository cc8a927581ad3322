//! The remap in memory, and the questions that it answers. Reads no clock, does no I/O.
//!
//! The times of bindings form a chain even where target times are only partially ordered:
//! otherwise a record could have two first times. So every lookup is a binary search.

use differential_dataflow::consolidation::consolidate_updates;
use differential_dataflow::lattice::Lattice;
use serde::{Deserialize, Serialize};
use timely::progress::frontier::AntichainRef;
use timely::progress::{Antichain, Timestamp};

use crate::ReclockError;
use crate::frontier::{has_passed, less_equal, minimal, missing_from};

/// A time that records can be given: any timely timestamp that is a lattice.
pub trait Target: Timestamp + Lattice {}

impl<T: Timestamp + Lattice> Target for T {}

/// A stretch of the remap.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReclockBatch<F, T> {
    /// Source positions that join (+1) or leave (−1) the antichain at a target time.
    pub updates: Vec<(F, T, i64)>,
    /// The remap is complete for the target times that this frontier has passed.
    pub upper: Vec<T>,
    /// Target times before this frontier are no longer told apart.
    pub since: Vec<T>,
}

/// The bindings from source positions `F` to target times `T`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remap<F, T> {
    /// Ascending in time and in frontier.
    bindings: Vec<(T, Vec<F>)>,
    /// The source frontier before any binding.
    origin: [F; 1],
    upper: Vec<T>,
    since: Vec<T>,
}

impl<F: Timestamp, T: Target> Default for Remap<F, T> {
    fn default() -> Self {
        let start = vec![T::minimum()];
        Remap { bindings: Vec::new(), origin: [F::minimum()], upper: start.clone(), since: start }
    }
}

impl<F: Timestamp, T: Target> Remap<F, T> {
    /// The frontier of target times that may still get bindings. Empty once the log is closed.
    pub fn upper(&self) -> &[T] {
        &self.upper
    }

    /// The frontier to which history is compacted.
    pub fn since(&self) -> &[T] {
        &self.since
    }

    /// Each binding's target time and source frontier, oldest first.
    pub fn bindings(&self) -> &[(T, Vec<F>)] {
        &self.bindings
    }

    /// The frontier of source positions that have no time yet.
    pub fn source_upper(&self) -> &[F] {
        self.bindings.last().map_or(&self.origin, |(_, frontier)| frontier)
    }

    /// The time of a record at `position`, once it has one.
    pub fn reclock(&self, position: &F) -> Option<&T> {
        self.bindings.get(self.search(position)).map(|(time, _)| time)
    }

    /// The time of the first of `records`, and how many from there on have that same time, or
    /// like it have none. Past one search, a record costs the same whatever the log's length.
    pub fn reclock_run<D>(&self, records: &[(F, D)]) -> (Option<&T>, usize) {
        let Some(at) = records.first().map(|(position, _)| self.search(position)) else {
            return (None, 0);
        };
        let passed = |at: usize, position: &F| {
            self.bindings.get(at).map(|(_, frontier)| has_passed(frontier, position))
        };
        let belongs = |(position, _): &&(F, D)| {
            passed(at, position) != Some(false)
                && passed(at.wrapping_sub(1), position) != Some(true)
        };
        let mut len = 0;
        for block in records.chunks(32) {
            // Between two positions that belong, all do, however many partitions there are.
            let ascends = block.is_sorted_by(|a, b| a.0.less_equal(&b.0));
            let whole = ascends && block.first().iter().chain(&block.last()).all(belongs);
            let taken = if whole { block.len() } else { block.iter().take_while(belongs).count() };
            len += taken;
            if taken < block.len() {
                break;
            }
        }
        (self.bindings.get(at).map(|(time, _)| time), len)
    }

    fn search(&self, position: &F) -> usize {
        self.bindings.partition_point(|(_, frontier)| !has_passed(frontier, position))
    }

    /// The frontier of times that records at or beyond the source frontier `source` can get.
    pub fn reclock_frontier(&self, source: &[F]) -> Antichain<T> {
        let first = source.iter().map(|position| self.search(position)).min();
        let Some(first) = first else { return Antichain::new() };
        let bound = self.bindings.get(first).map(|(time, _)| time);
        self.upper.iter().chain(bound).cloned().collect()
    }

    /// The inverse: the source frontier to read from again, if the output is committed for all
    /// times that `committed` has passed.
    pub fn resume_from(&self, committed: &[T]) -> Result<&[F], ReclockError> {
        let time = || format!("{committed:?}");
        if committed
            .iter()
            .any(|t| !self.upper.is_empty() && self.upper.iter().any(|u| u.less_than(t)))
            || (committed.is_empty() && !self.upper.is_empty())
        {
            return Err(ReclockError::NotMinted {
                time: time(),
                upper: format!("{:?}", self.upper),
            });
        }
        // Bindings from before `since` now stand at it, so it must lie within the committed times.
        if self.since != [T::minimum()] && !self.since.iter().all(|s| has_passed(committed, s)) {
            return Err(ReclockError::Compacted {
                time: time(),
                since: format!("{:?}", self.since),
            });
        }
        let done = self.bindings.partition_point(|(time, _)| has_passed(committed, time));
        Ok(self.bindings[..done].last().map_or(&self.origin, |(_, frontier)| frontier))
    }

    /// The whole remap as one batch.
    pub fn to_batch(&self) -> ReclockBatch<F, T> {
        let (mut updates, mut before) = (Vec::new(), &[][..]);
        for (time, frontier) in &self.bindings {
            updates.extend(changes(before, frontier, time));
            before = frontier;
        }
        ReclockBatch { updates, upper: self.upper.clone(), since: self.since.clone() }
    }

    /// What must be applied to this remap to make it `newer`.
    pub(crate) fn difference(&self, newer: &Remap<F, T>) -> ReclockBatch<F, T> {
        let mut batch = newer.to_batch();
        batch.updates.extend(self.to_batch().updates.into_iter().map(
            |(position, mut time, diff)| {
                time.advance_by(AntichainRef::new(&newer.since));
                (position, time, -diff)
            },
        ));
        consolidate_updates(&mut batch.updates);
        batch
    }

    /// Takes in the next batch of the log. One that breaks the invariant changes nothing.
    pub fn apply(&mut self, batch: &ReclockBatch<F, T>) -> Result<(), ReclockError> {
        let bindings = self.check(batch)?;
        self.bindings.extend(bindings);
        self.upper = minimal(batch.upper.iter().cloned());
        let since = minimal(batch.since.iter().cloned());
        let untouched = if since == self.since { self.bindings.len() } else { 0 };
        let settled = untouched.saturating_sub(batch.updates.len() + 1);
        self.since = since;
        let mut recent = self.bindings.split_off(settled);
        recent.iter_mut().for_each(|(time, _)| time.advance_by(AntichainRef::new(&self.since)));
        for binding in recent {
            // Of the bindings at one time, only the last can be seen.
            self.bindings.pop_if(|(time, _)| *time == binding.0);
            self.bindings.push(binding);
        }
        Ok(())
    }

    /// The bindings that `batch` adds, if it keeps the invariant.
    pub(crate) fn check(
        &self,
        batch: &ReclockBatch<F, T>,
    ) -> Result<Vec<(T, Vec<F>)>, ReclockError> {
        let ensure = |holds: bool, otherwise: &str| {
            if holds { Ok(()) } else { Err(ReclockError::Invalid(otherwise.to_owned())) }
        };
        ensure(less_equal(&self.upper, &batch.upper), "the upper moves back")?;
        let since_holds = !batch.since.is_empty() && less_equal(&self.since, &batch.since);
        ensure(since_holds, "compaction moves back, or past every time")?;
        let by_time =
            |(position, time, diff): &(F, T, i64)| (time.clone(), position.clone(), *diff);
        let mut updates: Vec<_> = batch.updates.iter().map(by_time).collect();
        consolidate_updates(&mut updates);
        let mut added = Vec::<(T, Vec<F>)>::new();
        for rows in updates.chunk_by(|a, b| a.0 == b.0) {
            let (time, last) = (&rows[0].0, added.last().or(self.bindings.last()));
            let before = last.map_or(&[][..], |(_, frontier)| frontier);
            let with = |sign| rows.iter().filter(move |row| row.2 == sign).map(|row| row.1.clone());
            let (joined, left): (Vec<F>, Vec<F>) = (with(1).collect(), with(-1).collect());
            let mut after: Vec<F> = missing_from(before, &left).chain(&joined).cloned().collect();
            after.sort();
            let counted_once = joined.len() + left.len() == rows.len()
                && after.len() + left.len() == before.len() + joined.len();
            ensure(counted_once, "a position is not counted exactly once")?;
            let comparable =
                |a: &F| after.iter().filter(|b| a.less_equal(b) || b.less_equal(a)).count();
            ensure(
                joined.iter().all(|new| comparable(new) == 1),
                "positions are not an antichain",
            )?;
            ensure(
                last.is_none() || less_equal(before, &joined),
                "the source frontier moves back",
            )?;
            ensure(
                last.is_none_or(|(last, _)| last.less_equal(time)),
                "times do not form a chain",
            )?;
            ensure(!has_passed(&self.upper, time), "a binding's time is already complete")?;
            added.push((time.clone(), after));
        }
        Ok(added)
    }
}

/// The updates that move an antichain from `before` to `after` at `time`. Both are sorted.
pub(crate) fn changes<'a, F: Timestamp, T: Clone>(
    before: &'a [F],
    after: &'a [F],
    time: &'a T,
) -> impl Iterator<Item = (F, T, i64)> {
    let left = missing_from(before, after).map(|position| (position, -1));
    let joined = missing_from(after, before).map(|position| (position, 1));
    left.chain(joined).map(|(position, diff)| (position.clone(), time.clone(), diff))
}

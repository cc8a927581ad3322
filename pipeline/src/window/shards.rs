//! The open windows of one worker's shards.
//!
//! What a tick adds is logged as it came. Besides, each tick rewrites a few shards whole, in turn
//! and in proportion to what it logs, so that old pieces become garbage without any long pause.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use serde::{Deserialize, Serialize};

use super::wire::{self, Entry, SHARDS};
use super::{Groups, SawColumn};
use crate::JobError;
use crate::commit::Restored;
use crate::time::EventTime;

/// About how much state one worker closes in one tick. A window is never split between ticks.
pub(super) const CLOSE_BYTES_MAX: usize = 1 << 20;

/// One worker's change to the state in one tick.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Piece {
    /// The shards of which earlier pieces no longer count.
    #[serde(with = "serde_bytes")]
    pub(crate) replaces: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub(crate) entries: Vec<u8>,
}

/// The exports for one shard of one window. A key may be in it many times.
#[derive(Default)]
struct Run {
    groups: Vec<u8>,
    /// A size below which merging cannot bring it.
    floor: usize,
    /// The last batch that added to it, and where that began.
    layer: (u64, usize),
}

/// The runs of one window, ordered by shard.
#[derive(Default)]
struct Window {
    shards: Vec<u8>,
    runs: Vec<Run>,
    bytes: usize,
}

pub(super) struct Shards {
    windows: BTreeMap<EventTime, Window>,
    owned: Vec<u8>,
    /// The bytes in each shard, to decide how many to rewrite without visiting them.
    shard_bytes: [usize; SHARDS],
    batches: u64,
    /// The batches of this tick, if they are to be logged.
    unlogged: Option<Vec<Vec<u8>>>,
    /// Bytes that may be spent on rewriting, and the index in `owned` of the shard that is next.
    credit: i64,
    next_rewrite: usize,
}

impl Shards {
    pub(super) fn new(worker: usize, workers: usize) -> Shards {
        let owned = (0..=u8::MAX).filter(|&shard| wire::owner(shard, workers) == worker).collect();
        let (windows, unlogged) = Default::default();
        Shards {
            windows,
            owned,
            shard_bytes: [0; SHARDS],
            batches: 0,
            unlogged,
            credit: 0,
            next_rewrite: 0,
        }
    }

    /// Takes over what was committed for its shards, and logs all that follows.
    pub(super) fn restore<S: SawColumn>(
        &mut self,
        restored: &Restored,
        scratch: &mut Groups<S>,
    ) -> Result<(), JobError> {
        for shard in self.owned.clone() {
            self.absorb(restored.take(shard), scratch)?;
        }
        // Many short runs of a job must get as far with merging and rewriting as one long run.
        self.shard_bytes = [0; SHARDS];
        for (&end, window) in &mut self.windows {
            for (&shard, run) in window.shards.iter().zip(&mut window.runs) {
                run.merge(end, scratch)?;
                self.shard_bytes[usize::from(shard)] += run.groups.len();
            }
            window.bytes = window.runs.iter().map(|run| run.groups.len()).sum();
        }
        self.owned.sort_by_key(|&shard| restored.oldest_piece(shard));
        self.unlogged = Some(Vec::new());
        Ok(())
    }

    /// Adds a batch of entries.
    pub(super) fn absorb<S: SawColumn>(
        &mut self,
        batch: Vec<u8>,
        scratch: &mut Groups<S>,
    ) -> Result<(), JobError> {
        self.batches += 1;
        for entry in wire::entries(&batch) {
            let Entry { shard, end, groups } = entry?;
            let window = self.windows.entry(end).or_default();
            let index = window.index(shard);
            let run = &mut window.runs[index];
            let before = run.groups.len();
            if run.layer.0 != self.batches {
                run.settle(end, scratch)?;
                run.layer = (self.batches, run.groups.len());
            }
            if run.groups.spare_capacity_mut().len() < groups.len() {
                // Runs are many: doubling would waste memory, and growing for each worker's part takes time.
                let is_first_of_several = run.groups.is_empty() && self.owned.len() < SHARDS;
                let wanted = if is_first_of_several { groups.len() * 9 / 4 } else { groups.len() };
                run.groups.reserve_exact(wanted.max(run.groups.len() / 4));
            }
            run.groups.extend_from_slice(groups);
            for bytes in [&mut window.bytes, &mut self.shard_bytes[usize::from(shard)]] {
                *bytes = *bytes + run.groups.len() - before;
            }
        }
        self.unlogged.iter_mut().zip([batch]).for_each(|(unlogged, batch)| unlogged.push(batch));
        Ok(())
    }

    pub(super) fn ids_after(&self, after: EventTime) -> impl Iterator<Item = EventTime> {
        self.windows.range((Bound::Excluded(after), Bound::Unbounded)).map(|(&id, _)| id)
    }

    pub(super) fn bytes(&self, ids: Range<EventTime>) -> usize {
        self.windows.range(ids).map(|(_, window)| window.bytes).sum()
    }

    pub(super) fn runs(&self, ids: Range<EventTime>) -> impl Iterator<Item = &[u8]> {
        self.windows.range(ids).flat_map(|(_, window)| &window.runs).map(|run| &run.groups[..])
    }

    pub(super) fn runs_of(
        &self,
        shard: u8,
        through: EventTime,
    ) -> impl Iterator<Item = (EventTime, &[u8])> {
        self.windows.range(..=through).filter_map(move |(&id, window)| {
            Some((id, &window.runs[window.shards.binary_search(&shard).ok()?].groups[..]))
        })
    }

    /// Removes the windows that end at or before `through`, and gives their runs in order.
    pub(super) fn close(&mut self, through: EventTime) -> Vec<(EventTime, u8, Vec<u8>)> {
        let mut closed = Vec::new();
        while let Some(oldest) =
            self.windows.first_entry().filter(|oldest| *oldest.key() <= through)
        {
            let (end, window) = oldest.remove_entry();
            for (shard, run) in window.shards.into_iter().zip(window.runs) {
                self.shard_bytes[usize::from(shard)] -= run.groups.len();
                closed.push((end, shard, run.groups));
            }
        }
        closed
    }

    /// What must be stored for this tick, if anything is, spending about `credit` on rewriting.
    pub(super) fn piece(
        &mut self,
        closed_through: EventTime,
        credit: u64,
    ) -> Result<Option<Piece>, JobError> {
        let Some(batches) = self.unlogged.as_mut().map(std::mem::take) else { return Ok(None) };
        let (mut piece, mut replaced) = (Piece::default(), [false; SHARDS]);
        self.credit = self.credit.min(0) + credit as i64;
        while self.credit > 0 && piece.replaces.len() < self.owned.len() {
            let shard = self.owned[self.next_rewrite];
            self.next_rewrite = (self.next_rewrite + 1) % self.owned.len();
            self.credit -= self.shard_bytes[usize::from(shard)] as i64;
            piece.replaces.push(shard);
            replaced[usize::from(shard)] = true;
        }
        for (&end, window) in self.windows.iter().take_while(|_| !piece.replaces.is_empty()) {
            for (&shard, run) in window.shards.iter().zip(&window.runs) {
                if replaced[usize::from(shard)] {
                    Entry { shard, end, groups: &run.groups }.put(&mut piece.entries);
                }
            }
        }
        for entry in batches.iter().flat_map(|batch| wire::entries(batch)) {
            let entry = entry?;
            if entry.end > closed_through && !replaced[usize::from(entry.shard)] {
                entry.put(&mut piece.entries);
            }
        }
        Ok(Some(piece).filter(|piece| !(piece.replaces.is_empty() && piece.entries.is_empty())))
    }
}

impl Window {
    /// The index of `shard`'s run, which is made if it is new.
    #[inline]
    fn index(&mut self, shard: u8) -> usize {
        // A busy window has a run for every shard of its worker, and those are consecutive.
        let guess = usize::from(shard.wrapping_sub(self.shards.first().copied().unwrap_or(0)));
        if self.shards.get(guess) == Some(&shard) {
            return guess;
        }
        self.shards.binary_search(&shard).unwrap_or_else(|index| {
            self.shards.insert(index, shard);
            self.runs.insert(index, Run::default());
            index
        })
    }
}

impl Run {
    /// Merges repeated keys if they may make up most of the run, which keeps the work linear.
    fn settle<S: SawColumn>(
        &mut self,
        end: EventTime,
        scratch: &mut Groups<S>,
    ) -> Result<(), JobError> {
        self.floor = self.floor.max(self.groups.len() - self.layer.1);
        if self.groups.len() > 3 * self.floor + 128 { self.merge(end, scratch) } else { Ok(()) }
    }

    fn merge<S: SawColumn>(
        &mut self,
        end: EventTime,
        scratch: &mut Groups<S>,
    ) -> Result<(), JobError> {
        scratch.merge(end, &self.groups)?;
        self.groups.clear();
        (0..scratch.len()).try_for_each(|slot| scratch.export(slot, &mut self.groups))?;
        scratch.clear();
        (self.floor, self.layer.1) = (self.groups.len(), 0);
        Ok(())
    }
}

//! Results as they leave a worker: finished lines in order, with the keys to merge them by.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use serde::{Deserialize, Serialize};

use super::{Aggregation, Groups};
use crate::JobError;
use crate::format::same;
use crate::sink::Mark;
use crate::time::EventTime;

/// Lines of output, ordered by window end and then by key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lines {
    #[serde(with = "serde_bytes")]
    text: Vec<u8>,
    /// For each line, its slot and its end in `text`.
    lines: Vec<(u32, usize)>,
    /// For each slot, its window and sort key, and where each ends.
    #[serde(with = "serde_bytes")]
    keys: Vec<u8>,
    key_ends: Vec<usize>,
    /// For each line, its two ranks, if there is a selection.
    #[serde(with = "serde_bytes")]
    ranks: Vec<u8>,
    rank_ends: Vec<usize>,
}

/// Which lines are written, if not all. Ties go by the lines' own order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    /// Only so many of each window: those with the least first rank.
    pub per_window: Option<usize>,
    /// Whether lines are ordered by their second rank.
    pub is_sorted: bool,
    /// How many lines are then left out at the start.
    pub offset: usize,
    /// How many are written at most.
    pub limit: Option<usize>,
}

impl Selection {
    /// Whether no line can be written before the input has ended.
    pub fn needs_all(&self) -> bool {
        self.is_sorted || self.offset > 0 || self.limit.is_some()
    }

    /// Drops the `lines` that cannot be written whatever others there are, and keeps the rest in their
    /// order. That must be by window.
    pub(crate) fn narrow<'a, L: Copy>(
        &self,
        lines: &mut Vec<L>,
        window: impl Fn(L) -> EventTime,
        ranks: impl Fn(L) -> [&'a [u8]; 2],
    ) {
        let best = |lines: &[L], count: usize, rank: usize| {
            let mut places = Vec::from_iter(0..lines.len());
            if count < places.len() {
                places
                    .select_nth_unstable_by_key(count, |&place| (ranks(lines[place])[rank], place));
                places.truncate(count);
                places.sort_unstable();
            }
            Vec::from_iter(places.into_iter().map(|place| lines[place]))
        };
        match (self.per_window, self.limit) {
            (Some(count), _) => {
                *lines = lines
                    .chunk_by(|a, b| window(*a) == window(*b))
                    .flat_map(|it| best(it, count, 0))
                    .collect()
            }
            (None, Some(limit)) => *lines = best(lines, limit.saturating_add(self.offset), 1),
            (None, None) => {}
        }
    }
}

impl Lines {
    /// Adds the line for `slot`, which `write` appends with its line feed.
    #[inline]
    pub fn push(&mut self, slot: u32, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.text);
        self.lines.push((slot, self.text.len()));
    }

    /// Gives the last line its ranks: within its window, and among all.
    pub fn rank(&mut self, ranks: [&[u8]; 2]) {
        for rank in ranks {
            self.ranks.extend_from_slice(rank);
            self.rank_ends.push(self.ranks.len());
        }
    }

    fn ranks(&self, line: usize) -> [&[u8]; 2] {
        [0, 1].map(|which| {
            self.rank_ends
                .get(2 * line + which..2 * line + which + 2)
                .map_or(&[][..], |at| &self.ranks[at[0]..at[1]])
        })
    }

    fn window(&self, line: usize) -> EventTime {
        self.key(self.lines[line].0)
            .first_chunk()
            .map_or(0, |end| i64::from_be_bytes(*end) ^ i64::MIN)
    }

    /// Sorts and writes `groups`, whose slots are in order of window, and empties it.
    pub(super) fn of<A: Aggregation>(
        aggregation: &mut A,
        groups: &mut Groups<A::Saws>,
    ) -> Result<Lines, JobError> {
        let mut lines = Lines { key_ends: vec![0], rank_ends: vec![0], ..Lines::default() };
        for slot in 0..groups.len() {
            let (end, key) = groups.group(slot);
            lines.keys.extend_from_slice(&(end ^ i64::MIN).to_be_bytes());
            aggregation.sort_key(key, &mut lines.keys);
            lines.key_ends.push(lines.keys.len());
        }
        let mut order: Vec<u32> = (0..groups.len() as u32).collect();
        let window = |slot: &u32| groups.group(*slot as usize).0;
        let mut scratch = Vec::new();
        order
            .chunk_by_mut(|a, b| window(a) == window(b))
            .for_each(|slots| lines.sort(slots, &mut scratch));
        lines.lines.reserve(order.len());
        aggregation.write(groups, &order, &mut lines)?;
        groups.clear();
        // Whoever merges the lines then reads their keys from front to back.
        let (mut keys, mut key_ends) = (Vec::with_capacity(lines.keys.len()), vec![0]);
        for line in 0..lines.lines.len() {
            keys.extend_from_slice(lines.key(lines.lines[line].0));
            key_ends.push(keys.len());
            lines.lines[line].0 = line as u32;
        }
        Ok(Lines { keys, key_ends, ..lines })
    }

    #[inline]
    fn key(&self, slot: u32) -> &[u8] {
        &self.keys[self.key_ends[slot as usize]..self.key_ends[slot as usize + 1]]
    }

    /// Sorts integers made of the first bytes in which keys differ; only ties compare whole keys.
    fn sort(&self, slots: &mut [u32], scratch: &mut Vec<u128>) {
        let shared = shared_len(slots.iter().map(|&slot| self.key(slot)));
        scratch.clear();
        scratch.extend(
            slots
                .iter()
                .map(|&slot| head(&self.key(slot)[shared..]) >> 32 << 32 | u128::from(slot)),
        );
        scratch.sort_unstable();
        for tied in scratch.chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(|tied| tied.len() > 1) {
            tied.sort_unstable_by_key(|&packed| self.key(packed as u32));
        }
        slots.iter_mut().zip(scratch).for_each(|(slot, packed)| *slot = *packed as u32);
    }

    /// Appends the text of what `selection` picks from all `runs`, in order. `spill` is called after each
    /// line, and may take what there is so far.
    pub(crate) fn merge(
        runs: &[Lines],
        selection: Selection,
        with_marks: bool,
        out: &mut Vec<u8>,
        mut spill: impl FnMut(&mut Vec<u8>) -> Result<(), JobError>,
    ) -> Result<(), JobError> {
        let mut window = None;
        let write = |(run, line): (&Lines, usize)| {
            if with_marks && window.replace(run.window(line)) != window {
                Mark::Window(run.window(line)).write(out);
            }
            let start = line.checked_sub(1).map_or(0, |previous| run.lines[previous].1);
            out.extend_from_slice(&run.text[start..run.lines[line].1]);
            spill(out)
        };
        if selection == Selection::default() {
            return Lines::in_order(runs).try_for_each(write);
        }
        let mut lines = Vec::from_iter(Lines::in_order(runs));
        selection.narrow(&mut lines, |(run, line)| run.window(line), |(run, line)| run.ranks(line));
        lines.sort_by_key(|(run, line)| run.ranks(*line)[1]);
        lines
            .into_iter()
            .skip(selection.offset)
            .take(selection.limit.unwrap_or(usize::MAX))
            .try_for_each(write)
    }

    fn in_order(runs: &[Lines]) -> impl Iterator<Item = (&Lines, usize)> {
        let bounds = runs.iter().flat_map(|run| {
            run.lines.first().into_iter().chain(run.lines.last()).map(|(slot, _)| run.key(*slot))
        });
        let shared = shared_len(bounds);
        let entry = move |run: usize, line: usize| {
            let key = &runs[run].key(runs[run].lines.get(line)?.0)[shared..];
            Some(Reverse((head(key), key, run as u32, line as u32)))
        };
        let mut heads: BinaryHeap<_> = (0..runs.len()).filter_map(|run| entry(run, 0)).collect();
        std::iter::from_fn(move || {
            let mut least = heads.peek_mut()?;
            let (run, line) = (least.0.2 as usize, least.0.3 as usize);
            match entry(run, line + 1) {
                Some(next) => *least = next,
                None => drop(PeekMut::pop(least)),
            }
            Some((&runs[run], line))
        })
    }
}

/// How many bytes all `keys` start with.
fn shared_len<'a>(mut keys: impl Iterator<Item = &'a [u8]>) -> usize {
    let first = keys.next().unwrap_or_default();
    keys.fold(first.len(), |len, key| {
        match key.get(..len).is_some_and(|start| same(start, &first[..len])) {
            true => len,
            false => key.iter().zip(first).take_while(|(a, b)| a == b).count(),
        }
    })
}

/// A number that orders keys as their first sixteen bytes do.
#[inline]
fn head(key: &[u8]) -> u128 {
    let mut bytes = [0; 16];
    bytes[..key.len().min(16)].copy_from_slice(&key[..key.len().min(16)]);
    u128::from_be_bytes(bytes)
}

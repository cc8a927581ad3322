//! Results as they leave a worker: finished lines in order, with the keys to merge them by.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::sort::sort;
use super::{Aggregation, Groups};
use crate::JobError;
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
        let mut order = Vec::from_iter(0..groups.len() as u128);
        let window = |slot: &u128| groups.group(*slot as usize).0;
        for slots in order.chunk_by_mut(|a, b| window(a) == window(b)) {
            sort(slots, <[_]>::sort_unstable, &|slot| lines.key(slot as u32));
        }
        let order = Vec::from_iter(order.into_iter().map(|slot| slot as u32));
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
            return Lines::in_order(runs, write);
        }
        let mut lines = Vec::new();
        Lines::in_order(runs, |line| {
            lines.push(line);
            Ok(())
        })?;
        selection.narrow(&mut lines, |(run, line)| run.window(line), |(run, line)| run.ranks(line));
        lines.sort_by_key(|(run, line)| run.ranks(*line)[1]);
        lines
            .into_iter()
            .skip(selection.offset)
            .take(selection.limit.unwrap_or(usize::MAX))
            .try_for_each(write)
    }

    /// Shows each line of `runs` to `take`, in order.
    fn in_order<'a>(
        runs: &'a [Lines],
        mut take: impl FnMut((&'a Lines, usize)) -> Result<(), JobError>,
    ) -> Result<(), JobError> {
        let mut parts = Vec::<(EventTime, Range<u64>)>::new();
        for (number, run) in (0..).zip(runs) {
            for (line, id) in (0..run.lines.len()).zip(number << 32..) {
                match parts.last_mut() {
                    Some((window, ids)) if line > 0 && *window == run.window(line) => {
                        ids.end = id + 1
                    }
                    _ => parts.push((run.window(line), id..id + 1)),
                }
            }
        }
        parts.sort_by_key(|(window, _)| *window);
        let (line, mut ids) =
            (|id: u64| (&runs[(id >> 32) as usize], id as u32 as usize), Vec::new());
        let key = |id| {
            let (run, line) = line(id);
            run.key(run.lines[line].0)
        };
        for parts in parts.chunk_by(|a, b| a.0 == b.0) {
            ids.clear();
            parts.iter().for_each(|(_, part)| ids.extend(part.clone().map(u128::from)));
            if parts.len() > 1 {
                // This sort merges runs that are in order already.
                sort(&mut ids, <[_]>::sort, &key);
            }
            ids.iter().try_for_each(|&id| take(line(id as u64)))?;
        }
        Ok(())
    }
}

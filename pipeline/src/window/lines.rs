//! Results as they leave a worker: finished lines in order, with the keys to merge them by.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::sort::{halves, sort};
use super::{Aggregation, Groups};
use crate::JobError;
use crate::sink::Mark;
use crate::time::EventTime;

const KEY_BYTES_USUAL: usize = 32;
/// So many lines show how much room all will take. Growing by steps would copy them again and again.
const SAMPLE_LINES: usize = 32;
/// More lines than this are merged a range of keys at a time, so that they stay in cache.
const MERGE_LINES_MAX: u64 = 1 << 15;
const RESERVE_BYTES_MAX: usize = 16 << 20;

/// Lines of output, ordered by window end and then by key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lines {
    #[serde(with = "serde_bytes")]
    text: Vec<u8>,
    text_ends: Vec<usize>,
    /// For each line, its slot, until it has been given that slot's key.
    #[serde(skip)]
    slots: Vec<u32>,
    /// For each line, its window and sort key, and where each ends.
    #[serde(with = "serde_bytes")]
    keys: Vec<u8>,
    key_ends: Vec<usize>,
    /// Each window, and its lines.
    windows: Vec<(EventTime, Range<u64>)>,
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

    /// How many lines can be written or skipped, if the order of all lines alone decides which.
    pub(crate) fn reach(&self) -> Option<usize> {
        self.limit
            .filter(|_| self.per_window.is_none())
            .map(|limit| limit.saturating_add(self.offset))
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
        match (self.per_window, self.reach()) {
            (Some(count), _) => {
                *lines = lines
                    .chunk_by(|a, b| window(*a) == window(*b))
                    .flat_map(|it| best(it, count, 0))
                    .collect()
            }
            (None, Some(count)) => *lines = best(lines, count, 1),
            (None, None) => {}
        }
    }
}

impl Lines {
    /// Adds the line for `slot`, which `write` appends with its line feed.
    #[inline]
    pub fn push(&mut self, slot: u32, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.text);
        if self.slots.len() == SAMPLE_LINES {
            let expected = self.text.len() / SAMPLE_LINES * self.slots.capacity() / 8 * 9;
            self.text.reserve_exact(expected.min(RESERVE_BYTES_MAX));
        }
        self.slots.push(slot);
        self.text_ends.push(self.text.len());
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
        self.key(line).first_chunk().map_or(0, |end| i64::from_be_bytes(*end) ^ i64::MIN)
    }

    /// Sorts and writes `groups`, whose slots are in order of window, and empties it.
    pub(super) fn of<A: Aggregation>(
        aggregation: &mut A,
        groups: &mut Groups<A::Saws>,
    ) -> Result<Lines, JobError> {
        let (mut keys, mut key_ends) =
            (Vec::with_capacity(groups.len() * KEY_BYTES_USUAL), vec![0]);
        for slot in 0..groups.len() {
            let (end, key) = groups.group(slot);
            keys.extend_from_slice(&(end ^ i64::MIN).to_be_bytes());
            aggregation.sort_key(key, &mut keys);
            key_ends.push(keys.len());
        }
        let key = |slot: u64| piece(&keys, &key_ends, slot as usize);
        let mut order = Vec::from_iter(0..groups.len() as u128);
        let window = |slot: &u128| groups.group(*slot as usize).0;
        for slots in order.chunk_by_mut(|a, b| window(a) == window(b)) {
            sort(slots, <[_]>::sort_unstable, &key);
        }
        let order = Vec::from_iter(order.into_iter().map(|slot| slot as u32));
        let ends = || {
            let mut ends = Vec::with_capacity(order.len() + 1);
            ends.push(0);
            ends
        };
        let mut lines = Lines {
            text_ends: ends(),
            slots: Vec::with_capacity(order.len()),
            key_ends: ends(),
            rank_ends: vec![0],
            ..Lines::default()
        };
        aggregation.write(groups, &order, &mut lines)?;
        // One thread merges all lines, so it gets their keys in order, and their windows listed.
        lines.keys.reserve_exact(keys.len());
        for (line, slot) in (0..).zip(std::mem::take(&mut lines.slots)) {
            lines.keys.extend_from_slice(key(slot.into()));
            lines.key_ends.push(lines.keys.len());
            match (lines.windows.last_mut(), groups.group(slot as usize).0) {
                (Some((last, its_lines)), end) if *last == end => its_lines.end += 1,
                (_, end) => lines.windows.push((end, line..line + 1)),
            }
        }
        groups.clear();
        Ok(lines)
    }

    #[inline]
    fn key(&self, line: usize) -> &[u8] {
        piece(&self.keys, &self.key_ends, line)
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
            out.extend_from_slice(piece(&run.text, &run.text_ends, line));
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
        let mut order = Vec::from_iter(0..lines.len() as u128);
        sort(&mut order, <[_]>::sort_unstable, &|place| {
            let (run, line) = lines[place as usize];
            run.ranks(line)[1]
        });
        let chosen =
            order.iter().skip(selection.offset).take(selection.limit.unwrap_or(usize::MAX));
        chosen.map(|&place| lines[place as u64 as usize]).try_for_each(write)
    }

    /// Shows each line of `runs` to `take`, in order.
    fn in_order<'a>(
        runs: &'a [Lines],
        mut take: impl FnMut((&'a Lines, usize)) -> Result<(), JobError>,
    ) -> Result<(), JobError> {
        let mut parts = Vec::new();
        for (first, run) in (0..).step_by(1 << 32).zip(runs) {
            parts.extend(
                run.windows.iter().map(|(end, it)| (*end, first + it.start..first + it.end)),
            );
        }
        parts.sort_by_key(|(window, _)| *window);
        let (line, mut ids) =
            (|id: u64| (&runs[(id >> 32) as usize], id as u32 as usize), Vec::new());
        let key = |id| {
            let (run, line) = line(id);
            run.key(line)
        };
        let mut pending = Vec::new();
        for window in parts.chunk_by(|a, b| a.0 == b.0) {
            pending.push(Vec::from_iter(window.iter().map(|(_, part)| part.clone())));
            while let Some(parts) = pending.pop() {
                if let Some([before, after]) = halves(&parts, MERGE_LINES_MAX, &key) {
                    pending.extend([after, before]);
                    continue;
                }
                ids.clear();
                parts.iter().for_each(|part| ids.extend(part.clone().map(u128::from)));
                if parts.len() > 1 {
                    // This sort merges runs that are in order already.
                    sort(&mut ids, <[_]>::sort, &key);
                }
                ids.iter().try_for_each(|&id| take(line(id as u64)))?;
            }
        }
        Ok(())
    }
}

/// The piece of `bytes` at `index`. `ends` begins with a zero.
#[inline(always)]
fn piece<'a>(bytes: &'a [u8], ends: &[usize], index: usize) -> &'a [u8] {
    &bytes[ends[index]..ends[index + 1]]
}

//! Results as they leave a worker: finished lines in order, with the keys to merge them by.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use serde::{Deserialize, Serialize};

use super::{Aggregation, Groups};
use crate::JobError;
use crate::sink::Mark;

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
}

impl Lines {
    /// Adds the line for `slot`, which `write` appends with its line feed.
    #[inline]
    pub fn push(&mut self, slot: u32, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.text);
        self.lines.push((slot, self.text.len()));
    }

    /// Sorts and writes `groups`, whose slots are in order of window, and empties it.
    pub(super) fn of<A: Aggregation>(
        aggregation: &mut A,
        groups: &mut Groups<A::Saws>,
    ) -> Result<Lines, JobError> {
        let mut lines = Lines { key_ends: vec![0], ..Lines::default() };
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
        Ok(lines)
    }

    #[inline]
    fn key(&self, slot: u32) -> &[u8] {
        &self.keys[self.key_ends[slot as usize]..self.key_ends[slot as usize + 1]]
    }

    /// Sorts integers made of the first bytes in which keys differ; only ties compare whole keys.
    fn sort(&self, slots: &mut [u32], scratch: &mut Vec<u128>) {
        let first = self.key(slots[0]);
        let shared = slots.iter().fold(first.len(), |len, &slot| {
            let key = self.key(slot);
            if key.starts_with(&first[..len]) {
                len
            } else {
                key.iter().zip(first).take_while(|(a, b)| a == b).count()
            }
        });
        scratch.clear();
        scratch.extend(slots.iter().map(|&slot| {
            let (rest, mut head) = (&self.key(slot)[shared..], [0; 16]);
            head[..rest.len().min(12)].copy_from_slice(&rest[..rest.len().min(12)]);
            u128::from_be_bytes(head) | u128::from(slot)
        }));
        scratch.sort_unstable();
        for tied in scratch.chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(|tied| tied.len() > 1) {
            tied.sort_unstable_by_key(|&packed| self.key(packed as u32));
        }
        slots.iter_mut().zip(scratch).for_each(|(slot, packed)| *slot = *packed as u32);
    }

    /// Appends the text of all `runs`, in order.
    pub(crate) fn merge(runs: &[Lines], with_marks: bool, out: &mut Vec<u8>) {
        let mut window = None;
        out.reserve(runs.iter().map(|run| run.text.len()).sum());
        let head = |run: usize, line: usize| {
            Some(Reverse((runs[run].key(runs[run].lines.get(line)?.0), run, line)))
        };
        let mut heads: BinaryHeap<_> = (0..runs.len()).filter_map(|run| head(run, 0)).collect();
        while let Some(mut least) = heads.peek_mut() {
            let Reverse((key, run, line)) = *least;
            if with_marks
                && let Some(&end) = key.first_chunk()
                && window.replace(end) != Some(end)
            {
                Mark::Window(i64::from_be_bytes(end) ^ i64::MIN).write(out);
            }
            let Lines { text, lines, .. } = &runs[run];
            let start = line.checked_sub(1).map_or(0, |previous| lines[previous].1);
            out.extend_from_slice(&text[start..lines[line].1]);
            match head(run, line + 1) {
                Some(next) => *least = next,
                None => drop(PeekMut::pop(least)),
            }
        }
    }
}

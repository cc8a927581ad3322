//! Shares a tick's bytes among the files that have some left. Reads no clock, does no I/O.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::reader::BLOCK_BYTES;
use super::tracked::Tracked;
use crate::time::EventTime;

/// How many files one tick reads besides small ones, which bounds the handles that it needs.
const FILES_PER_TICK_MAX: usize = 48;
/// What a small file counts for at least.
const FILE_BYTES_MIN: u64 = 4 << 10;

/// The order in which files are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    /// Always the one that is furthest behind in event time.
    ByClock,
    /// This many at a time. Files that cover the same hours then fill the same windows together.
    SideBySide(usize),
}

/// The partition of each block of the next tick, in the order in which to read them.
pub(super) fn blocks(files: &BTreeMap<u64, Tracked>, order: Order, bytes_max: u64) -> Vec<u64> {
    let unread = files.iter().filter(|(_, tracked)| tracked.is_unread()).enumerate();
    let mut queue: BinaryHeap<_> = unread
        .take(if order == Order::ByClock {
            usize::MAX
        } else {
            (bytes_max / FILE_BYTES_MIN) as usize + 1
        })
        .map(|(rank, (&id, tracked))| {
            let (wave, time, step) = match order {
                Order::ByClock => (0, tracked.clock.now().unwrap_or(EventTime::MIN), tracked.pace),
                Order::SideBySide(width) => (rank / width, 0, Some(1)),
            };
            // An archive's end is found by reading, so the files behind it may have to wait for it.
            let left = match tracked.plain {
                true => tracked.home.stamp.len.saturating_sub(tracked.scanned()),
                false if order == Order::SideBySide(1) || tracked.home.stamp.len == 0 => u64::MAX,
                false => tracked.home.stamp.len.saturating_mul(20).max(tracked.scanned()),
            };
            Reverse((wave, time, id, step, left, !tracked.is_small()))
        })
        .collect();
    let (mut blocks, mut bytes, mut opened) = (Vec::new(), 0, 0);
    while bytes < bytes_max
        && let Some(Reverse((wave, time, id, step, left, new))) = queue.pop()
    {
        opened += usize::from(new);
        if opened > FILES_PER_TICK_MAX {
            break;
        }
        blocks.push(id);
        let len = left.min(BLOCK_BYTES as u64);
        bytes += len.max(FILE_BYTES_MIN);
        if let Some(step) = step.filter(|_| left > len) {
            queue.push(Reverse((
                wave,
                time.saturating_add(step),
                id,
                Some(step),
                left - len,
                false,
            )));
        }
    }
    blocks
}

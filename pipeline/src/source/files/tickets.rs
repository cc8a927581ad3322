//! Deals one tick's blocks to the workers of a process. Each file's blocks are claimed in their order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use super::reader::Reader;
use crate::JobError;
use crate::format::Chunk;
use crate::source::{Feed, Place};

/// How many blocks a worker passes over, before it takes an archive away from another.
const LOOK_AHEAD: usize = 32;

/// A file's reader, and the number of one of its blocks.
type Ticket = (Arc<Reader>, usize);

/// The blocks that the workers have yet to read.
#[derive(Default)]
pub(super) struct Tickets(Mutex<Queue<Ticket, ThreadId>>);

struct Queue<T, W> {
    waiting: VecDeque<T>,
    /// The worker that has last read each archive. What it takes to expand that is in its cache.
    keepers: BTreeMap<u64, W>,
}

impl<T, W> Default for Queue<T, W> {
    fn default() -> Self {
        Queue { waiting: VecDeque::new(), keepers: BTreeMap::new() }
    }
}

impl<T, W: PartialEq> Queue<T, W> {
    /// The next block for `worker`. `archive` gives a block's partition, if that is an archive.
    fn claim(&mut self, worker: W, archive: impl Fn(&T) -> Option<u64>) -> Option<T> {
        let keeper = |block| self.keepers.get(&archive(block)?);
        let mut near = self.waiting.iter().take(LOOK_AHEAD);
        let free = near.position(|block| keeper(block).is_none_or(|keeper| *keeper == worker));
        let block = self.waiting.remove(free.unwrap_or(0))?;
        self.keepers.extend(archive(&block).zip(Some(worker)));
        Some(block)
    }
}

impl Tickets {
    pub(super) fn issue(&self, blocks: Vec<Ticket>) {
        *self.0.lock() = Queue { waiting: blocks.into(), ..Queue::default() };
    }

    pub(super) fn unclaimed(&self) -> Vec<Ticket> {
        self.0.lock().waiting.clone().into()
    }

    fn claim(&self) -> Option<Ticket> {
        let archive =
            |(reader, _): &Ticket| (!reader.content.is_plain()).then_some(reader.stretch.partition);
        self.0.lock().claim(thread::current().id(), archive)
    }
}

/// One worker's share of a [`FileSource`](super::FileSource).
pub struct FileFeed {
    pub(super) tickets: Arc<Tickets>,
    pub(super) buffer: Arc<Vec<u8>>,
}

impl Feed for FileFeed {
    type Chunk = Chunk;

    fn next(&mut self) -> Result<Option<(Place, Chunk)>, JobError> {
        while let Some((reader, turn)) = self.tickets.claim() {
            if let chunk @ Some(_) = reader.chunk(turn, &mut self.buffer)? {
                return Ok(chunk);
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Blocks are a file and a place in the queue. Files under 4 are archives.
    fn queue(files: impl IntoIterator<Item = u64>) -> Queue<(u64, usize), u8> {
        Queue { waiting: files.into_iter().zip(0..).collect(), ..Queue::default() }
    }

    fn archive(block: &(u64, usize)) -> Option<u64> {
        (block.0 < 4).then_some(block.0)
    }

    #[test]
    fn archives_stay_with_their_workers_until_one_has_no_other_work() {
        let mut queue = queue([0, 1, 0, 1, 0, 1]);
        let files = [0, 1, 1, 1, 1, 0].map(|worker| queue.claim(worker, archive).unwrap().0);
        assert_eq!(files, [0, 1, 1, 1, 0, 0]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// A worker that had a later block first would wait for ever for its turn.
        #[test]
        fn each_files_blocks_are_claimed_once_and_in_order(steps in prop::collection::vec((0..6u64, 0..3u8), 0..200)) {
            let mut queue = queue(steps.iter().map(|(file, _)| *file));
            let mut expected = Vec::from(queue.waiting.clone());
            let mut claimed = Vec::from_iter(steps.iter().filter_map(|(_, worker)| queue.claim(*worker, archive)));
            [&mut expected, &mut claimed].into_iter().for_each(|blocks| blocks.sort_by_key(|(file, _)| *file));
            prop_assert_eq!(claimed, expected);
        }
    }
}

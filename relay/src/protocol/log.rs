//! A queue's messages, stored once for all of its readers.
//!
//! New messages collect in a tail. Whoever needs them seals the tail into a segment, so a lone
//! message waits for nothing, and a busy reader or journal finds a batch. Segments that the journal
//! holds give up their memory when room is needed, oldest first.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::{Bytes, BytesMut};

use crate::MessageBatch;
use crate::batch::{LENGTH_BYTES, frame, span};

const CHUNK_BYTES_MIN: usize = 4 << 10;
const CHUNK_BYTES_MAX: usize = 256 << 10;
/// A larger message gets an allocation of its own, so at most an eighth of a chunk goes unused.
const SHARING_BYTES_MAX: usize = CHUNK_BYTES_MAX / 8;
const BATCH_BYTES: usize = 1 << 20;
const SEGMENT_BYTES: usize = size_of::<Segment>();

/// Where the journal holds something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(crate) entry: u64,
    /// The bytes of all entries before it, since the journal was opened or last trimmed before that.
    pub(crate) offset: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub(crate) numbers: Range<u64>,
    pub(crate) size: usize,
    /// `None` while only the journal has them.
    pub(crate) bytes: Option<Bytes>,
    pub(crate) place: Option<Place>,
}

impl Segment {
    fn resident_bytes(&self) -> usize {
        self.bytes.as_ref().map_or(0, Bytes::len)
    }
}

#[derive(Default)]
pub(crate) struct Log {
    segments: VecDeque<Segment>,
    tail: BytesMut,
    /// The numbers of the messages in the tail.
    tail_numbers: Range<u64>,
    /// The bytes of all segments, and of those that are in memory.
    sealed_bytes: u64,
    resident_bytes: usize,
    /// No segment below this number is in memory.
    resident_from: u64,
}

impl Log {
    pub(crate) fn end(&self) -> u64 {
        self.tail_numbers.end
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.sealed_bytes + self.tail.len() as u64
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.resident_bytes + self.tail.len() + self.segments.len() * SEGMENT_BYTES
    }

    pub(crate) fn segments(&self) -> &VecDeque<Segment> {
        &self.segments
    }

    /// The segment that holds `number`, and those after it.
    pub(crate) fn segments_from(&self, number: u64) -> impl Iterator<Item = &Segment> + Clone {
        self.segments.range(self.index_of(number)..)
    }

    fn index_of(&self, number: u64) -> usize {
        self.segments.partition_point(|segment| segment.numbers.end <= number)
    }

    #[inline]
    pub(crate) fn push(&mut self, message: &[u8], batch_messages_max: u64) {
        let size = LENGTH_BYTES + message.len();
        let is_batch = self.tail_numbers.end - self.tail_numbers.start == batch_messages_max;
        if is_batch || self.tail.capacity() - self.tail.len() < size {
            self.seal();
            if size > SHARING_BYTES_MAX {
                let mut own = BytesMut::with_capacity(size);
                frame(message, &mut own);
                self.tail_numbers.end += 1;
                return self.append(own.freeze());
            } else if self.tail.capacity() < size {
                // A queue that keeps up with its sender needs only small chunks.
                let chunk = self.resident_bytes.clamp(CHUNK_BYTES_MIN, CHUNK_BYTES_MAX);
                self.tail = BytesMut::with_capacity(chunk.max(8 * size));
            }
        }
        frame(message, &mut self.tail);
        self.tail_numbers.end += 1;
    }

    pub(crate) fn seal(&mut self) {
        if !self.tail.is_empty() {
            let bytes = self.tail.split().freeze();
            self.append(bytes);
        }
    }

    fn append(&mut self, bytes: Bytes) {
        let (numbers, size) = (self.tail_numbers.clone(), bytes.len());
        self.tail_numbers.start = numbers.end;
        self.sealed_bytes += size as u64;
        self.resident_bytes += size;
        self.segments.push_back(Segment { numbers, size, bytes: Some(bytes), place: None });
    }

    /// Drops the segments that lie wholly below `head`.
    pub(crate) fn release(&mut self, head: u64) {
        if head > self.tail_numbers.start {
            self.seal();
        }
        self.remove(0..self.index_of(head));
        if head > self.end() {
            self.tail_numbers = head..head;
        }
        if self.bytes() == 0 && self.tail.capacity() > CHUNK_BYTES_MIN {
            self.tail = BytesMut::new();
        }
    }

    fn remove(&mut self, indices: Range<usize>) {
        for segment in self.segments.drain(indices) {
            self.sealed_bytes -= segment.size as u64;
            self.resident_bytes -= segment.resident_bytes();
        }
    }

    /// Frees the oldest segment in memory. False unless the journal holds that.
    pub(crate) fn evict(&mut self) -> bool {
        let index = self.index_of(self.resident_from);
        let Some(oldest) = self.segments.get_mut(index).filter(|oldest| oldest.place.is_some())
        else {
            return false;
        };
        self.resident_bytes -= oldest.resident_bytes();
        (oldest.bytes, self.resident_from) = (None, oldest.numbers.end);
        true
    }

    /// Takes in what the journal now holds as one entry, in place of the segments that it covers.
    pub(crate) fn place(&mut self, mut entry: Segment) {
        let covered = self.index_of(entry.numbers.start)..self.index_of(entry.numbers.end);
        if entry.bytes.is_none() || entry.numbers.start < self.resident_from {
            (entry.bytes, self.resident_from) = (None, self.resident_from.max(entry.numbers.end));
        }
        if entry.numbers.end > self.end() {
            self.tail_numbers = entry.numbers.end..entry.numbers.end;
        }
        self.sealed_bytes += entry.size as u64;
        self.resident_bytes += entry.resident_bytes();
        self.remove(covered.clone());
        self.segments.insert(covered.start, entry);
    }
}

/// As many of `segments` as make one batch.
pub(crate) fn one_batch<'a>(
    segments: impl Iterator<Item = &'a Segment>,
) -> impl Iterator<Item = &'a Segment> {
    let mut bytes = 0;
    segments.take_while(move |segment| {
        let has_room = bytes < BATCH_BYTES;
        bytes += segment.size + SEGMENT_BYTES;
        has_room
    })
}

/// Fills the empty `batch` from `segments`, up to number `end` or the first that is not in memory.
pub(crate) fn gather<'a>(
    segments: impl Iterator<Item = &'a Segment>,
    end: u64,
    batch: &mut MessageBatch,
) {
    for Segment { numbers, bytes, .. } in one_batch(segments) {
        let next = batch.end().number;
        let Some(bytes) = bytes.as_ref().filter(|_| numbers.contains(&next) && next < end) else {
            return;
        };
        let mut piece = bytes.slice(span(bytes, next - numbers.start)..);
        if end < numbers.end {
            piece.truncate(span(&piece, end - next));
        }
        batch.count += end.min(numbers.end) - next;
        batch.pieces.push_back(piece);
    }
}

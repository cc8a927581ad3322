//! Messages in bulk. In memory, in the journal and on the wire they have one form, so that one copy
//! serves all three: each is four little-endian bytes of length, and then its bytes.

use std::collections::VecDeque;

use bytes::{Buf, BufMut, Bytes};

use crate::{Epoch, Position};

pub(crate) const LENGTH_BYTES: usize = 4;

#[inline]
pub(crate) fn frame(message: &[u8], out: &mut impl BufMut) {
    out.put_u32_le(message.len() as u32);
    out.put_slice(message);
}

/// Takes the first message off `framed`.
#[inline]
fn take<'a>(framed: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = framed.split_first_chunk()?;
    let (message, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    *framed = rest;
    Some(message)
}

/// How many bytes the first `count` messages take.
pub(crate) fn span(framed: &[u8], count: u64) -> usize {
    let mut rest = framed;
    (0..count).for_each(|_| _ = take(&mut rest));
    framed.len() - rest.len()
}

/// How many messages there are, or `None` if the last is cut short.
pub(crate) fn count(mut framed: &[u8]) -> Option<u64> {
    let count = std::iter::from_fn(|| take(&mut framed)).count();
    framed.is_empty().then_some(count as u64)
}

/// Consecutive messages of one queue. Cloning copies none of them.
#[derive(Clone, Debug, Default)]
pub struct MessageBatch {
    /// The queue's epoch.
    pub epoch: Epoch,
    /// The number of the first message.
    pub start: u64,
    pub(crate) count: u64,
    /// Each holds whole messages, and at least one.
    pub(crate) pieces: VecDeque<Bytes>,
}

impl MessageBatch {
    pub(crate) fn empty(epoch: Epoch, start: u64) -> MessageBatch {
        MessageBatch { epoch, start, ..MessageBatch::default() }
    }

    /// The messages, in order.
    pub fn messages(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().flat_map(|piece| {
            let mut rest = &piece[..];
            std::iter::from_fn(move || take(&mut rest))
        })
    }

    /// How many messages there are.
    pub fn len(&self) -> usize {
        self.count as usize
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The position of the first message.
    pub fn position(&self) -> Position {
        Position { epoch: self.epoch, number: self.start }
    }

    /// The watermark that acknowledges all of the batch.
    pub fn end(&self) -> Position {
        Position { epoch: self.epoch, number: self.start + self.count }
    }

    /// Takes the first message off the batch, without a copy.
    pub fn pop(&mut self) -> Option<(Position, Bytes)> {
        let (position, piece) = (self.position(), self.pieces.front()?);
        let message = piece.slice(LENGTH_BYTES..span(piece, 1));
        self.drop_front(1, LENGTH_BYTES + message.len());
        Some((position, message))
    }

    /// Takes off at most `count` messages, for as long as `handle` succeeds.
    pub(crate) fn drain<E>(
        &mut self,
        count: u64,
        mut handle: impl FnMut(Position, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(piece) = self.pieces.front() else { return Ok(()) };
        let (mut rest, mut position, mut bytes) = (&piece[..], self.position(), 0);
        let outcome = (0..count).map_while(|_| take(&mut rest)).try_for_each(|message| {
            handle(position, message)?;
            (position, bytes) = (position.next(), bytes + LENGTH_BYTES + message.len());
            Ok(())
        });
        self.drop_front(position.number - self.start, bytes);
        outcome
    }

    fn drop_front(&mut self, count: u64, bytes: usize) {
        (self.start, self.count) = (self.start + count, self.count - count);
        self.pieces[0].advance(bytes);
        self.pieces.pop_front_if(|piece| piece.is_empty());
    }
}

impl PartialEq for MessageBatch {
    fn eq(&self, other: &Self) -> bool {
        self.position() == other.position() && self.messages().eq(other.messages())
    }
}

impl Eq for MessageBatch {}

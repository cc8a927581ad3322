//! Messages as frames on one stream of bytes. Reads no clock, does no I/O.
//!
//! A frame is a length (four bytes), a call number (eight), a kind whose top bit says that more
//! frames of the message follow, and that many bytes. Numbers are little-endian. One call's
//! messages keep their order; those of different calls take turns, frame by frame.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use bytes::Bytes;
use foldhash::HashMap;

use crate::LinkError;

const HEADER_BYTES: usize = 13;
const FRAME_BYTES_MAX: usize = 64 << 10;
/// A message up to this size is copied, to share a write with others. A larger one never is.
const COALESCED_BYTES_MAX: usize = 16 << 10;
const SPARES_MAX: usize = 64;
const SPARE_BYTES: RangeInclusive<usize> = 32..=128;
const MORE: u8 = 0x80;
/// What each message is held to cost besides its bytes, so that empty ones are bounded too.
pub(crate) const OVERHEAD_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Heartbeat,
    Request,
    Cancel,
    Note,
    Reply,
    /// In place of a reply: the call was not started, or it was dropped.
    Busy,
    Dropped,
    TurnedAway,
}

const KINDS: [Kind; 8] = [
    Kind::Heartbeat,
    Kind::Request,
    Kind::Cancel,
    Kind::Note,
    Kind::Reply,
    Kind::Busy,
    Kind::Dropped,
    Kind::TurnedAway,
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Message {
    pub(crate) call: u64,
    pub(crate) kind: Kind,
    pub(crate) body: Vec<u8>,
}

/// A message to send. Its body is in pieces, so that shared bytes need not be copied to join it.
pub(crate) struct Outgoing {
    pub(crate) call: u64,
    pub(crate) kind: Kind,
    pub(crate) body: Vec<u8>,
    pub(crate) shared: Vec<Bytes>,
}

impl Outgoing {
    pub(crate) fn new(call: u64, kind: Kind, body: Vec<u8>) -> Outgoing {
        Outgoing { call, kind, body, shared: Vec::new() }
    }

    pub(crate) fn empty(call: u64, kind: Kind) -> Outgoing {
        Outgoing::new(call, kind, Vec::new())
    }

    pub(crate) fn len(&self) -> usize {
        self.body.len() + self.shared.iter().map(Bytes::len).sum::<usize>()
    }
}

fn put_header(call: u64, kind: Kind, len: usize, more: bool, out: &mut Vec<u8>) {
    out.extend_from_slice(&(len as u32).to_le_bytes());
    out.extend_from_slice(&call.to_le_bytes());
    out.push(kind as u8 | if more { MORE } else { 0 });
}

/// What is left to write of a large message.
struct Large {
    call: u64,
    kind: Kind,
    pieces: VecDeque<Bytes>,
    /// It counts in full until its last frame, because the other end holds its start until then.
    cost: usize,
}

/// What is waiting to be written.
#[derive(Default)]
pub(crate) struct Outbound {
    /// Being written: whole small frames, perhaps then the header of a large message's next frame.
    head: VecDeque<u8>,
    /// What is left of that frame's body.
    body: Bytes,
    /// The cost of the large messages whose last frames these are.
    ending: usize,
    /// Small frames that came while that was being written.
    small: Vec<u8>,
    /// For each call with a large message, that and its later messages.
    large: VecDeque<VecDeque<Large>>,
    large_bytes: usize,
    /// The emptied bodies of small messages, for [`Inbound::inherit`].
    spares: Vec<Vec<u8>>,
}

impl Outbound {
    pub(crate) fn bytes(&self) -> usize {
        self.head.len() + self.small.len() + self.large_bytes
    }

    /// Bytes that are not a frame, during the handshake.
    pub(crate) fn push_raw(&mut self, bytes: &[u8]) {
        self.small.extend_from_slice(bytes);
    }

    /// Takes the body out of `message`.
    #[inline]
    pub(crate) fn push(&mut self, message: &mut Outgoing) {
        let (len, call, kind) = (message.len(), message.call, message.kind);
        let behind = self.large.iter_mut().find(|messages| messages[0].call == call);
        if behind.is_none() && len <= COALESCED_BYTES_MAX {
            put_header(call, kind, len, false, &mut self.small);
            self.small.extend_from_slice(&message.body);
            message.shared.iter().for_each(|piece| self.small.extend_from_slice(piece));
            if self.spares.len() < SPARES_MAX && SPARE_BYTES.contains(&message.body.capacity()) {
                message.body.clear();
                self.spares.push(std::mem::take(&mut message.body));
            }
            return;
        }
        let body = std::mem::take(&mut message.body);
        let pieces = [body.into()].into_iter().chain(message.shared.drain(..)).collect();
        let large = Large { call, kind, pieces, cost: len + OVERHEAD_BYTES };
        self.large_bytes += large.cost;
        match behind {
            Some(messages) => messages.push_back(large),
            None => self.large.push_back([large].into()),
        }
    }

    /// The bytes to write next, in two parts.
    pub(crate) fn poll_transmit(&mut self) -> Option<[&[u8]; 2]> {
        if self.head.is_empty() && self.body.is_empty() {
            self.large_bytes -= std::mem::take(&mut self.ending);
            while self.start_large_frame()
                && self.body.is_empty()
                && self.small.len() < FRAME_BYTES_MAX
            {}
            let spare = std::mem::replace(&mut self.head, std::mem::take(&mut self.small).into());
            self.small = Some(Vec::from(spare))
                .filter(|spare| spare.capacity() <= 2 * FRAME_BYTES_MAX)
                .unwrap_or_default();
        }
        Some([self.head.as_slices().0, &self.body])
            .filter(|parts| parts.iter().any(|part| !part.is_empty()))
    }

    pub(crate) fn handle_written(&mut self, len: usize) {
        let of_body = len.saturating_sub(self.head.len());
        self.head.drain(..len - of_body);
        self.body = self.body.slice(of_body..);
    }

    /// Cuts one frame from the call whose turn it is. False if there is none.
    fn start_large_frame(&mut self) -> bool {
        let Some(mut messages) = self.large.pop_front() else { return false };
        let Large { call, kind, pieces, .. } = &mut messages[0];
        let len = pieces[0].len().min(FRAME_BYTES_MAX);
        let body = pieces[0].split_to(len);
        pieces.pop_front_if(|piece| piece.is_empty());
        put_header(*call, *kind, len, !pieces.is_empty(), &mut self.small);
        match len {
            ..=COALESCED_BYTES_MAX => self.small.extend_from_slice(&body),
            _ => self.body = body,
        }
        self.ending += messages.pop_front_if(|large| large.pieces.is_empty()).map_or(0, |l| l.cost);
        self.large.extend((!messages.is_empty()).then_some(messages));
        true
    }
}

/// Puts messages together from bytes as they come. It allocates only for bytes that have come.
#[derive(Default)]
pub(crate) struct Inbound {
    header: Vec<u8>,
    /// The frame being read: its message so far, what is left of it, and whether more follow.
    frame: Option<(Message, usize, bool)>,
    partial: HashMap<u64, Message>,
    partial_bytes: usize,
    spares: Vec<Vec<u8>>,
}

impl Inbound {
    /// Takes over the bodies of what was sent, for what comes. A read's messages would otherwise all be
    /// allocated before any is freed, which is more than an allocator keeps at hand.
    pub(crate) fn inherit(&mut self, outbound: &mut Outbound) {
        if self.spares.len() < SPARES_MAX {
            self.spares.append(&mut outbound.spares);
        }
    }

    /// Takes bytes off the front of `bytes` until they make a message.
    #[inline(always)]
    pub(crate) fn next(
        &mut self,
        bytes: &mut &[u8],
        message_bytes_max: usize,
    ) -> Result<Option<Message>, LinkError> {
        loop {
            let mut take =
                |wanted: usize| bytes.split_off(..wanted.min(bytes.len())).unwrap_or_default();
            let (mut message, left, more) = match self.frame.take() {
                Some(frame) => frame,
                None => {
                    let part = take(HEADER_BYTES - self.header.len());
                    let header = part.try_into().or_else(|_| {
                        self.header.extend_from_slice(part);
                        self.header[..].try_into()
                    });
                    let Ok(header) = header else { return Ok(None) };
                    self.header.clear();
                    self.start_frame(header, message_bytes_max)?
                }
            };
            let part = take(left);
            message.body.extend_from_slice(part);
            if part.len() < left {
                self.frame = Some((message, left - part.len(), more));
                return Ok(None);
            } else if !more {
                return Ok(Some(message));
            }
            self.partial_bytes += message.body.len() + OVERHEAD_BYTES;
            self.partial.insert(message.call, message);
        }
    }

    #[inline(always)]
    fn start_frame(
        &mut self,
        header: [u8; HEADER_BYTES],
        message_bytes_max: usize,
    ) -> Result<(Message, usize, bool), LinkError> {
        let [a, b, c, d, call @ .., kind] = header;
        let (len, call) = (u32::from_le_bytes([a, b, c, d]) as usize, u64::from_le_bytes(call));
        let malformed = |why: &str| LinkError::Malformed(why.to_owned());
        let (more, &kind) = (
            kind & MORE != 0,
            KINDS
                .get(usize::from(kind & !MORE))
                .ok_or_else(|| malformed("a frame is of no known kind"))?,
        );
        let earlier = if self.partial.is_empty() { None } else { self.partial.remove(&call) };
        let earlier =
            earlier.inspect(|message| self.partial_bytes -= message.body.len() + OVERHEAD_BYTES);
        let message = earlier.unwrap_or_else(|| Message {
            call,
            kind,
            body: self.spares.pop().unwrap_or_default(),
        });
        let size = message.body.len() + len;
        if len > FRAME_BYTES_MAX
            || size > message_bytes_max
            || self.partial_bytes + size > 2 * message_bytes_max
        {
            return Err(LinkError::TooLarge(size));
        }
        (message.kind == kind)
            .then_some((message, len, more))
            .ok_or_else(|| malformed("a message changes its kind"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Moves at most `len` bytes across.
    fn transfer(
        from: &mut Outbound,
        to: &mut Inbound,
        len: usize,
        arrived: &mut Vec<Message>,
    ) -> bool {
        let Some(mut bytes) = from.poll_transmit().map(|parts| parts.concat()) else {
            return false;
        };
        bytes.truncate(len);
        from.handle_written(bytes.len());
        let mut rest = &bytes[..];
        arrived.extend(std::iter::from_fn(|| to.next(&mut rest, 1 << 22).unwrap()));
        true
    }

    #[test]
    fn a_large_message_holds_up_no_small_one() {
        let (mut from, mut to, mut arrived) = (Outbound::default(), Inbound::default(), Vec::new());
        from.push(&mut Outgoing::new(1, Kind::Request, vec![1; 1 << 22]));
        transfer(&mut from, &mut to, 100, &mut arrived);
        from.push(&mut Outgoing::empty(2, Kind::Request));
        (0..2).for_each(|_| assert!(transfer(&mut from, &mut to, usize::MAX, &mut arrived)));
        assert_eq!(arrived, [Message { call: 2, kind: Kind::Request, body: Vec::new() }]);
    }

    #[test]
    fn a_message_counts_in_full_until_all_of_it_is_written() {
        let (mut from, mut to, mut arrived) = (Outbound::default(), Inbound::default(), Vec::new());
        from.push(&mut Outgoing::new(1, Kind::Request, vec![1; 1 << 20]));
        while arrived.is_empty() {
            assert!(from.bytes() >= 1 << 20);
            transfer(&mut from, &mut to, usize::MAX, &mut arrived);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_calls_messages_arrive_whole_and_in_order(
            steps in prop::collection::vec((0..3u64, prop_oneof![0..3usize, 0..40_000usize, Just(1 << 16), 0..200_000usize], 1..150_000usize), 1..12),
        ) {
            let (mut from, mut to, mut sent, mut arrived) = (Outbound::default(), Inbound::default(), Vec::new(), Vec::new());
            for (number, (call, size, len)) in steps.into_iter().enumerate() {
                sent.push(Message { call, kind: Kind::Note, body: (number..number + size).map(|n| n as u8).collect() });
                let (body, rest) = sent[number].body.split_at(len % (size + 1));
                let shared = rest.chunks(len / 2 + 100).map(Bytes::copy_from_slice).collect();
                from.push(&mut Outgoing { call, kind: Kind::Note, body: body.into(), shared });
                transfer(&mut from, &mut to, len % [20, usize::MAX][number % 2] + 1, &mut arrived);
            }
            while transfer(&mut from, &mut to, 50_000, &mut arrived) {}
            [&mut sent, &mut arrived].into_iter().for_each(|messages| messages.sort_by_key(|message| message.call));
            prop_assert!(sent == arrived);
            prop_assert_eq!((from.bytes(), to.partial_bytes), (0, 0));
        }
    }
}

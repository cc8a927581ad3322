//! A reader's side of the protocol.
//!
//! It has at most three requests open: one for messages, one that acknowledges, and one that shows
//! that it is there. While more messages are waiting it asks for the next batch before the last is
//! handled, so "send from" runs ahead of "acknowledged".

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, Instant};

use super::{Answer, Ask, Get, Reply, Ticket};
use crate::{Epoch, GetError, MessageBatch, Position};

const BACK_OFF_MIN: Duration = Duration::from_millis(5);
const BACK_OFF_MAX: Duration = Duration::from_secs(1);

/// Messages may be missing: the queue has begun another epoch, or they were acknowledged by someone
/// else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    /// The message that was wanted next.
    pub expected: Position,
    /// The one that comes next.
    pub resumes_at: Position,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is gone, and the queue resumes at {}", self.expected, self.resumes_at)
    }
}

/// What comes out of an [`Inbox`](crate::Inbox).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// Where a reader starts that gave no watermark. It comes first.
    Start(Position),
    /// The next messages. It is never empty.
    Batch(MessageBatch),
    /// See [`Gap`].
    Gap(Gap),
    /// The outbox cannot be reached, for this reason. Nothing is lost, and the inbox tries again.
    Unreachable(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Fetch,
    Acknowledge,
    Stay,
}

/// Tells one request from all others, so that a late or repeated reply is known as such.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Flight(pub(crate) Lane, u64);

#[derive(Default)]
pub(crate) struct Session {
    ticket: Option<Ticket>,
    /// The next message to ask for. Its epoch is `INIT` until that is known.
    next: Position,
    /// The watermark, the highest that was sent, and the highest that the outbox is known to have.
    acknowledged: u64,
    told: u64,
    confirmed: u64,
    open: [Option<(Flight, Ask)>; 3],
    flights: u64,
    arrivals: VecDeque<Arrival>,
    /// Whether the outbox has more, or the reader waits for more.
    wants_more: bool,
    is_flushing: bool,
    is_probing: bool,
    retry_at: Option<Instant>,
    back_off: Duration,
}

impl Session {
    pub(crate) fn new(watermark: Option<Position>) -> Session {
        let next = watermark.unwrap_or_default();
        Session { next, acknowledged: next.number, ..Session::default() }
    }

    pub(crate) fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    pub(crate) fn is_open(&self, flight: Flight) -> bool {
        self.open[flight.0 as usize].is_some_and(|(open, _)| open == flight)
    }

    pub(crate) fn poll_arrival(&mut self) -> Option<Arrival> {
        self.wants_more |= self.arrivals.is_empty();
        self.arrivals.pop_front()
    }

    /// A watermark of an epoch that has ended means nothing.
    pub(crate) fn acknowledge(&mut self, watermark: Position) -> Result<(), GetError> {
        if watermark.epoch == self.next.epoch {
            if watermark.number > self.next.number {
                return Err(GetError::Ahead(self.next.number));
            }
            self.acknowledged = self.acknowledged.max(watermark.number);
        }
        Ok(())
    }

    /// Whether the outbox has the watermark. If not, it is asked to confirm that.
    pub(crate) fn flush(&mut self) -> bool {
        self.is_flushing = self.confirmed < self.acknowledged;
        !self.is_flushing
    }

    /// For a reader that is stuck at `position`. If that epoch is known to have ended, gives the gap
    /// from there, in place of all that has arrived. Otherwise the outbox is asked.
    pub(crate) fn probe(&mut self, position: Position) -> Option<Gap> {
        self.is_probing = position.epoch == self.next.epoch;
        while !self.is_probing {
            if let Arrival::Gap(gap) = self.arrivals.pop_front()?
                && gap.resumes_at.epoch != position.epoch
            {
                return Some(Gap { expected: position, ..gap });
            }
        }
        None
    }

    pub(crate) fn poll_request(&mut self, now: Instant) -> Option<(Flight, Ask)> {
        if self.retry_at.take_if(|at| *at <= now).is_none() && self.retry_at.is_some() {
            return None;
        }
        let (lane, ask) = self.next_request()?;
        if let Ask::Get(_) = ask {
            self.told = self.acknowledged;
            self.is_probing &= lane != Lane::Acknowledge;
        }
        self.flights += 1;
        Some(*self.open[lane as usize].insert((Flight(lane, self.flights), ask)))
    }

    fn next_request(&self) -> Option<(Lane, Ask)> {
        let is_free = |lane: Lane| self.open[lane as usize].is_none();
        let Some(ticket) = self.ticket else {
            return is_free(Lane::Fetch).then_some((Lane::Fetch, Ask::Ticket));
        };
        let (Position { epoch, number }, acknowledged) = (self.next, Some(self.acknowledged));
        let get = |from| Ask::Get(Get { ticket: Some(ticket), epoch, acknowledged, from });
        let known = if self.is_flushing { self.confirmed } else { self.told };
        if is_free(Lane::Fetch) && self.wants_more && self.arrivals.is_empty() {
            Some((Lane::Fetch, get((epoch != Epoch::INIT).then_some(number))))
        } else if is_free(Lane::Acknowledge) && (known < self.acknowledged || self.is_probing) {
            Some((Lane::Acknowledge, get(None)))
        } else {
            is_free(Lane::Stay).then_some((Lane::Stay, Ask::Stay(ticket)))
        }
    }

    /// An error ends the session.
    pub(crate) fn handle_reply(&mut self, flight: Flight, reply: Reply) -> Result<(), GetError> {
        let open = self.open[flight.0 as usize].take_if(|(open, _)| *open == flight);
        let Some((_, ask)) = open else { return Ok(()) };
        self.back_off = Duration::ZERO;
        match (ask, reply) {
            (Ask::Ticket, Ok(Answer::Ticket(ticket))) => self.ticket = Some(ticket),
            (Ask::Get(_), Ok(Answer::Batch { batch, .. })) if batch.epoch != self.next.epoch => {
                self.skip_to(batch.position());
            }
            (Ask::Get(get), Ok(Answer::Batch { batch, more }))
                if get.from.is_none_or(|from| from == batch.start) =>
            {
                self.confirmed = self.confirmed.max(get.acknowledged.unwrap_or(0));
                if get.from.is_some() && !batch.is_empty() {
                    (self.next, self.wants_more) = (batch.end(), more);
                    self.arrivals.push_back(Arrival::Batch(batch));
                }
            }
            (_, Err(GetError::Behind(number))) if number > self.next.number => {
                self.skip_to(Position { number, ..self.next });
            }
            // A later acknowledgement has overtaken this one.
            (_, Err(GetError::Behind(number))) => self.acknowledged = self.acknowledged.max(number),
            (_, Err(refusal)) => return Err(refusal),
            _ => return Err(GetError::misfit()),
        }
        Ok(())
    }

    fn skip_to(&mut self, resumes_at: Position) {
        self.arrivals.push_back(match self.next.epoch {
            Epoch::INIT => Arrival::Start(resumes_at),
            _ => Arrival::Gap(Gap { expected: self.next, resumes_at }),
        });
        self.next = resumes_at;
        [self.acknowledged, self.told, self.confirmed] = [resumes_at.number; 3];
        (self.open[Lane::Fetch as usize], self.open[Lane::Acknowledge as usize]) = (None, None);
    }

    /// No open request will be answered.
    pub(crate) fn handle_lost(&mut self, why: String, now: Instant) {
        self.start_over();
        self.back_off = (2 * self.back_off).clamp(BACK_OFF_MIN, BACK_OFF_MAX);
        self.retry_at = Some(now + self.back_off);
        if !matches!(self.arrivals.back(), Some(Arrival::Unreachable(_))) {
            self.arrivals.push_back(Arrival::Unreachable(why));
        }
    }

    /// Asks everything again, at once. The outbox may have lost acknowledgements in a crash.
    pub(crate) fn start_over(&mut self) {
        (self.open, self.told, self.confirmed, self.retry_at) = Default::default();
        // A request for messages may wait long, and this shows sooner that the outbox is there.
        self.is_probing = true;
    }

    pub(crate) fn has_ticket(&self) -> bool {
        self.ticket.is_some()
    }

    pub(crate) fn is_reachable(&self) -> bool {
        self.back_off.is_zero()
    }
}

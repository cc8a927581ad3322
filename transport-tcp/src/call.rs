//! A call, as its caller sees it.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;
use std::vec::Drain;

use foldhash::HashMap;
use parking_lot::Mutex;
use tidemill_core::wait::{Cancel, Spin, block_on};

use crate::LinkError;
use crate::frames::{Kind, Message, OVERHEAD_BYTES, Outgoing};
use crate::handshake::Role;
use crate::link::{Endpoint, Haste, Link};
use crate::reactor::SPIN_MAX;

/// Something that comes back from a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// A message on the way to the reply.
    Note(Vec<u8>),
    /// The reply, which ends the call.
    Reply(Vec<u8>),
}

/// A call in flight: block on it, or await its reply. Dropping it cancels it.
pub struct Call {
    link: Arc<Link<Calls>>,
    number: u64,
    has_ended: bool,
}

/// The client's end of a link.
pub(crate) struct Calls {
    state: Mutex<State>,
    spin: Spin,
}

#[derive(Default)]
struct State {
    /// How the handshake ended, and who waits to know.
    connected: Option<Result<(), LinkError>>,
    connecting: Vec<Waker>,
    closed: Option<LinkError>,
    last_number: u64,
    /// The calls that their callers still hold, each with the message that has ended it.
    open: HashMap<u64, Option<(Kind, Vec<u8>)>>,
    /// Most calls have no notes and are never slept on, so these are kept apart.
    notes: HashMap<u64, VecDeque<Vec<u8>>>,
    note_bytes: usize,
    wakers: HashMap<u64, Waker>,
}

impl State {
    #[inline]
    fn deliver(&mut self, message: Message, bytes_max: usize) -> Result<(), LinkError> {
        let Message { call, kind, body } = message;
        // A call that was dropped may still be answered.
        let Some(end @ None) = self.open.get_mut(&call) else { return Ok(()) };
        match kind {
            Kind::Reply | Kind::Busy | Kind::TurnedAway | Kind::Dropped => {
                *end = Some((kind, body))
            }
            Kind::Note if self.note_bytes > bytes_max => {
                return Err(LinkError::TooLarge(self.note_bytes));
            }
            Kind::Note => {
                self.note_bytes += body.len() + OVERHEAD_BYTES;
                self.notes.entry(call).or_default().push_back(body);
            }
            _ => return Err(LinkError::Malformed(format!("a server sent a {kind:?}"))),
        }
        Ok(())
    }

    fn take_note(&mut self, call: u64) -> Option<Vec<u8>> {
        let notes = self.notes.get_mut(&call)?;
        let note = notes.pop_front()?;
        if notes.is_empty() {
            self.notes.remove(&call);
        }
        self.note_bytes -= note.len() + OVERHEAD_BYTES;
        Some(note)
    }

    #[inline]
    fn take_end(&mut self, call: u64) -> Option<Result<Vec<u8>, LinkError>> {
        let end = match self.open.get_mut(&call).map(Option::take) {
            Some(Some((Kind::Reply, body))) => Ok(body),
            Some(Some((Kind::Busy, _))) => Err(LinkError::Busy),
            Some(Some((Kind::TurnedAway, _))) => Err(LinkError::TurnedAway),
            Some(Some(_)) => Err(LinkError::Dropped),
            Some(None) => Err(self.closed.clone()?),
            None => Err(LinkError::Closed),
        };
        self.open.remove(&call);
        Some(end)
    }
}

impl Calls {
    pub(crate) fn new() -> Calls {
        Calls { state: Mutex::default(), spin: Spin::new(SPIN_MAX) }
    }

    pub(crate) fn poll_connected(&self, context: &mut Context<'_>) -> Poll<Result<(), LinkError>> {
        let State { connected, connecting, .. } = &mut *self.state.lock();
        if connected.is_none() {
            connecting.push(context.waker().clone());
        }
        connected.clone().map_or(Poll::Pending, Poll::Ready)
    }

    fn end_handshake(&self, outcome: Result<(), LinkError>) {
        let mut state = self.state.lock();
        state.connected.get_or_insert(outcome);
        let wakers = std::mem::take(&mut state.connecting);
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Endpoint for Calls {
    const ROLE: Role = Role::Client;

    fn established(&self) {
        self.end_handshake(Ok(()));
    }

    fn messages(
        link: &Arc<Link<Calls>>,
        mut messages: Drain<'_, Message>,
    ) -> Result<(), LinkError> {
        let (mut state, mut wakers) = (link.endpoint.state.lock(), Vec::new());
        let delivered = messages.try_for_each(|message| {
            if !state.wakers.is_empty() {
                wakers.extend(state.wakers.remove(&message.call));
            }
            state.deliver(message, link.config.message_bytes_max)
        });
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
        delivered
    }

    fn closed(&self, why: &LinkError) {
        let mut state = self.state.lock();
        state.closed = Some(why.clone());
        let wakers = std::mem::take(&mut state.wakers);
        drop(state);
        wakers.into_values().for_each(Waker::wake);
        self.end_handshake(Err(why.clone()));
    }
}

impl Call {
    /// After an error, the request was not sent. Unless it is `urgent` or alone, it may wait a
    /// moment to share a write.
    #[inline]
    pub(crate) fn start(
        link: Arc<Link<Calls>>,
        request: Vec<u8>,
        urgent: bool,
    ) -> Result<Call, LinkError> {
        let mut state = link.endpoint.state.lock();
        state.last_number += 1;
        let (number, alone) = (state.last_number, state.open.is_empty());
        state.open.insert(number, None);
        drop(state);
        let call = Call { link, number, has_ended: false };
        let haste = if urgent || alone { Haste::Now } else { Haste::Soon };
        call.link.send(&mut Outgoing::new(number, Kind::Request, request), haste).map(|()| call)
    }

    /// The next note, or the reply.
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Answer, LinkError>> {
        let answer = self.take(Some(context.waker()));
        if answer.is_pending() {
            self.link.give_back();
        }
        answer
    }

    fn take(&mut self, waker: Option<&Waker>) -> Poll<Result<Answer, LinkError>> {
        let mut state = self.link.endpoint.state.lock();
        if let Some(note) = state.take_note(self.number) {
            return Poll::Ready(Ok(Answer::Note(note)));
        }
        let Some(end) = state.take_end(self.number) else {
            state.wakers.extend(waker.map(|waker| (self.number, waker.clone())));
            return Poll::Pending;
        };
        self.has_ended = true;
        Poll::Ready(end.map(Answer::Reply))
    }

    /// Blocks for the next note, or the reply.
    pub fn next(
        &mut self,
        deadline: Instant,
        cancel: Option<&Cancel>,
    ) -> Result<Answer, LinkError> {
        let mut answer = self.take(None);
        if answer.is_pending() && self.link.endpoint.spin.is_due() {
            let link = self.link.clone();
            link.spinning(|read| {
                let has_come = link.endpoint.spin.until(|| {
                    read();
                    answer = self.take(None);
                    answer.is_ready()
                });
                has_come && link.endpoint.state.lock().wakers.is_empty()
            });
        }
        if let Poll::Ready(answer) = answer {
            return answer;
        }
        self.link.flush();
        let next = poll_fn(|context| match cancel.map(|cancel| cancel.poll_cancelled(context)) {
            Some(Poll::Ready(())) => Poll::Ready(Err(LinkError::Cancelled)),
            _ => self.poll_next(context),
        });
        block_on(next, Some(deadline)).unwrap_or(Err(LinkError::TimedOut))
    }

    /// Blocks for the reply, passing over any notes.
    #[inline]
    pub fn reply(mut self, deadline: Instant) -> Result<Vec<u8>, LinkError> {
        let mut state = self.link.endpoint.state.lock();
        if state.notes.is_empty()
            && let Entry::Occupied(mut end) = state.open.entry(self.number)
            && let Some((Kind::Reply, body)) = end.get_mut()
        {
            let body = std::mem::take(body);
            end.remove();
            self.has_ended = true;
            return Ok(body);
        }
        drop(state);
        loop {
            if let Answer::Reply(reply) = self.next(deadline, None)? {
                return Ok(reply);
            }
        }
    }

    fn abandon(&self) {
        let mut state = self.link.endpoint.state.lock();
        while state.take_note(self.number).is_some() {}
        let (end, _waker) = (state.open.remove(&self.number), state.wakers.remove(&self.number));
        drop(state);
        if end == Some(None) {
            let _ = self.link.send(&mut Outgoing::empty(self.number, Kind::Cancel), Haste::Now);
        }
    }

    /// Closes the whole link, because the other end has sent nonsense.
    pub fn reject(self, why: String) {
        self.link.close(LinkError::Malformed(why));
    }
}

impl Future for Call {
    type Output = Result<Vec<u8>, LinkError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            if let Answer::Reply(reply) = std::task::ready!(self.poll_next(context))? {
                return Poll::Ready(Ok(reply));
            }
        }
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        if !self.has_ended {
            self.abandon();
        }
    }
}

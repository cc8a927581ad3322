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
    open: HashMap<u64, Mailbox>,
    last_number: u64,
    /// The notes that nobody has taken yet.
    note_bytes: usize,
}

#[derive(Default)]
struct Mailbox {
    notes: VecDeque<Vec<u8>>,
    end: Option<Result<Vec<u8>, LinkError>>,
    waker: Option<Waker>,
}

impl State {
    /// Gives whoever waits for `message`.
    #[inline]
    fn deliver(
        &mut self,
        Message { call, kind, body }: Message,
        bytes_max: usize,
    ) -> Result<Option<Waker>, LinkError> {
        // A call that was dropped may still be answered.
        let Some(mailbox) = self.open.get_mut(&call).filter(|mailbox| mailbox.end.is_none()) else {
            return Ok(None);
        };
        match kind {
            Kind::Note if self.note_bytes > bytes_max => {
                return Err(LinkError::TooLarge(self.note_bytes));
            }
            Kind::Note => {
                self.note_bytes += body.len() + OVERHEAD_BYTES;
                mailbox.notes.push_back(body);
            }
            Kind::Reply => mailbox.end = Some(Ok(body)),
            Kind::Busy => mailbox.end = Some(Err(LinkError::Busy)),
            Kind::TurnedAway => mailbox.end = Some(Err(LinkError::TurnedAway)),
            Kind::Dropped => mailbox.end = Some(Err(LinkError::Dropped)),
            _ => return Err(LinkError::Malformed(format!("a server sent a {kind:?}"))),
        }
        Ok(mailbox.waker.take())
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
            wakers.extend(state.deliver(message, link.config.message_bytes_max)?);
            Ok(())
        });
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
        delivered
    }

    fn closed(&self, why: &LinkError) {
        let mut state = self.state.lock();
        let fail = |mailbox: &mut Mailbox| {
            mailbox.end.get_or_insert_with(|| Err(why.clone()));
            mailbox.waker.take()
        };
        let wakers: Vec<Waker> = state.open.values_mut().filter_map(fail).collect();
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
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
        state.open.insert(number, Mailbox::default());
        drop(state);
        let call = Call { link, number, has_ended: false };
        let haste = if urgent || alone { Haste::Now } else { Haste::Soon };
        call.link.send(Outgoing::new(number, Kind::Request, request), haste).map(|()| call)
    }

    /// The next note, or the reply.
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Answer, LinkError>> {
        let answer = self.take(Some(context.waker()));
        if answer.is_pending() {
            self.link.give_back();
        }
        answer
    }

    #[inline(always)]
    fn take(&mut self, waker: Option<&Waker>) -> Poll<Result<Answer, LinkError>> {
        let State { open, note_bytes, .. } = &mut *self.link.endpoint.state.lock();
        let Entry::Occupied(mut entry) = open.entry(self.number) else {
            return Poll::Ready(Err(LinkError::Closed));
        };
        let mailbox = entry.get_mut();
        if let Some(note) = mailbox.notes.pop_front() {
            *note_bytes -= note.len() + OVERHEAD_BYTES;
            return Poll::Ready(Ok(Answer::Note(note)));
        }
        let Some(end) = mailbox.end.take() else {
            mailbox.waker = waker.cloned();
            return Poll::Pending;
        };
        entry.remove();
        self.has_ended = true;
        Poll::Ready(end.map(Answer::Reply))
    }

    /// Blocks for the next note, or the reply.
    #[inline]
    pub fn next(
        &mut self,
        deadline: Instant,
        cancel: Option<&Cancel>,
    ) -> Result<Answer, LinkError> {
        match self.take(None) {
            Poll::Ready(answer) => answer,
            Poll::Pending => self.wait(deadline, cancel),
        }
    }

    fn wait(&mut self, deadline: Instant, cancel: Option<&Cancel>) -> Result<Answer, LinkError> {
        let mut answer = Poll::Pending;
        if self.link.endpoint.spin.is_due() {
            let link = self.link.clone();
            link.spinning(|read| {
                let has_come = link.endpoint.spin.until(|| {
                    read();
                    answer = self.take(None);
                    answer.is_ready()
                });
                has_come && link.endpoint.state.lock().open.values().all(|it| it.waker.is_none())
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
        loop {
            if let Answer::Reply(reply) = self.next(deadline, None)? {
                return Ok(reply);
            }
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
    fn drop(&mut self) {
        if self.has_ended {
            return;
        }
        let mut state = self.link.endpoint.state.lock();
        let Some(mailbox) = state.open.remove(&self.number) else { return };
        state.note_bytes -=
            mailbox.notes.iter().map(|note| note.len() + OVERHEAD_BYTES).sum::<usize>();
        drop(state);
        if mailbox.end.is_none() {
            let _ = self.link.send(Outgoing::empty(self.number, Kind::Cancel), Haste::Now);
        }
    }
}

//! A call, as its server sees it.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::{Arc, OnceLock};
use std::vec::Drain;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use tidemill_core::wait::{Cancel, spawn_inline};

use crate::frames::{Kind, Message, Outgoing};
use crate::handshake::Role;
use crate::link::{Endpoint, Haste, Link};
use crate::reactor::Job;
use crate::{LinkError, Service};

/// The server's end of a link.
pub(crate) struct Serving {
    service: Arc<dyn Service>,
    calls: Mutex<Calls>,
}

#[derive(Default)]
struct Calls {
    /// A call gets its switch only once that is wanted.
    open: HashMap<u64, Option<Cancel>>,
    request_bytes: usize,
    /// The requests that no thread has taken yet.
    waiting: VecDeque<(u64, Vec<u8>)>,
}

impl Calls {
    fn switch(&mut self, call: u64) -> Option<Cancel> {
        Some(self.open.get_mut(&call)?.get_or_insert_default().clone())
    }
}

impl Serving {
    pub(crate) fn new(service: Arc<dyn Service>) -> Serving {
        Serving { service, calls: Mutex::default() }
    }
}

impl Endpoint for Serving {
    const ROLE: Role = Role::Server;

    fn messages(
        link: &Arc<Link<Serving>>,
        mut messages: Drain<'_, Message>,
    ) -> Result<(), LinkError> {
        let (mut calls, mut cancelled, mut refused) =
            (link.endpoint.calls.lock(), Vec::new(), Vec::new());
        let waited = calls.waiting.len();
        let taken = messages.try_for_each(|Message { call, kind, body }| {
            let is_full = calls.open.len() >= link.config.calls_max
                || calls.request_bytes + body.len() > 2 * link.config.message_bytes_max;
            match kind {
                Kind::Cancel => cancelled.extend(calls.switch(call)),
                Kind::Request if is_full => refused.push(call),
                Kind::Request if let Entry::Vacant(vacant) = calls.open.entry(call) => {
                    vacant.insert(None);
                    calls.request_bytes += body.len();
                    calls.waiting.push_back((call, body));
                }
                _ => {
                    return Err(LinkError::Malformed(format!(
                        "a client sent a {kind:?} out of turn"
                    )));
                }
            }
            Ok(())
        });
        let has_more = calls.waiting.len() > waited;
        drop(calls);
        if has_more {
            link.reactor.defer(link.clone());
        }
        // Cancelling may drop a responder, which takes the lock.
        cancelled.iter().for_each(Cancel::cancel);
        refused
            .into_iter()
            .try_for_each(|call| link.send(&mut Outgoing::empty(call, Kind::Busy), Haste::Soon))?;
        taken
    }

    fn closed(&self, _: &LinkError) {
        let switch = |it: &mut Option<Cancel>| it.get_or_insert_default().clone();
        let open = Vec::from_iter(self.calls.lock().open.values_mut().map(switch));
        open.iter().for_each(Cancel::cancel);
    }
}

impl Job for Link<Serving> {
    /// The replies to several share a write, when the job is run again.
    fn claim(&self) -> usize {
        let calls = self.endpoint.calls.lock().waiting.len();
        self.defer_flush(calls > 1);
        calls
    }

    fn run(self: Arc<Self>, calls: usize) {
        self.flush();
        let next = || self.endpoint.calls.lock().waiting.pop_front();
        for (call, request) in std::iter::from_fn(next).take(calls) {
            let (link, cancel, request_bytes) = (self.clone(), OnceLock::new(), request.len());
            let responder =
                Responder { link, call, cancel, request_bytes, has_ended: false, may_block: true };
            self.endpoint.service.call(request, responder);
        }
    }
}

/// The means to answer one call. If it is dropped without a reply, the caller is told so.
pub struct Responder {
    link: Arc<Link<Serving>>,
    call: u64,
    cancel: OnceLock<Cancel>,
    request_bytes: usize,
    has_ended: bool,
    may_block: bool,
}

impl Responder {
    /// Is cancelled when the caller gives up, or its link is lost.
    pub fn cancel(&self) -> &Cancel {
        self.cancel
            .get_or_init(|| self.link.endpoint.calls.lock().switch(self.call).unwrap_or_default())
    }

    /// A function that sends the caller a note ahead of the reply, from any thread. It waits as
    /// [`reply`](Self::reply) does.
    pub fn notes(&self) -> impl Fn(Vec<u8>) -> Result<(), LinkError> + Send + Sync + use<> {
        let (link, call) = (self.link.clone(), self.call);
        move |body| link.send_in_turn(&mut Outgoing::new(call, Kind::Note, body), Haste::Soon)
    }

    /// Sends one note, and does not let it wait for others to share a write with.
    pub fn note_now(&self, body: Vec<u8>) -> Result<(), LinkError> {
        self.link.send_in_turn(&mut Outgoing::new(self.call, Kind::Note, body), Haste::Now)
    }

    /// Ends the call. It blocks while too much is waiting to be written. A reply that cannot be
    /// sent closes the link, with the reason.
    pub fn reply(mut self, reply: Vec<u8>) {
        self.end(&mut Outgoing::new(self.call, Kind::Reply, reply));
    }

    /// Replies once `reply` is ready, unless the call is cancelled first. The call holds no thread
    /// meanwhile: `reply` is polled by whoever wakes it, so it must not block. The body is its first
    /// part followed by the shared pieces, of which large ones are written without a copy. If too
    /// much is waiting to be written, the link is closed.
    pub fn reply_when(
        mut self,
        reply: impl Future<Output = (Vec<u8>, Vec<Bytes>)> + Send + 'static,
    ) {
        self.may_block = false;
        spawn_inline(async move {
            if let Some((body, shared)) = self.cancel().unless_cancelled(reply).await {
                self.end(&mut Outgoing { call: self.call, kind: Kind::Reply, body, shared });
            }
            drop(self);
        });
    }

    /// Tells the caller that what it has called is not here, and that nothing was done.
    pub fn turn_away(mut self) {
        self.end(&mut Outgoing::empty(self.call, Kind::TurnedAway));
    }

    /// Closes the whole link, because the request is nonsense.
    pub fn reject(self, why: String) {
        self.link.close(LinkError::Malformed(why));
    }

    fn end(&mut self, message: &mut Outgoing) {
        self.has_ended = true;
        let mut calls = self.link.endpoint.calls.lock();
        calls.open.remove(&self.call);
        calls.request_bytes -= self.request_bytes;
        drop(calls);
        let send = if self.may_block { Link::send_in_turn } else { Link::send };
        send(&self.link, message, Haste::UnlessDeferred).unwrap_or_else(|why| self.link.close(why));
    }
}

impl Drop for Responder {
    #[inline]
    fn drop(&mut self) {
        if !self.has_ended {
            self.end(&mut Outgoing::empty(self.call, Kind::Dropped));
        }
    }
}

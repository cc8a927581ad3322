//! Accepts links, and hands their calls to a service.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Weak};
use std::time::Instant;

use bytes::Bytes;
use foldhash::HashMap;
use mio::net::TcpListener;
use mio::{Interest, Token};
use parking_lot::Mutex;
use tidemill_core::wait::{Cancel, spawn_inline};

use crate::frames::{Kind, Message, Outgoing};
use crate::handshake::Role;
use crate::link::{Endpoint, Link};
use crate::reactor::{Reactor, Served};
use crate::socket::unless_blocked;
use crate::{Config, LinkError};

/// How many links may be unproven at once. A further one closes the oldest of them.
const STRANGERS_MAX: usize = 128;

/// Answers calls. Closures are services.
pub trait Service: Send + Sync + 'static {
    /// Answers `request` through `responder`, now or later. It may block.
    fn call(&self, request: Vec<u8>, responder: Responder);
}

impl<F: Fn(Vec<u8>, Responder) + Send + Sync + 'static> Service for F {
    fn call(&self, request: Vec<u8>, responder: Responder) {
        self(request, responder);
    }
}

/// Serves until it is dropped, which closes its links and cancels their calls.
#[must_use = "a server stops when it is dropped"]
pub struct Server {
    listener: Arc<Listener>,
    address: SocketAddr,
}

struct Listener {
    /// Gone once the server is.
    socket: Mutex<Option<TcpListener>>,
    links: Mutex<Vec<Weak<Link<Serving>>>>,
    config: Arc<Config>,
    service: Arc<dyn Service>,
    reactor: &'static Reactor,
    token: Token,
}

impl Server {
    /// Listens at `address`. Only holders of the cluster key get as far as `service`.
    pub fn bind(
        address: impl ToSocketAddrs,
        config: &Config,
        service: impl Service,
    ) -> io::Result<Server> {
        let (reactor, socket) = (Reactor::get()?, std::net::TcpListener::bind(address)?);
        socket.set_nonblocking(true)?;
        let (address, mut socket, token) =
            (socket.local_addr()?, TcpListener::from_std(socket), reactor.token());
        reactor.registry.register(&mut socket, token, Interest::READABLE)?;
        let (socket, config, service) =
            (Mutex::new(Some(socket)), Arc::new(config.clone()), Arc::new(service));
        let listener =
            Arc::new(Listener { socket, links: Mutex::default(), config, service, reactor, token });
        reactor.insert(token, listener.clone());
        Ok(Server { listener, address })
    }

    /// Where it listens, with the port that it was given.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.listener.reactor.remove(self.listener.token);
        self.listener.socket.lock().take();
        let links = std::mem::take(&mut *self.listener.links.lock());
        links.iter().filter_map(Weak::upgrade).for_each(|link| link.close(LinkError::Closed));
    }
}

impl Served for Listener {
    fn ready(self: Arc<Self>, _: bool) {
        let Some(socket) = &*self.socket.lock() else { return };
        let accept = || {
            unless_blocked(|| socket.accept())
                .inspect_err(|error| tracing::warn!("cannot accept a link: {error}"))
                .ok()?
        };
        for (tcp, peer) in std::iter::from_fn(accept) {
            let serving = Serving { service: self.service.clone(), calls: Mutex::default() };
            let Ok(link) = Link::open(tcp, peer, self.config.clone(), serving) else { continue };
            let mut links = self.links.lock();
            links.retain(|link| link.strong_count() > 0);
            links.push(Arc::downgrade(&link));
            let strangers = links
                .iter()
                .rev()
                .filter_map(Weak::upgrade)
                .filter(|link| link.is_open() && !link.is_established());
            strangers.skip(STRANGERS_MAX).for_each(|link| link.close(LinkError::Stalled));
        }
    }

    /// An accept that failed, for want of descriptors perhaps, gives no second event.
    fn tick(self: Arc<Self>, _: Instant) {
        self.ready(false);
    }
}

/// The server's end of a link.
struct Serving {
    service: Arc<dyn Service>,
    /// The open calls, and the size of their requests.
    calls: Mutex<(HashMap<u64, Cancel>, usize)>,
}

impl Endpoint for Serving {
    const ROLE: Role = Role::Server;

    fn message(
        link: &Arc<Link<Serving>>,
        Message { call, kind, body }: Message,
    ) -> Result<(), LinkError> {
        let mut guard = link.endpoint.calls.lock();
        let (calls, bytes) = &mut *guard;
        match kind {
            Kind::Cancel => {
                // Cancelling may drop the responder, which takes the lock.
                let cancel = calls.get(&call).cloned();
                drop(guard);
                cancel.iter().for_each(Cancel::cancel);
            }
            Kind::Request
                if calls.len() >= link.config.calls_max
                    || *bytes + body.len() > 2 * link.config.message_bytes_max =>
            {
                drop(guard);
                link.send(Outgoing::empty(call, Kind::Busy), false)?;
            }
            Kind::Request if !calls.contains_key(&call) => {
                *bytes += body.len();
                let cancel = calls.entry(call).or_default().clone();
                let responder = Responder {
                    link: link.clone(),
                    call,
                    cancel,
                    request_bytes: body.len(),
                    reply: None,
                    may_block: true,
                };
                let service = link.endpoint.service.clone();
                link.reactor.defer(move || service.call(body, responder));
            }
            _ => return Err(LinkError::Malformed(format!("a client sent a {kind:?} out of turn"))),
        }
        Ok(())
    }

    fn closed(&self, _: &LinkError) {
        let open: Vec<Cancel> = self.calls.lock().0.values().cloned().collect();
        open.iter().for_each(Cancel::cancel);
    }
}

/// The means to answer one call. If it is dropped without a reply, the caller is told so.
pub struct Responder {
    link: Arc<Link<Serving>>,
    call: u64,
    cancel: Cancel,
    request_bytes: usize,
    reply: Option<Outgoing>,
    may_block: bool,
}

impl Responder {
    /// Is cancelled when the caller gives up, or its link is lost.
    pub fn cancel(&self) -> &Cancel {
        &self.cancel
    }

    /// A function that sends the caller a note ahead of the reply, from any thread. It waits as
    /// [`reply`](Self::reply) does.
    pub fn notes(&self) -> impl Fn(Vec<u8>) -> Result<(), LinkError> + Send + Sync + use<> {
        let (link, call) = (self.link.clone(), self.call);
        move |body| link.send_in_turn(Outgoing::new(call, Kind::Note, body), false)
    }

    /// Sends one note, and does not let it wait for others to share a write with.
    pub fn note_now(&self, body: Vec<u8>) -> Result<(), LinkError> {
        self.link.send_in_turn(Outgoing::new(self.call, Kind::Note, body), true)
    }

    /// Ends the call. It blocks while too much is waiting to be written. A reply that cannot be
    /// sent closes the link, with the reason.
    pub fn reply(mut self, reply: Vec<u8>) {
        self.reply = Some(Outgoing::new(self.call, Kind::Reply, reply));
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
            let (call, parts) = (self.call, self.cancel.unless_cancelled(reply).await);
            self.reply =
                parts.map(|(body, shared)| Outgoing { call, kind: Kind::Reply, body, shared });
            drop(self);
        });
    }

    /// Tells the caller that what it has called is not here, and that nothing was done.
    pub fn turn_away(mut self) {
        self.reply = Some(Outgoing::empty(self.call, Kind::TurnedAway));
    }

    /// Closes the whole link, because the request is nonsense.
    pub fn reject(self, why: String) {
        self.link.close(LinkError::Malformed(why));
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        let mut calls = self.link.endpoint.calls.lock();
        calls.0.remove(&self.call);
        calls.1 -= self.request_bytes;
        drop(calls);
        let reply = self.reply.take().unwrap_or(Outgoing::empty(self.call, Kind::Dropped));
        // With more calls waiting, their replies share a write.
        let send = if self.may_block { Link::send_in_turn } else { Link::send };
        let sent = send(&self.link, reply, !self.link.flush_after_jobs());
        sent.unwrap_or_else(|why| self.link.close(why));
    }
}

//! Accepts links, and hands their calls to a service.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Weak};
use std::time::Instant;

use mio::net::TcpListener;
use mio::{Interest, Token};
use parking_lot::Mutex;

use crate::link::Link;
use crate::reactor::{Reactor, Served};
use crate::serving::{Responder, Serving};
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
            let serving = Serving::new(self.service.clone());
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

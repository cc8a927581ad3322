//! Keeps one link to one server, and opens another when that is lost. Connecting blocks no thread.

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use parking_lot::Mutex;
use tidemill_core::wait::{self, Cancel, block_on, sleep_until, timeout_at};

use crate::call::Calls;
use crate::link::Link;
use crate::{Call, Config, LinkError};

const BACK_OFF_MIN: Duration = Duration::from_millis(5);
const BACK_OFF_MAX: Duration = Duration::from_millis(500);

/// Makes calls to one [`Server`](crate::Server), from any number of threads, over one connection.
/// Dropping it fails the calls that are still open.
pub struct Client {
    address: String,
    config: Arc<Config>,
    link: Mutex<Option<Arc<Link<Calls>>>>,
}

impl Client {
    /// A client of `address`, which is `host:port`. It connects at its first call.
    pub fn new(address: impl ToString, config: &Config) -> Client {
        Client {
            address: address.to_string(),
            config: Arc::new(config.clone()),
            link: Mutex::default(),
        }
    }

    /// The server's address, as it was given.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Sends `request`. This blocks only to connect, with back-off, until `deadline` at the latest.
    /// After an error the request was not sent, and it is never sent twice.
    pub fn call(
        &self,
        request: Vec<u8>,
        deadline: Instant,
        cancel: Option<&Cancel>,
    ) -> Result<Call, LinkError> {
        if let Some(link) = self.established_link() {
            return Call::start(link, request, false);
        }
        let cancel = cancel.map(Cancel::child).unwrap_or_default();
        let call = cancel.unless_cancelled(self.call_async(request, deadline));
        block_on(call, None).flatten().unwrap_or(Err(LinkError::Cancelled))
    }

    /// As [`call`](Self::call), but only over a link that is open already.
    pub fn try_call(&self, request: Vec<u8>) -> Result<Call, LinkError> {
        Call::start(self.established_link().ok_or(LinkError::Closed)?, request, false)
    }

    /// The async form of [`call`](Self::call).
    pub async fn call_async(&self, request: Vec<u8>, deadline: Instant) -> Result<Call, LinkError> {
        if let Some(link) = self.established_link() {
            return Call::start(link, request, false);
        }
        let deadline = deadline.min(Instant::now() + self.config.connect_max);
        let mut back_off = BACK_OFF_MIN;
        loop {
            let link = timeout_at(self.link(), Some(deadline)).await;
            match link.unwrap_or(Err(LinkError::Stalled)) {
                Ok(link) => return Call::start(link, request, false),
                Err(error @ (LinkError::Io(_) | LinkError::Closed | LinkError::Stalled))
                    if Instant::now() + back_off < deadline =>
                {
                    tracing::debug!(server = self.address, "trying again in {back_off:?}: {error}");
                }
                Err(LinkError::Io(why)) => {
                    return Err(LinkError::Io(format!("{}: {why}", self.address)));
                }
                Err(error) => return Err(error),
            }
            sleep_until(Instant::now() + back_off).await;
            back_off = BACK_OFF_MAX.min(2 * back_off);
        }
    }

    /// A whole call, for callers that retry by themselves and keep calls open for long: it tries
    /// once to connect, and writes `request` without waiting for company.
    pub async fn ask(&self, request: Vec<u8>) -> Result<Vec<u8>, LinkError> {
        Call::start(self.link().await?, request, true)?.await
    }

    /// The address of this end, once it has connected.
    pub async fn local_address(&self) -> Result<SocketAddr, LinkError> {
        self.link().await?.local_address()
    }

    fn established_link(&self) -> Option<Arc<Link<Calls>>> {
        self.link.lock().clone().filter(|link| link.is_established())
    }

    fn open_link(&self) -> Option<Arc<Link<Calls>>> {
        self.link.lock().clone().filter(|link| link.is_open())
    }

    /// Tries each of a name's addresses once.
    async fn link(&self) -> Result<Arc<Link<Calls>>, LinkError> {
        if let Some(link) = self.open_link() {
            return established(link).await;
        }
        let mut outcome = Err(LinkError::Io("the name has no address".to_owned()));
        for peer in resolve(&self.address).await? {
            outcome = async { established(self.connect(peer)?).await }.await;
            if !matches!(outcome, Err(LinkError::Io(_) | LinkError::Stalled)) {
                break;
            }
        }
        outcome
    }

    fn connect(&self, peer: SocketAddr) -> io::Result<Arc<Link<Calls>>> {
        let mut current = self.link.lock();
        if let Some(link) = current.as_ref().filter(|link| link.is_open()) {
            return Ok(link.clone());
        }
        let link = Link::open(TcpStream::connect(peer)?, peer, self.config.clone(), Calls::new())?;
        Ok(current.insert(link).clone())
    }
}

async fn established(link: Arc<Link<Calls>>) -> Result<Arc<Link<Calls>>, LinkError> {
    poll_fn(|context| link.endpoint.poll_connected(context)).await.map(|()| link)
}

/// The system looks names up only by blocking, so that gets a thread.
async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    if let Ok(address) = address.parse() {
        return Ok(vec![address]);
    }
    let (name, (promise, resolved)) = (address.to_owned(), wait::promise());
    std::thread::Builder::new()
        .spawn(move || promise.keep(name.to_socket_addrs().map(Iterator::collect)))?;
    resolved.await.unwrap_or(Ok(Vec::new()))
}

impl Drop for Client {
    fn drop(&mut self) {
        self.link.get_mut().iter().for_each(|link| link.close(LinkError::Closed));
    }
}

//! Keeps one link to one server, and opens another when that is lost.

use std::future::poll_fn;
use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidemill_core::wait::{self, Cancel, block_on};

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

    /// Sends `request`. This blocks only to connect, with back-off, until `deadline` at the latest.
    /// After an error the request was not sent, and it is never sent twice.
    pub fn call(
        &self,
        request: Vec<u8>,
        deadline: Instant,
        cancel: Option<&Cancel>,
    ) -> Result<Call, LinkError> {
        let deadline = deadline.min(Instant::now() + self.config.connect_max);
        let mut back_off = BACK_OFF_MIN;
        loop {
            let error = match self.link(deadline) {
                Ok(link) => return Call::start(link, request),
                Err(error @ (LinkError::Io(_) | LinkError::Closed))
                    if Instant::now() + back_off < deadline =>
                {
                    error
                }
                Err(error) => return Err(error),
            };
            tracing::debug!(server = self.address, "trying again in {back_off:?}: {error}");
            let cancelled = poll_fn(|context| {
                cancel.map_or(Poll::Pending, |cancel| cancel.poll_cancelled(context))
            });
            block_on(cancelled, Some(Instant::now() + back_off))
                .map_or(Ok(()), |()| Err(LinkError::Cancelled))?;
            back_off = BACK_OFF_MAX.min(2 * back_off);
        }
    }

    fn link(&self, deadline: Instant) -> Result<Arc<Link<Calls>>, LinkError> {
        let mut current = self.link.try_lock_until(deadline).ok_or(LinkError::Stalled)?;
        if let Some(link) = current.as_ref().filter(|link| link.is_open()) {
            return Ok(link.clone());
        }
        let (promise, connected) = wait::promise();
        let link = Link::open(self.connect(deadline)?, self.config.clone(), Calls::new(promise))?;
        let outcome =
            block_on(connected, Some(deadline)).flatten().unwrap_or(Err(LinkError::Stalled));
        outcome.inspect_err(|why| link.close(why.clone())).map(|()| current.insert(link).clone())
    }

    fn connect(&self, deadline: Instant) -> io::Result<mio::net::TcpStream> {
        let mut outcome = Err(io::Error::other("the name has no address"));
        for address in self.address.to_socket_addrs()? {
            let left = deadline.saturating_duration_since(Instant::now()).max(BACK_OFF_MIN);
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, left));
        }
        let tcp =
            outcome.map_err(|error| io::Error::other(format!("{}: {error}", self.address)))?;
        tcp.set_nonblocking(true).map(|()| mio::net::TcpStream::from_std(tcp))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.link.get_mut().iter().for_each(|link| link.close(LinkError::Closed));
    }
}

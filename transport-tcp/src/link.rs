//! One connection: the thin shell that joins a socket to the handshake and the frames.

use std::cell::RefCell;
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::vec::Drain;

use mio::net::TcpStream;
use mio::{Interest, Token};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tidemill_core::report_int;
use tidemill_core::wait::{sleep_until, spawn_inline};

use crate::frames::{Inbound, Kind, Message, Outbound, Outgoing};
use crate::handshake::{Handshake, Role};
use crate::reactor::{Reactor, Served};
use crate::socket::Socket;
use crate::{Config, LinkError, key, tls};

const HEARTBEAT: Duration = Duration::from_millis(500);
const LOAN: Duration = Duration::from_millis(1);
const READ_BYTES: usize = 256 << 10;
/// How many reads or writes one link gets before the others have their turn.
const BURST_MAX: usize = 16;
/// So many messages share a write at most. The other end works on them while more are made.
const SHARING_MAX: usize = 32;

/// When a message is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Haste {
    Now,
    /// Now, unless a job is about to write it with others.
    UnlessDeferred,
    /// It may wait a moment, to share a write.
    Soon,
}

/// What a link is for. No call may block.
pub(crate) trait Endpoint: Send + Sync + Sized + 'static {
    const ROLE: Role;

    fn established(&self) {}
    /// An error closes the link.
    fn messages(link: &Arc<Link<Self>>, messages: Drain<'_, Message>) -> Result<(), LinkError>;
    fn closed(&self, why: &LinkError);
}

pub(crate) struct Link<E> {
    pub(crate) endpoint: E,
    pub(crate) config: Arc<Config>,
    pub(crate) reactor: &'static Reactor,
    peer: SocketAddr,
    token: Token,
    /// From the end of the handshake until it is closed. It changes under `io`.
    is_established: AtomicBool,
    /// Held while messages are handed on, which keeps them in order. Taken before `io`.
    reading: Mutex<Reading>,
    io: Mutex<Io>,
    /// Is notified when less is waiting to be written.
    room: Condvar,
}

struct Reading {
    handshake: Option<Handshake>,
    inbound: Inbound,
    /// Those of one read, which are handed on together.
    messages: Vec<Message>,
    /// When the last bytes came or, during the handshake, when that began.
    heard: Instant,
}

struct Io {
    socket: Socket,
    outbound: Outbound,
    closed: Option<LinkError>,
    spoke: Instant,
    unflushed: bool,
    /// Messages queued since the last write.
    sharing: usize,
    /// Threads that are reading for themselves, so that the reactor need not wake.
    spinners: usize,
    /// The last of them has its answer, and is likely to be back. Until then, or until a timer ends
    /// this, the reactor leaves the socket alone: telling it each time would take most of a call.
    is_lent: bool,
    /// While that timer runs, whether the socket was lent again since it last looked.
    is_loan_renewed: Option<bool>,
    /// Whether a job will write what is queued.
    is_flush_deferred: bool,
    registered: Option<Interest>,
}

impl<E: Endpoint> Link<E> {
    /// `tcp` may still be connecting.
    pub(crate) fn open(
        tcp: TcpStream,
        peer: SocketAddr,
        config: Arc<Config>,
        endpoint: E,
    ) -> io::Result<Arc<Self>> {
        let (reactor, now) = (Reactor::get()?, Instant::now());
        let local =
            [peer, tcp.local_addr()?].iter().all(|end| end.ip().to_canonical().is_loopback());
        let handshake =
            Handshake::new(E::ROLE, &config.key, config.encrypt_loopback || !local, key::random()?);
        let mut outbound = Outbound::default();
        outbound.push_raw(handshake.hello());
        let io = Mutex::new(Io {
            socket: Socket::new(tcp)?,
            outbound,
            closed: None,
            spoke: now,
            unflushed: true,
            sharing: 0,
            spinners: 0,
            is_lent: false,
            is_loan_renewed: None,
            is_flush_deferred: false,
            registered: None,
        });
        let reading = Mutex::new(Reading {
            handshake: Some(handshake),
            inbound: Inbound::default(),
            messages: Vec::new(),
            heard: now,
        });
        let link = Arc::new(Link {
            endpoint,
            config,
            reactor,
            peer,
            token: reactor.token(),
            is_established: false.into(),
            reading,
            io,
            room: Condvar::new(),
        });
        reactor.insert(link.token, link.clone());
        let _ = link.with_io(|_| Ok(()));
        Ok(link)
    }

    pub(crate) fn local_address(&self) -> Result<SocketAddr, LinkError> {
        self.with_io(|io| io.socket.tcp.local_addr())
    }

    pub(crate) fn is_open(&self) -> bool {
        self.io.lock().closed.is_none()
    }

    pub(crate) fn is_established(&self) -> bool {
        self.is_established.load(Ordering::Acquire)
    }

    /// Queues `message`. After an error, none of it has been sent or will be.
    pub(crate) fn send(&self, message: &mut Outgoing, haste: Haste) -> Result<(), LinkError> {
        self.queue(self.io.lock(), message, haste)
    }

    /// As [`send`](Self::send), but waits for room for as long as the other end keeps reading.
    pub(crate) fn send_in_turn(
        &self,
        message: &mut Outgoing,
        haste: Haste,
    ) -> Result<(), LinkError> {
        let (mut io, patience) = (self.io.lock(), self.config.silence_max);
        while !self.has_room(&io, message) && io.closed.is_none() && io.spoke.elapsed() < patience {
            self.room.wait_for(&mut io, patience);
        }
        self.queue(io, message, haste)
    }

    fn has_room(&self, io: &Io, message: &Outgoing) -> bool {
        let limit = self.config.message_bytes_max;
        io.outbound.bytes() + message.len().min(limit) <= 2 * limit
    }

    fn queue(
        &self,
        io: MutexGuard<'_, Io>,
        message: &mut Outgoing,
        haste: Haste,
    ) -> Result<(), LinkError> {
        let (len, limit, mut queued) = (message.len(), self.config.message_bytes_max, false);
        if len > limit {
            return Err(LinkError::TooLarge(len));
        }
        let sent = self.with_locked(io, |io| {
            queued = self.has_room(io, message);
            if queued {
                io.outbound.push(message);
                (io.unflushed, io.sharing) = (true, io.sharing + 1);
            }
            let is_due =
                haste == Haste::Now || (haste == Haste::UnlessDeferred && !io.is_flush_deferred);
            if is_due || io.sharing >= SHARING_MAX { io.flush() } else { Ok(()) }
        });
        if queued { Ok(()) } else { sent.and(Err(LinkError::Busy)) }
    }

    pub(crate) fn flush(&self) {
        let _ = self.with_io(Io::flush);
    }

    /// Says whether a queued job will [`flush`](Self::flush).
    pub(crate) fn defer_flush(&self, is_deferred: bool) {
        self.io.lock().is_flush_deferred = is_deferred;
    }

    /// Runs `wait`, which is given a function that reads whatever has come, and says whether the
    /// caller may keep the socket for a moment.
    pub(crate) fn spinning(self: &Arc<Self>, wait: impl FnOnce(&dyn Fn()) -> bool) {
        let _ = self.with_io(|io| {
            io.spinners += 1;
            io.flush()
        });
        let keeps = wait(&|| {
            self.reading
                .try_lock()
                .into_iter()
                .for_each(|mut reading| self.read(&mut reading, false))
        });
        let needs_timer = self.with_io(|io| {
            (io.spinners, io.is_lent) = (io.spinners.saturating_sub(1), keeps);
            let has_timer = io.is_loan_renewed.is_some();
            io.is_loan_renewed = (has_timer || keeps).then_some(has_timer);
            Ok(keeps && !has_timer)
        });
        if needs_timer == Ok(true) {
            let link = self.clone();
            spawn_inline(async move {
                loop {
                    sleep_until(Instant::now() + LOAN).await;
                    let mut io = link.io.lock();
                    io.is_loan_renewed = (io.is_loan_renewed == Some(true)).then_some(false);
                    if io.is_loan_renewed.is_none() {
                        break;
                    }
                }
                link.give_back();
            });
        }
    }

    /// Has the reactor look after the socket again.
    pub(crate) fn give_back(&self) {
        let _ =
            self.with_io(|io| if std::mem::take(&mut io.is_lent) { io.flush() } else { Ok(()) });
    }

    pub(crate) fn close(&self, why: LinkError) {
        let mut io = self.io.lock();
        if io.closed.is_some() {
            return;
        }
        // TLS may have a reason to give.
        let _ = io.socket.flush();
        let _ = io.socket.tcp.shutdown(Shutdown::Both);
        let _ = self.reactor.registry.deregister(&mut io.socket.tcp);
        self.is_established.store(false, Ordering::Release);
        (io.closed, io.outbound) = (Some(why.clone()), Outbound::default());
        drop(io);
        self.room.notify_all();
        match why {
            LinkError::Closed => tracing::debug!(peer = %self.peer, "a link was closed"),
            LinkError::Io(_) => tracing::debug!(peer = %self.peer, "a link failed: {why}"),
            _ => {
                report_int("tidemill_link_faults_total").add(1);
                tracing::warn!(peer = %self.peer, "closed a link: {why}")
            }
        }
        self.endpoint.closed(&why);
        self.reactor.remove(self.token);
    }

    /// Runs `work` on an open link, and closes the link if that fails.
    fn with_io<T>(&self, work: impl FnOnce(&mut Io) -> io::Result<T>) -> Result<T, LinkError> {
        self.with_locked(self.io.lock(), work)
    }

    fn with_locked<T>(
        &self,
        mut io: MutexGuard<'_, Io>,
        work: impl FnOnce(&mut Io) -> io::Result<T>,
    ) -> Result<T, LinkError> {
        io.closed.clone().map_or(Ok(()), Err)?;
        let waiting = io.outbound.bytes();
        let outcome = work(&mut io).and_then(|outcome| self.register(&mut io).map(|()| outcome));
        if io.outbound.bytes() < waiting {
            self.room.notify_all();
        }
        drop(io);
        outcome.map_err(LinkError::from).inspect_err(|why| self.close(why.clone()))
    }

    fn register(&self, io: &mut Io) -> io::Result<()> {
        let is_attended = io.spinners > 0 || io.is_lent;
        let is_in_hand = io.sharing > 0 && (io.is_lent || io.is_flush_deferred);
        let wanted = [
            (!is_attended).then_some(Interest::READABLE),
            (io.unflushed && !is_in_hand).then_some(Interest::WRITABLE),
        ];
        let (wanted, registry) =
            (wanted.into_iter().flatten().reduce(Interest::add), &self.reactor.registry);
        match (std::mem::replace(&mut io.registered, wanted), wanted) {
            (before, _) if before == wanted => Ok(()),
            (None, Some(interest)) => registry.register(&mut io.socket.tcp, self.token, interest),
            (Some(_), Some(interest)) => {
                registry.reregister(&mut io.socket.tcp, self.token, interest)
            }
            (_, None) => registry.deregister(&mut io.socket.tcp),
        }
    }

    /// Asks the reactor to come back to a socket that may still be ready.
    fn rearm(&self, io: &mut Io) -> io::Result<()> {
        io.registered.map_or(Ok(()), |interest| {
            self.reactor.registry.reregister(&mut io.socket.tcp, self.token, interest)
        })
    }

    /// A short read has emptied the socket, unless the other end `has_hung_up`: not asking again
    /// spares a system call.
    fn read(self: &Arc<Self>, reading: &mut Reading, has_hung_up: bool) {
        thread_local!(static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]));
        let read = BUFFER.with_borrow_mut(|buffer| {
            for _ in 0..BURST_MAX {
                let wanted = reading.handshake.as_ref().map_or(READ_BYTES, Handshake::wanted);
                let read = |io: &mut Io| {
                    reading.inbound.inherit(&mut io.outbound);
                    Ok((io.socket.read(&mut buffer[..wanted])?, io.socket.tls.is_none()))
                };
                match self.with_io(read)? {
                    (None, _) => return Ok(()),
                    (Some(0), _) => return Err(LinkError::Closed),
                    (Some(len), true) if len < wanted && !has_hung_up => {
                        return self.take_in(reading, &buffer[..len]);
                    }
                    (Some(len), _) => self.take_in(reading, &buffer[..len])?,
                }
            }
            // What TLS has already decrypted is no event on the socket, but being writable is.
            self.with_io(|io| {
                io.unflushed = true;
                self.rearm(io)
            })
        });
        read.unwrap_or_else(|why| self.close(why));
    }

    fn take_in(self: &Arc<Self>, reading: &mut Reading, mut bytes: &[u8]) -> Result<(), LinkError> {
        let Some(handshake) = &mut reading.handshake else {
            reading.heard = Instant::now();
            let parsed = loop {
                match reading.inbound.next(&mut bytes, self.config.message_bytes_max) {
                    Ok(Some(Message { kind: Kind::Heartbeat, .. })) => {}
                    Ok(Some(message)) => reading.messages.push(message),
                    end => break end.map(drop),
                }
            };
            return E::messages(self, reading.messages.drain(..)).and(parsed);
        };
        // Our hello must be out before TLS can start.
        self.with_io(Io::flush)?;
        let progress = handshake.handle_bytes(bytes).inspect_err(|why| {
            if (E::ROLE, why) == (Role::Server, &LinkError::WrongKey) {
                self.io.lock().outbound.push_raw(&Handshake::REFUSAL);
                self.flush();
            }
        })?;
        self.with_io(|io| {
            if progress.start_tls {
                io.socket.tls = Some(
                    tls::connection(E::ROLE, &self.config.key, self.peer.ip())
                        .map_err(io::Error::other)?
                        .into(),
                );
            }
            progress.send.iter().for_each(|proof| io.outbound.push_raw(proof));
            self.is_established.store(progress.done, Ordering::Release);
            Ok(())
        })?;
        if progress.done {
            (reading.handshake, reading.heard) = (None, Instant::now());
            report_int("tidemill_links_opened_total").add(1);
            self.endpoint.established();
        }
        Ok(())
    }
}

impl Io {
    fn flush(&mut self) -> io::Result<()> {
        (self.unflushed, self.sharing) = (true, 0);
        while let Some(parts) = self.outbound.poll_transmit() {
            let Some(len) = self.socket.write(parts)? else { return Ok(()) };
            self.outbound.handle_written(len);
            self.spoke = Instant::now();
        }
        self.unflushed = !self.socket.flush()?;
        Ok(())
    }
}

impl<E: Endpoint> Served for Link<E> {
    fn ready(self: Arc<Self>, has_hung_up: bool) {
        self.read(&mut self.reading.lock(), has_hung_up);
        self.flush();
    }

    fn tick(self: Arc<Self>, now: Instant) {
        let mut reading = self.reading.lock();
        let overdue = |reading: &Reading| match reading.handshake {
            Some(_) => (now.saturating_duration_since(reading.heard) > self.config.handshake_max)
                .then_some(LinkError::Stalled),
            None => (now.saturating_duration_since(reading.heard) > self.config.silence_max)
                .then_some(LinkError::Silent),
        };
        // It may be this process that was not listening.
        if overdue(&reading).is_some() {
            self.read(&mut reading, false);
        }
        if let Some(why) = overdue(&reading) {
            return self.close(why);
        }
        let _ = self.with_io(|io| {
            if self.is_established()
                && !io.unflushed
                && now.saturating_duration_since(io.spoke) >= HEARTBEAT
            {
                io.outbound.push(&mut Outgoing::empty(0, Kind::Heartbeat));
            }
            io.flush()
        });
    }
}

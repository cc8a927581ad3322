//! The sender's end.

use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::task::Poll;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, UNIX_EPOCH};

use tidemill_core::Journal;
use tidemill_core::journal::JournalError;
use tidemill_core::wait::{block_on, deadline, spawn_inline};

use crate::background::{expire_readers, write_journal};
use crate::journal::recover;
use crate::protocol::queues::Queues;
use crate::shared::Shared;
use crate::{
    Closed, Epoch, GetError, Limits, MessageBatch, NewReader, Position, ReaderId, ReaderStatus,
    Receipt, SendError, Upstream, WaitError,
};

/// Keeps an ordered queue for each client, and each message until it is acknowledged. A queue is made
/// when its name is first used.
///
/// Clones are handles on the same outbox. Dropping the last one syncs the journal, if there is one,
/// and closes the outbox.
#[derive(Clone)]
pub struct Outbox(Arc<Owner>);

struct Owner {
    shared: Arc<Shared>,
    writer: Option<JoinHandle<()>>,
}

fn random() -> u64 {
    RandomState::new().hash_one(())
}

fn no_queues(limits: Limits) -> Queues {
    Queues::new(limits, random(), UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as u64))
}

impl Default for Outbox {
    fn default() -> Self {
        Outbox::new(Limits::default())
    }
}

impl Outbox {
    /// An outbox in memory.
    pub fn new(limits: Limits) -> Outbox {
        Outbox::start(Shared::new(no_queues(limits)), None)
    }

    /// An outbox that keeps its epochs, readers and messages in `journal`, and carries on from what
    /// that holds. Any other outbox on the journal closes at its next write.
    pub fn open(journal: impl Journal + 'static, limits: Limits) -> Result<Outbox, Closed> {
        let (mut queues, location) = (no_queues(limits), journal.location());
        let writer = recover(journal, &mut queues, random(), thread::sleep, Instant::now())?;
        let shared = Shared::new(queues);
        let (theirs, place) = (shared.clone(), location.clone());
        let thread = thread::Builder::new().name("tidemill-outbox".to_owned());
        let thread = thread.spawn(move || write_journal(&theirs, writer, &place));
        let thread = thread.map_err(|error| JournalError::unavailable(location, error))?;
        Ok(Outbox::start(shared, Some(thread)))
    }

    fn start(shared: Arc<Shared>, writer: Option<JoinHandle<()>>) -> Outbox {
        if let Some(grace) = shared.with(|queues| queues.limits.grace) {
            spawn_inline(expire_readers(Arc::downgrade(&shared), grace));
        }
        Outbox(Arc::new(Owner { shared, writer }))
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    /// Queues `message` for `client`. If the queue is full, this blocks for up to
    /// [`Limits::send_wait_max`].
    #[inline]
    pub fn send_message(&self, client: &str, message: &[u8]) -> Result<Receipt, SendError> {
        self.send(client, None, message)
    }

    /// As [`send_message`](Self::send_message), but a full queue is an error at once.
    pub fn try_send_message(&self, client: &str, message: &[u8]) -> Result<Receipt, SendError> {
        match self.push(client, None, message) {
            Poll::Ready(sent) => sent,
            Poll::Pending => Err(self.shared().with(|queues| queues.full(client))),
        }
    }

    /// The async form of [`send_message`](Self::send_message). It waits for room without a limit.
    pub async fn send_message_async(
        &self,
        client: &str,
        message: &[u8],
    ) -> Result<Receipt, SendError> {
        self.send_async(client, None, message).await
    }

    /// Sends `message` as the one at `position`, so that sending it again, after a crash say, has no
    /// effect but to give its receipt. [`Epoch::INIT`] stands for whichever epoch the queue has.
    pub fn send_numbered(
        &self,
        client: &str,
        position: Position,
        message: &[u8],
    ) -> Result<Receipt, SendError> {
        self.send(client, Some(position), message)
    }

    /// The async form of [`send_numbered`](Self::send_numbered).
    pub async fn send_numbered_async(
        &self,
        client: &str,
        position: Position,
        message: &[u8],
    ) -> Result<Receipt, SendError> {
        self.send_async(client, Some(position), message).await
    }

    /// Queues `first` and `rest` as one, and keeps `note` with the queue: after a crash, all of them are
    /// there or none. They may exceed the queue's bound on memory. The receipt is the last one's.
    pub async fn send_group_async(
        &self,
        client: &str,
        first: &[u8],
        rest: &[&[u8]],
        note: &[u8],
    ) -> Result<Receipt, SendError> {
        let messages = [&[first], rest].concat();
        let sent = self.shared().retry(client, |queues| {
            let sent = queues.push(client, None, &messages, Instant::now);
            if matches!(sent, Poll::Ready(Ok(_))) {
                queues.set_note(client, note);
            }
            sent
        });
        sent.await.map_err(|error| *error)
    }

    /// The note of `client`'s last group.
    pub fn note(&self, client: &str) -> Vec<u8> {
        self.shared()
            .with(|queues| queues.queues.get(client).map(|queue| queue.note.clone()))
            .unwrap_or_default()
    }

    /// Waits until no reader of `queue` has anything left to acknowledge.
    pub async fn drained(&self, queue: &str) -> Result<(), Closed> {
        let is_empty = |queues: &mut Queues| match queues.queues.get(queue) {
            Some(queue) if queue.head < queue.log.end() => Poll::Pending,
            _ => Poll::Ready(queues.check_open()),
        };
        self.shared().retry(queue, is_empty).await
    }

    async fn send_async(
        &self,
        client: &str,
        at: Option<Position>,
        message: &[u8],
    ) -> Result<Receipt, SendError> {
        let push = |queues: &mut Queues| queues.push(client, at, &[message], Instant::now);
        self.shared().retry(client, push).await.map_err(|error| *error)
    }

    #[inline(always)]
    fn send(
        &self,
        client: &str,
        at: Option<Position>,
        message: &[u8],
    ) -> Result<Receipt, SendError> {
        if let Poll::Ready(sent) = self.push(client, at, message) {
            return sent;
        }
        self.wait_to_send(client, at, message)
    }

    #[cold]
    fn wait_to_send(
        &self,
        client: &str,
        at: Option<Position>,
        message: &[u8],
    ) -> Result<Receipt, SendError> {
        let patience = self.shared().with(|queues| queues.limits.send_wait_max);
        block_on(self.send_async(client, at, message), deadline(patience))
            .unwrap_or_else(|| Err(self.shared().with(|queues| queues.full(client))))
    }

    #[inline(always)]
    fn push(
        &self,
        client: &str,
        position: Option<Position>,
        message: &[u8],
    ) -> Poll<Result<Receipt, SendError>> {
        let sent =
            self.shared().with(|queues| queues.push(client, position, &[message], Instant::now));
        sent.map_err(|error| *error)
    }

    /// The position that `client`'s next message gets.
    pub fn next_position(&self, client: &str) -> Result<Position, Closed> {
        self.change(|queues, now| queues.open(client, true, now).next_position())
    }

    /// Acknowledges and removes all messages below `start_watermark`, and returns the next ones,
    /// waiting up to `timeout` if there are none. After a time-out, the acknowledgement may or may not
    /// have been made.
    ///
    /// With [`Epoch::INIT`] it acknowledges nothing, and starts at the oldest message. With any other
    /// wrong epoch it returns an empty batch that has the right epoch and start. Unlike a relay,
    /// it neither fences nor is fenced.
    pub fn get_messages(
        &self,
        client: impl Into<ReaderId>,
        epoch: Epoch,
        start_watermark: u64,
        timeout: Duration,
    ) -> Result<MessageBatch, GetError> {
        Upstream::from(self).get_messages(client, epoch, start_watermark, timeout)
    }

    /// The async form of [`get_messages`](Self::get_messages).
    pub async fn get_messages_async(
        &self,
        client: impl Into<ReaderId>,
        epoch: Epoch,
        start_watermark: u64,
    ) -> Result<MessageBatch, GetError> {
        Upstream::from(self).get_messages_async(client, epoch, start_watermark).await
    }

    /// Drops `client`'s messages, cancels their receipts, and gives the queue's new epoch. With a
    /// journal, receipts and readers hear of it once it is synced.
    pub fn reset_outbox(&self, client: &str) -> Result<Epoch, Closed> {
        self.change(|queues, now| queues.reset(client, now))
    }

    /// Lets a further reader share a queue's one copy of its messages. A queue that is made by this
    /// call has no other reader. A reader that is already there keeps its place and its note.
    pub fn add_reader(&self, reader: impl Into<ReaderId>, how: NewReader) -> Result<(), Closed> {
        let reader = reader.into();
        self.change(|queues, now| queues.add_reader(&reader, how, now))
    }

    /// Stops keeping messages for a reader, and cancels the receipts that were waiting for it. False
    /// if there is no such reader. A shared queue without readers drops what it is sent.
    pub fn remove_reader(&self, reader: impl Into<ReaderId>) -> Result<bool, Closed> {
        let reader = reader.into();
        self.change(|queues, _| queues.remove_reader(&reader))
    }

    /// The names of the queues, in order.
    pub fn queues(&self) -> Vec<String> {
        let mut names = self.shared().with(|queues| Vec::from_iter(queues.queues.keys().cloned()));
        names.sort();
        names
    }

    /// The readers of `queue`, by name.
    pub fn readers(&self, queue: &str) -> Vec<ReaderStatus> {
        let now = Instant::now();
        self.shared().with(|queues| {
            let Some(queue) = queues.queues.get(queue) else { return Vec::new() };
            queue.readers.iter().map(|(name, c)| c.status(name, queue.log.end(), now)).collect()
        })
    }

    /// Blocks until the journal has all that has happened so far. Without one, that is at once.
    pub fn sync(&self, timeout: Duration) -> Result<(), WaitError> {
        Ok(block_on(self.sync_async(), deadline(timeout)).ok_or(WaitError::TimedOut)??)
    }

    /// The async form of [`sync`](Self::sync).
    pub async fn sync_async(&self) -> Result<(), Closed> {
        sync(self.shared()).await
    }

    fn change<T>(&self, work: impl FnOnce(&mut Queues, Instant) -> T) -> Result<T, Closed> {
        self.shared().with(|queues| queues.check_open().map(|()| work(queues, Instant::now())))
    }
}

async fn sync(shared: &Shared) -> Result<(), Closed> {
    let mut round = None;
    poll_fn(|context| {
        shared.with(|queues| {
            queues.check_open()?;
            let Some(ledger) = &mut queues.ledger else { return Poll::Ready(Ok(())) };
            let round =
                *round.get_or_insert_with(|| ledger.request_sync(&mut queues.effects.woken));
            ledger.poll_synced(round, context.waker()).map(Ok)
        })
    })
    .await
}

impl Drop for Owner {
    fn drop(&mut self) {
        // A task that the writer wakes may hold the last handle, and it cannot wait for itself.
        let writer = self.writer.take().filter(|it| it.thread().id() != thread::current().id());
        if writer.is_some() {
            block_on(sync(&self.shared), None);
        }
        self.shared.with(|queues| queues.close(Closed::Dropped));
        writer.into_iter().for_each(|writer| _ = writer.join());
    }
}

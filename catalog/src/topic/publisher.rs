//! Publishing, for programs that send by hand.

use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use columnar::{BorrowedOf, Columnar, Len};
use serde::Serialize;
use tidemill_core::wait::{block_on, deadline};
use timely::progress::Antichain;

use super::control::Subscriber;
use super::message::{self, Label, Tag, wire};
use super::sending::{ROW_BYTES_MAX, Topic, too_large};
use super::{Columns, Json, Payload, PublishOptions, RemoteTimestamp};
use crate::coordinator::finish;
use crate::{Coordinator, PublicationError};

/// A batch goes out once it has this much.
const BATCH_BYTES: usize = 240 << 10;

type Sent = Result<(), PublicationError>;

/// Sends data of type `D` at times of type `T`, and says which times are complete.
///
/// Rows collect in a batch, which goes out when it is full or its time changes, or on
/// [`flush`](Self::flush) or [`advance_to`](Self::advance_to). Calls block while the topic is full.
/// After an error, the call has had no effect and can be made again.
///
/// Dropping it suspends a durable topic. For any other, its subscribers get an error.
pub struct Publisher<T, D> {
    pub(crate) topic: Arc<Topic<T>>,
    time: Option<T>,
    batch: Vec<u8>,
    rows: usize,
    data: PhantomData<fn(D)>,
}

impl Coordinator {
    /// Makes the topic `name`, and returns once it is registered.
    pub fn publisher<T: RemoteTimestamp, D: Payload>(
        &self,
        name: &str,
        options: PublishOptions,
    ) -> Result<Publisher<T, D>, PublicationError> {
        finish(self.publisher_async(name, options))
    }

    /// The async form of [`publisher`](Self::publisher).
    pub async fn publisher_async<T: RemoteTimestamp, D: Payload>(
        &self,
        name: &str,
        options: PublishOptions,
    ) -> Result<Publisher<T, D>, PublicationError> {
        Ok(Publisher::on(Arc::new(Topic::open::<D>(self, name, options).await?)))
    }
}

/// The message in a buffer, which is a bare payload again once this is dropped.
struct Sealed<'a>(&'a mut Vec<u8>, usize);

impl Drop for Sealed<'_> {
    fn drop(&mut self) {
        self.0.truncate(self.1);
    }
}

impl<T: RemoteTimestamp, D> Publisher<T, D> {
    pub(crate) fn on(topic: Arc<Topic<T>>) -> Self {
        Publisher { topic, time: None, batch: Vec::new(), rows: 0, data: PhantomData }
    }

    /// The frontier that subscribers have. A durable topic carries on from it after a restart, and
    /// passes over whatever is sent again at earlier times.
    pub fn frontier(&self) -> Antichain<T> {
        self.topic.frontier()
    }

    /// Who subscribes.
    pub fn subscribers(&self) -> Vec<Subscriber> {
        self.topic.subscribers()
    }

    /// Who has something left to acknowledge, slowest first.
    pub fn behind(&self) -> Vec<String> {
        self.topic.who_is_behind()
    }

    /// Stops keeping anything for `reader`, which gets an error. False if there is none by that name.
    pub fn cut_off(&self, reader: &str) -> Result<bool, PublicationError> {
        self.topic.cut_off(reader)
    }

    /// Waits until nobody has, and that is synced.
    pub async fn drained_async(&self) -> Sent {
        self.topic.drained().await
    }

    /// Blocks until `count` subscribers have joined, so that they get everything.
    pub fn wait_for_subscribers(&self, count: usize, timeout: Duration) -> Sent {
        block_on(self.wait_for_subscribers_async(count), deadline(timeout))
            .ok_or(PublicationError::TimedOut)
    }

    /// The async form of [`wait_for_subscribers`](Self::wait_for_subscribers).
    pub async fn wait_for_subscribers_async(&self, count: usize) {
        self.topic.has_subscribers(count).await;
    }

    /// Sends the batch that has collected.
    pub fn flush(&mut self) -> Sent {
        finish(self.flush_async())
    }

    /// The async form of [`flush`](Self::flush).
    pub async fn flush_async(&mut self) -> Sent {
        if let Some(time) = self.time.as_ref().filter(|_| self.rows > 0) {
            let len = self.batch.len();
            let mut sealed = Sealed(&mut self.batch, len);
            message::seal(sealed.0, Tag::Data, &Label { times: wire([time]), rows: self.rows });
            self.topic.send(time, sealed.0).await?;
            (sealed.1, self.rows) = (0, 0);
        }
        self.time = None;
        Ok(())
    }

    /// Says that nothing more will be sent before `time`.
    pub fn advance_to(&mut self, time: T) -> Sent {
        finish(self.advance_async(Antichain::from_elem(time)))
    }

    /// As [`advance_to`](Self::advance_to), for times that are only partially ordered.
    pub fn advance(&mut self, frontier: Antichain<T>) -> Sent {
        finish(self.advance_async(frontier))
    }

    /// The async form of [`advance`](Self::advance).
    pub async fn advance_async(&mut self, frontier: Antichain<T>) -> Sent {
        self.flush_async().await?;
        self.topic.advance(frontier).await
    }

    /// Blocks until all complete times of a durable topic are synced.
    pub fn sync(&self) -> Sent {
        finish(self.sync_async())
    }

    /// The async form of [`sync`](Self::sync).
    pub async fn sync_async(&self) -> Sent {
        self.topic.sync().await
    }

    /// Ends the topic for good, and waits for its subscribers to take all of it. If the time runs out,
    /// a durable topic can be finished again, and the subscribers of any other get an error too.
    pub fn finish(&mut self, timeout: Duration) -> Sent {
        finish(self.finish_async(timeout))
    }

    /// The async form of [`finish`](Self::finish).
    pub async fn finish_async(&mut self, timeout: Duration) -> Sent {
        self.flush_async().await?;
        self.topic.end(true, timeout).await
    }

    /// Leaves, to come back: subscribers hold their frontier and wait. Without a journal, this first
    /// waits for them to take what was sent, and the next publisher must go on from the same frontier.
    pub fn suspend(self, timeout: Duration) -> Sent {
        finish(self.suspend_async(timeout))
    }

    /// The async form of [`suspend`](Self::suspend).
    pub async fn suspend_async(mut self, timeout: Duration) -> Sent {
        self.flush_async().await?;
        self.topic.end(false, timeout).await
    }

    #[inline(always)]
    fn has_room_at(&self, time: &T) -> bool {
        self.batch.len() < BATCH_BYTES && self.time.as_ref() == Some(time)
    }

    async fn start_batch(&mut self, time: &T) -> Sent {
        self.topic.check(time)?;
        self.flush_async().await?;
        self.time = Some(time.clone());
        Ok(())
    }

    #[cold]
    fn start_batch_now(&mut self, time: &T) -> Sent {
        finish(self.start_batch(time))
    }

    /// Adds `rows` rows to the batch, or nothing.
    #[inline(always)]
    fn add<E: Display>(
        &mut self,
        rows: usize,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Sent {
        let before = self.batch.len();
        match write(&mut self.batch) {
            Ok(()) if self.batch.len() - before <= ROW_BYTES_MAX => {
                self.rows += rows;
                Ok(())
            }
            failed => Err(self.take_back(before, failed.err())),
        }
    }

    #[cold]
    fn take_back(&mut self, len: usize, error: Option<impl Display>) -> PublicationError {
        self.batch.truncate(len);
        error.map_or_else(too_large, |why| {
            PublicationError::Refused(format!("a row cannot be sent: {why}"))
        })
    }
}

impl<T: RemoteTimestamp, D: Serialize> Publisher<T, D> {
    /// Sends a row that another process has already turned into bytes.
    pub(crate) fn send_encoded(&mut self, time: &T, row: &[u8]) -> Sent {
        if !self.has_room_at(time) {
            self.start_batch_now(time)?;
        }
        self.add(1, |batch| {
            batch.extend_from_slice(row);
            Ok::<_, !>(())
        })
    }

    /// Sends one row at `time`.
    #[inline]
    pub fn send(&mut self, time: &T, row: &D) -> Sent {
        self.send_borrowed(time, row)
    }

    /// As [`send`](Self::send), for a row that borrows: `R` must be `D` but for its lifetimes.
    #[inline]
    pub fn send_borrowed<R: Serialize>(&mut self, time: &T, row: &R) -> Sent {
        if typeid::of::<R>() != typeid::of::<D>() {
            return Err(PublicationError::Refused(format!(
                "{} is not the topic's type",
                std::any::type_name::<R>()
            )));
        } else if !self.has_room_at(time) {
            self.start_batch_now(time)?;
        }
        self.add(1, |batch| postcard::serialize_with_flavor(row, batch))
    }

    /// The async form of [`send`](Self::send).
    pub async fn send_async(&mut self, time: &T, row: &D) -> Sent {
        if !self.has_room_at(time) {
            self.start_batch(time).await?;
        }
        self.send(time, row)
    }
}

impl<T: RemoteTimestamp, D: Columnar> Publisher<T, Columns<D>> {
    /// Sends `columns` at `time`, as one batch.
    pub fn send_columns(&mut self, time: &T, columns: BorrowedOf<'_, D>) -> Sent {
        self.start_batch_now(time)?;
        self.add(columns.len(), |batch| columnar::bytes::indexed::write(batch, &columns))?;
        self.flush().inspect_err(|_| (self.batch, self.rows) = Default::default())
    }
}

impl<T: RemoteTimestamp> Publisher<T, Json> {
    /// Sends one line of JSON at `time`. Subscribers find out if it is not JSON.
    pub fn send_line(&mut self, time: &T, line: &[u8]) -> Sent {
        let line = line.trim_suffix(b"\n");
        if line.contains(&b'\n') {
            return Err(PublicationError::Refused("a line holds a line feed".to_owned()));
        } else if !self.has_room_at(time) {
            self.start_batch_now(time)?;
        }
        self.add(1, |batch| {
            batch.extend_from_slice(line);
            batch.push(b'\n');
            Ok::<_, !>(())
        })
    }
}

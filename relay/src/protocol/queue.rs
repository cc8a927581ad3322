//! One queue: a log, and a cursor for each reader. A message leaves once every cursor has passed it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use super::cursor::{Bookmark, Cursor, NewReader};
use super::log::{Log, gather};
use super::{Answer, Get, Reply, Ticket};
use crate::batch::LENGTH_BYTES;
use crate::journal::Books;
use crate::receipt::{Ending, Progress};
use crate::{Epoch, GetError, Limits, MessageBatch, Position, Receipt, SendError};

/// What a change to a queue leaves for others to do.
#[derive(Default)]
pub(crate) struct Effects {
    /// To be woken once no lock is held.
    pub(crate) woken: Vec<Waker>,
    /// Receipts to cancel, with the first number that no reader has had.
    pub(crate) cancelled: Vec<(Arc<Progress>, u64)>,
}

pub(crate) struct Queue {
    pub(crate) epoch: Epoch,
    pub(crate) log: Log,
    /// The least of the readers' watermarks.
    pub(crate) head: u64,
    pub(crate) readers: BTreeMap<String, Cursor>,
    pub(crate) progress: Arc<Progress>,
    /// Only with a journal.
    pub(crate) books: Option<Books>,
    /// Who waits for room, or for the queue to be empty.
    pub(crate) senders: BTreeMap<u64, Waker>,
    /// Bytes of the sender's own, as of its last group.
    pub(crate) note: Vec<u8>,
    /// Whether a reader may be waiting for the next message.
    hungry: bool,
    /// How far the readers that were removed had got.
    delivered_to_removed: u64,
}

impl Queue {
    pub(crate) fn new(epoch: Epoch, log: Log, head: u64, books: Option<Books>) -> Queue {
        let progress = Progress::new(epoch, head, books.as_ref().map(|books| books.synced));
        let (readers, senders, note, hungry, delivered_to_removed) = Default::default();
        Queue {
            epoch,
            log,
            head,
            readers,
            progress,
            books,
            senders,
            note,
            hungry,
            delivered_to_removed,
        }
    }

    pub(crate) fn next_position(&self) -> Position {
        Position { epoch: self.epoch, number: self.log.end() }
    }

    /// The receipt of the message at `position`, if that is already queued.
    pub(crate) fn find(&self, position: Position) -> Result<Option<Receipt>, SendError> {
        if ![Epoch::INIT, self.epoch].contains(&position.epoch) {
            return Err(SendError::WrongEpoch(self.epoch));
        } else if position.number > self.log.end() {
            return Err(SendError::OutOfOrder(self.log.end()));
        }
        Ok((position.number < self.log.end()).then(|| self.receipt(position.number)))
    }

    fn receipt(&self, number: u64) -> Receipt {
        Receipt::new(self.progress.clone(), number)
    }

    /// Queues all of `messages` and gives the last one's receipt, or none if there is no room.
    #[inline(always)]
    pub(crate) fn push(
        &mut self,
        messages: &[&[u8]],
        limits: &Limits,
        effects: &mut Effects,
    ) -> Option<Receipt> {
        let (first, size) = (self.log.end(), messages.iter().map(|m| LENGTH_BYTES + m.len()).sum());
        if !self.make_room(size, limits) && self.head < first {
            return None;
        }
        messages.iter().for_each(|message| self.log.push(message, limits.batch_messages_max));
        match &mut self.books {
            Some(books) => books.unwritten_bytes += size,
            None => self.wake_hungry(effects),
        }
        if self.readers.is_empty() {
            self.progress.forfeit(first..self.log.end(), &mut effects.woken);
            self.release(effects);
        }
        Some(self.receipt(self.log.end() - 1))
    }

    pub(crate) fn wake_senders(&mut self, effects: &mut Effects) {
        effects.woken.extend(std::mem::take(&mut self.senders).into_values());
    }

    #[inline]
    fn make_room(&mut self, size: usize, limits: &Limits) -> bool {
        // A quarter fills while a quarter is synced, and readers find the other half in memory.
        if self.books.as_ref().is_some_and(|books| {
            books.unwritten_bytes > limits.memory_bytes_max / 4
                || self.log.bytes() + size as u64 > limits.backlog_bytes_max
        }) {
            return false;
        }
        while self.log.memory_bytes() + size > limits.memory_bytes_max {
            if !self.log.evict() {
                // A message as large as the memory still gets through to the journal, alone.
                return self.books.as_ref().is_some_and(|books| {
                    books.synced == self.log.end()
                        && self.log.memory_bytes() <= limits.memory_bytes_max
                });
            }
        }
        true
    }

    #[inline]
    pub(crate) fn wake_hungry(&mut self, effects: &mut Effects) {
        if std::mem::take(&mut self.hungry) {
            let parked = self.readers.values().flat_map(|cursor| &cursor.parked);
            effects.woken.extend(parked.filter(|p| p.wants_messages).map(|p| p.waker.clone()));
        }
    }

    pub(crate) fn wake_all(&mut self, effects: &mut Effects) {
        effects.woken.extend(self.readers.values().flat_map(Cursor::wakers));
        self.wake_senders(effects);
    }

    pub(crate) fn slowest_reader(&self) -> Option<&String> {
        self.readers.iter().min_by_key(|(_, cursor)| cursor.bookmark.acknowledged).map(|(n, _)| n)
    }

    /// Lets the holder of `ticket` read as `name`, which fences whoever did before.
    pub(crate) fn admit(
        &mut self,
        name: &str,
        ticket: Ticket,
        effects: &mut Effects,
    ) -> Result<(), GetError> {
        let Some(cursor) = self.readers.get_mut(name) else { return Ok(()) };
        if ticket < cursor.bookmark.ticket {
            return Err(GetError::Fenced);
        } else if ticket > std::mem::replace(&mut cursor.bookmark.ticket, ticket) {
            effects.woken.extend(cursor.wakers());
            self.unsettle();
        }
        Ok(())
    }

    /// Holds back all answers until the journal has the queue as it is now.
    fn unsettle(&mut self) {
        self.books.iter_mut().for_each(|books| books.revision += 1);
    }

    /// Applies and takes out `get`'s acknowledgement, so that it can be asked again while it waits.
    pub(crate) fn poll_get(
        &mut self,
        name: &str,
        get: &mut Get,
        limits: &Limits,
        effects: &mut Effects,
    ) -> Poll<Reply> {
        let is_settled = self.books.as_ref().is_none_or(Books::is_settled);
        let Some(cursor) = self.readers.get_mut(name).filter(|_| is_settled) else {
            return Poll::Pending;
        };
        let mut from = get.from;
        if get.epoch == self.epoch {
            get.acknowledged.iter().chain(&from).try_for_each(|&number| cursor.check(number))?;
        } else {
            get.acknowledged = None;
            from =
                from.filter(|_| get.epoch == Epoch::INIT).and(Some(cursor.bookmark.acknowledged));
        }
        let before = cursor.bookmark.acknowledged;
        cursor.bookmark.acknowledged = get.acknowledged.take().unwrap_or(before);
        let mut batch =
            MessageBatch::empty(self.epoch, from.unwrap_or(cursor.bookmark.acknowledged));

        let visible = self.books.as_ref().map_or(self.log.end(), |books| books.synced);
        if from.is_some_and(|from| from < visible) {
            if self.books.is_none() {
                self.log.seal();
            }
            let end = visible.min(batch.start.saturating_add(limits.batch_messages_max));
            gather(self.log.segments_from(batch.start), end, &mut batch);
            cursor.loaded.retain(|segment| batch.is_empty() && segment.numbers.end > batch.start);
            gather(cursor.loaded.iter(), end, &mut batch);
            cursor.loaded.retain(|segment| segment.numbers.end > batch.end().number);
            cursor.to_load = cursor.to_load.or(from.filter(|_| batch.is_empty()));
            cursor.delivered = cursor.delivered.max(batch.end().number);
            self.books.iter_mut().for_each(|books| books.has_loads |= batch.is_empty());
        }
        if cursor.bookmark.acknowledged > before {
            self.release(effects);
        }
        if from.is_some() && batch.is_empty() {
            self.hungry = true;
            return Poll::Pending;
        }
        Poll::Ready(Ok(Answer::Batch { more: batch.end().number < visible, batch }))
    }

    /// Drops what every reader has acknowledged.
    fn release(&mut self, effects: &mut Effects) {
        self.books.iter_mut().for_each(|books| books.is_stale = true);
        let watermarks = self.readers.values().map(|cursor| cursor.bookmark.acknowledged);
        let head = watermarks.min().unwrap_or(self.log.end());
        if head > self.head {
            self.head = head;
            self.log.release(head);
            self.progress.acknowledged.raise(head, &mut effects.woken);
            self.wake_senders(effects);
        }
    }

    /// A reader that is already there keeps its place and its note.
    pub(crate) fn add_reader(&mut self, name: &str, reader: NewReader, now: Instant) {
        let NewReader { from_oldest, permanent, note } = reader;
        let start = if from_oldest { self.head } else { self.log.end() };
        let bookmark = Bookmark { acknowledged: start, note, ..Bookmark::default() };
        let cursor =
            self.readers.entry(name.to_owned()).or_insert(Cursor::new(bookmark, start, now));
        cursor.bookmark.permanent |= permanent;
        self.unsettle();
    }

    pub(crate) fn remove_reader(&mut self, name: &str, effects: &mut Effects) -> bool {
        let Some(cursor) = self.readers.remove(name) else { return false };
        effects.woken.extend(cursor.wakers());
        self.delivered_to_removed = self.delivered_to_removed.max(cursor.delivered);
        let unread = cursor.bookmark.acknowledged..self.log.end();
        if !unread.is_empty() {
            self.progress.forfeit(unread, &mut effects.woken);
        }
        self.unsettle();
        self.release(effects);
        true
    }

    /// No reader has had a message from this number on.
    pub(crate) fn handled_end(&self) -> u64 {
        self.readers
            .values()
            .map(|cursor| cursor.delivered)
            .fold(self.delivered_to_removed, u64::max)
    }

    /// Cancels the receipts, and wakes all who wait.
    pub(crate) fn give_up(&mut self, effects: &mut Effects) {
        effects.cancelled.push((self.progress.clone(), self.handled_end()));
        self.wake_all(effects);
    }

    /// Drops all messages and begins `epoch`. The readers stay.
    pub(crate) fn reset(&mut self, epoch: Epoch, effects: &mut Effects) {
        self.give_up(effects);
        let mut readers = std::mem::take(&mut self.readers);
        for cursor in readers.values_mut() {
            (cursor.bookmark.acknowledged, cursor.delivered, cursor.to_load) = (0, 0, None);
            cursor.loaded.clear();
        }
        let books = self.books.as_ref().map(|_| Books::default());
        *self = Queue { readers, ..Queue::new(epoch, Log::default(), 0, books) };
        self.unsettle();
    }

    pub(crate) fn close(&mut self, ending: Ending, effects: &mut Effects) {
        self.progress.end(ending, &mut effects.woken);
        self.wake_all(effects);
    }
}

//! All of an outbox's state. Each call leaves what must be woken in `effects`.

use std::task::{Poll, Waker};
use std::time::Instant;

use foldhash::HashMap;

use super::cursor::{NewReader, Parked};
use super::log::Log;
use super::queue::{Effects, Queue};
use super::{Answer, Ask, Get, Reply, Ticket};
use crate::journal::{Books, Ledger};
use crate::receipt::Ending;
use crate::{Closed, Epoch, GetError, Limits, Position, ReaderId, Receipt, SendError};

pub(crate) struct Queues {
    pub(crate) limits: Limits,
    pub(crate) queues: HashMap<String, Queue>,
    /// Only with a journal.
    pub(crate) ledger: Option<Ledger>,
    pub(crate) effects: Effects,
    pub(crate) closed: Option<Closed>,
    random: fastrand::Rng,
    last_ticket: u64,
}

/// One request, for as long as it is open.
pub(crate) struct Request {
    pub(crate) id: u64,
    pub(crate) reader: ReaderId,
    pub(crate) ask: Ask,
}

impl Queues {
    /// Epochs come from `seed`, and tickets start from `wall_clock_micros`.
    pub(crate) fn new(limits: Limits, seed: u64, wall_clock_micros: u64) -> Queues {
        Queues {
            limits: limits.workable(),
            queues: HashMap::default(),
            ledger: None,
            effects: Effects::default(),
            closed: None,
            random: fastrand::Rng::with_seed(seed),
            last_ticket: wall_clock_micros,
        }
    }

    pub(crate) fn check_open(&self) -> Result<(), Closed> {
        self.closed.clone().map_or(Ok(()), Err)
    }

    fn new_epoch(&mut self) -> Epoch {
        Epoch(self.random.u64(1..))
    }

    /// The queue called `name`. A new one has its own client as its reader, if `owned`.
    pub(crate) fn open(&mut self, name: &str, owned: bool, now: Instant) -> &mut Queue {
        if !self.queues.contains_key(name) {
            let books = self.ledger.as_ref().map(|_| Books::default());
            let mut queue = Queue::new(self.new_epoch(), Log::default(), 0, books);
            if owned {
                queue.add_reader(name, NewReader::default(), now);
            }
            self.queues.insert(name.to_owned(), queue);
            self.follow_up(name);
        }
        self.queues.get_mut(name).expect("it was just inserted")
    }

    /// Queues `messages`, of which there is at least one, unless they have a `position` and are there
    /// already. It is pending if there is no room. The time is needed only for a new queue, and the
    /// error is boxed so that the outcome stays small.
    #[inline(always)]
    pub(crate) fn push(
        &mut self,
        name: &str,
        position: Option<Position>,
        messages: &[&[u8]],
        now: impl FnOnce() -> Instant,
    ) -> Poll<Result<Receipt, Box<SendError>>> {
        if let Some(why) = &self.closed {
            return Poll::Ready(Err(Box::new(why.clone().into())));
        }
        let bytes_max = self.limits.message_bytes_max;
        if let Some(bytes) = messages.iter().map(|m| m.len()).find(|&bytes| bytes > bytes_max) {
            return Poll::Ready(Err(SendError::TooLarge { bytes, bytes_max }.into()));
        }
        let queue = match self.queues.get_mut(name) {
            Some(queue) => queue,
            None => {
                self.open(name, true, now());
                self.queues.get_mut(name).expect("it was just opened")
            }
        };
        if let Some(position) = position
            && let Some(earlier) = queue.find(position)?
        {
            return Poll::Ready(Ok(earlier));
        }
        let Some(receipt) = queue.push(messages, &self.limits, &mut self.effects) else {
            return Poll::Pending;
        };
        if queue.books.as_ref().is_some_and(|books| !books.is_urgent) || queue.readers.is_empty() {
            self.follow_up(name);
        }
        Poll::Ready(Ok(receipt))
    }

    /// The note is stored in the same round as the messages that were just pushed.
    pub(crate) fn set_note(&mut self, name: &str, note: &[u8]) {
        if let Some(queue) = self.queues.get_mut(name) {
            note.clone_into(&mut queue.note);
            queue.books.iter_mut().for_each(|books| books.is_stale = true);
        }
    }

    pub(crate) fn full(&self, name: &str) -> SendError {
        let reader = self.queues.get(name).and_then(Queue::slowest_reader);
        SendError::Full { queue: name.to_owned(), reader: reader.cloned().unwrap_or_default() }
    }

    /// Answers `request`, or parks it until [`leave`](Self::leave) or its answer.
    pub(crate) fn poll_request(
        &mut self,
        request: &mut Request,
        waker: &Waker,
        now: Instant,
    ) -> Poll<Reply> {
        let reply = self.answer(request, now);
        self.follow_up(&request.reader.queue);
        let wants_messages = matches!(request.ask, Ask::Get(_));
        let parked = || Parked { id: request.id, waker: waker.clone(), wants_messages };
        self.visit(request, reply.is_pending().then(parked), now);
        reply
    }

    /// Forgets a request that is no longer waited for.
    pub(crate) fn leave(&mut self, request: &Request, now: Instant) {
        self.visit(request, None, now);
    }

    fn visit(
        &mut self,
        Request { id, reader, .. }: &Request,
        parked: Option<Parked>,
        now: Instant,
    ) {
        let queue = self.queues.get_mut(&reader.queue);
        if let Some(cursor) = queue.and_then(|queue| queue.readers.get_mut(&reader.name)) {
            cursor.parked.retain(|parked| parked.id != *id);
            cursor.parked.extend(parked);
            cursor.seen = now;
        }
    }

    fn answer(&mut self, Request { reader, ask, .. }: &mut Request, now: Instant) -> Poll<Reply> {
        self.check_open().map_err(|why| GetError::Closed(why.to_string()))?;
        if reader.is_owner() {
            self.open(&reader.queue, true, now);
        }
        let queue = self.queues.get_mut(&reader.queue);
        let queue = queue.filter(|queue| queue.readers.contains_key(&reader.name));
        let queue = queue.ok_or_else(|| GetError::UnknownReader(reader.clone()))?;
        if let Ask::Stay(ticket) | Ask::Get(Get { ticket: Some(ticket), .. }) = *ask {
            queue.admit(&reader.name, ticket, &mut self.effects)?;
        }
        match ask {
            Ask::Ticket => {
                let holder = queue.readers[&reader.name].bookmark.ticket;
                self.last_ticket = self.last_ticket.max(holder.order).saturating_add(1);
                let ticket = Ticket { order: self.last_ticket, nonce: self.random.u64(..) };
                Poll::Ready(Ok(Answer::Ticket(ticket)))
            }
            Ask::Stay(_) => Poll::Pending,
            Ask::Get(get) => queue.poll_get(&reader.name, get, &self.limits, &mut self.effects),
        }
    }

    pub(crate) fn add_reader(&mut self, reader: &ReaderId, how: NewReader, now: Instant) {
        self.open(&reader.queue, false, now).add_reader(&reader.name, how, now);
        self.follow_up(&reader.queue);
    }

    /// A queue whose only reader was its own client goes with it.
    pub(crate) fn remove_reader(&mut self, reader: &ReaderId) -> bool {
        let Some(queue) = self.queues.get_mut(&reader.queue) else { return false };
        let is_alone = reader.is_owner() && queue.readers.keys().eq([&reader.name]);
        let removed = is_alone || queue.remove_reader(&reader.name, &mut self.effects);
        if is_alone {
            queue.give_up(&mut self.effects);
            self.queues.remove(&reader.queue);
            let woken = &mut self.effects.woken;
            self.ledger.iter_mut().for_each(|ledger| ledger.notice_removal(&reader.queue, woken));
        }
        self.follow_up(&reader.queue);
        removed
    }

    pub(crate) fn reset(&mut self, name: &str, now: Instant) -> Epoch {
        let epoch = self.new_epoch();
        self.open(name, true, now);
        self.queues.get_mut(name).into_iter().for_each(|q| q.reset(epoch, &mut self.effects));
        self.follow_up(name);
        epoch
    }

    /// Removes the readers that have been gone for longer than the grace period, and names them.
    pub(crate) fn expire(&mut self, now: Instant) -> Vec<ReaderId> {
        let Some(grace) = self.limits.grace else { return Vec::new() };
        let mut departed = Vec::new();
        for (queue, Queue { readers, .. }) in &self.queues {
            for (name, cursor) in readers {
                if !cursor.bookmark.permanent && cursor.gone_for(now) > Some(grace) {
                    departed.push(ReaderId::from((&**queue, &**name)));
                }
            }
        }
        departed.sort();
        departed.retain(|reader| self.remove_reader(reader));
        departed
    }

    /// With a journal, a receipt is cancelled only once a crash could not bring its message back.
    pub(crate) fn follow_up(&mut self, name: &str) {
        let Effects { woken, cancelled } = &mut self.effects;
        match &mut self.ledger {
            Some(ledger) => ledger.notice(name, self.queues.get_mut(name), cancelled, woken),
            None => cancelled.drain(..).for_each(|(progress, unseen_from)| {
                progress.end(Ending::Cancelled { unseen_from }, woken);
            }),
        }
    }

    pub(crate) fn close(&mut self, why: Closed) {
        let why = self.closed.get_or_insert(why);
        for (_, mut queue) in self.queues.drain() {
            let ending = match queue.books {
                Some(_) => Ending::Closed(why.clone()),
                None => Ending::Cancelled { unseen_from: queue.handled_end() },
            };
            queue.close(ending, &mut self.effects);
        }
        self.ledger.iter_mut().for_each(|ledger| ledger.close(why, &mut self.effects.woken));
    }
}

//! The process that sends.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::disk::Disk;
use super::model::Model;
use super::{Packet, READERS};
use crate::journal::{Done, Round, Writer, recover};
use crate::protocol::queues::{Queues, Request};
use crate::protocol::{Answer, Ask, Get, Reply, Ticket};
use crate::{Closed, Epoch, Limits, NewReader, Position, ReaderId, Receipt};

const MESSAGE_BYTES_MAX: usize = 120;
const SLACK_BYTES: u64 = 200;

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

fn raised() -> Arc<Flag> {
    Arc::new(Flag(true.into()))
}

enum Stage {
    Idle(Option<Instant>),
    Planned(Round),
    Written(Round, Done),
    Announced(Round),
}

pub(super) struct Server {
    limits: Limits,
    disk: Option<Disk>,
    queues: Queues,
    writer: Option<(Writer<Disk>, Stage, Arc<Flag>)>,
    open: Vec<(Packet<Request>, Arc<Flag>)>,
    receipts: Vec<(&'static str, Receipt, Vec<u8>)>,
    /// The highest ticket that has had an answer, in each epoch.
    answered: HashMap<(Epoch, String), Ticket>,
    /// Numbers requests and messages, and stands for the wall clock.
    counter: u64,
}

impl Server {
    pub(super) fn new(
        is_durable: bool,
        resets: bool,
        random: &mut Rng,
        model: &mut Model,
        now: Instant,
    ) -> Server {
        let limits = Limits {
            memory_bytes_max: random.usize(100..4000),
            backlog_bytes_max: random.u64(100..10_000),
            batch_messages_max: random.u64(1..20),
            grace: resets.then(|| Duration::from_millis(random.u64(100..1000))),
            ..Limits::default()
        };
        let (queues, disk) =
            (Queues::new(limits.clone(), 0, 0), is_durable.then(|| Disk::new(random.fork())));
        let (writer, open, receipts, answered, counter) = Default::default();
        let mut server = Server { limits, disk, queues, writer, open, receipts, answered, counter };
        server.crash(random, model, now);
        server
    }

    /// Loses all that is not in the journal, and starts again.
    pub(super) fn crash(&mut self, random: &mut Rng, model: &mut Model, now: Instant) {
        (self.open, self.receipts) = Default::default();
        loop {
            self.counter += 1;
            self.queues = Queues::new(self.limits.clone(), random.u64(..), self.counter);
            let Some(disk) = &self.disk else { break };
            if random.bool() {
                disk.lose_power();
            }
            match recover(disk.clone(), &mut self.queues, random.u64(..), |_| {}, now) {
                Ok(writer) => break self.writer = Some((writer, Stage::Idle(None), raised())),
                Err(Closed::Journal(error)) if !error.damaged => {}
                Err(error) => panic!("{error}"),
            }
        }
        if let Some(ledger) = &mut self.queues.ledger {
            let tuning = &mut ledger.tuning;
            (tuning.tidy_bytes, tuning.slack_bytes) = (random.u64(300..3000), SLACK_BYTES);
            (tuning.merge_count, tuning.small_bytes) = (random.usize(2..6), random.usize(..300));
        }
        for queue in self.queues.queues.values() {
            let Position { epoch, number } = queue.next_position();
            assert!(
                number >= model.promised.get(&epoch).copied().unwrap_or(0),
                "a message is lost"
            );
            model.sent.entry(epoch).or_default().truncate(number as usize);
            model.count_if(queue.head < number, "recoveries with a backlog");
        }
        for &reader in &READERS[1..] {
            self.queues.add_reader(
                &reader.into(),
                NewReader { permanent: true, ..NewReader::default() },
                now,
            );
        }
    }

    pub(super) fn send(
        &mut self,
        queue: &'static str,
        random: &mut Rng,
        model: &mut Model,
        now: Instant,
    ) {
        let next = self.queues.open(queue, true, now).next_position();
        let number = if random.u8(..8) == 0 { random.u64(..=next.number) } else { next.number };
        let sent = model.sent.entry(next.epoch).or_default();
        self.counter += 1;
        let mut message = self.counter.to_le_bytes().to_vec();
        message.resize(random.usize(8..MESSAGE_BYTES_MAX), 0);
        let message = sent.get(number as usize).cloned().unwrap_or(message);
        let position =
            (number < next.number || random.bool()).then_some(Position { number, ..next });
        let Poll::Ready(receipt) = self.queues.push(queue, position, &[&message], || now) else {
            return model.count("full queues");
        };
        let receipt = receipt.unwrap();
        assert_eq!(receipt.position(), Position { number, ..next });
        sent.extend((number == next.number).then(|| message.clone()));
        model.count_if(number < next.number, "resends");
        self.receipts.push((queue, receipt, message));
    }

    pub(super) fn reset(&mut self, queue: &str, now: Instant) {
        self.queues.reset(queue, now);
    }

    pub(super) fn expire(&mut self, now: Instant) {
        self.queues.expire(now);
    }

    pub(super) fn receive(
        &mut self,
        Packet { process, flight, body: (reader, ask) }: Packet<(ReaderId, Ask)>,
    ) {
        self.counter += 1;
        let body = Request { id: self.counter, reader, ask };
        self.open.push((Packet { process, flight, body }, raised()));
    }

    pub(super) fn hang_up(&mut self, process: usize, now: Instant) {
        let closed = self.open.extract_if(.., |(request, _)| request.process == process);
        closed.for_each(|(request, _)| self.queues.leave(&request.body, now));
    }

    pub(super) fn poll_woken(&mut self, model: &mut Model, now: Instant) -> Vec<Packet<Reply>> {
        let mut replies = Vec::new();
        self.open.retain_mut(|(Packet { process, flight, body: request }, flag)| {
            let poll = || self.queues.poll_request(request, &flag.clone().into(), now);
            let Some(Poll::Ready(body)) = flag.0.swap(false, Relaxed).then(poll) else {
                return true;
            };
            if let (Ask::Get(Get { ticket: Some(ticket), .. }), Ok(Answer::Batch { batch, .. })) =
                (request.ask, &body)
            {
                let before =
                    self.answered.insert((batch.epoch, request.reader.name.clone()), ticket);
                assert!(before <= Some(ticket), "a reader was answered after it was fenced");
                assert!(batch.len() as u64 <= self.limits.batch_messages_max);
                (batch.start..batch.end().number)
                    .for_each(|number| model.promise(Position { number, epoch: batch.epoch }));
            }
            model.count_if(body.is_err(), "refusals");
            replies.push(Packet { process: *process, flight: *flight, body });
            false
        });
        replies
    }

    pub(super) fn step_journal(&mut self, fault_rate: u32, model: &mut Model, now: Instant) {
        let (Some(disk), Some((writer, stage, flag))) = (&self.disk, &mut self.writer) else {
            return;
        };
        disk.0.lock().fault_rate = 2 * fault_rate;
        let reads = disk.0.lock().reads;
        let next = match std::mem::replace(stage, Stage::Idle(None)) {
            Stage::Idle(due)
                if flag.0.swap(false, Relaxed) || due.is_some_and(|due| due <= now) =>
            {
                Ok(self
                    .queues
                    .poll_round(&flag.clone().into(), now)
                    .map_or_else(Stage::Idle, Stage::Planned))
            }
            Stage::Idle(due) => Ok(Stage::Idle(due)),
            Stage::Planned(mut round) => {
                writer.write(&mut round).map(|done| Stage::Written(round, done))
            }
            Stage::Written(round, done) => {
                self.queues.handle_done(done);
                Ok(Stage::Announced(round))
            }
            Stage::Announced(round) => writer.trim(&round).map(|()| Stage::Idle(Some(now))),
        };
        model.count_if(disk.0.lock().reads > reads, "reads of a backlog");
        match next {
            Ok(next) => *stage = next,
            Err(Closed::Journal(error)) if !error.damaged => {
                model.count("journals given up on");
                self.queues.close(error.into());
                self.writer = None;
            }
            Err(error) => panic!("{error}"),
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.queues.closed.is_some()
    }

    pub(super) fn check(&mut self, model: &mut Model) {
        self.queues.effects.woken.drain(..).for_each(Waker::wake);
        for queue in self.queues.queues.values() {
            let bound = self.limits.memory_bytes_max + 3 * MESSAGE_BYTES_MAX;
            assert!(queue.log.memory_bytes() <= bound, "a queue is past its bound");
        }
        self.receipts.retain_mut(|(queue, receipt, message)| {
            let context = &mut Context::from_waker(Waker::noop());
            if std::pin::pin!(receipt.durable()).poll(context) == Poll::Ready(Ok(())) {
                model.promise(receipt.position());
            }
            let Some(outcome) = receipt.outcome() else { return true };
            model.resolve(queue, receipt.position(), std::mem::take(message), outcome);
            false
        });
    }

    /// Whether all is handled, acknowledged and trimmed.
    pub(super) fn is_calm(&self, model: &Model) -> bool {
        let is_through = |(queue, reader): &(&str, &str)| {
            self.queues.queues.get(*queue).is_some_and(|queue| {
                model.watermarks.get(*reader) == Some(&queue.next_position())
                    && queue.log.bytes() == 0
            })
        };
        self.receipts.is_empty()
            && READERS.iter().all(is_through)
            && self.disk.as_ref().is_none_or(|disk| disk.bytes() as u64 <= 4 * SLACK_BYTES)
    }
}

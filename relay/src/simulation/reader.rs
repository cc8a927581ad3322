//! One process that reads, with a listener that stores its watermark together with its effects.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::model::{Heard, Model};
use crate::protocol::handover::Handover;
use crate::protocol::session::{Flight, Session};
use crate::protocol::{Ask, Reply};
use crate::{Arrival, Delivery, GetError, Listener, ListenerError, OnFailure, Position, ReaderId};

pub(super) struct Reader {
    pub(super) id: ReaderId,
    session: Session,
    handover: Handover,
    /// The watermark as this process last stored or read it.
    watermark: Option<Position>,
    is_cut_off: bool,
}

struct Transaction<'a> {
    name: &'a str,
    watermark: &'a mut Option<Position>,
    heard: Vec<Heard>,
    model: &'a mut Model,
    fails: &'a mut dyn FnMut() -> bool,
}

impl Listener for Transaction<'_> {
    fn hear(&mut self, delivery: Delivery<'_>) -> Result<(), ListenerError> {
        let heard = match delivery {
            Delivery::Message(position, message) | Delivery::SetAside(position, message, _) => {
                self.model.show(position, message);
                Heard::Message(position, message.to_vec())
            }
            Delivery::Gap(gap) => Heard::Gap(gap),
        };
        (!(self.fails)()).then(|| self.heard.push(heard)).ok_or("a fault".into())
    }

    fn commit(&mut self, watermark: Position) -> Result<(), ListenerError> {
        if self.model.watermarks.get(self.name) != self.watermark.as_ref() {
            return Err("another process has committed".into());
        }
        self.model.commit(self.name, std::mem::take(&mut self.heard), watermark);
        *self.watermark = Some(watermark);
        (!(self.fails)()).ok_or("a fault after the commit".into())
    }
}

impl Reader {
    pub(super) fn new(id: ReaderId, model: &Model) -> Reader {
        let watermark = model.watermarks.get(&id.name).copied();
        let handover = Handover::new(OnFailure::SetAside { attempts: 2, pause: Duration::ZERO });
        Reader { id, session: Session::new(watermark), handover, watermark, is_cut_off: false }
    }

    /// The process finds out at its next step.
    pub(super) fn cut_link(&mut self) {
        self.is_cut_off = true;
    }

    pub(super) fn requests(
        &mut self,
        now: Instant,
    ) -> impl Iterator<Item = (Flight, (ReaderId, Ask))> {
        if std::mem::take(&mut self.is_cut_off) {
            self.session.handle_lost(String::new(), now);
        }
        let Reader { id, session, .. } = self;
        std::iter::from_fn(move || session.poll_request(now))
            .map(|(flight, ask)| (flight, (id.clone(), ask)))
    }

    /// False if the process ends.
    pub(super) fn receive(&mut self, flight: Flight, reply: Reply) -> bool {
        let refusal = self.session.handle_reply(flight, reply).err();
        assert!(refusal.as_ref().is_none_or(|why| *why == GetError::Fenced), "{refusal:?}");
        refusal.is_none()
    }

    /// False if the process ends.
    pub(super) fn work(
        &mut self,
        random: &mut Rng,
        fault_rate: u32,
        model: &mut Model,
        mut now: Instant,
    ) -> bool {
        let arrival = match self.handover.stuck_at() {
            Some(position) => self.session.probe(position).map(Arrival::Gap),
            None => self.handover.is_idle().then(|| self.session.poll_arrival()).flatten(),
        };
        let tick = Duration::from_millis(random.u64(..4));
        let clock = || {
            now += tick;
            now
        };
        let (name, watermark) = (&self.id.name, &mut self.watermark);
        let fails = &mut || random.u32(..4000) < fault_rate;
        let mut listener = Transaction { name, watermark, heard: Vec::new(), model, fails };
        let step = self.handover.step(arrival, &mut listener, clock);
        step.committed.into_iter().for_each(|at| self.session.acknowledge(at).unwrap());
        step.stop.is_none()
    }
}

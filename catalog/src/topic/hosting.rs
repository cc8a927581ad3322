//! Lets subscribers into a topic, and out of it.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use tidemill_relay::{Closed, NewReader, Outbox, Position};
use tidemill_transport_tcp::{Responder, Service};

use super::control::{Control, Door, Entrance, Joined, QUEUE, Subscriber};
use super::message::Times;
use super::payload::Translate;
use crate::protocol::{decode, encode};

/// The reader that keeps everything for the named subscribers that have yet to come.
pub(super) const AWAITED: &str = "\0awaited";

/// What a subscriber that joins now must be told.
#[derive(Default)]
pub(super) struct Threshold {
    /// These two move before their messages are queued, so a reader that misses those has them.
    pub(super) frontier: Times,
    pub(super) sent: Times,
    /// This moves after its message is queued, so a reader that has it has all that came before.
    pub(super) queued_frontier: Times,
    joins: usize,
    awaiting_joins: Option<Waker>,
}

pub(super) struct Host {
    pub(super) outbox: Outbox,
    pub(super) threshold: Mutex<Threshold>,
    pub(super) is_durable: bool,
    pub(super) readers_awaited: usize,
    /// The frontier before anything has happened.
    pub(super) minimum: Times,
}

impl Host {
    pub(super) fn service(self: &Arc<Self>, as_rows: Option<Translate>) -> impl Service + use<> {
        let (host, messages) = (self.clone(), self.outbox.service());
        let rows = as_rows.map(|translate| self.outbox.translating_service(translate));
        move |mut request: Vec<u8>, responder: Responder| {
            let door = (!request.is_empty()).then(|| request.remove(0));
            match (door, &rows) {
                (Some(door), _) if door == Door::Control as u8 => {
                    host.clone().answer(&request, responder)
                }
                (Some(door), Some(rows)) if door == Door::MessagesAsRows as u8 => {
                    rows.call(request, responder)
                }
                _ => messages.call(request, responder),
            }
        }
    }

    fn answer(self: Arc<Self>, request: &[u8], responder: Responder) {
        let reply = match decode(request) {
            Some(Control::Join { reader, is_named, resumes }) => {
                self.join(&reader, is_named, resumes).map(|it| encode(&[], &it))
            }
            Some(Control::Leave { reader, forgotten }) => {
                let stays = !forgotten
                    && self.subscribers().iter().any(|it| it.is_named && it.reader == reader);
                let removed =
                    if stays { Ok(false) } else { self.outbox.remove_reader((QUEUE, &*reader)) };
                removed.map(|removed| encode(&[], &removed))
            }
            Some(Control::Subscribers) => Ok(encode(&[], &self.subscribers())),
            None => return responder.reply(Vec::new()),
        };
        let Ok(reply) = reply else { return responder.turn_away() };
        responder.reply_when(async move {
            match self.outbox.sync_async().await {
                Ok(()) => (reply, Vec::new()),
                // The caller hears that the link is lost, once the publisher has stopped.
                Err(_) => std::future::pending().await,
            }
        });
    }

    /// Keeps what is sent from now on for `reader`, unless it is known already.
    pub(super) fn admit(
        &self,
        reader: &str,
        is_named: bool,
        threshold: &Threshold,
    ) -> Result<(), Closed> {
        let readers = self.outbox.readers(QUEUE);
        let is_kept_whole = self.is_durable || readers.iter().any(|reader| reader.name == AWAITED);
        let end = self.outbox.next_position(QUEUE)?.number;
        let entrance = match readers.iter().map(|reader| reader.acknowledged).min() {
            Some(oldest) if is_named && is_kept_whole => Entrance {
                number: oldest,
                frontier: self.minimum.clone(),
                sent: Vec::new(),
                is_at_oldest: true,
            },
            _ => Entrance {
                number: end,
                frontier: threshold.frontier.clone(),
                sent: threshold.sent.clone(),
                is_at_oldest: false,
            },
        };
        let how = NewReader {
            from_oldest: entrance.is_at_oldest,
            permanent: is_named,
            note: encode(&[], &entrance),
        };
        self.outbox.add_reader((QUEUE, reader), how)
    }

    fn join(&self, reader: &str, is_named: bool, resumes: bool) -> Result<Option<Joined>, Closed> {
        let find = || self.outbox.readers(QUEUE).into_iter().find(|known| known.name == reader);
        let mut threshold = self.threshold.lock();
        // A place that was kept for it as a waiting subscriber is not where it left off.
        if resumes && find().is_none_or(|known| is_named && !known.permanent) {
            return Ok(None);
        }
        self.admit(reader, is_named, &threshold)?;
        let Position { epoch, number: end } = self.outbox.next_position(QUEUE)?;
        let present = (end, threshold.queued_frontier.clone());
        threshold.joins += 1;
        let waker = threshold.awaiting_joins.take();
        drop(threshold);
        self.stop_awaiting()?;
        waker.into_iter().for_each(Waker::wake);
        Ok(find().and_then(|known| {
            let acknowledged = Position { epoch, number: known.acknowledged };
            Some(Joined { entrance: decode(&known.note)?, acknowledged, present })
        }))
    }

    /// Stops keeping everything, if enough named subscribers have come.
    pub(super) fn stop_awaiting(&self) -> Result<(), Closed> {
        if self.subscribers().iter().filter(|it| it.is_named).count() >= self.readers_awaited {
            self.outbox.remove_reader((QUEUE, AWAITED))?;
        }
        Ok(())
    }

    pub(super) fn subscribers(&self) -> Vec<Subscriber> {
        let readers =
            self.outbox.readers(QUEUE).into_iter().filter(|reader| reader.name != AWAITED);
        let shown = readers.map(|it| Subscriber {
            is_named: it.permanent,
            is_connected: it.gone_for.is_none(),
            lag: it.lag,
            reader: it.name,
        });
        shown.collect()
    }

    pub(super) async fn has_subscribers(&self, count: usize) {
        poll_fn(|context| {
            let mut threshold = self.threshold.lock();
            threshold.awaiting_joins = Some(context.waker().clone());
            let have_come = threshold.joins.min(self.subscribers().len()) >= count;
            if have_come { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

//! One topic at its publisher, whatever its data. Several threads may send, and one advances.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidemill_core::wait::{deadline, sleep_until, spawn_inline, timeout_at};
use tidemill_relay::{Limits, NewReader, Outbox, Receipt, SendError};
use timely::order::PartialOrder;
use timely::progress::Antichain;

use super::control::{QUEUE, Subscriber, epoch_identity};
use super::hosting::{AWAITED, Host, Threshold};
use super::message::{self, Tag, Times, wire};
use super::{Payload, PublishOptions, RemoteTimestamp};
use crate::coordinator::Offered;
use crate::protocol::{
    Abandoned, Layout, Name, Request, Terms, TopicTerms, TopicTypes, decode, encode,
};
use crate::{Coordinator, Description, Kind, PublicationError};

/// A row may have 16 MiB, and a batch goes out once it has a small part of that.
pub(super) const ROW_BYTES_MAX: usize = 16 << 20;
const MESSAGE_BYTES_MAX: usize = ROW_BYTES_MAX + (1 << 20);
/// How long a topic that has ended stays, for its subscribers to hear that they were heard.
const FAREWELL: Duration = Duration::from_secs(1);

/// **A durable topic stores this**, after a byte that is the format's version.
#[derive(Serialize, Deserialize)]
struct Saved {
    types: TopicTypes,
    frontier: Times,
    sent: Times,
}

const FORMAT_VERSION: u8 = 1;

pub(crate) struct Topic<T> {
    coordinator: Coordinator,
    name: Name,
    host: Arc<Host>,
    terms: TopicTerms,
    pub(crate) options: PublishOptions,
    state: Mutex<State<T>>,
}

struct State<T> {
    offered: Option<Offered>,
    /// The frontier that the publisher has given in this run, and the one that subscribers have.
    given: Antichain<T>,
    published: Antichain<T>,
    /// The greatest times that were sent.
    sent: Vec<T>,
    /// A durable topic's data at times that are not complete.
    held: Vec<(T, Vec<u8>)>,
    has_left: bool,
}

fn note_sent<T: RemoteTimestamp>(sent: &mut Vec<T>, time: &T) -> bool {
    let is_new = !sent.iter().any(|greatest| time.less_equal(greatest));
    if is_new {
        sent.retain(|lesser| !lesser.less_equal(time));
        sent.push(time.clone());
    }
    is_new
}

impl<T: RemoteTimestamp> Topic<T> {
    pub(crate) async fn open<D: Payload>(
        coordinator: &Coordinator,
        name: &str,
        options: PublishOptions,
    ) -> Result<Topic<T>, PublicationError> {
        let types = TopicTypes { time: Description::of::<T>()?, data: D::layout()? };
        let mut limits = Limits::default();
        (limits.message_bytes_max, limits.backlog_bytes_max) =
            (MESSAGE_BYTES_MAX, options.retain_bytes);
        limits.grace = Some(options.grace);
        let (outbox, is_durable) = match &options.journal {
            Some(open) => {
                (Outbox::open(open(name).map_err(tidemill_relay::Closed::from)?, limits)?, true)
            }
            None => (Outbox::new(limits), false),
        };
        let minimum = Antichain::from_elem(T::minimum());
        let (published, sent) =
            restore(&outbox.note(QUEUE), &types)?.unwrap_or((minimum.clone(), Vec::new()));
        if outbox.queues().is_empty() {
            outbox.add_reader(
                (QUEUE, AWAITED),
                NewReader { permanent: true, ..NewReader::default() },
            )?;
        }
        let mut threshold = Threshold::default();
        (threshold.frontier, threshold.sent) = (wire(published.iter()), wire(&sent));
        threshold.queued_frontier = wire(published.iter());
        let (threshold, readers_awaited) = (Mutex::new(threshold), options.readers);
        let host = Arc::new(Host {
            outbox,
            threshold,
            is_durable,
            readers_awaited,
            minimum: wire(minimum.iter()),
        });
        host.stop_awaiting()?;
        // The epoch is about to be told to others.
        host.outbox.sync_async().await?;

        let epoch = host.outbox.next_position(QUEUE)?.epoch;
        let terms = TopicTerms { epoch, is_durable, types, about: options.about.clone() };
        let (name, identity) =
            ((Kind::Topic, name.to_owned()), is_durable.then(|| epoch_identity(epoch)));
        let offer = coordinator.offer(
            name.clone(),
            Terms::Topic(terms.clone()),
            identity,
            host.service(D::AS_ROWS),
        );
        let (offered, waiting) = offer.await?;
        // Later, the next message is not where a waiting reader would start, and all that is kept stays.
        let is_fresh = host.outbox.next_position(QUEUE)?.number == 0;
        for reader in
            waiting.iter().filter(|reader| !reader.is_empty() && (is_fresh || is_anonymous(reader)))
        {
            host.admit(reader, false, &host.threshold.lock())?;
        }
        let state = State {
            offered: Some(offered),
            given: minimum,
            published,
            sent,
            held: Vec::new(),
            has_left: false,
        };
        Ok(Topic {
            coordinator: coordinator.clone(),
            name,
            host,
            terms,
            options,
            state: Mutex::new(state),
        })
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.host.is_durable
    }

    pub(crate) fn frontier(&self) -> Antichain<T> {
        self.state.lock().published.clone()
    }

    pub(super) fn subscribers(&self) -> Vec<Subscriber> {
        self.host.subscribers()
    }

    pub(super) async fn has_subscribers(&self, count: usize) {
        self.host.has_subscribers(count).await;
    }

    pub(super) fn check(&self, time: &T) -> Result<(), PublicationError> {
        let state = self.state.lock();
        if state.has_left || !state.given.less_equal(time) {
            return Err(PublicationError::Refused(format!(
                "the frontier has passed the time {time:?}"
            )));
        }
        Ok(())
    }

    pub(super) async fn send(&self, time: &T, message: &[u8]) -> Result<(), PublicationError> {
        if message.len() > MESSAGE_BYTES_MAX {
            return Err(too_large());
        }
        {
            let state = &mut *self.state.lock();
            if self.is_durable() {
                // What was committed before a restart is being replayed.
                state.held.extend(
                    state.published.less_equal(time).then(|| (time.clone(), message.to_vec())),
                );
                return Ok(());
            } else if note_sent(&mut state.sent, time) {
                self.host.threshold.lock().sent = wire(&state.sent);
            }
        }
        self.patiently(|| self.host.outbox.send_message_async(QUEUE, message)).await
    }

    /// After an error, it can be called again.
    pub(crate) async fn advance(&self, frontier: Antichain<T>) -> Result<(), PublicationError> {
        let Some((mut group, note)) = self.prepare(&frontier)? else { return Ok(()) };
        group
            .0
            .first_mut()
            .into_iter()
            .for_each(|(_, first)| message::retag(first, Tag::FirstData));
        let progress = message::bare(Tag::Progress, wire(frontier.iter()));
        let messages =
            Vec::from_iter(group.0.iter().map(|(_, data)| &data[..]).chain([&progress[..]]));
        self.patiently(|| {
            self.host.outbox.send_group_async(QUEUE, messages[0], &messages[1..], &note)
        })
        .await?;
        group.0.clear();
        self.host.threshold.lock().queued_frontier = wire(frontier.iter());
        self.state.lock().published = frontier;
        Ok(())
    }

    /// The data that `frontier` completes and what to save with it, unless it is nothing new.
    fn prepare(
        &self,
        frontier: &Antichain<T>,
    ) -> Result<Option<Prepared<'_, T>>, PublicationError> {
        let state = &mut *self.state.lock();
        if !PartialOrder::less_equal(&state.given, frontier) || state.has_left {
            return Err(PublicationError::Refused(format!(
                "the frontier cannot go back to {:?}",
                frontier.elements()
            )));
        }
        state.given = frontier.clone();
        if !PartialOrder::less_than(&state.published, frontier) {
            return Ok(None);
        }
        let mut group =
            Vec::from_iter(state.held.extract_if(.., |(time, _)| !frontier.less_equal(time)));
        group.sort_by(|(a, _), (b, _)| a.cmp(b));
        group.iter().for_each(|(time, _)| _ = note_sent(&mut state.sent, time));
        let mut threshold = self.host.threshold.lock();
        (threshold.frontier, threshold.sent) = (wire(frontier.iter()), wire(&state.sent));
        let saved = || Saved {
            types: self.terms.types.clone(),
            frontier: wire(frontier.iter()),
            sent: wire(&state.sent),
        };
        let note = if self.is_durable() { encode(&[FORMAT_VERSION], &saved()) } else { Vec::new() };
        Ok(Some((Group(group, &self.state), note)))
    }

    async fn patiently<F: Future<Output = Result<Receipt, SendError>>>(
        &self,
        send: impl Fn() -> F,
    ) -> Result<(), PublicationError> {
        loop {
            match timeout_at(send(), deadline(self.options.patience)).await {
                Some(Ok(_)) => return Ok(()),
                Some(Err(SendError::Closed(why))) => return Err(why.into()),
                Some(Err(other)) => return Err(PublicationError::Refused(other.to_string())),
                None => match self.behind().into_iter().next() {
                    Some(slowest) if self.options.cuts_off && slowest != AWAITED => {
                        tracing::warn!(
                            "cutting off {slowest:?}, which holds up the topic {:?}",
                            self.name.1
                        );
                        self.host.outbox.remove_reader((QUEUE, &*slowest))?;
                    }
                    slowest => {
                        return Err(PublicationError::Full(shown(slowest.unwrap_or_default())));
                    }
                },
            }
        }
    }

    /// The readers that have something left to acknowledge, slowest first.
    fn behind(&self) -> Vec<String> {
        let mut readers = self.host.outbox.readers(QUEUE);
        readers.retain(|reader| reader.lag > 0);
        readers.sort_by_key(|reader| reader.acknowledged);
        readers.into_iter().map(|reader| reader.name).collect()
    }

    pub(super) fn cut_off(&self, reader: &str) -> Result<bool, PublicationError> {
        Ok(self.host.outbox.remove_reader((QUEUE, reader))?)
    }

    pub(super) fn who_is_behind(&self) -> Vec<String> {
        self.behind().into_iter().map(shown).collect()
    }

    pub(super) async fn drained(&self) -> Result<(), PublicationError> {
        self.host.outbox.drained(QUEUE).await?;
        self.sync().await
    }

    pub(super) async fn sync(&self) -> Result<(), PublicationError> {
        Ok(self.host.outbox.sync_async().await?)
    }

    /// Ends the topic for good, or else suspends it, and waits for its subscribers. A durable topic
    /// keeps its name meanwhile, and after an error can be ended again.
    pub(crate) async fn end(
        &self,
        for_good: bool,
        timeout: Duration,
    ) -> Result<(), PublicationError> {
        let drain = async {
            if for_good {
                self.persistently(|| self.advance(Antichain::new())).await?;
            } else if self.is_durable() {
                self.sync().await?;
                let unfinished =
                    self.state.lock().held.first().map(|(time, _)| format!("{time:?}"));
                return unfinished.map_or(Ok(()), |time| Err(PublicationError::Incomplete(time)));
            } else {
                let suspended = message::bare(Tag::Suspended, Vec::new());
                self.persistently(|| {
                    self.patiently(|| self.host.outbox.send_message_async(QUEUE, &suspended))
                })
                .await?;
            }
            if !self.is_durable() {
                self.withdraw().await;
            }
            self.drained().await
        };
        let Some(drained) = timeout_at(drain, deadline(timeout)).await else {
            let behind = PublicationError::Undrained(self.who_is_behind());
            if !self.is_durable() {
                self.withdraw().await;
                self.state.lock().has_left = true;
                self.coordinator
                    .tell(&self.abandonment("its publisher could not wait any longer"))
                    .await;
            }
            return Err(behind);
        };
        drained?;
        self.state.lock().has_left = true;
        self.withdraw().await;
        let until = Instant::now() + FAREWELL;
        while for_good
            && Instant::now() < until
            && self.subscribers().iter().any(|it| it.is_connected)
        {
            sleep_until(Instant::now() + FAREWELL / 500).await;
        }
        Ok(())
    }

    async fn persistently<F: Future<Output = Result<(), PublicationError>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<(), PublicationError> {
        loop {
            match attempt().await {
                Err(PublicationError::Full(_)) => {}
                outcome => return outcome,
            }
        }
    }

    /// The route stays, for the subscribers that have found it.
    async fn withdraw(&self) {
        let claim = self.state.lock().offered.as_mut().and_then(Offered::take_claim);
        if claim.is_some() {
            self.coordinator
                .tell(&Request::Withdraw {
                    job: self.coordinator.job_id(),
                    name: self.name.clone(),
                })
                .await;
        }
    }
}

impl<T> Topic<T> {
    fn abandonment(&self, why: &str) -> Request {
        let abandoned = Abandoned { epoch: self.terms.epoch, why: why.to_owned() };
        Request::Abandon { name: self.name.clone(), abandoned }
    }
}

impl<T> Drop for Topic<T> {
    /// A topic without a journal cannot come back, so its subscribers are not left waiting.
    fn drop(&mut self) {
        if !self.state.get_mut().has_left && !self.host.is_durable {
            let (coordinator, request) = (
                self.coordinator.clone(),
                self.abandonment("its publisher stopped before its end"),
            );
            spawn_inline(async move { coordinator.tell(&request).await });
        }
    }
}

type Prepared<'a, T> = (Group<'a, T>, Vec<u8>);

/// Data on its way into the queue. What is left of it when it is dropped is held again.
struct Group<'a, T>(Vec<(T, Vec<u8>)>, &'a Mutex<State<T>>);

impl<T> Drop for Group<'_, T> {
    fn drop(&mut self) {
        if let Some((_, first)) = self.0.first_mut() {
            message::retag(first, Tag::Data);
            self.1.lock().held.splice(..0, self.0.drain(..));
        }
    }
}

/// Marks the names that subscribers without one are given.
pub(super) const ANONYMOUS: char = '#';

fn is_anonymous(reader: &str) -> bool {
    reader.starts_with(ANONYMOUS)
}

fn shown(reader: String) -> String {
    if reader == AWAITED { "a reader that has yet to come".to_owned() } else { reader }
}

pub(super) fn too_large() -> PublicationError {
    PublicationError::Refused(
        "a row, or a batch of columns, is over the limit of 16 MiB".to_owned(),
    )
}

type Restored<T> = Option<(Antichain<T>, Vec<T>)>;

fn restore<T: RemoteTimestamp>(
    note: &[u8],
    types: &TopicTypes,
) -> Result<Restored<T>, PublicationError> {
    let unreadable = || PublicationError::OtherType("this version cannot read it".to_owned());
    let saved: Saved = match note {
        [] => return Ok(None),
        [FORMAT_VERSION, saved @ ..] => decode(saved).ok_or_else(unreadable)?,
        _ => return Err(unreadable()),
    };
    let difference = match (&saved.types.data, &types.data) {
        (Layout::Rows(old), Layout::Rows(new)) | (Layout::Columns(old), Layout::Columns(new)) => {
            old.difference(new)
        }
        (Layout::Json, Layout::Json) => None,
        _ => Some("it is laid out differently".to_owned()),
    };
    difference
        .or(saved.types.time.difference(&types.time))
        .map_or(Ok(()), |it| Err(PublicationError::OtherType(it)))?;
    let read = |times: Times| {
        times.iter().map(|time| decode(time)).collect::<Option<Vec<T>>>().ok_or_else(unreadable)
    };
    Ok(Some((read(saved.frontier)?.into(), read(saved.sent)?)))
}

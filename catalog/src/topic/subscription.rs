//! Subscribing to one topic, or to several as one.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_core::Stream;
use futures_util::future::try_join_all;
use tidemill_core::wait::{block_on, deadline, timeout_at};
use tidemill_relay::Bytes;
use timely::order::PartialOrder;
use timely::progress::Antichain;

use super::member::{Member, News, Reader};
use super::message::Times;
use super::payload::{ReadTime, read_any_time, read_time};
use super::sending::ANONYMOUS;
use super::{AnyTime, Batch, Bookmark, Json, Payload, RemoteTimestamp, SubscribeOptions};
use crate::coordinator::{finish, is_valid};
use crate::protocol::Layout;
use crate::{Blocking, Coordinator, Description, Kind, SubscriptionError};

type Outcome<T> = Result<T, SubscriptionError>;

/// What a subscription gives.
#[derive(Debug)]
pub enum Event<T, D> {
    /// Data, at a time that the frontier has not passed.
    Batch(Batch<T, D>),
    /// The [frontier](Subscription::frontier) has moved, or that of one topic in a group.
    Progress,
    /// A topic cannot be reached. Its frontier holds, and it is tried again.
    Unreachable {
        /// Its name.
        topic: Arc<str>,
        /// What the link said.
        why: String,
    },
}

/// Where a subscription starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Start<T> {
    /// It gets everything.
    Beginning,
    /// It gets nothing at times up to any of these, and all of every other time.
    After(Vec<T>),
    /// A named subscriber goes on where it left off, or starts at the oldest time that is kept whole.
    /// In a group, that can be another time for each topic.
    Midway,
}

/// Batches of `D` at times of `T`, and the frontier: no batch comes at a time that it has passed. It
/// has no thread, and gets on only while it is waited on.
pub struct Subscription<T, D> {
    members: Vec<(Member, Antichain<T>)>,
    reader: Arc<Reader>,
    read_time: ReadTime<T>,
    /// For each member, the times up to which it is passed over.
    cuts: Vec<Vec<T>>,
    start: Start<T>,
    frontier: Antichain<T>,
    /// The member whose turn is next.
    turn: usize,
    waker: Waker,
    failure: Option<SubscriptionError>,
    pub(crate) from_now: bool,
    data: PhantomData<fn() -> D>,
}

impl Coordinator {
    /// Subscribes to the topic `name`. A subscriber that waits for it gets everything.
    pub fn subscribe<T: RemoteTimestamp, D: Payload>(
        &self,
        name: &str,
        options: impl Into<SubscribeOptions>,
    ) -> Outcome<Subscription<T, D>> {
        finish(self.subscribe_async(&[name], options))
    }

    /// Subscribes to `prefix.0`, `prefix.1` and so on as one. Its frontier is the meet of theirs.
    pub fn subscribe_group<T: RemoteTimestamp, D: Payload>(
        &self,
        prefix: &str,
        partitions: usize,
        options: impl Into<SubscribeOptions>,
    ) -> Outcome<Subscription<T, D>> {
        let names =
            Vec::from_iter((0..partitions).map(|partition| format!("{prefix}.{partition}")));
        finish(self.subscribe_async(&names, options))
    }

    /// The async form of both, for any list of topics.
    pub async fn subscribe_async<T: RemoteTimestamp, D: Payload>(
        &self,
        names: &[impl AsRef<str>],
        options: impl Into<SubscribeOptions>,
    ) -> Outcome<Subscription<T, D>> {
        Subscription::open(self, names, options.into(), Some(Description::of::<T>()?), read_time)
            .await
    }

    /// Subscribes to topics of any types, as lines of JSON.
    pub fn subscribe_json(
        &self,
        names: &[impl AsRef<str>],
        options: impl Into<SubscribeOptions>,
    ) -> Outcome<Subscription<AnyTime, Json>> {
        finish(self.subscribe_json_async(names, options))
    }

    /// The async form of [`subscribe_json`](Self::subscribe_json).
    pub async fn subscribe_json_async(
        &self,
        names: &[impl AsRef<str>],
        options: impl Into<SubscribeOptions>,
    ) -> Outcome<Subscription<AnyTime, Json>> {
        Subscription::open(self, names, options.into(), None, read_any_time).await
    }
}

impl<T: PartialOrder + Clone, D: Payload> Subscription<T, D> {
    async fn open(
        coordinator: &Coordinator,
        names: &[impl AsRef<str>],
        SubscribeOptions { blocking: Blocking(patience), name, bookmark, from_now, each_alone }: SubscribeOptions,
        time: Option<Description>,
        read_time: ReadTime<T>,
    ) -> Outcome<Self> {
        let names = Vec::from_iter(names.iter().map(AsRef::as_ref));
        let is_usable = |name: &String| is_valid(name) && !name.starts_with([ANONYMOUS, '\0']);
        if !name.iter().all(is_usable)
            || std::collections::BTreeSet::from_iter(&names).len() < names.len()
        {
            return Err(SubscriptionError::BadName);
        }
        let (is_named, job) = (name.is_some(), &coordinator.0.options.name);
        let name = name.unwrap_or_else(|| format!("{ANONYMOUS}{:08x} {job}", fastrand::u32(..)));
        let reader = Arc::new(Reader {
            coordinator: coordinator.clone(),
            name,
            is_named,
            time,
            data: D::layout()?,
        });
        // A named reader that has joined one topic stays there, whatever the next one says.
        if is_named && patience.is_none() {
            try_join_all(names.iter().map(|topic| reader.check(topic))).await?;
        }
        let join = async |topic: &&str| {
            let joining = Member::join(
                reader.clone(),
                topic,
                bookmark.0.get(*topic).copied(),
                patience.is_some(),
            );
            let joined = timeout_at(joining, patience.and_then(deadline)).await;
            joined
                .ok_or_else(|| SubscriptionError::UnknownName(Kind::Topic, (*topic).to_owned()))?
        };
        let (mut members, mut cuts, mut is_midway) = (Vec::new(), Vec::new(), false);
        for member in try_join_all(names.iter().map(join)).await? {
            let entrance = &member.place.entrance;
            is_midway |= member.place.has_resumed || (entrance.is_at_oldest && entrance.number > 0);
            cuts.push(read(&member, read_time, &entrance.sent)?);
            let frontier = read(&member, read_time, &entrance.frontier)?.into();
            members.push((member, frontier));
        }
        let sent_before = cuts.concat();
        let is_below = |time: &T| sent_before.iter().any(|other| time.less_than(other));
        let mut greatest =
            Vec::from_iter(sent_before.iter().filter(|time| !is_below(time)).cloned());
        greatest.dedup();
        let start = match &greatest[..] {
            _ if is_midway => Start::Midway,
            [] => Start::Beginning,
            _ => Start::After(greatest.clone()),
        };
        // What a durable topic has kept for a reader is never passed over.
        for (cut, _) in cuts
            .iter_mut()
            .zip(&members)
            .filter(|(_, (it, _))| !each_alone && !it.place.entrance.is_at_oldest)
        {
            cut.clone_from(&greatest);
        }
        let (frontier, waker) = (meet(&members), Waker::noop().clone());
        Ok(Subscription {
            members,
            reader,
            read_time,
            cuts,
            start,
            frontier,
            turn: 0,
            waker,
            failure: None,
            from_now,
            data: PhantomData,
        })
    }
}

fn read<T>(member: &Member, read_time: ReadTime<T>, times: &Times) -> Outcome<Vec<T>> {
    let times = times.iter().map(|time| read_time(&member.place.terms.types.time, time));
    times.collect::<Option<_>>().ok_or_else(|| member.unreadable("a time makes no sense"))
}

fn meet<T: PartialOrder + Clone>(members: &[(Member, Antichain<T>)]) -> Antichain<T> {
    members.iter().flat_map(|(_, frontier)| frontier.iter().cloned()).collect()
}

/// One topic of a subscription.
#[derive(Debug)]
#[non_exhaustive]
pub struct TopicStatus<'a, T> {
    /// Its name.
    pub name: &'a str,
    /// As [`PublishOptions::about`](super::PublishOptions::about).
    pub about: &'a str,
    /// Its own frontier.
    pub frontier: &'a Antichain<T>,
    /// Whether it had sent nothing that the subscriber did not get.
    pub is_from_beginning: bool,
    /// Whether all that it had when it was joined has been read.
    pub is_caught_up: bool,
    /// Whether its link has been lost since anything last came.
    pub is_unreachable: bool,
}

impl<T: PartialOrder + Clone, D> Subscription<T, D> {
    /// The times at which data may still come. It is empty once the topic has ended.
    pub fn frontier(&self) -> &Antichain<T> {
        &self.frontier
    }

    /// Where it starts.
    pub fn start(&self) -> &Start<T> {
        &self.start
    }

    /// Its topics, in the order in which they were named.
    pub fn topics(&self) -> impl Iterator<Item = TopicStatus<'_, T>> {
        self.members.iter().map(|(member @ Member { place, .. }, frontier)| TopicStatus {
            name: &member.topic,
            about: &place.terms.about,
            frontier,
            is_from_beginning: place.entrance.sent.is_empty()
                && !(place.entrance.is_at_oldest && place.entrance.number > 0),
            is_caught_up: member.has_ended || place.position.number >= place.backlog_end,
            is_unreachable: member.is_unreachable,
        })
    }

    pub(crate) fn coordinator(&self) -> &Coordinator {
        &self.reader.coordinator
    }

    /// Blocks for what comes next. `None` once the topic has ended.
    pub fn receive(&mut self, timeout: Duration) -> Outcome<Option<Event<T, D>>> {
        block_on(self.receive_async(), deadline(timeout))
            .unwrap_or(Err(SubscriptionError::TimedOut))
    }

    /// The async form of [`receive`](Self::receive).
    pub async fn receive_async(&mut self) -> Outcome<Option<Event<T, D>>> {
        poll_fn(|context| self.poll_receive(context)).await
    }

    /// What comes next, if it has come. After an error, it gives that for good.
    pub fn poll_receive(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Outcome<Option<Event<T, D>>>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.waker.clone_from(context.waker());
        for _ in 0..self.members.len() {
            self.turn = (self.turn + 1) % self.members.len();
            if let Poll::Ready(event) = self.poll_member(self.turn, context) {
                self.failure = event.as_ref().err().cloned();
                return Poll::Ready(event.map(Some));
            }
        }
        let has_ended = self.members.iter().all(|(member, _)| member.has_ended);
        if has_ended { Poll::Ready(Ok(None)) } else { Poll::Pending }
    }

    fn poll_member(
        &mut self,
        index: usize,
        context: &mut Context<'_>,
    ) -> Poll<Outcome<Event<T, D>>> {
        let (member, frontier) = &mut self.members[index];
        member.release(context);
        while !member.has_ended {
            let event = match std::task::ready!(member.poll(context))? {
                News::Unreachable(why) => Event::Unreachable { topic: member.topic.clone(), why },
                News::Frontier(times) => {
                    let new = read(member, self.read_time, &times)?.into();
                    if !PartialOrder::less_than(frontier, &new) {
                        continue;
                    }
                    *frontier = new;
                    self.frontier = meet(&self.members);
                    Event::Progress
                }
                News::Data { time, rows, payload } => {
                    let time = read(member, self.read_time, &vec![time])?.remove(0);
                    if self.cuts[index].iter().any(|sent| time.less_equal(sent)) {
                        continue;
                    } else if self.reader.time.is_some() && !frontier.less_equal(&time) {
                        return Poll::Ready(Err(
                            member.unreadable("it has come back with a time that was complete")
                        ));
                    }
                    let (payload, is_json) =
                        match (&member.place.terms.types.data, &self.reader.data) {
                            (Layout::Json, _) => (payload, true),
                            (Layout::Rows(data) | Layout::Columns(data), Layout::Json) => {
                                let lines = as_json(data, rows, &payload);
                                (
                                    lines.ok_or_else(|| {
                                        member.unreadable("a row does not fit its type")
                                    })?,
                                    true,
                                )
                            }
                            _ => (payload, false),
                        };
                    Event::Batch(Batch::new(time, member.topic.clone(), rows, payload, is_json))
                }
            };
            return Poll::Ready(Ok(event));
        }
        Poll::Pending
    }

    /// The place after all that has been received.
    pub fn bookmark(&self) -> Bookmark {
        Bookmark(self.members.iter().map(|(it, _)| (it.topic.to_string(), it.bookmark())).collect())
    }

    /// Lets the publishers drop all that came before `bookmark`. A named subscriber must, or its
    /// topics fill up; any other does so by receiving.
    pub fn acknowledge(&mut self, bookmark: &Bookmark) -> Outcome<()> {
        let context = &mut Context::from_waker(&self.waker);
        self.members.iter_mut().filter(|_| self.reader.is_named).try_for_each(|(member, _)| {
            bookmark.0.get(&*member.topic).map_or(Ok(()), |&at| member.acknowledge(at, context))
        })
    }

    /// Leaves, once the publishers have stored a named subscriber's acknowledgements.
    pub fn close(self, timeout: Duration) -> Outcome<()> {
        block_on(self.close_async(), deadline(timeout)).unwrap_or(Err(SubscriptionError::TimedOut))
    }

    /// The async form of [`close`](Self::close).
    pub async fn close_async(mut self) -> Outcome<()> {
        self.members.retain(|_| self.reader.is_named);
        try_join_all(
            self.members
                .into_iter()
                .map(|(mut member, _)| poll_fn(move |context| member.poll_close(context))),
        )
        .await
        .map(drop)
    }
}

fn as_json(description: &Description, rows: usize, mut payload: &[u8]) -> Option<Bytes> {
    let mut lines = Vec::with_capacity(3 * payload.len());
    for _ in 0..rows {
        payload = description.write_json(payload, &mut lines)?;
        lines.push(b'\n');
    }
    Some(lines.into())
}

impl<T, D> Unpin for Subscription<T, D> {}

impl<T: PartialOrder + Clone, D> Stream for Subscription<T, D> {
    type Item = Outcome<Event<T, D>>;

    /// It ends after its first error.
    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        match self.failure {
            Some(_) => Poll::Ready(None),
            None => self.poll_receive(context).map(Result::transpose),
        }
    }
}

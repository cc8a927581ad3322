//! One topic of a subscription: joins it, reads its messages, and follows it when it moves.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tidemill_core::wait::{deadline, sleep_until, spawn_inline, timeout_at};
use tidemill_relay::{Arrival, Bytes, GetError, Inbox, MessageBatch, Position, Upstream};
use tidemill_transport_tcp::{Client, LinkError};

use super::control::{self, Control, Door, Entrance, Joined, QUEUE};
use super::message::{self, Tag, Times};
use crate::claim::{Claim, PATIENCE, RETRY_PAUSE};
use crate::protocol::{Layout, Offer, Terms, TopicTerms};
use crate::{Coordinator, Description, Kind, SubscriptionError};

/// What a subscriber is, to each of its topics.
pub(super) struct Reader {
    pub(super) coordinator: Coordinator,
    pub(super) name: String,
    pub(super) is_named: bool,
    /// `None` takes any.
    pub(super) time: Option<Description>,
    pub(super) data: Layout,
}

/// What a member has to tell.
pub(super) enum News {
    Data { time: Vec<u8>, rows: usize, payload: Bytes },
    Frontier(Times),
    Unreachable(String),
}

/// One incarnation of the topic.
pub(super) struct Place {
    offer: Arc<Offer>,
    link: Arc<Client>,
    pub(super) terms: TopicTerms,
    pub(super) entrance: Entrance,
    /// The next message to read, and whether any was read before.
    pub(super) position: Position,
    pub(super) has_resumed: bool,
    /// What the publisher had sent at the join, and its frontier there.
    pub(super) backlog_end: u64,
    frontier_there: Option<Times>,
}

pub(super) struct Member {
    pub(super) topic: Arc<str>,
    reader: Arc<Reader>,
    claim: Arc<Claim>,
    pub(super) place: Place,
    inbox: Inbox,
    batch: MessageBatch,
    rejoining: Option<BoxFuture<'static, Result<Place, SubscriptionError>>>,
    /// Whether it came in within a time, and has yet to find the start of one.
    is_seeking: bool,
    is_suspended: bool,
    acknowledged: Option<Position>,
    leaving: Option<BoxFuture<'static, bool>>,
    is_closed: bool,
    pub(super) is_unreachable: bool,
    pub(super) has_ended: bool,
}

impl Reader {
    fn misfit(&self, terms: &TopicTerms) -> Option<String> {
        let time = self.time.as_ref().and_then(|time| terms.types.time.difference(time));
        time.map(|difference| format!("in its time, {difference}")).or(
            match (&terms.types.data, &self.data) {
                (_, Layout::Json) | (Layout::Json, Layout::Rows(_)) => None,
                (Layout::Rows(has) | Layout::Columns(has), Layout::Rows(wants))
                | (Layout::Columns(has), Layout::Columns(wants)) => has.difference(wants),
                (_, Layout::Columns(_)) => Some("it has rows, and not columns".to_owned()),
            },
        )
    }

    /// Finds what would refuse it, without joining.
    pub(super) async fn check(&self, topic: &str) -> Result<(), SubscriptionError> {
        let (_, offer) = self.coordinator.find(Kind::Topic, topic, false.into()).await?;
        let misfit = if let Terms::Topic(terms) = &offer.terms { self.misfit(terms) } else { None };
        misfit.map_or(Ok(()), |difference| {
            Err(SubscriptionError::WrongType { name: topic.to_owned(), difference })
        })
    }

    fn upstream(&self, place: &Place) -> Upstream {
        let door = if matches!(self.data, Layout::Columns(_)) {
            Door::Messages
        } else {
            Door::MessagesAsRows
        };
        Upstream::routed(place.link.clone(), &control::path(&place.offer, door))
    }

    /// The answer comes once the publisher has synced all acknowledgements.
    fn leave(&self, link: Arc<Client>, offer: Arc<Offer>) -> impl Future<Output = bool> + use<> {
        let leave = Control::Leave { reader: self.name.clone(), forgotten: false };
        async move {
            let answer =
                timeout_at(control::ask::<bool>(&link, &offer, &leave), deadline(PATIENCE)).await;
            if matches!(answer, Some(Err(_))) {
                sleep_until(Instant::now() + RETRY_PAUSE).await;
            }
            matches!(answer, Some(Ok(_)))
        }
    }

    /// Unless it `waits`, a publisher that does not answer is an error after a few seconds.
    async fn join(
        &self,
        claim: &Claim,
        topic: &str,
        resume: Option<Position>,
        waits: bool,
    ) -> Result<Place, SubscriptionError> {
        let (name, started) = ((Kind::Topic, topic.to_owned()), Instant::now());
        loop {
            let offer = claim.found(&name, waits).await?;
            let Terms::Topic(terms) = offer.terms.clone() else {
                return Err(SubscriptionError::UnknownName(Kind::Topic, name.1));
            };
            let link = self.coordinator.peer(&offer.address);
            let refusal = match self.misfit(&terms) {
                Some(difference) => {
                    SubscriptionError::WrongType { name: name.1.clone(), difference }
                }
                None if resume.is_some_and(|at| at.epoch != terms.epoch) => {
                    SubscriptionError::BeganAfresh(name.1.clone())
                }
                None => {
                    let join = Control::Join {
                        reader: self.name.clone(),
                        is_named: self.is_named,
                        resumes: resume.is_some(),
                    };
                    match control::ask::<Option<Joined>>(&link, &offer, &join).await {
                        Ok(Some(Joined {
                            entrance,
                            acknowledged,
                            present: (backlog_end, frontier),
                        })) => {
                            let position = resume.unwrap_or(acknowledged);
                            let (has_resumed, frontier_there) =
                                (position.number > entrance.number, Some(frontier));
                            return Ok(Place {
                                offer,
                                link,
                                terms,
                                entrance,
                                position,
                                has_resumed,
                                backlog_end,
                                frontier_there,
                            });
                        }
                        Ok(None) => SubscriptionError::CutOff(name.1.clone()),
                        Err(why)
                            if is_lasting(&why) || (!waits && started.elapsed() > PATIENCE) =>
                        {
                            SubscriptionError::Unreadable(
                                name.1.clone(),
                                format!("{}: {why}", offer.address),
                            )
                        }
                        Err(_) => {
                            let moved = claim.until(|heard| {
                                heard.offer.as_ref().filter(|it| it.route != offer.route).map(drop)
                            });
                            timeout_at(moved, deadline(4 * RETRY_PAUSE)).await;
                            continue;
                        }
                    }
                }
            };
            // The publisher may be keeping a place for it.
            self.leave(link, offer).await;
            return Err(refusal);
        }
    }
}

fn is_lasting(error: &LinkError) -> bool {
    matches!(error, LinkError::WrongKey | LinkError::Version(_) | LinkError::Malformed(_))
}

impl Member {
    pub(super) async fn join(
        reader: Arc<Reader>,
        topic: &str,
        resume: Option<Position>,
        waits: bool,
    ) -> Result<Member, SubscriptionError> {
        let claim =
            Arc::new(reader.coordinator.follow(&(Kind::Topic, topic.to_owned()), &reader.name)?);
        let place = reader.join(&claim, topic, resume, waits).await?;
        let mut member = Member::at(place, topic.into(), reader, claim);
        // It may be long before it is first waited on.
        member.inbox.attend_async().await.map_err(|why| member.refusal(why))?;
        Ok(member)
    }

    fn at(place: Place, topic: Arc<str>, reader: Arc<Reader>, claim: Arc<Claim>) -> Member {
        let inbox =
            Inbox::new(reader.upstream(&place), (QUEUE, &*reader.name), Some(place.position));
        let is_seeking =
            place.entrance.is_at_oldest && place.entrance.number > 0 && !place.has_resumed;
        let (batch, rejoining, is_suspended, is_unreachable, has_ended) = Default::default();
        let (acknowledged, leaving, is_closed) = Default::default();
        Member {
            topic,
            reader,
            claim,
            place,
            inbox,
            batch,
            rejoining,
            is_seeking,
            is_suspended,
            acknowledged,
            leaving,
            is_closed,
            is_unreachable,
            has_ended,
        }
    }

    /// Where to resume. Within a time that is being passed over, that is still the entrance.
    pub(super) fn bookmark(&self) -> Position {
        let Place { position, entrance, .. } = &self.place;
        if self.is_seeking { Position { number: entrance.number, ..*position } } else { *position }
    }

    pub(super) fn acknowledge(
        &mut self,
        watermark: Position,
        context: &mut Context<'_>,
    ) -> Result<(), SubscriptionError> {
        self.inbox.acknowledge(watermark).map_err(|why| self.refusal(why))?;
        self.acknowledged = Some(watermark);
        // A refusal is given again by the next poll.
        let _ = if self.has_ended && watermark == self.place.position {
            self.poll_close(context).map(drop)
        } else {
            self.inbox.poll_flush(context).map(drop)
        };
        Ok(())
    }

    /// Ready once the publisher has synced what was acknowledged, wherever it has moved to.
    pub(super) fn poll_close(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), SubscriptionError>> {
        while !self.is_closed {
            self.follow_moves(context);
            if self.leaving.is_none() {
                ready!(self.inbox.poll_flush(context)).map_err(|why| self.refusal(why))?;
            }
            let Place { link, offer, .. } = &self.place;
            let leaving = self
                .leaving
                .get_or_insert_with(|| self.reader.leave(link.clone(), offer.clone()).boxed());
            (self.is_closed, self.leaving) = (ready!(leaving.poll_unpin(context)), None);
            self.inbox.hang_up();
        }
        Poll::Ready(Ok(()))
    }

    /// A topic that has ended need not wait for the rest of its group.
    pub(super) fn release(&mut self, context: &mut Context<'_>) {
        if self.has_ended && self.acknowledged == Some(self.place.position) {
            let _ = self.poll_close(context);
        }
    }

    fn refusal(&self, why: GetError) -> SubscriptionError {
        match why {
            GetError::UnknownReader(_) => SubscriptionError::CutOff(self.topic.to_string()),
            why => self.unreadable(why),
        }
    }

    pub(super) fn unreadable(&self, why: impl ToString) -> SubscriptionError {
        SubscriptionError::Unreadable(self.topic.to_string(), why.to_string())
    }

    /// Follows a durable topic to its new address. True if another topic has the name now.
    fn follow_moves(&mut self, context: &Context<'_>) -> bool {
        let offer = self.claim.look(context, |heard| heard.offer.clone());
        let Some(offer) = offer.filter(|offer| offer.route != self.place.offer.route) else {
            return false;
        };
        if !matches!(&offer.terms, Terms::Topic(terms) if terms.epoch == self.place.terms.epoch) {
            return true;
        }
        (self.place.link, self.place.offer) = (self.reader.coordinator.peer(&offer.address), offer);
        self.inbox.redirect(self.reader.upstream(&self.place));
        false
    }

    /// It is not to be polled once it has ended.
    pub(super) fn poll(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<News, SubscriptionError>> {
        let afresh = |member: &Member| SubscriptionError::BeganAfresh(member.topic.to_string());
        loop {
            if let Some(rejoining) = &mut self.rejoining {
                let place = ready!(rejoining.poll_unpin(context))?;
                if !place.entrance.sent.is_empty()
                    || place.entrance.is_at_oldest && place.entrance.number > 0
                {
                    return Poll::Ready(Err(afresh(self)));
                }
                self.has_ended = true;
                *self =
                    Member::at(place, self.topic.clone(), self.reader.clone(), self.claim.clone());
            }
            let Place { position, backlog_end, frontier_there, .. } = &mut self.place;
            if let Some(frontier) = frontier_there.take_if(|_| position.number >= *backlog_end) {
                return Poll::Ready(Ok(self.frontier(frontier)));
            } else if let Some((position, message)) = self.batch.pop() {
                match self.read(position, &message, context)? {
                    Some(news) => return Poll::Ready(Ok(news)),
                    None => continue,
                }
            }
            let epoch = self.place.terms.epoch;
            if let Some(why) = self.claim.look(context, |heard| heard.why_abandoned(epoch)) {
                return Poll::Ready(Err(SubscriptionError::Abandoned(self.topic.to_string(), why)));
            }
            // The last publisher may still be draining while the next has the name.
            if self.follow_moves(context) && (self.is_suspended || self.is_unreachable) {
                if !self.is_suspended {
                    return Poll::Ready(Err(afresh(self)));
                }
                let (reader, claim, topic) =
                    (self.reader.clone(), self.claim.clone(), self.topic.clone());
                self.rejoining =
                    Some(async move { reader.join(&claim, &topic, None, true).await }.boxed());
                continue;
            }
            let arrival = self.inbox.poll_receive(context);
            self.is_unreachable &= self.is_suspended || !self.inbox.is_reachable();
            match ready!(arrival).map_err(|why| self.refusal(why))? {
                Arrival::Batch(batch) => self.batch = batch,
                Arrival::Unreachable(why) if !std::mem::replace(&mut self.is_unreachable, true) => {
                    return Poll::Ready(Ok(News::Unreachable(why)));
                }
                Arrival::Gap(gap) if gap.resumes_at.epoch == epoch => {
                    return Poll::Ready(Err(self.unreadable(gap)));
                }
                Arrival::Gap(_) => return Poll::Ready(Err(afresh(self))),
                Arrival::Start(_) | Arrival::Unreachable(_) => {}
            }
        }
    }

    fn read(
        &mut self,
        position: Position,
        message: &Bytes,
        context: &mut Context<'_>,
    ) -> Result<Option<News>, SubscriptionError> {
        let (tag, mut label, payload) =
            message::open(message).ok_or_else(|| self.unreadable("a message makes no sense"))?;
        self.place.position = position.next();
        self.is_seeking &= tag == Tag::Data;
        if !self.reader.is_named {
            self.inbox.acknowledge(position.next()).map_err(|why| self.refusal(why))?;
        }
        Ok(match tag {
            Tag::Data | Tag::FirstData if self.is_seeking => None,
            Tag::Data | Tag::FirstData => {
                let time = label.times.pop().unwrap_or_default();
                Some(News::Data { time, rows: label.rows, payload: message.slice_ref(payload) })
            }
            Tag::Progress => Some(self.frontier(label.times)),
            Tag::Suspended => {
                self.is_suspended = true;
                let _ = self.inbox.poll_flush(context);
                self.is_unreachable = true;
                Some(News::Unreachable("its publisher has left, and means to come back".to_owned()))
            }
        })
    }

    fn frontier(&mut self, frontier: Times) -> News {
        if frontier.is_empty() {
            self.depart();
            self.has_ended = true;
        }
        News::Frontier(frontier)
    }

    /// A subscriber without a name is not waited for.
    fn depart(&mut self) {
        if !self.reader.is_named && !self.has_ended {
            spawn_inline(
                self.reader.leave(self.place.link.clone(), self.place.offer.clone()).map(drop),
            );
            self.inbox.hang_up();
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.depart();
    }
}

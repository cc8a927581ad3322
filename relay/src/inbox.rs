//! The reader's end, for callers that take batches when they are ready for them.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_core::Stream;
use futures_util::FutureExt;
use tidemill_core::wait::{Sleep, block_on, deadline, sleep_until};

use crate::protocol::session::{Flight, Session};
use crate::upstream::Attempt;
use crate::{Arrival, GetError, Position, ReaderId, Upstream};

/// Reads one queue in order, across lost links and restarts of the outbox, and leaves it to the
/// caller when to acknowledge. It holds at most two batches, and has no thread: it gets on only while
/// it is waited on. [`MessageRelay`](crate::MessageRelay) is an inbox with a listener.
///
/// It fences any earlier reader of the same name. Once it has been refused, it gives that error for
/// good.
pub struct Inbox {
    upstream: Upstream,
    reader: ReaderId,
    pub(crate) session: Session,
    attempts: Vec<(Flight, Attempt)>,
    back_off: Option<Sleep>,
    refusal: Option<GetError>,
}

impl Inbox {
    /// Reads as `reader` from `watermark`, or else from where that last acknowledged.
    pub fn new(
        upstream: impl Into<Upstream>,
        reader: impl Into<ReaderId>,
        watermark: Option<Position>,
    ) -> Inbox {
        let (upstream, reader, session) = (upstream.into(), reader.into(), Session::new(watermark));
        Inbox { upstream, reader, session, attempts: Vec::new(), back_off: None, refusal: None }
    }

    /// Carries on by another way, to an outbox that has moved.
    pub fn redirect(&mut self, upstream: impl Into<Upstream>) {
        self.upstream = upstream.into();
        self.session.start_over();
    }

    /// False from the loss of a link until the outbox next answers.
    pub fn is_reachable(&self) -> bool {
        self.session.is_reachable()
    }

    /// Tries once to show the outbox that this reader is there, which holds until its link is lost.
    pub async fn attend_async(&mut self) -> Result<(), GetError> {
        poll_fn(|context| {
            self.exchange(context)?;
            if self.session.has_ticket() || !self.is_reachable() {
                Poll::Ready(Ok(()))
            } else {
                Poll::Pending
            }
        })
        .await
    }

    /// Ends its open requests, so that the outbox sees it as gone until it is next waited on.
    pub fn hang_up(&mut self) {
        self.session.start_over();
        self.attempts.clear();
    }

    /// Blocks for what comes next.
    pub fn receive(&mut self, timeout: Duration) -> Result<Arrival, GetError> {
        block_on(self.receive_async(), deadline(timeout)).unwrap_or(Err(GetError::TimedOut))
    }

    /// The async form of [`receive`](Self::receive).
    pub async fn receive_async(&mut self) -> Result<Arrival, GetError> {
        poll_fn(|context| self.poll_receive(context)).await
    }

    /// What comes next, if it has come.
    pub fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<Result<Arrival, GetError>> {
        // Asking first lets one request both acknowledge and fetch.
        let mut arrival = self.session.poll_arrival();
        self.exchange(context)?;
        if arrival.is_none() {
            arrival = self.session.poll_arrival();
            self.exchange(context)?;
        }
        arrival.map_or(Poll::Pending, |arrival| Poll::Ready(Ok(arrival)))
    }

    /// Acknowledges all messages below `watermark`. The outbox is told when the inbox is next waited
    /// on.
    pub fn acknowledge(&mut self, watermark: Position) -> Result<(), GetError> {
        self.session.acknowledge(watermark)
    }

    /// Blocks until the outbox has the watermark.
    pub fn flush(&mut self, timeout: Duration) -> Result<(), GetError> {
        block_on(self.flush_async(), deadline(timeout)).unwrap_or(Err(GetError::TimedOut))
    }

    /// The async form of [`flush`](Self::flush).
    pub async fn flush_async(&mut self) -> Result<(), GetError> {
        poll_fn(|context| self.poll_flush(context)).await
    }

    /// Ready once the outbox has the watermark.
    pub fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<Result<(), GetError>> {
        self.session.flush();
        self.exchange(context)?;
        if self.session.flush() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    /// Sends what is due, and takes in what has come.
    pub(crate) fn exchange(&mut self, context: &mut Context<'_>) -> Result<(), GetError> {
        while self.refusal.is_none() {
            let now = Instant::now();
            self.attempts.retain(|(flight, _)| self.session.is_open(*flight));
            while let Some((flight, ask)) = self.session.poll_request(now) {
                self.attempts.push((flight, self.upstream.ask(&self.reader, ask)));
            }
            let ended = self.attempts.iter_mut().find_map(|(flight, attempt)| {
                let Poll::Ready(outcome) = attempt.poll_unpin(context) else { return None };
                Some((*flight, outcome))
            });
            match ended {
                Some((flight, Ok(reply))) => {
                    self.refusal = self.session.handle_reply(flight, reply).err();
                }
                Some((_, Err(why))) => self.session.handle_lost(why, now),
                None => {
                    self.back_off = self.session.retry_at().map(sleep_until);
                    if self.back_off.as_mut().is_none_or(|it| it.poll_unpin(context).is_pending()) {
                        return Ok(());
                    }
                }
            }
        }
        self.attempts.clear();
        self.refusal.clone().map_or(Ok(()), Err)
    }
}

impl Stream for Inbox {
    type Item = Result<Arrival, GetError>;

    /// It ends after its first error.
    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        match self.refusal {
            Some(_) => Poll::Ready(None),
            None => self.poll_receive(context).map(Some),
        }
    }
}

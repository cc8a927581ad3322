//! What a sender holds. All the receipts of a queue share one record of its progress, so a message
//! costs no allocation, and one acknowledgement resolves any number of them.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tidemill_core::wait::{block_on, deadline};

use crate::{Closed, Epoch, Position, WaitError};

/// A number that only rises, and who waits for it to pass which.
#[derive(Debug, Default)]
pub(crate) struct Mark {
    value: AtomicU64,
    waiting: Mutex<BTreeMap<u64, Vec<Waker>>>,
}

impl Mark {
    pub(crate) fn raise(&self, value: u64, woken: &mut Vec<Waker>) {
        self.value.store(value, Ordering::Release);
        self.wake_below(value, woken);
    }

    fn wake_below(&self, value: u64, woken: &mut Vec<Waker>) {
        let mut waiting = self.waiting.lock();
        while let Some(passed) = waiting.first_entry().filter(|first| *first.key() < value) {
            woken.extend(passed.remove());
        }
    }
}

pub(crate) fn enlist(wakers: &mut Vec<Waker>, waker: &Waker) {
    if !wakers.iter().any(|known| known.will_wake(waker)) {
        wakers.push(waker.clone());
    }
}

/// Why a queue's receipts will get no further.
#[derive(Debug)]
pub(crate) enum Ending {
    Cancelled { unseen_from: u64 },
    Closed(Closed),
}

#[derive(Debug)]
pub(crate) struct Progress {
    epoch: Epoch,
    pub(crate) acknowledged: Mark,
    pub(crate) durable: Option<Mark>,
    ending: OnceLock<Ending>,
}

impl Progress {
    pub(crate) fn new(epoch: Epoch, acknowledged: u64, durable: Option<u64>) -> Arc<Progress> {
        let at = |value: u64| Mark { value: value.into(), ..Mark::default() };
        let (acknowledged, durable) = (at(acknowledged), durable.map(at));
        Arc::new(Progress { epoch, acknowledged, durable, ending: OnceLock::new() })
    }

    pub(crate) fn end(&self, ending: Ending, woken: &mut Vec<Waker>) {
        self.ending.get_or_init(|| ending);
        self.durable.iter().chain([&self.acknowledged]).for_each(|m| m.wake_below(u64::MAX, woken));
    }

    fn outcome(&self, mark: &Mark, number: u64) -> Option<Result<(), WaitError>> {
        // The ending is read first, because no mark moves after it.
        let ending = self.ending.get();
        if mark.value.load(Ordering::Acquire) > number {
            return Some(Ok(()));
        }
        Some(Err(match ending? {
            Ending::Closed(why) => why.clone().into(),
            Ending::Cancelled { unseen_from } => {
                WaitError::Cancelled { may_have_been_handled: number < *unseen_from }
            }
        }))
    }

    fn poll(&self, mark: &Mark, number: u64, waker: &Waker) -> Poll<Result<(), WaitError>> {
        let mut waiting = mark.waiting.lock();
        let outcome = self.outcome(mark, number);
        if outcome.is_none() {
            enlist(waiting.entry(number).or_default(), waker);
        }
        outcome.map_or(Poll::Pending, Poll::Ready)
    }
}

/// Resolves once every reader has handled its message, and so all messages before it. Block on it,
/// await it, or drop it: the message is delivered either way.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub(crate) progress: Arc<Progress>,
    pub(crate) number: u64,
}

impl Receipt {
    /// The message's place in its queue.
    pub fn position(&self) -> Position {
        Position { epoch: self.progress.epoch, number: self.number }
    }

    /// How it has resolved, if it has.
    pub fn outcome(&self) -> Option<Result<(), WaitError>> {
        self.progress.outcome(&self.progress.acknowledged, self.number)
    }

    /// Blocks until the message is acknowledged.
    pub fn wait(&self, timeout: Duration) -> Result<(), WaitError> {
        block_on(self.clone(), deadline(timeout)).unwrap_or(Err(WaitError::TimedOut))
    }

    /// Blocks until the message is synced to the journal.
    pub fn wait_durable(&self, timeout: Duration) -> Result<(), WaitError> {
        block_on(self.durable(), deadline(timeout)).unwrap_or(Err(WaitError::TimedOut))
    }

    /// The async form of [`wait_durable`](Self::wait_durable).
    pub async fn durable(&self) -> Result<(), WaitError> {
        let mark = self.progress.durable.as_ref().ok_or(WaitError::NoJournal)?;
        poll_fn(|context| self.progress.poll(mark, self.number, context.waker())).await
    }
}

impl Future for Receipt {
    type Output = Result<(), WaitError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.progress.poll(&self.progress.acknowledged, self.number, context.waker())
    }
}

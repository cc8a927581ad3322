//! What a sender holds. All the receipts of a queue share one record of its progress, so a message
//! costs no allocation, and one acknowledgement resolves any number of them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tidemill_core::wait::{Spin, block_on, deadline};

use crate::{Closed, Epoch, Position, WaitError};

/// How many runs of forfeited messages are told apart. Older ones are joined, with what lies between.
const FORFEITS_MAX: usize = 64;

/// Tells one waiter from all others, so that one that gives up can be taken off its list.
pub(crate) fn new_id() -> u64 {
    static IDS: AtomicU64 = AtomicU64::new(0);
    IDS.fetch_add(1, Ordering::Relaxed)
}

/// A number that only rises, and who waits for it to pass which.
#[derive(Debug, Default)]
pub(crate) struct Mark {
    value: AtomicU64,
    waiting: Mutex<BTreeMap<(u64, u64), Waker>>,
}

impl Mark {
    pub(crate) fn raise(&self, value: u64, woken: &mut Vec<Waker>) {
        self.value.store(value, Ordering::Release);
        self.wake(0..value, woken);
    }

    fn wake(&self, Range { start, end }: Range<u64>, woken: &mut Vec<Waker>) {
        let mut waiting = self.waiting.lock();
        woken.extend(waiting.extract_if((start, 0)..(end, 0), |_, _| true).map(|(_, waker)| waker));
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
    /// The messages that some reader was removed without, in order.
    pub(crate) forfeits: Mutex<Vec<Range<u64>>>,
    ending: OnceLock<Ending>,
}

impl Progress {
    pub(crate) fn new(epoch: Epoch, acknowledged: u64, durable: Option<u64>) -> Arc<Progress> {
        let at = |value: u64| Mark { value: value.into(), ..Mark::default() };
        let (acknowledged, durable, (forfeits, ending)) =
            (at(acknowledged), durable.map(at), Default::default());
        Arc::new(Progress { epoch, acknowledged, durable, forfeits, ending })
    }

    /// `numbers` reach to the end of the queue.
    pub(crate) fn forfeit(&self, mut numbers: Range<u64>, woken: &mut Vec<Waker>) {
        let mut forfeits = self.forfeits.lock();
        while let Some(joined) = forfeits.pop_if(|last| last.end >= numbers.start) {
            numbers.start = numbers.start.min(joined.start);
        }
        forfeits.push(numbers.clone());
        if forfeits.len() > FORFEITS_MAX {
            forfeits[0].start = forfeits.remove(0).start;
        }
        drop(forfeits);
        self.acknowledged.wake(numbers, woken);
    }

    pub(crate) fn end(&self, ending: Ending, woken: &mut Vec<Waker>) {
        self.ending.get_or_init(|| ending);
        self.durable.iter().chain([&self.acknowledged]).for_each(|m| m.wake(0..u64::MAX, woken));
    }

    fn outcome(&self, mark: &Mark, number: u64) -> Option<Result<(), WaitError>> {
        // No mark moves after the ending, and none passes a message before it is forfeited.
        let (ending, has_passed) = (self.ending.get(), mark.value.load(Ordering::Acquire) > number);
        if std::ptr::eq(mark, &self.acknowledged)
            && self.forfeits.lock().iter().any(|run| run.contains(&number))
        {
            return Some(Err(WaitError::Cancelled { may_have_been_handled: true }));
        } else if has_passed {
            return Some(Ok(()));
        }
        Some(Err(match ending? {
            Ending::Closed(why) => why.clone().into(),
            Ending::Cancelled { unseen_from } => {
                WaitError::Cancelled { may_have_been_handled: number < *unseen_from }
            }
        }))
    }
}

/// Resolves once every reader has handled its message, and so all messages before it. Block on it,
/// await it, or drop it: the message is delivered either way.
#[derive(Debug)]
pub struct Receipt {
    progress: Arc<Progress>,
    number: u64,
    /// Whether it stands for the sync, and not for the acknowledgement.
    is_for_sync: bool,
    waiter: Option<u64>,
}

impl Receipt {
    #[inline]
    pub(crate) fn new(progress: Arc<Progress>, number: u64) -> Receipt {
        Receipt { progress, number, is_for_sync: false, waiter: None }
    }

    fn mark(&self) -> &Mark {
        self.progress
            .durable
            .as_ref()
            .filter(|_| self.is_for_sync)
            .unwrap_or(&self.progress.acknowledged)
    }

    /// The message's place in its queue.
    pub fn position(&self) -> Position {
        Position { epoch: self.progress.epoch, number: self.number }
    }

    /// How it has resolved, if it has.
    pub fn outcome(&self) -> Option<Result<(), WaitError>> {
        self.progress.outcome(self.mark(), self.number)
    }

    /// Blocks until the message is acknowledged.
    pub fn wait(&self, timeout: Duration) -> Result<(), WaitError> {
        static SPIN: Spin = Spin::new(Duration::from_micros(200));
        if !timeout.is_zero() && SPIN.is_due() {
            SPIN.until(|| self.outcome().is_some());
        }
        block_on(self.clone(), deadline(timeout)).unwrap_or(Err(WaitError::TimedOut))
    }

    /// Blocks until the message is synced to the journal.
    pub fn wait_durable(&self, timeout: Duration) -> Result<(), WaitError> {
        block_on(self.durable(), deadline(timeout)).unwrap_or(Err(WaitError::TimedOut))
    }

    /// The async form of [`wait_durable`](Self::wait_durable).
    pub async fn durable(&self) -> Result<(), WaitError> {
        self.progress.durable.as_ref().ok_or(WaitError::NoJournal)?;
        let mut synced = self.clone();
        synced.is_for_sync = true;
        synced.await
    }
}

impl Clone for Receipt {
    fn clone(&self) -> Self {
        Receipt::new(self.progress.clone(), self.number)
    }
}

impl Future for Receipt {
    type Output = Result<(), WaitError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let id = *self.waiter.get_or_insert_with(new_id);
        let mut waiting = self.mark().waiting.lock();
        let outcome = self.outcome();
        if outcome.is_none() {
            waiting.insert((self.number, id), context.waker().clone());
        }
        outcome.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Receipt {
    #[inline]
    fn drop(&mut self) {
        let _waker = self.waiter.map(|id| self.mark().waiting.lock().remove(&(self.number, id)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_that_is_given_up_leaves_nothing_behind() {
        let receipt = Receipt::new(Progress::new(Epoch(1), 0, None), 0);
        assert_eq!(receipt.wait(Duration::ZERO), Err(WaitError::TimedOut));
        assert!(receipt.mark().waiting.lock().is_empty());
    }
}

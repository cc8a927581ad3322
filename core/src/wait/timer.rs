//! Deadlines for futures, under any executor. One thread keeps them all, and starts with the first.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex};
use std::task::{Context, Poll, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::lock;

static ALARMS: Mutex<Alarms> = Mutex::new(Alarms { set: BTreeMap::new(), next_look: None });

struct Alarms {
    set: BTreeMap<(Instant, u64), Waker>,
    /// When the thread wakes by itself. Only an earlier alarm has to disturb it.
    next_look: Option<Instant>,
}

fn ring_alarms() {
    loop {
        let (mut alarms, now) = (lock(&ALARMS), Instant::now());
        let later = alarms.set.split_off(&(now, u64::MAX));
        let due = std::mem::replace(&mut alarms.set, later);
        let next_look = alarms.set.first_key_value().map(|((at, _), _)| *at);
        alarms.next_look = next_look;
        drop(alarms);
        due.into_values().for_each(Waker::wake);
        match next_look {
            Some(at) => thread::park_timeout(at.saturating_duration_since(Instant::now())),
            None => thread::park(),
        }
    }
}

/// The moment `timeout` from now. `Duration::MAX` gives `None`, which means never.
pub fn deadline(timeout: Duration) -> Option<Instant> {
    Instant::now().checked_add(timeout)
}

/// A future that is ready from `deadline` on.
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep { deadline, id: None }
}

/// Awaits `future`, as [`block_on`](super::block_on) blocks on it: `None` once `deadline` has passed.
pub async fn timeout_at<F: Future>(future: F, deadline: Option<Instant>) -> Option<F::Output> {
    let (mut future, mut sleep) = (pin!(future), deadline.map(sleep_until));
    poll_fn(|context| match (future.as_mut().poll(context), &mut sleep) {
        (Poll::Pending, Some(sleep)) => Pin::new(sleep).poll(context).map(|()| None),
        (polled, _) => polled.map(Some),
    })
    .await
}

/// See [`sleep_until`].
#[derive(Debug)]
#[must_use = "a future does nothing unless it is awaited"]
pub struct Sleep {
    deadline: Instant,
    id: Option<u64>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        static RINGER: LazyLock<Thread> =
            LazyLock::new(|| thread::spawn(ring_alarms).thread().clone());
        if Instant::now() >= self.deadline {
            return Poll::Ready(());
        }
        let id = *self.id.get_or_insert_with(|| IDS.fetch_add(1, Ordering::Relaxed));
        let mut alarms = lock(&ALARMS);
        let _replaced = alarms.set.insert((self.deadline, id), context.waker().clone());
        if alarms.next_look.is_none_or(|at| self.deadline < at) {
            alarms.next_look = Some(self.deadline);
            RINGER.unpark();
        }
        // Dropping a waker may drop a task, and its alarms with it.
        drop(alarms);
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        let _waker = self.id.and_then(|id| lock(&ALARMS).set.remove(&(self.deadline, id)));
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;
    use crate::wait::block_on;

    #[test]
    fn an_earlier_alarm_is_not_held_up_by_a_later_one() {
        let mut later = pin!(sleep_until(Instant::now() + Duration::from_hours(1)));
        assert!(later.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        let soon = deadline(Duration::from_millis(2));
        assert_eq!(block_on(timeout_at(pending::<()>(), soon), None), Some(None));
        assert!(Some(Instant::now()) >= soon);
    }
}

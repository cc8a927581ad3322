//! Waiting, for threads and for async tasks alike, and calling it off.

mod inline;
mod spin;
mod timer;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

pub use inline::spawn_inline;
pub use spin::Spin;
pub use timer::{Sleep, deadline, sleep_until, timeout_at};

use crate::lock;

/// A value that is not there yet: block for it, or await it. It is `None` if its [`Promise`] was
/// dropped.
#[derive(Debug)]
pub struct Pending<T>(Arc<Slot<T>>);

/// The other end of a [`Pending`].
#[derive(Debug)]
pub struct Promise<T>(Arc<Slot<T>>);

#[derive(Debug)]
struct Slot<T> {
    settled: AtomicBool,
    state: Mutex<(Option<T>, Option<Waker>)>,
}

/// A value to come, and the means to give it.
pub fn promise<T>() -> (Promise<T>, Pending<T>) {
    let slot = Arc::new(Slot { settled: AtomicBool::new(false), state: Mutex::new((None, None)) });
    (Promise(slot.clone()), Pending(slot))
}

impl<T> Promise<T> {
    /// Gives the value.
    pub fn keep(self, value: T) {
        lock(&self.0.state).0 = Some(value);
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        self.0.settled.store(true, Ordering::Release);
        let waker = lock(&self.0.state).1.take();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl<T> Pending<T> {
    /// Whether waiting would return at once.
    pub fn is_ready(&self) -> bool {
        self.0.settled.load(Ordering::Acquire)
    }
}

impl<T> Future for Pending<T> {
    type Output = Option<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        let mut state = lock(&self.0.state);
        if self.is_ready() {
            return Poll::Ready(state.0.take());
        }
        state.1 = Some(context.waker().clone());
        Poll::Pending
    }
}

/// It counts its wakes, because a wait within a poll may use up the thread's one token.
struct Unpark(Thread, AtomicU64);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.1.fetch_add(1, Ordering::Release);
        self.0.unpark();
    }
}

/// Blocks on any handle of Tidemill's, or other future. `None` once `deadline` has passed; pass
/// `&mut handle` to be able to wait again.
pub fn block_on<F: Future>(future: F, deadline: Option<Instant>) -> Option<F::Output> {
    thread_local!(static UNPARK: Arc<Unpark> = Arc::new(Unpark(thread::current(), 0.into())));
    let (unpark, mut future) = (UNPARK.with(Arc::clone), pin!(future));
    let waker = Waker::from(unpark.clone());
    loop {
        let wakes = unpark.1.load(Ordering::Acquire);
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        let left =
            deadline.map_or(Some(Duration::MAX), |at| at.checked_duration_since(Instant::now()))?;
        if unpark.1.load(Ordering::Acquire) == wakes {
            thread::park_timeout(left);
        }
    }
}

/// Lets other tasks have a turn.
pub async fn yield_now() {
    let mut yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Calls work off. Clones share one switch, and it never goes back.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<Switch>);

#[derive(Debug, Default)]
struct Switch {
    cancelled: AtomicBool,
    wakers: Mutex<Vec<Waker>>,
    children: Mutex<Vec<Weak<Switch>>>,
}

impl Cancel {
    /// Cancels this and all its children.
    pub fn cancel(&self) {
        let mut switches = vec![self.0.clone()];
        while let Some(switch) = switches.pop() {
            switch.cancelled.store(true, Ordering::Release);
            let wakers = std::mem::take(&mut *lock(&switch.wakers));
            wakers.into_iter().for_each(Waker::wake);
            switches.extend(lock(&switch.children).drain(..).filter_map(|child| child.upgrade()));
        }
    }

    /// Whether it was cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Ordering::Acquire)
    }

    /// A switch that this one throws too, and that can be thrown alone.
    pub fn child(&self) -> Cancel {
        let (child, mut children) = (Cancel::default(), lock(&self.0.children));
        if children.len() == children.capacity() {
            children.retain(|child| child.strong_count() > 0);
        }
        children.push(Arc::downgrade(&child.0));
        child.0.cancelled.store(self.is_cancelled(), Ordering::Release);
        child
    }

    /// Awaits `future`, or gives `None` if it is still waiting when this is cancelled.
    pub async fn unless_cancelled<F: Future>(&self, future: F) -> Option<F::Output> {
        let mut future = pin!(future);
        poll_fn(|context| match future.as_mut().poll(context) {
            Poll::Pending => self.poll_cancelled(context).map(|()| None),
            ready => ready.map(Some),
        })
        .await
    }

    /// Ready once it is cancelled.
    pub fn poll_cancelled(&self, context: &mut Context<'_>) -> Poll<()> {
        let mut wakers = lock(&self.0.wakers);
        if self.is_cancelled() {
            return Poll::Ready(());
        } else if !wakers.iter().any(|waker| waker.will_wake(context.waker())) {
            wakers.push(context.waker().clone());
        }
        Poll::Pending
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_within_a_poll_swallows_no_wake() {
        let (started, mut polls) = (Instant::now(), 0);
        let woken_meanwhile = poll_fn(|context| {
            polls += 1;
            context.waker().wake_by_ref();
            block_on(std::future::pending::<()>(), deadline(Duration::from_millis(1)));
            if polls == 2 { Poll::Ready(()) } else { Poll::Pending }
        });
        block_on(woken_meanwhile, deadline(Duration::from_secs(60)));
        assert!(started.elapsed() < Duration::from_secs(60));
    }
}

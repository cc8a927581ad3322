//! An outbox's state under its lock, and requests to it as futures.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use parking_lot::Mutex;

use crate::ReaderId;
use crate::protocol::queues::{Queues, Request};
use crate::protocol::{Ask, Reply};

pub(crate) struct Shared {
    queues: Mutex<Queues>,
    requests: AtomicU64,
}

impl Shared {
    pub(crate) fn new(queues: Queues) -> Arc<Shared> {
        Arc::new(Shared { queues: Mutex::new(queues), requests: 0.into() })
    }

    /// Wakers are called after the lock is released: one may answer a request there and then.
    #[inline(always)]
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Queues) -> T) -> T {
        let mut queues = self.queues.lock();
        let outcome = work(&mut queues);
        if !queues.effects.woken.is_empty() {
            let woken = std::mem::take(&mut queues.effects.woken);
            drop(queues);
            woken.into_iter().for_each(Waker::wake);
        }
        outcome
    }

    pub(crate) fn ask(self: &Arc<Self>, reader: ReaderId, ask: Ask) -> Asking {
        let request = Request { id: self.requests.fetch_add(1, Ordering::Relaxed), reader, ask };
        Asking { shared: self.clone(), request, is_parked: false }
    }
}

/// A request that has yet to be answered.
pub(crate) struct Asking {
    shared: Arc<Shared>,
    request: Request,
    is_parked: bool,
}

impl Future for Asking {
    type Output = Reply;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Reply> {
        let (Asking { shared, request, is_parked }, now) = (self.get_mut(), Instant::now());
        let reply = shared.with(|queues| queues.poll_request(request, context.waker(), now));
        *is_parked = reply.is_pending();
        reply
    }
}

impl Drop for Asking {
    fn drop(&mut self) {
        if self.is_parked {
            self.shared.with(|queues| queues.leave(&self.request, Instant::now()));
        }
    }
}

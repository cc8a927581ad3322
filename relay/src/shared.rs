//! An outbox's state under its lock, and requests to it as futures.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use parking_lot::Mutex;

use crate::ReaderId;
use crate::protocol::queues::{Queues, Request};
use crate::protocol::{Ask, Reply};
use crate::receipt::new_id;

pub(crate) struct Shared {
    queues: Mutex<Queues>,
}

impl Shared {
    pub(crate) fn new(queues: Queues) -> Arc<Shared> {
        Arc::new(Shared { queues: Mutex::new(queues) })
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

    /// Makes `attempt` again each time that `queue` may have more room.
    pub(crate) async fn retry<T>(
        &self,
        queue: &str,
        mut attempt: impl FnMut(&mut Queues) -> Poll<T>,
    ) -> T {
        let mut waiter = Waiter { shared: self, queue, id: None };
        poll_fn(|context| {
            self.with(|queues| {
                let outcome = attempt(queues);
                if let Some(queue) = queues.queues.get_mut(queue).filter(|_| outcome.is_pending()) {
                    queue
                        .senders
                        .insert(*waiter.id.get_or_insert_with(new_id), context.waker().clone());
                }
                outcome
            })
        })
        .await
    }

    pub(crate) fn ask(self: &Arc<Self>, reader: ReaderId, ask: Ask) -> Asking {
        let request = Request { id: new_id(), reader, ask };
        Asking { shared: self.clone(), request, is_parked: false }
    }
}

/// A place among a queue's waiting senders, which is given up when it is dropped.
struct Waiter<'a> {
    shared: &'a Shared,
    queue: &'a str,
    id: Option<u64>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let leave =
            |id| self.shared.with(|all| all.queues.get_mut(self.queue)?.senders.remove(&id));
        let _waker = self.id.map(leave);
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

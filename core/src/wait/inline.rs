//! Tasks without a thread.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use crate::lock;

/// Runs `future` here until it waits, and from then on inside whichever call wakes it. That spares
/// a hand-over between threads, so the future must be quick and must never block. It is dropped
/// once nothing can wake it.
pub fn spawn_inline(future: impl Future<Output = ()> + Send + 'static) {
    Arc::new(Task { future: Mutex::new(Some(Box::pin(future))), wakes: 0.into() }).wake();
}

struct Task {
    future: Mutex<Option<Pin<Box<dyn Future<Output = ()> + Send>>>>,
    /// Whoever raises this from zero polls, on behalf of all who raise it further.
    wakes: AtomicUsize,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        let mut wakes = usize::from(self.wakes.fetch_add(1, Ordering::AcqRel) == 0);
        let waker = Waker::from(self.clone());
        let context = &mut Context::from_waker(&waker);
        while wakes > 0 {
            lock(&self.future).take_if(|future| future.as_mut().poll(context).is_ready());
            wakes = self.wakes.fetch_sub(wakes, Ordering::AcqRel) - wakes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wait::{promise, yield_now};

    #[test]
    fn a_task_runs_inside_the_call_that_wakes_it_even_its_own() {
        let ((give, given), (finish, finished)) = (promise(), promise());
        spawn_inline(async {
            let value = given.await;
            yield_now().await;
            finish.keep(value);
        });
        assert!(!finished.is_ready());
        give.keep(7);
        assert!(finished.is_ready());
    }
}

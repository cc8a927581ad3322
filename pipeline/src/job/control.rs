//! Stops and wakes a job from any thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::Mutex;
use tidemill_core::wait::{block_on, deadline};

use crate::JobError;

/// A handle on a job. Clones share it.
#[derive(Clone, Default)]
pub struct Control(Arc<Shared>);

type Notify = Box<dyn Fn(&str) + Send + Sync>;

#[derive(Default)]
struct Shared {
    notify: Option<Notify>,
    stopping: AtomicBool,
    failed: AtomicBool,
    failure: Mutex<Option<JobError>>,
    /// The workers, with the first one first.
    workers: Mutex<Vec<Thread>>,
}

impl Control {
    /// A handle through which the job's parts say what they are waiting for.
    pub fn with_notices(notify: impl Fn(&str) + Send + Sync + 'static) -> Control {
        Control(Arc::new(Shared { notify: Some(Box::new(notify)), ..Shared::default() }))
    }

    /// Tells the user something, from any thread.
    pub fn notify(&self, notice: &str) {
        self.0.notify.iter().for_each(|notify| notify(notice));
    }

    /// Blocks on `future` until the job is stopped. After a second, it says what it is `waiting` for.
    pub fn wait_for<T>(
        &self,
        future: impl Future<Output = T>,
        waiting: impl Fn() -> String,
    ) -> Result<T, JobError> {
        let (mut future, mut looks) = (std::pin::pin!(future), 0..);
        loop {
            match block_on(&mut future, deadline(Duration::from_millis(100))) {
                Some(outcome) => return Ok(outcome),
                None if self.is_ending() => return Err(JobError::Stopped(waiting())),
                None if looks.next() == Some(10u64) => self.notify(&waiting()),
                None => {}
            }
        }
    }

    /// Asks the job to commit what it has read and return, leaving open windows open.
    pub fn stop(&self) {
        self.0.stopping.store(true, Ordering::Release);
        self.wake();
    }

    /// Makes a waiting job ask its source again.
    pub fn wake(&self) {
        self.0.workers.lock().first().map(Thread::unpark);
    }

    /// Whether the job has been asked to stop, or has failed.
    pub fn is_ending(&self) -> bool {
        self.0.stopping.load(Ordering::Acquire) || self.has_failed()
    }

    /// Runs `work`, and fails the job with its error. The first failure is the one reported.
    pub fn attempt<T>(&self, work: impl FnOnce() -> Result<T, JobError>) -> Option<T> {
        if self.has_failed() {
            return None;
        }
        work().map_err(|error| self.fail(error)).ok()
    }

    pub(crate) fn fail(&self, error: JobError) {
        self.0.failure.lock().get_or_insert(error);
        self.0.failed.store(true, Ordering::Release);
        self.0.workers.lock().iter().for_each(Thread::unpark);
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.0.failed.load(Ordering::Acquire)
    }

    pub(crate) fn take_failure(&self) -> Option<JobError> {
        self.0.failure.lock().take()
    }

    /// Forgets a run's failure and its workers, so that the job can run again.
    #[cfg(feature = "catalog")]
    pub(crate) fn recover(&self) {
        self.take_failure();
        self.0.workers.lock().clear();
        self.0.failed.store(false, Ordering::Release);
    }

    pub(crate) fn enrol_worker(&self, index: usize) {
        let mut workers = self.0.workers.lock();
        let at = if index == 0 { 0 } else { workers.len() };
        workers.insert(at, thread::current());
    }

    /// Runs `work`, so that a panic in it fails the job where it would leave other threads waiting.
    pub(crate) fn guard<T>(&self, work: impl FnOnce() -> Result<T, JobError>) -> Option<T> {
        let panicked = |_| Err(JobError::Failed("a thread of the job panicked".to_owned()));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        outcome.unwrap_or_else(panicked).map_err(|error| self.fail(error)).ok()
    }
}

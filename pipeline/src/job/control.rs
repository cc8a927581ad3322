//! Stops and wakes a job from any thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};

use parking_lot::Mutex;

use crate::JobError;

/// A handle on a job. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Control(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    stopping: AtomicBool,
    failed: AtomicBool,
    failure: Mutex<Option<JobError>>,
    /// The workers, with the first one first.
    workers: Mutex<Vec<Thread>>,
}

impl Control {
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

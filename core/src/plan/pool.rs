//! Threads that outlive a run, parked while there is nothing to do.

use std::io;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::lock;

type Task = Box<dyn FnOnce() + Send>;

/// The threads end once every clone is dropped.
#[derive(Clone, Debug)]
pub(super) struct Pool {
    tasks: Sender<Task>,
    pub(super) threads: usize,
}

impl Pool {
    pub(super) fn new(threads: usize) -> io::Result<Pool> {
        let (tasks, queue) = mpsc::channel::<Task>();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..threads {
            let queue = queue.clone();
            let next = move || lock(&queue).recv().ok();
            let serve = move || std::iter::from_fn(next).for_each(|task| task());
            thread::Builder::new().name("tidemill-executor".to_owned()).spawn(serve)?;
        }
        Ok(Pool { tasks, threads })
    }

    /// Offers `task` to the threads. The caller must be able to do without it.
    pub(super) fn offer(&self, task: impl FnOnce() + Send + 'static) {
        let _ = self.tasks.send(Box::new(task));
    }
}

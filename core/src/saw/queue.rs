//! Saws on threads of their own.

use std::hash::{BuildHasher, Hash, RandomState};
use std::num::NonZeroUsize;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use super::{Datum, Finish, Merge, Saw, SawError};

/// Data cross to the thread in batches, of which a few may wait.
const BATCHES_MAX: usize = 4;

/// Feeds a saw on another thread, in order. `emit` blocks while about `capacity` data are waiting.
///
/// Data collect until there is a batch of them, or until [`flush`](Self::flush). If the saw refuses
/// one, it stops, and every later call gives that error.
#[derive(Debug)]
pub struct Queue<K, V, S> {
    batch: Vec<Datum<K, V>>,
    batch_len: usize,
    running: Result<Running<K, V, S>, SawError>,
}

type Running<K, V, S> = (SyncSender<Vec<Datum<K, V>>>, JoinHandle<Result<S, SawError>>);

impl<K: Send + 'static, V: Send + 'static, S: Saw<K, V> + Send + 'static> Queue<K, V, S> {
    /// Starts a thread for `saw`.
    pub fn new(mut saw: S, capacity: usize) -> Result<Self, SawError> {
        let (sender, batches) = sync_channel::<Vec<Datum<K, V>>>(BATCHES_MAX);
        let work = move || {
            batches.into_iter().flatten().try_for_each(|datum| saw.emit(datum)).map(|()| saw)
        };
        let thread =
            thread::Builder::new().spawn(work).map_err(|why| SawError::Other(why.to_string()))?;
        Ok(Queue {
            batch: Vec::new(),
            batch_len: (capacity / (BATCHES_MAX + 2)).max(1),
            running: Ok((sender, thread)),
        })
    }
}

impl<K, V, S> Queue<K, V, S> {
    /// Sends the data that have collected.
    pub fn flush(&mut self) -> Result<(), SawError> {
        let (sender, _) = self.running.as_ref().map_err(Clone::clone)?;
        let next = Vec::with_capacity(self.batch.len());
        if sender.send(std::mem::replace(&mut self.batch, next)).is_err() {
            let error = join(std::mem::replace(&mut self.running, Err(SawError::Panicked))).err();
            (self.running, self.batch_len) = (Err(error.clone().unwrap_or(SawError::Panicked)), 0);
            return error.map_or(Ok(()), Err);
        }
        Ok(())
    }

    /// The saw, once it has had everything.
    pub fn into_saw(mut self) -> Result<S, SawError> {
        self.flush().and_then(|()| join(self.running))
    }
}

fn join<K, V, S>(running: Result<Running<K, V, S>, SawError>) -> Result<S, SawError> {
    let (sender, thread) = running?;
    drop(sender);
    thread.join().unwrap_or(Err(SawError::Panicked))
}

impl<K, V, S: Finish> Saw<K, V> for Queue<K, V, S> {
    #[inline]
    fn emit(&mut self, datum: Datum<K, V>) -> Result<(), SawError> {
        if self.batch.len() >= self.batch_len {
            self.flush()?;
        }
        self.batch.push(datum);
        Ok(())
    }
}

impl<K, V, S: Finish> Finish for Queue<K, V, S> {
    type Output = S::Output;

    fn result(self) -> Result<S::Output, SawError> {
        self.into_saw()?.result()
    }
}

/// Spreads data by key over copies of a saw, each behind a [`Queue`], and merges those for its result.
/// Each key's data keep their order.
#[derive(Debug)]
pub struct Par<K, V, S> {
    queues: Vec<Queue<K, V, S>>,
    hasher: RandomState,
}

impl<K: Send + 'static, V: Send + 'static, S: Saw<K, V> + Clone + Send + 'static> Par<K, V, S> {
    /// Starts so many copies of `blank`, each with room for about `capacity` data.
    pub fn new(blank: &S, threads: NonZeroUsize, capacity: usize) -> Result<Self, SawError> {
        let queues = (0..threads.get())
            .map(|_| Queue::new(blank.clone(), capacity))
            .collect::<Result<_, _>>()?;
        Ok(Par { queues, hasher: RandomState::new() })
    }
}

impl<K: Hash, V, S: Finish + Merge> Saw<K, V> for Par<K, V, S> {
    #[inline]
    fn emit(&mut self, datum: Datum<K, V>) -> Result<(), SawError> {
        let queue = self.hasher.hash_one(&datum.key) as usize % self.queues.len();
        self.queues[queue].emit(datum)
    }
}

impl<K, V, S: Finish + Merge> Finish for Par<K, V, S> {
    type Output = S::Output;

    fn result(mut self) -> Result<S::Output, SawError> {
        let mut whole = self.queues.swap_remove(0).into_saw()?;
        self.queues.into_iter().try_for_each(|queue| whole.merge(queue.into_saw()?.export()))?;
        whole.result()
    }
}

//! One timely computation on several processes.
//!
//! Each process is a [`Member`], listed as `JOB.0`, `JOB.1` and so on. Members meet, and have a
//! [`Team`] for as long as all of them are there. Timely's bytes travel over the same links as all else,
//! so they are authenticated, encrypted between machines, and watched by heartbeats. Timely never sees
//! a link fail: the team raises an alarm, and its streams end as if by agreement.

mod meeting;
mod pipe;

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use meeting::{Member, Seat};
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use tidemill_core::wait::Cancel;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{AllocatorBuilder, Hooks};

use self::pipe::Pipe;
use crate::PublicationError;
use crate::protocol::encode;

/// How long a process that leaves early waits for the others to hear of it.
const PARTING: Duration = Duration::from_secs(1);

/// Why a process cannot be part of a job.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TeamError {
    /// It cannot be listed.
    #[error(transparent)]
    Publication(#[from] PublicationError),
    /// Its number is not below the number of processes, or there are too many.
    #[error("a job has from 1 to {max} processes, numbered from 0", max = meeting::PROCESSES_MAX)]
    BadSeat,
    /// Another process has its number.
    #[error("process {1} of the job {0:?} is already running")]
    SeatTaken(String, usize),
    /// Process 0 runs something else.
    #[error("this process is refused by process 0, which {0}")]
    Refused(String),
    /// Its threads cannot be started.
    #[error("cannot start the threads of a link: {0}")]
    Threads(String),
}

/// The last that a team hears of a process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Farewell {
    /// Its workers have finished. The bytes are the caller's own.
    Done(Vec<u8>),
    /// It has died, fallen silent or been stopped, and may be back.
    Lost(String),
    /// The job has failed, and meeting again would not help.
    Failed(String),
}

impl Farewell {
    /// Whether the others can go on without more from its process.
    pub fn is_done(&self) -> bool {
        matches!(self, Farewell::Done(_))
    }
}

type Alarm = Box<dyn FnOnce(Farewell) + Send>;

/// What the ends of a team's links have found out.
#[derive(Default)]
struct Board {
    news: Mutex<News>,
    changed: Condvar,
    /// Ends every read.
    closing: Cancel,
}

#[derive(Default)]
struct News {
    farewells: BTreeMap<usize, Farewell>,
    /// How many links have been given all of timely's bytes.
    flushed: usize,
    alarm: Option<Alarm>,
}

impl Board {
    fn hear(&self, process: usize, farewell: Farewell) {
        let mut news = self.news.lock();
        let farewell = news.farewells.entry(process).or_insert(farewell).clone();
        let alarm = news.alarm.take_if(|_| !farewell.is_done());
        drop(news);
        self.changed.notify_all();
        if let Some(alarm) = alarm {
            alarm(farewell);
        }
    }
}

/// The links between all of a job's processes. To the others, dropping it looks like a crash.
pub struct Team {
    process: usize,
    threads: usize,
    brief: Vec<u8>,
    /// `None` at this process's own place.
    pipes: Vec<Option<Pipe>>,
    board: Arc<Board>,
    /// Timely's threads, which are joined when this is dropped.
    traffic: Option<Box<dyn Any + Send>>,
}

impl Team {
    /// How many workers each process has: the fewest that any has asked for.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// What process 0 had to tell the others.
    pub fn brief(&self) -> &[u8] {
        &self.brief
    }

    /// The allocators of this process's workers, for [`timely::execute::execute_from`]. `alarm` is
    /// called with the first farewell that is not `Done`: the workers must then drop their dataflows
    /// and return, which they must have done before the team is dropped.
    pub fn allocators(
        &mut self,
        alarm: impl FnOnce(Farewell) + Send + 'static,
    ) -> Result<Vec<AllocatorBuilder>, TeamError> {
        self.board.news.lock().alarm = Some(Box::new(alarm));
        self.pipes.iter().flatten().for_each(Pipe::watch);
        let hooks = Hooks::default();
        let local = ProcessBuilder::new_typed_vector(self.threads, hooks.refill.clone(), None);
        let pipes = self.pipes.clone();
        let (builders, traffic) =
            initialize_networking_from_sockets(local, pipes, self.process, self.threads, hooks)
                .map_err(|error| TeamError::Threads(error.to_string()))?;
        self.traffic = Some(Box::new(traffic));
        Ok(builders.into_iter().map(AllocatorBuilder::Tcp).collect())
    }

    /// Calls off the alarm, once the workers have returned.
    pub fn stand_down(&self) {
        self.board.news.lock().alarm = None;
    }

    /// Waits for the farewell of another `process`.
    pub fn farewell_of(&self, process: usize, timeout: Duration) -> Option<Farewell> {
        let mut news = self.board.news.lock();
        let is_awaited = |news: &mut News| !news.farewells.contains_key(&process);
        self.board.changed.wait_while_for(&mut news, is_awaited, timeout);
        news.farewells.get(&process).cloned()
    }

    /// Tells the others `farewell`, and gives theirs. One that is done waits until they all have
    /// ended, as they may need its last bytes.
    pub fn part(self, farewell: &Farewell) -> Vec<Farewell> {
        let (Board { news, changed, .. }, others) = (&*self.board, self.pipes.len() - 1);
        let is_whole = farewell.is_done() && self.traffic.is_some();
        self.stand_down();
        changed.wait_while(&mut news.lock(), |news| is_whole && news.flushed < others);
        self.pipes.iter().flatten().for_each(|pipe| pipe.end(encode(&[], farewell)));
        let (mut news, patience) = (news.lock(), if is_whole { Duration::MAX } else { PARTING });
        changed.wait_while_for(&mut news, |news| news.farewells.len() < others, patience);
        news.farewells.values().cloned().collect()
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.stand_down();
        self.board.closing.cancel();
    }
}

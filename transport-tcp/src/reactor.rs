//! The few threads that serve all of a process's sockets and calls.
//!
//! One thread leads: it waits for sockets. When a request comes, it steps down and answers that
//! itself, which spares a hand-over between cores. If it is not back within a millisecond, a thread
//! that stands by takes the lead. So a slow call delays nothing else for longer than that, and there
//! are only as many threads as there are slow calls.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use mio::{Events, Poll, Registry, Token};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tidemill_core::wait::Spin;

/// About the longest round trip over loopback.
pub(crate) const SPIN_MAX: Duration = Duration::from_micros(60);
const PATIENCE: Duration = Duration::from_millis(1);
/// How often timers are looked at.
const TICK: Duration = Duration::from_millis(200);
/// Beyond this many, calls wait for a thread.
const THREADS_MAX: usize = 128;

/// Something with a socket. Neither call may block.
pub(crate) trait Served: Send + Sync {
    /// If the other end `has_hung_up`, no further event will come.
    fn ready(self: Arc<Self>, has_hung_up: bool);
    fn tick(self: Arc<Self>, now: Instant);
}

/// Calls that wait for a thread on which they may block.
pub(crate) trait Job: Send + Sync {
    /// How many a thread is about to take on. If that is several, the job stays queued for others to help.
    fn claim(&self) -> usize;
    fn run(self: Arc<Self>, calls: usize);
}

pub(crate) struct Reactor {
    pub(crate) registry: Registry,
    served: Mutex<HashMap<Token, Arc<dyn Served>>>,
    tokens: AtomicUsize,
    crew: Mutex<Crew>,
    vacancy: Condvar,
    spin: Spin,
}

struct Crew {
    /// Here while nobody leads.
    lead: Option<Lead>,
    /// When the last leader stepped down.
    left: Instant,
    jobs: VecDeque<Arc<dyn Job>>,
    threads: usize,
    /// Whether a thread stands by, and whether it is sleeping until it is told.
    standby: bool,
    asleep: bool,
}

struct Lead {
    poll: Poll,
    events: Events,
    next_tick: Instant,
}

impl Reactor {
    pub(crate) fn get() -> io::Result<&'static Reactor> {
        static REACTOR: LazyLock<io::Result<Reactor>> = LazyLock::new(|| {
            let (poll, now) = (Poll::new()?, Instant::now());
            let registry = poll.registry().try_clone()?;
            let lead = Some(Lead { poll, events: Events::with_capacity(256), next_tick: now });
            let crew = Mutex::new(Crew {
                lead,
                left: now,
                jobs: VecDeque::new(),
                threads: 0,
                standby: false,
                asleep: false,
            });
            let ((served, tokens, vacancy), spin) = (Default::default(), Spin::new(SPIN_MAX));
            Ok(Reactor { registry, served, tokens, crew, vacancy, spin })
        });
        let reactor = REACTOR.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
        let mut crew = reactor.crew.lock();
        if crew.threads == 0 {
            reactor.hire(&mut crew)?;
        }
        Ok(reactor)
    }

    pub(crate) fn token(&self) -> Token {
        Token(self.tokens.fetch_add(1, Ordering::Relaxed))
    }

    pub(crate) fn insert(&self, token: Token, served: Arc<dyn Served>) {
        self.served.lock().insert(token, served);
    }

    pub(crate) fn remove(&self, token: Token) {
        let removed = self.served.lock().remove(&token);
        drop(removed);
    }

    /// Only the leader calls this.
    pub(crate) fn defer(&self, job: Arc<dyn Job>) {
        self.crew.lock().jobs.push_back(job);
    }

    fn hire(&'static self, crew: &mut Crew) -> io::Result<()> {
        std::thread::Builder::new().name("tidemill-link".to_owned()).spawn(|| self.work())?;
        (crew.threads, crew.standby) = (crew.threads + 1, true);
        Ok(())
    }

    fn work(&'static self) {
        let mut crew = self.crew.lock();
        while crew.standby {
            self.stand_by(&mut crew);
            let mut answered = false;
            while let Some(mut lead) = crew.lead.take() {
                // The last thread that can be had keeps the lead, and leaves the jobs to others.
                while crew.jobs.is_empty()
                    || !(crew.standby
                        || (crew.threads < THREADS_MAX && self.hire(&mut crew).is_ok()))
                {
                    MutexGuard::unlocked(&mut crew, || {
                        self.turn(&mut lead, std::mem::take(&mut answered))
                    });
                }
                (crew.lead, crew.left, answered) = (Some(lead), Instant::now(), true);
                if std::mem::take(&mut crew.asleep) {
                    self.vacancy.notify_one();
                }
                while let Some(job) = crew.jobs.pop_front() {
                    let calls = job.claim();
                    crew.jobs.extend((calls > 1).then(|| job.clone()));
                    let run = AssertUnwindSafe(|| job.run(calls));
                    let _ = MutexGuard::unlocked(&mut crew, || catch_unwind(run));
                }
            }
            // Another leads now. This one stands by, unless a third already does.
            if std::mem::replace(&mut crew.standby, true) {
                break;
            }
        }
        crew.threads -= 1;
    }

    /// Returns once the lead has been vacant for too long.
    fn stand_by(&self, crew: &mut MutexGuard<'_, Crew>) {
        while crew.lead.is_none() || crew.left.elapsed() < PATIENCE {
            crew.asleep = crew.lead.is_none() && crew.left.elapsed() > 100 * PATIENCE;
            let patience = if crew.asleep { Duration::MAX } else { PATIENCE };
            self.vacancy.wait_for(crew, patience);
        }
        crew.standby = false;
    }

    /// Waits for sockets once. Right after an answer, the next request may be about to come.
    fn turn(&self, Lead { poll, events, next_tick }: &mut Lead, answered: bool) {
        let mut wait = |timeout| poll.poll(events, Some(timeout)).is_ok() && !events.is_empty();
        if !(answered && self.spin.is_due() && self.spin.until(|| wait(Duration::ZERO))) {
            wait(next_tick.saturating_duration_since(Instant::now()));
        }
        for event in &*events {
            let served = self.served.lock().get(&event.token()).cloned();
            served.into_iter().for_each(|it| it.ready(event.is_read_closed() || event.is_error()));
        }
        let now = Instant::now();
        if now >= *next_tick {
            let all: Vec<_> = self.served.lock().values().cloned().collect();
            all.into_iter().for_each(|served| served.tick(now));
            *next_tick = now + TICK;
        }
    }
}

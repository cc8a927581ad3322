//! One job on several processes.
//!
//! Process 0 runs the [`Job`](super::Job): it decides each tick, commits it and writes the output. Each
//! other runs a [`Follower`]. All read their share of the input, and own their share of the windows.
//! Only process 0 writes to the state, and each takes its own shards from there when the team meets.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidemill_catalog::{Farewell, Member, Seat, Team};
use tidemill_core::wait::{deadline, timeout_at};
use timely::communication::AllocatorBuilder;

use super::crew::{self, Role};
use super::{Control, End, Fold, all_cores};
use crate::JobError;
use crate::commit::{Location, Share};
use crate::source::{Feed, Source};

/// How soon a process that waits for another notices that it was stopped.
const PATIENCE: Duration = Duration::from_millis(100);
/// How often one that waits asks the state whether the job has finished without it.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// A process of a job other than the first.
pub struct Follower<S> {
    source: S,
    member: Arc<Member>,
    state: Option<Location>,
    workers: NonZeroUsize,
    control: Control,
}

impl<S: Source> Follower<S> {
    /// The process that `member` is. `source` must be made as that of process 0 is.
    pub fn new(source: S, member: Arc<Member>) -> Follower<S> {
        Follower { source, member, state: None, workers: all_cores(), control: Control::default() }
    }

    /// Takes its open windows from `state`, which process 0 must own.
    pub fn state(mut self, state: Location) -> Self {
        self.state = Some(state);
        self
    }

    /// Asks for this many workers. Each process gets the fewest that any has asked for.
    pub fn workers(mut self, workers: NonZeroUsize) -> Self {
        self.workers = workers;
        self
    }

    /// Lets `control` stop this process. The others then wait for it.
    pub fn control(mut self, control: Control) -> Self {
        self.control = control;
        self
    }

    /// Waits for the other processes, and runs until the job ends. After
    /// [`Disrupted`](JobError::Disrupted), a new follower on the same member takes its place.
    pub fn run<F>(mut self, logic: impl Fn() -> F + Send + Sync + 'static) -> Result<End, JobError>
    where
        F: Fold<<S::Feed as Feed>::Chunk>,
    {
        let stopped = End::stopped(self.source.progress().live);
        let (member, control) = (self.member.clone(), self.control.clone());
        let outcome = self.meet().and_then(|team| {
            let Some(mut team) = team else { return Ok(End::AlreadyFinished) };
            let outcome = self.follow(&mut team, logic);
            part(team, &member, outcome.as_ref().copied(), &control);
            outcome
        });
        if let Err(JobError::Stopped(_)) = outcome { Ok(stopped) } else { outcome }
    }

    /// `None` if the job has finished.
    fn meet(&self) -> Result<Option<Team>, JobError> {
        let meeting = async {
            let mut meeting = std::pin::pin!(self.member.meet(self.workers, &[]));
            loop {
                match timeout_at(&mut meeting, deadline(LOOK_INTERVAL)).await {
                    Some(team) => return team.map(Some),
                    None if self.state.as_ref().is_some_and(Location::has_finished) => {
                        return Ok(None);
                    }
                    None => {}
                }
            }
        };
        Ok(self.control.wait_for(meeting, || self.member.waiting().unwrap_or_default())??)
    }

    fn follow<F: Fold<<S::Feed as Feed>::Chunk>>(
        self,
        team: &mut Team,
        logic: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<End, JobError> {
        let (&Seat { process, processes, .. }, control) = (self.member.seat(), &self.control);
        let restored = match (&self.state, postcard::from_bytes::<Option<u64>>(team.brief())?) {
            (None, None) => None,
            (Some(state), Some(claim)) => Some(state.join(Share { process, processes }, claim)?),
            _ => return Err(JobError::Failed("all processes need a state, or none".to_owned())),
        };
        crew::run(
            allocators(team, control)?,
            Role::Follow(self.source),
            logic,
            restored,
            control,
            || {},
        )?;
        team.stand_down();
        // The job may have ended all the same, if it is only another follower that has gone.
        let (failure, since) = (control.take_failure(), Instant::now());
        loop {
            match team.farewell_of(0, PATIENCE) {
                Some(Farewell::Done(end)) => return Ok(postcard::from_bytes(&end)?),
                Some(farewell) => return Err(failure.unwrap_or(error_of(farewell))),
                None if control.is_ending() && since.elapsed() >= PATIENCE => {
                    return Err(
                        failure.unwrap_or(JobError::Stopped("waiting for process 0".to_owned()))
                    );
                }
                None => {}
            }
        }
    }
}

/// Has process 0 wait for the others. They are told the `claim` that it has put in the state.
pub(super) fn convene(
    member: &Member,
    workers: NonZeroUsize,
    claim: Option<u64>,
    control: &Control,
) -> Result<Team, JobError> {
    let brief = postcard::to_vec(&claim)?;
    Ok(control
        .wait_for(member.meet(workers, &brief), || member.waiting().unwrap_or_default())??)
}

pub(super) fn allocators(
    team: &mut Team,
    control: &Control,
) -> Result<Vec<AllocatorBuilder>, JobError> {
    let control = control.clone();
    Ok(team.allocators(move |farewell| control.fail(error_of(farewell)))?)
}

/// Tells the others how this process has ended, and readies `control` for another run.
pub(super) fn part(team: Team, member: &Member, end: Result<End, &JobError>, control: &Control) {
    let process = member.seat().process;
    team.part(&match end {
        Ok(End::Stopped | End::Interrupted) | Err(JobError::Stopped(_)) => {
            Farewell::Lost(format!("process {process} was stopped"))
        }
        Ok(end) => Farewell::Done(postcard::to_vec(&end).unwrap_or_default()),
        Err(JobError::Disrupted(why)) => Farewell::Lost(why.clone()),
        Err(JobError::PeerFailed(why)) => Farewell::Failed(why.clone()),
        Err(error) => Farewell::Failed(format!("process {process} has failed: {error}")),
    });
    if let Err(JobError::Disrupted(_)) = end {
        control.recover();
    }
}

fn error_of(farewell: Farewell) -> JobError {
    match farewell {
        Farewell::Failed(why) => JobError::PeerFailed(why),
        Farewell::Lost(why) => JobError::Disrupted(why),
        Farewell::Done(_) => JobError::Disrupted("a process has ended too soon".to_owned()),
    }
}

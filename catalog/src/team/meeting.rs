//! How the processes of a job find each other.
//!
//! Each asks process 0 to join, and is refused unless it has the same terms. Once all have asked,
//! process 0 answers with the roll, and each opens a call to every other. Whatever fails on the way,
//! all start again from asking.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidemill_core::wait::{sleep_until, timeout_at};
use tidemill_transport_tcp::{Call, Client, LinkError, Responder};

use super::pipe::Pipe;
use super::{Board, Team, TeamError};
use crate::claim::{Claim, RETRY_PAUSE};
use crate::coordinator::{Offered, finish};
use crate::protocol::{self, decode, encode};
use crate::{Coordinator, Kind, PublicationError};

pub(super) const PROCESSES_MAX: usize = 256;
/// How long an address is tried, before the catalog is asked whether it has changed.
const ATTEMPT: Duration = Duration::from_millis(200);

/// Which of a job's processes this is, and what they must all agree on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    /// The job's name.
    pub job: String,
    /// How many processes it has.
    pub processes: usize,
    /// Which this is, from 0.
    pub process: usize,
    /// What it computes, in any words. Timely's messages carry no types, so this should change when
    /// the dataflow does.
    pub terms: String,
}

/// An address, and a route there.
type Place = (String, u64);

#[derive(Serialize, Deserialize)]
enum Request {
    /// Is answered by a `Result<Roll, String>`.
    Join { version: String, seat: Seat, applicant: Applicant },
    /// Is answered by timely's bytes, and then a farewell.
    Listen { round: u64, process: usize },
}

#[derive(Serialize, Deserialize)]
struct Applicant {
    place: Place,
    threads: usize,
}

#[derive(Serialize, Deserialize)]
struct Roll {
    round: u64,
    threads: usize,
    places: Vec<Place>,
    brief: Vec<u8>,
}

/// The calls that wait for this process.
#[derive(Default)]
struct Lobby {
    applicants: BTreeMap<usize, (Applicant, Responder)>,
    listeners: BTreeMap<(u64, usize), Responder>,
    waker: Option<Waker>,
    is_meeting: bool,
}

/// One process of a job. It is listed until it is dropped.
pub struct Member {
    coordinator: Coordinator,
    seat: Seat,
    offered: Offered,
    /// Where process 0 is, unless this is it.
    first: Option<Claim>,
    lobby: Arc<Mutex<Lobby>>,
}

impl Coordinator {
    /// Lists this process as the one at `seat`. If that is taken, it waits for as long as a dead
    /// process can stay listed.
    pub fn enlist(&self, seat: Seat) -> Result<Member, TeamError> {
        finish(self.enlist_async(seat))
    }

    /// The async form of [`enlist`](Self::enlist).
    pub async fn enlist_async(&self, seat: Seat) -> Result<Member, TeamError> {
        if seat.process >= seat.processes || seat.processes > PROCESSES_MAX {
            return Err(TeamError::BadSeat);
        }
        let name = |process| (Kind::Process, format!("{}.{process}", seat.job));
        let lobby = Arc::<Mutex<Lobby>>::default();
        let until = Instant::now() + self.0.options.config.silence_max + 5 * ATTEMPT;
        let offered = loop {
            let (ours, lobby) = (seat.clone(), lobby.clone());
            let service =
                move |request: Vec<u8>, responder| admit(&ours, &lobby, &request, responder);
            let terms = protocol::Terms::Process(seat.processes);
            match self.offer_as(name(seat.process), terms, None, service).await {
                Ok((offered, _)) => break offered,
                Err(PublicationError::Taken { .. }) if Instant::now() < until => {
                    sleep_until(Instant::now() + RETRY_PAUSE).await
                }
                Err(PublicationError::Taken { .. }) => {
                    return Err(TeamError::SeatTaken(seat.job, seat.process));
                }
                Err(error) => return Err(error.into()),
            }
        };
        let first = self.follow(&name(0), "").ok().filter(|_| seat.process > 0);
        Ok(Member { coordinator: self.clone(), seat, offered, first, lobby })
    }
}

fn admit(ours: &Seat, lobby: &Mutex<Lobby>, request: &[u8], responder: Responder) {
    let refuse = |responder: Responder, why: String| {
        responder.reply(encode(&[], &Err::<Roll, _>(why)));
    };
    let mut lobby = lobby.lock();
    lobby.forget_cancelled();
    match decode(request) {
        Some(Request::Listen { round, process }) => {
            lobby.listeners.insert((round, process), responder);
        }
        Some(Request::Join { version, seat, applicant })
            if version == env!("CARGO_PKG_VERSION") =>
        {
            if let Some(why) = disagreement(ours, &seat) {
                tracing::warn!("refused a process {} that disagrees: this one {why}", seat.process);
                return refuse(responder, why);
            }
            lobby.applicants.insert(seat.process, (applicant, responder));
        }
        _ => return refuse(responder, format!("is of version {}", env!("CARGO_PKG_VERSION"))),
    }
    let waker = lobby.waker.take();
    drop(lobby);
    waker.into_iter().for_each(Waker::wake);
}

fn disagreement(ours: &Seat, theirs: &Seat) -> Option<String> {
    if theirs.processes != ours.processes || !(1..ours.processes).contains(&theirs.process) {
        return Some(format!("is one of {} processes, not {}", ours.processes, theirs.processes));
    }
    (theirs.terms != ours.terms).then(|| "runs another query, or has other options".to_owned())
}

impl Lobby {
    fn forget_cancelled(&mut self) {
        self.applicants.retain(|_, (_, responder)| !responder.cancel().is_cancelled());
        self.listeners.retain(|_, responder| !responder.cancel().is_cancelled());
    }
}

impl Member {
    /// Which process it is.
    pub fn seat(&self) -> &Seat {
        &self.seat
    }

    /// What a meeting is waiting for, in words, if one is.
    pub fn waiting(&self) -> Option<String> {
        let (mut lobby, job) = (self.lobby.lock(), &self.seat.job);
        lobby.forget_cancelled();
        let absent = (1..self.seat.processes).filter(|it| !lobby.applicants.contains_key(it));
        let absent = Vec::from_iter(absent.map(|process| process.to_string())).join(", ");
        lobby.is_meeting.then(|| match self.first {
            Some(_) => format!("waiting for the other processes of the job {job:?}"),
            None => format!("waiting for process {absent} of the job {job:?}"),
        })
    }

    /// Waits until all processes are there, however long that takes, and links them. This one would
    /// like `threads` workers. The `brief` of process 0 is given to all.
    pub async fn meet(&self, threads: NonZeroUsize, brief: &[u8]) -> Result<Team, TeamError> {
        let applicant = || Applicant { place: self.offered.place(), threads: threads.get() };
        self.lobby.lock().is_meeting = true;
        loop {
            let roll = match &self.first {
                Some(first) => self.join(first, applicant()).await?,
                None => Some(self.call_roll(applicant(), brief).await),
            };
            let patience = Instant::now() + self.coordinator.0.options.config.silence_max;
            if let Some(roll) = roll
                && let Some(Ok(team)) = timeout_at(self.link(roll, patience), Some(patience)).await
            {
                self.lobby.lock().is_meeting = false;
                return Ok(team);
            }
            sleep_until(Instant::now() + RETRY_PAUSE).await;
        }
    }

    async fn join(&self, first: &Claim, applicant: Applicant) -> Result<Option<Roll>, TeamError> {
        let offer = first.until(|heard| heard.offer.clone()).await;
        let (version, seat) = (env!("CARGO_PKG_VERSION").to_owned(), self.seat.clone());
        let (request, place) =
            (Request::Join { version, seat, applicant }, (offer.address.clone(), offer.route));
        let Ok((_client, call)) = self.call(&place, &request, Instant::now() + ATTEMPT).await
        else {
            return Ok(None);
        };
        let answer = call.await.ok().and_then(|reply| decode::<Result<Roll, String>>(&reply));
        answer.transpose().map_err(TeamError::Refused)
    }

    async fn call_roll(&self, own: Applicant, brief: &[u8]) -> Roll {
        let is_whole = |lobby: &mut Lobby| lobby.applicants.len() + 1 == self.seat.processes;
        let others = self.wait(|it| is_whole(it).then(|| std::mem::take(&mut it.applicants))).await;
        let (others, responders): (Vec<_>, Vec<_>) = others.into_values().unzip();
        let roll = Roll {
            round: fastrand::u64(..),
            threads: others.iter().fold(own.threads, |fewest, it| fewest.min(it.threads.max(1))),
            places: [own].into_iter().chain(others).map(|it| it.place).collect(),
            brief: brief.to_vec(),
        };
        responders.into_iter().for_each(|it| it.reply(encode(&[], &Ok::<_, String>(&roll))));
        roll
    }

    async fn link(&self, roll: Roll, deadline: Instant) -> Result<Team, LinkError> {
        let (Roll { round, threads, places, brief }, process) = (roll, self.seat.process);
        let others = Vec::from_iter((0..places.len()).filter(|&other| other != process));
        let request = Request::Listen { round, process };
        let calls = others.iter().map(|&other| self.call(&places[other], &request, deadline));
        let calls = try_join_all(calls).await?;
        let listeners = self.wait(|Lobby { listeners, .. }| {
            let is_whole = others.iter().all(|&other| listeners.contains_key(&(round, other)));
            let take = |&other: &usize| listeners.remove(&(round, other));
            is_whole.then(|| Vec::from_iter(others.iter().filter_map(take)))
        });
        let (listeners, board) = (listeners.await, Arc::<Board>::default());
        let ends = others.iter().zip(calls.into_iter().zip(listeners));
        let pipe = |(&peer, (call, listener))| Some(Pipe::new(peer, call, listener, board.clone()));
        let mut pipes = Vec::from_iter(ends.map(pipe));
        pipes.insert(process, None);
        Ok(Team { process, threads, brief, pipes, board, traffic: None })
    }

    async fn call(
        &self,
        (address, route): &Place,
        request: &Request,
        deadline: Instant,
    ) -> Result<(Arc<Client>, Call), LinkError> {
        let client = self.coordinator.peer(address);
        let call = client.call_async(encode(&route.to_le_bytes(), request), deadline).await?;
        Ok((client, call))
    }

    async fn wait<T>(&self, mut has_come: impl FnMut(&mut Lobby) -> Option<T>) -> T {
        poll_fn(|context| {
            let mut lobby = self.lobby.lock();
            lobby.forget_cancelled();
            lobby.waker = Some(context.waker().clone());
            has_come(&mut lobby).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

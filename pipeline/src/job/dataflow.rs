//! Builds one worker's dataflow, and steps it through the leader's ticks.
//!
//! ```text
//! orders ─► read ─► partials ═► windows ─► closed ═► commit ─► committer
//!   ▲        │                   │  ▲                  ▲
//!   │     reports            offers verdicts       decisions
//!   └────────┴────── leader ─────┴──┴──────────────────┘
//! ```

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use crossbeam_channel::Sender;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use timely::ExchangeData;
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::Exchange as _;
use timely::dataflow::operators::generic::Operator;
use timely::dataflow::operators::vec::input::Handle;
use timely::dataflow::operators::vec::{Broadcast, Map};
use timely::worker::Worker;

use super::deputy::Deputy;
use super::leader::{Leader, Step};
use super::{Control, Fold, Order, Outcome, ReadSource, Report};
use crate::commit::{CommitTicks, Decision, Finished, Restored};
use crate::source::{Feed, Shares, Source};
use crate::window::{Offer, Verdict, Windows};
use crate::{JobError, Tick};

/// What only the first worker has.
pub(super) struct Lead<S> {
    pub(super) leader: Leader<S>,
    pub(super) committer: Sender<Finished>,
    pub(super) first_tick: Tick,
}

/// What one worker is given.
pub(super) struct Post<S: Source> {
    pub(super) lead: Option<Lead<S>>,
    /// Present in every process but the first.
    pub(super) deputy: Option<Arc<Deputy<S>>>,
    pub(super) feed: S::Feed,
    /// The workers in each process.
    pub(super) threads: usize,
}

/// How the first worker's run has ended.
pub(super) type Ended<S> = (Result<Outcome, JobError>, Leader<S>);

/// An order for all the workers of a process.
#[derive(Clone, Serialize, Deserialize)]
struct Errand {
    process: usize,
    order: Order,
    share: Option<ByteBuf>,
}

/// A process, and the account of its share.
type Account = (usize, ByteBuf);
type Gathered<D> = Rc<RefCell<Vec<D>>>;

/// The ends of the dataflow that the leader holds.
struct Reins {
    errands: Handle<Tick, Errand>,
    verdicts: Handle<Tick, Verdict>,
    decisions: Handle<Tick, Decision>,
    reports: Gathered<(Report, Option<Account>)>,
    offers: Gathered<Offer>,
}

pub(super) fn run<S: Source, F: Fold<<S::Feed as Feed>::Chunk>>(
    worker: &mut Worker,
    Post { lead, deputy, feed, threads }: Post<S>,
    logic: impl Fn() -> F,
    restored: Option<&Restored>,
    control: &Control,
) -> Result<Option<Ended<S>>, JobError> {
    let (mut errands, mut verdicts, mut decisions) = (Handle::new(), Handle::new(), Handle::new());
    let (leader, committer) =
        lead.map(|lead| ((lead.leader, lead.first_tick), lead.committer)).unzip();
    let process = worker.index() / threads;
    let (reports, offers) = worker.dataflow::<Tick, _, _>(|scope| {
        let orders = hand_out(errands.to_stream(scope), threads, deputy.clone(), control.clone());
        let (partials, reports) = orders.read(feed, logic(), control);
        let verdicts = verdicts.to_stream(scope).broadcast();
        let (offers, closed) = partials.windows(verdicts, logic(), restored, control);
        closed.commit(decisions.to_stream(scope), committer);
        let control = control.clone();
        let reports = reports.flat_map(move |report| {
            let account =
                control.attempt(|| deputy.as_ref().map_or(Ok(None), |it| it.release()))?;
            Some((report, account.map(|account| (process, account))))
        });
        (gather(reports), gather(offers))
    });

    let (mut reins, mut ended) = (Reins { errands, verdicts, decisions, reports, offers }, None);
    if let Some((mut leader, mut tick)) = leader {
        let mut outcome = None;
        while outcome.is_none() && !control.has_failed() {
            reins.errands.advance_to(tick);
            reins.verdicts.advance_to(tick);
            reins.decisions.advance_to(tick);
            match leader.next()? {
                Step::End(end) => outcome = Some(leader.outcome(end)),
                Step::Wait(patience) => drop(worker.step_or_park(Some(patience))),
                Step::Tick(order) => {
                    tick += 1;
                    reins.tick(order, tick, &mut leader, worker, worker.peers() / threads)?;
                }
            }
        }
        ended = outcome.map(|outcome| (outcome, leader));
    }
    drop(reins);
    while worker.has_dataflows() && !control.has_failed() {
        if process > 0 && control.is_ending() {
            return Err(JobError::Stopped(format!("running as process {process}")));
        }
        worker.step_or_park(None);
    }
    Ok(ended)
}

impl Reins {
    /// Runs the tick before `next`, after any trial that its source wants.
    fn tick<S: Source>(
        &mut self,
        order: Order,
        next: Tick,
        leader: &mut Leader<S>,
        worker: &mut Worker,
        processes: usize,
    ) -> Result<(), JobError> {
        let (peers, control) = (worker.peers(), leader.control.clone());
        loop {
            let Shares { mut shares, is_trial } =
                if processes > 1 { leader.source.divide(processes)? } else { Shares::default() };
            for process in 0..processes {
                let (order, share) = (Order { is_trial, ..order }, shares.remove(&process));
                self.errands.send(Errand { process, order, share: share.map(ByteBuf::from) });
            }
            if is_trial {
                self.errands.flush()
            } else {
                self.errands.advance_to(next)
            }
            let has_offers = || is_trial || self.offers.borrow().len() == peers;
            let is_done = || self.reports.borrow().len() == peers && has_offers();
            worker.step_or_park_while(None, || !is_done() && !control.has_failed());
            if control.has_failed() {
                return Ok(());
            }
            let (reports, accounts): (Vec<_>, Vec<_>) = self.reports.take().into_iter().unzip();
            if processes > 1 {
                let accounts =
                    accounts.into_iter().flatten().map(|(it, bytes)| (it, bytes.into_vec()));
                leader.source.reconcile(accounts.collect())?;
            }
            if !is_trial {
                let (verdict, decision) = leader.decide(reports, &self.offers.take())?;
                self.verdicts.send(verdict);
                self.decisions.send(decision);
                return Ok(());
            }
        }
    }
}

/// Has each process take its share, and only then gives its workers their orders.
fn hand_out<S: Source>(
    errands: StreamVec<'_, Tick, Errand>,
    threads: usize,
    deputy: Option<Arc<Deputy<S>>>,
    control: Control,
) -> StreamVec<'_, Tick, Order> {
    let for_workers = move |Errand { process, order, share }| {
        let accept = || deputy.iter().zip(share).try_for_each(|(it, share)| it.accept(&share));
        let workers = control.attempt(accept).map_or(0, |()| threads);
        (0..workers).map(move |thread| (process * threads + thread, order))
    };
    // An input flushes an exchange only when its time moves on, which in a trial it does not.
    errands
        .map(std::convert::identity)
        .exchange(move |errand| (errand.process * threads) as u64)
        .flat_map(for_workers)
        .exchange(|(worker, _)| *worker as u64)
        .map(|(_, order)| order)
}

/// Collects a stream on the first worker.
fn gather<D: ExchangeData>(stream: StreamVec<'_, Tick, D>) -> Gathered<D> {
    let gathered = Rc::new(RefCell::new(Vec::new()));
    let inbox = gathered.clone();
    stream.sink(Exchange::new(|_| 0), "Gather", move |(input, _)| {
        input.for_each(|_, data| inbox.borrow_mut().append(data));
    });
    gathered
}

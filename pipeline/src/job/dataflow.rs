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

use crossbeam_channel::Sender;
use timely::ExchangeData;
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::generic::Operator;
use timely::dataflow::operators::vec::Broadcast;
use timely::dataflow::operators::vec::input::Handle;
use timely::worker::Worker;

use super::leader::{Leader, Step};
use super::{Control, Fold, Outcome, ReadSource};
use crate::commit::{CommitTicks, Finished, Restored};
use crate::source::{Feed, Source};
use crate::window::Windows;
use crate::{JobError, Tick};

/// What only the first worker has.
pub(super) struct Lead<S> {
    pub(super) leader: Leader<S>,
    pub(super) committer: Sender<Finished>,
    pub(super) first_tick: Tick,
}

/// How the first worker's run has ended.
pub(super) type Ended<S> = (Result<Outcome, JobError>, Leader<S>);

pub(super) fn run<S: Source, F: Fold<<S::Feed as Feed>::Chunk>>(
    worker: &mut Worker,
    lead: Option<Lead<S>>,
    feed: S::Feed,
    logic: impl Fn() -> F,
    restored: Option<&Restored>,
    control: &Control,
) -> Result<Option<Ended<S>>, JobError> {
    let (mut orders, mut verdicts, mut decisions) = (Handle::new(), Handle::new(), Handle::new());
    let (leader, committer) =
        lead.map(|lead| ((lead.leader, lead.first_tick), lead.committer)).unzip();
    let (reports, offers) = worker.dataflow::<Tick, _, _>(|scope| {
        let (partials, reports) = orders.to_stream(scope).broadcast().read(feed, logic(), control);
        let verdicts = verdicts.to_stream(scope).broadcast();
        let (offers, closed) = partials.windows(verdicts, logic(), restored, control);
        closed.commit(decisions.to_stream(scope), committer);
        (gather(reports), gather(offers))
    });

    let mut ended = None;
    if let Some((mut leader, mut tick)) = leader {
        let mut outcome = None;
        while outcome.is_none() && !control.has_failed() {
            orders.advance_to(tick);
            verdicts.advance_to(tick);
            decisions.advance_to(tick);
            match leader.next()? {
                Step::End(end) => outcome = Some(leader.outcome(end)),
                Step::Wait(patience) => drop(worker.step_or_park(Some(patience))),
                Step::Tick(order) => {
                    orders.send(order);
                    tick += 1;
                    orders.advance_to(tick);
                    let peers = worker.peers();
                    let waiting =
                        || reports.borrow().len() < peers || offers.borrow().len() < peers;
                    worker.step_or_park_while(None, || waiting() && !control.has_failed());
                    if !control.has_failed() {
                        let (verdict, decision) = leader.decide(reports.take(), &offers.take())?;
                        verdicts.send(verdict);
                        decisions.send(decision);
                    }
                }
            }
        }
        ended = outcome.map(|outcome| (outcome, leader));
    }
    drop((orders, verdicts, decisions));
    while worker.has_dataflows() && !control.has_failed() {
        worker.step_or_park(None);
    }
    Ok(ended)
}

/// Collects a stream on the first worker.
fn gather<D: ExchangeData>(stream: StreamVec<'_, Tick, D>) -> Rc<RefCell<Vec<D>>> {
    let gathered = Rc::new(RefCell::new(Vec::new()));
    let inbox = gathered.clone();
    stream.sink(Exchange::new(|_| 0), "Gather", move |(input, _)| {
        input.for_each(|_, data| inbox.borrow_mut().append(data));
    });
    gathered
}

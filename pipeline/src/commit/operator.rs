//! The timely operator that collects each tick for its commit.

use std::collections::BTreeMap;

use crossbeam_channel::Sender;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::{Exchange, Pipeline};
use timely::dataflow::operators::generic::Operator;

use super::Standing;
use crate::Tick;
use crate::source::Checkpoint;
use crate::window::Closed;

/// The first worker's part of a commit.
#[derive(Clone, Debug)]
pub struct Decision {
    /// Where the job stands.
    pub standing: Standing,
    /// Where the source stands.
    pub source: Checkpoint,
    /// Results that belong to no window.
    pub rows: Vec<u8>,
    /// The rows set aside, as JSON Lines.
    pub rejects: Vec<u8>,
}

/// Everything that one tick commits.
#[derive(Debug)]
pub struct Finished(pub Tick, pub Decision, pub Vec<Closed>);

/// Hands on whole ticks.
pub trait CommitTicks<'scope> {
    /// Sends each tick to `committer` on the first worker, in order, once it has its decision and
    /// every owner's part. The stream that it returns has no data, and its frontier passes a tick
    /// once that has been sent.
    fn commit(
        self,
        decisions: StreamVec<'scope, Tick, Decision>,
        committer: Option<Sender<Finished>>,
    ) -> StreamVec<'scope, Tick, ()>;
}

impl<'scope> CommitTicks<'scope> for StreamVec<'scope, Tick, Closed> {
    fn commit(
        self,
        decisions: StreamVec<'scope, Tick, Decision>,
        committer: Option<Sender<Finished>>,
    ) -> StreamVec<'scope, Tick, ()> {
        let owners = self.scope().peers();
        let mut ticks = BTreeMap::<Tick, (Option<Decision>, Vec<Closed>)>::new();
        self.binary::<_, CapacityContainerBuilder<_>, _, _, _, _>(
            decisions,
            Exchange::new(|_| 0),
            Pipeline,
            "Commit",
            |_, _| {
                move |closed, decisions, _| {
                    closed.for_each(|time, parts| {
                        time.least()
                            .into_iter()
                            .for_each(|&tick| ticks.entry(tick).or_default().1.append(parts));
                    });
                    decisions.for_each(|time, decision| {
                        time.least()
                            .into_iter()
                            .for_each(|&tick| ticks.entry(tick).or_default().0 = decision.pop());
                    });
                    // Counting parts, not trusting the frontier, keeps out a tick in which an owner failed.
                    while let Some(oldest) = ticks.first_entry()
                        && matches!(oldest.get(), (Some(_), parts) if parts.len() == owners)
                        && let (tick, (Some(decision), parts)) = oldest.remove_entry()
                    {
                        // If the committer is gone, it has already reported why.
                        if let Some(committer) = &committer {
                            let _ = committer.send(Finished(tick, decision, parts));
                        }
                    }
                }
            },
        )
    }
}

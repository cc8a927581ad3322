//! The timely operator that owns windows.
//!
//! In each tick an owner absorbs that tick's partial groups, offers the windows that it could
//! close, and waits for the verdict. So all owners close the same windows in the same tick.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::{Exchange, Pipeline};
use timely::dataflow::operators::Capability;
use timely::dataflow::operators::generic::Operator;

use super::closing::Owner;
use super::shards::Shards;
use super::{Aggregation, Lines, Piece, Selection};
use crate::Tick;
use crate::commit::Restored;
use crate::job::Control;
use crate::time::EventTime;

/// Exported groups on their way to their owner. Each worker must get one in every tick.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Partial {
    pub(crate) owner: usize,
    #[serde(with = "serde_bytes")]
    pub(crate) entries: Vec<u8>,
}

/// What one owner could close in this tick.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    /// The ends of its oldest windows, in order.
    pub ends: Vec<EventTime>,
    /// Whether it has later ones, which must wait for another tick.
    pub more: bool,
    /// Whether nothing may close before the input ends.
    pub needs_all: bool,
    /// How much state it took in.
    pub bytes: u64,
}

/// What all owners do at the end of a tick.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Verdict {
    /// They close the windows that end at or before this.
    pub through: EventTime,
    /// Each may spend about this many bytes on rewriting old state.
    pub credit: u64,
}

/// One owner's part of a commit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Closed {
    /// The results of the windows that it closed.
    pub lines: Vec<Lines>,
    /// Which of all owners' lines are written.
    pub selection: Selection,
    /// The change to its state, if the job keeps one.
    pub piece: Option<Piece>,
}

/// Gathers partial groups into windows.
pub trait Windows<'scope> {
    /// Gives each tick's offers, and its results once `verdicts` has brought every worker one.
    /// With `restored` state, changes are logged as pieces.
    fn windows<A: Aggregation>(
        self,
        verdicts: StreamVec<'scope, Tick, Verdict>,
        aggregation: A,
        restored: Option<&Restored>,
        control: &Control,
    ) -> (StreamVec<'scope, Tick, Offer>, StreamVec<'scope, Tick, Closed>);
}

impl<'scope> Windows<'scope> for StreamVec<'scope, Tick, Partial> {
    fn windows<A: Aggregation>(
        self,
        verdicts: StreamVec<'scope, Tick, Verdict>,
        aggregation: A,
        restored: Option<&Restored>,
        control: &Control,
    ) -> (StreamVec<'scope, Tick, Offer>, StreamVec<'scope, Tick, Closed>) {
        let scope = self.scope();
        let mut owner = Owner::new(aggregation, Shards::new(scope.index(), scope.peers()));
        if let Some(restored) = restored {
            owner.closed = restored.closed;
            control.attempt(|| owner.shards.restore(restored, &mut owner.scratch));
        }
        // Whether a tick was offered and has no verdict yet, so that later partials must wait.
        let (owner, awaiting) = (Rc::new(RefCell::new(owner)), Rc::new(Cell::new(false)));

        let mut resume = None;
        let by_owner = Exchange::new(|partial: &Partial| partial.owner as u64);
        let offers = self.unary_frontier(by_owner, "AbsorbPartials", |_, info| {
            resume = Some(scope.activator_for(info.address));
            let (owner, awaiting, control) = (owner.clone(), awaiting.clone(), control.clone());
            let mut ticks = BTreeMap::<Tick, (Capability<Tick>, Vec<Partial>, u64)>::new();
            move |(input, frontier), output| {
                input.for_each(|time, partials| {
                    if let Some(capability) = time.retain_least(0) {
                        ticks
                            .entry(*capability.time())
                            .or_insert((capability, Vec::new(), 0))
                            .1
                            .append(partials);
                    }
                });
                let owner = &mut *owner.borrow_mut();
                let Some(mut oldest) = ticks.first_entry().filter(|_| !awaiting.get()) else {
                    return;
                };
                let (_, partials, bytes) = oldest.get_mut();
                for Partial { entries, .. } in partials.drain(..) {
                    *bytes += entries.len() as u64;
                    control.attempt(|| owner.shards.absorb(entries, &mut owner.scratch));
                }
                if !frontier.less_equal(oldest.key()) {
                    let (capability, _, bytes) = oldest.remove();
                    let ((ends, more), needs_all) = (owner.closable(), owner.selection.needs_all());
                    output.session(&capability).give(Offer { ends, more, needs_all, bytes });
                    awaiting.set(true);
                }
            }
        });

        let control = control.clone();
        let closed = verdicts.unary(Pipeline, "CloseWindows", |_, _| {
            move |input, output| {
                input.for_each(|time, verdicts| {
                    let mut owner = owner.borrow_mut();
                    let closed = verdicts.drain(..).filter_map(|Verdict { through, credit }| {
                        control.attempt(|| {
                            let (lines, selection) = (owner.close(through)?, owner.selection);
                            Ok(Closed {
                                lines,
                                selection,
                                piece: owner.shards.piece(through, credit)?,
                            })
                        })
                    });
                    output.session(&time).give_iterator(closed);
                    awaiting.set(false);
                    resume.iter().for_each(|absorb| absorb.activate());
                });
            }
        });
        (offers, closed)
    }
}

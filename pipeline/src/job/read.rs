//! The timely operator that reads a source and folds its chunks.
//!
//! Reading and folding are one operator so that a chunk is done with while it is still in cache.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::OutputBuilder;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;

use super::{Control, Fold, MissingName, Notes};
use crate::Tick;
use crate::source::{Feed, Place};
use crate::time::EventTime;
use crate::window::{Groups, Partial, split_by_owner};

/// More would slow each row down, by leaving the cache, for more than their export costs.
const HELD_GROUPS_MAX: usize = 1 << 14;

/// Starts a tick on a worker.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Order {
    /// As [`Notes::watermark`].
    pub watermark: EventTime,
    /// Whether rows set aside are kept, and not only counted.
    pub keep_rejects: bool,
    /// As [`Shares::is_trial`](crate::source::Shares::is_trial).
    pub is_trial: bool,
    /// Whether workers may keep their groups for a later tick, as nothing is stored or closed in this.
    pub may_hold: bool,
}

/// What one worker read in one tick.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// Its chunks.
    pub chunks: Vec<(Place, Notes)>,
    /// As [`Fold::missing_names`].
    pub missing: Vec<MissingName>,
}

/// Reads a source.
pub trait ReadSource<'scope> {
    /// At each order, folds what `feed` has. Gives the partial groups and one report.
    fn read<D: Feed, F: Fold<D::Chunk>>(
        self,
        feed: D,
        fold: F,
        control: &Control,
    ) -> (StreamVec<'scope, Tick, Partial>, StreamVec<'scope, Tick, Report>);
}

impl<'scope> ReadSource<'scope> for StreamVec<'scope, Tick, Order> {
    fn read<D: Feed, F: Fold<D::Chunk>>(
        self,
        mut feed: D,
        mut fold: F,
        control: &Control,
    ) -> (StreamVec<'scope, Tick, Partial>, StreamVec<'scope, Tick, Report>) {
        let (scope, control) = (self.scope(), control.clone());
        let (index, workers) = (scope.index(), scope.peers());
        let mut builder = OperatorBuilder::new("ReadSource".to_owned(), scope);
        let again = scope.activator_for(builder.operator_info().address);
        let mut input = builder.new_input(self, Pipeline);
        let (partials, partial_stream) = builder.new_output::<Vec<Partial>>();
        let (reports, report_stream) = builder.new_output::<Vec<Report>>();
        let (mut partials, mut reports) =
            (OutputBuilder::from(partials), OutputBuilder::from(reports));

        let (mut groups, mut chunks, mut orders) =
            (Groups::new(fold.saws()), Vec::new(), VecDeque::new());
        fold.seed(&mut groups);
        builder.build(|_| {
            move |_| {
                input.for_each(|time, batch| {
                    orders.extend(batch.pop().zip(time.retain_least(0).zip(time.retain_least(1))));
                });
                let Some((order, (for_partials, for_reports))) = orders.front() else { return };
                // One chunk at a time, so that the worker's other operators keep up.
                let done = control.attempt(|| {
                    let chunk = feed.next()?;
                    let done = chunk.is_none();
                    if order.is_trial {
                        return Ok(done);
                    } else if let Some((place, chunk)) = chunk {
                        let rejects = order.keep_rejects.then(Default::default);
                        let mut notes =
                            Notes { watermark: order.watermark, rejects, ..Notes::default() };
                        fold.fold(chunk, &mut groups, &mut notes)?;
                        chunks.push((place, notes));
                    }
                    if done || groups.is_full() {
                        let owned = match order.may_hold
                            && groups.len() < HELD_GROUPS_MAX
                            && !groups.is_full()
                        {
                            true => vec![Vec::new(); workers],
                            false => split_by_owner(&mut groups, workers)?,
                        };
                        let owned = owned.into_iter().enumerate();
                        let needed =
                            owned.filter(|(owner, entries)| *owner == index || !entries.is_empty());
                        let needed = needed.map(|(owner, entries)| Partial { owner, entries });
                        partials.activate().session(for_partials).give_iterator(needed);
                    }
                    Ok(done)
                });
                if done == Some(true) {
                    let report = Report {
                        chunks: std::mem::take(&mut chunks),
                        missing: fold.missing_names(),
                    };
                    reports.activate().session(for_reports).give(report);
                    orders.pop_front();
                }
                again.activate();
            }
        });
        (partial_stream, report_stream)
    }
}

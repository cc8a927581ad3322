//! The timely operator: carries records from a dataflow in source time to one in target time.
//!
//! A record waits until a binding has passed its position. The target frontier never passes a time
//! that a record may still get.

use std::cell::RefCell;
use std::rc::Rc;

use timely::container::CapacityContainerBuilder;
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::CapabilitySet;
use timely::dataflow::operators::generic::Operator;
use timely::progress::Timestamp;
use timely::scheduling::Activator;

use crate::{Bindings, ReclockError, Remap, Target};

/// One worker's crossing from source time `F` to a target time, for records `D`. Clones share it.
pub struct Bridge<F, D>(Rc<RefCell<Shared<F, D>>>);

struct Shared<F, D> {
    arrived: Vec<Vec<(F, D)>>,
    /// The records that have arrived or are waiting for a binding.
    held: usize,
    records_max: usize,
    /// The source's last frontier that was not empty.
    frontier: Vec<F>,
    /// Whether the source's frontier has become empty, and whether that was meant.
    exhausted: bool,
    finished: bool,
    reclocker: Option<Activator>,
    reader: Option<Activator>,
}

impl<F, D> Clone for Bridge<F, D> {
    fn clone(&self) -> Self {
        Bridge(self.0.clone())
    }
}

impl<F: Timestamp, D: 'static> Bridge<F, D> {
    /// A bridge with room for `records_max` records that have no time yet.
    pub fn new(records_max: usize) -> Self {
        let (arrived, held, exhausted, finished, reclocker, reader) = Default::default();
        let frontier = vec![F::minimum()];
        Bridge(Rc::new(RefCell::new(Shared {
            arrived,
            held,
            records_max,
            frontier,
            exhausted,
            finished,
            reclocker,
            reader,
        })))
    }

    /// How many more records the source may send. Timely has no flow control, so it must ask, and
    /// must move its frontier past what it has sent.
    pub fn room(&self) -> usize {
        let shared = self.0.borrow();
        shared.records_max.saturating_sub(shared.held)
    }

    /// Activates `reader` whenever there is more room.
    pub fn on_room(&self, reader: Activator) {
        self.0.borrow_mut().reader = Some(reader);
    }

    /// Says that the source ends for good when its frontier becomes empty. Every worker must.
    /// Without this, an empty frontier is a shutdown, which closes nothing.
    pub fn finish(&self) {
        let mut shared = self.0.borrow_mut();
        shared.finished = true;
        shared.reclocker.iter().for_each(Activator::activate);
    }

    /// The source's frontier, for [`Ticker::mint`](crate::Ticker::mint).
    pub fn source_upper(&self) -> Vec<F> {
        let shared = self.0.borrow();
        if shared.exhausted && shared.finished { Vec::new() } else { shared.frontier.clone() }
    }

    /// Takes in records with their positions, each at or beyond the time that it is sent at.
    pub fn collect(&self, records: StreamVec<'_, F, (F, D)>) {
        let bridge = self.clone();
        records.sink(Pipeline, "ReclockSource", move |(input, frontier)| {
            let shared = &mut *bridge.0.borrow_mut();
            input.for_each(|_, records| {
                shared.held += records.len();
                shared.arrived.push(std::mem::take(records));
            });
            shared.exhausted = frontier.is_empty();
            if !shared.exhausted {
                shared.frontier = frontier.frontier().to_vec();
            }
            shared.reclocker.iter().for_each(Activator::activate);
        });
    }

    /// The records, each at its target time. A record that comes behind the source's own frontier
    /// stops the stream, with the reason in the bindings' [`Health`](crate::Health).
    pub fn reclock<'scope, T: Target>(
        &self,
        bindings: Bindings<'scope, F, T>,
    ) -> StreamVec<'scope, T, D> {
        let (bridge, scope, Bindings { stream, health }) =
            (self.clone(), bindings.stream.scope(), bindings);
        stream.unary::<CapacityContainerBuilder<_>, _, _, _>(
            Pipeline,
            "Reclock",
            |capability, info| {
                bridge.0.borrow_mut().reclocker = Some(scope.activator_for(info.address));
                let (mut capabilities, mut remap) =
                    (CapabilitySet::from_elem(capability), Remap::<F, T>::default());
                let (mut unbound, mut stopped) = (Vec::<Vec<(F, D)>>::new(), Ok(()));
                move |input, output| {
                    let mut batches = Vec::new();
                    input.for_each(|_, news| {
                        for batch in news.drain(..) {
                            stopped = stopped.clone().and_then(|()| remap.apply(&batch));
                            // Only a new binding can give a waiting record its time.
                            if !batch.updates.is_empty() {
                                batches.append(&mut unbound);
                            }
                        }
                    });
                    batches.append(&mut bridge.0.borrow_mut().arrived);
                    let mut sent = 0;
                    for mut records in batches.into_iter().map(Vec::into_iter) {
                        let mut waiting = Vec::new();
                        while stopped.is_ok()
                            && let (time, len @ 1..) = remap.reclock_run(records.as_slice())
                        {
                            let run = records.by_ref().take(len);
                            match time.map(|time| capabilities.try_delayed(time).ok_or(time)) {
                                None => waiting.extend(run),
                                Some(Ok(capability)) => {
                                    output.session(&capability).give_container(
                                        &mut run.map(|(_, record)| record).collect(),
                                    );
                                    sent += len;
                                }
                                Some(Err(time)) => {
                                    stopped = Err(ReclockError::Invalid(format!(
                                        "a record for {time:?} came behind its source's frontier"
                                    )))
                                }
                            }
                        }
                        unbound.extend((!waiting.is_empty()).then_some(waiting));
                    }
                    if let Err(error) = &stopped {
                        return *health.0.borrow_mut() = Some(error.clone());
                    }
                    let mut frontier = remap.reclock_frontier(&bridge.source_upper());
                    frontier.extend(remap.upper().iter().filter(|_| !unbound.is_empty()).cloned());
                    capabilities.downgrade(frontier);
                    let shared = &mut *bridge.0.borrow_mut();
                    shared.held -= sent;
                    shared.reader.iter().filter(|_| sent > 0).for_each(Activator::activate);
                }
            },
        )
    }
}

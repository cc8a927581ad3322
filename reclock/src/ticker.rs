//! Mints on a schedule, inside a dataflow.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use differential_dataflow::{AsCollection, VecCollection};
use tidemill_core::Journal;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::operators::CapabilitySet;
use timely::dataflow::operators::generic::source;
use timely::dataflow::operators::vec::{Broadcast, Map};
use timely::dataflow::{Scope, StreamVec};
use timely::progress::Timestamp;

use crate::{ReclockBatch, ReclockError, ReclockOperator, RemapHandle, Target};

/// Gives a binding's time and the upper after it, from the upper before it.
type Clock<T> = Box<dyn FnMut(&[T]) -> (T, Vec<T>)>;

/// Decides when bindings are minted, and at which times.
pub struct Ticker<T> {
    interval: Duration,
    clock: Clock<T>,
    compact_every: Option<usize>,
}

/// The remap as a stream. Every worker gets every batch, in order, and the stream's frontier is
/// the remap's upper.
#[derive(Clone)]
pub struct Bindings<'scope, F: 'static, T: Timestamp> {
    /// The batches.
    pub stream: StreamVec<'scope, T, ReclockBatch<F, T>>,
    /// Why the last tick failed, on the first worker.
    pub health: Health,
}

/// Shows why a frontier is standing still.
#[derive(Clone, Debug, Default)]
pub struct Health(pub(crate) Rc<RefCell<Option<ReclockError>>>);

impl Health {
    /// The failure, unless things are well again.
    pub fn check(&self) -> Result<(), ReclockError> {
        self.0.borrow().clone().map_or(Ok(()), Err)
    }
}

impl Ticker<u64> {
    /// Ticks every `interval` at the next whole number.
    pub fn counting(interval: Duration) -> Ticker<u64> {
        Ticker::new(interval, |upper| (upper[0], vec![upper[0] + 1]))
    }

    /// Ticks every `interval` at the milliseconds since 1970, or later if the clock was set back.
    pub fn wall_clock(interval: Duration) -> Ticker<u64> {
        Ticker::new(interval, |upper| {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
            (now.max(upper[0]), vec![now.max(upper[0]) + 1])
        })
    }
}

impl<T: Target> Ticker<T> {
    /// Ticks every `interval`. Given the remap's upper, which is not empty, `clock` says at what
    /// time to bind and what the upper is to become.
    pub fn new(interval: Duration, clock: impl FnMut(&[T]) -> (T, Vec<T>) + 'static) -> Ticker<T> {
        Ticker { interval, clock: Box::new(clock), compact_every: None }
    }

    /// After every so many ticks, compacts the remap as far as its holds allow.
    pub fn compacting(self, ticks: usize) -> Ticker<T> {
        Ticker { compact_every: Some(ticks), ..self }
    }

    /// Mints up to the frontier that `source_upper` gives at each tick. Only the first worker
    /// opens the journal; other processes may mint into it too.
    ///
    /// A tick that fails holds the frontier and is tried again at the next. Nothing but
    /// an empty source frontier ends the stream: to shut down, drop the dataflow.
    pub fn mint<'scope, F: Timestamp, J: Journal + 'static>(
        mut self,
        scope: Scope<'scope, T>,
        open: impl FnOnce() -> Result<J, ReclockError>,
        mut source_upper: impl FnMut() -> Vec<F> + 'static,
    ) -> Result<Bindings<'scope, F, T>, ReclockError> {
        let opened = (scope.index() == 0).then(|| ReclockOperator::new(RemapHandle::new(open()?)));
        let (mut minter, mut so_far) = opened.transpose()?.unzip();
        let health = Health::default();
        let failure = health.0.clone();
        let stream =
            source::<_, CapacityContainerBuilder<_>, _, _>(scope, "Ticker", |capability, info| {
                let (again, mut capabilities) =
                    (scope.activator_for(info.address), CapabilitySet::from_elem(capability));
                // The source gets one interval to show what it has, which becomes the first snapshot.
                let (mut due, mut ticks) = (Instant::now() + self.interval, 0usize);
                move |output| {
                    let mut send = |batch: ReclockBatch<F, T>| {
                        let upper = batch.upper.clone();
                        output.session(&capabilities).give(batch);
                        capabilities.downgrade(upper);
                    };
                    so_far.take().into_iter().for_each(&mut send);
                    let Some(minter) =
                        minter.as_mut().filter(|minter| !minter.remap().upper().is_empty())
                    else {
                        return capabilities.downgrade::<T, _>([]);
                    };
                    if Instant::now() >= due {
                        (due, ticks) = (Instant::now() + self.interval, ticks + 1);
                        let (time, upper) = (self.clock)(minter.remap().upper());
                        let minted = minter
                            .mint(time.clone(), &upper, &source_upper())
                            .map(|(_, batch)| send(batch));
                        let compact =
                            self.compact_every.is_some_and(|every| ticks.is_multiple_of(every));
                        let compacted = minted.and_then(|()| {
                            if compact { minter.handle_mut().compact(&[time]) } else { Ok(()) }
                        });
                        *failure.borrow_mut() = compacted.err();
                    }
                    again.activate_after(due.saturating_duration_since(Instant::now()));
                }
            });
        Ok(Bindings { stream: stream.broadcast(), health })
    }
}

impl<'scope, F: Timestamp, T: Target> Bindings<'scope, F, T> {
    /// The remap as a differential collection: at each time, the antichain of source positions.
    pub fn collection(self) -> VecCollection<'scope, T, F, i64> {
        let once = self.stream.scope().index() == 0;
        self.stream
            .flat_map(move |batch| batch.updates.into_iter().filter(move |_| once))
            .as_collection()
    }
}

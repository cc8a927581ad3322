//! Hands arrivals to a listener, and says what may then be acknowledged.

use std::time::{Duration, Instant};

use crate::{Arrival, Delivery, Listener, MessageBatch, OnFailure, Position, RelayError};

/// How long a listener works before what it has done is committed and acknowledged.
const STINT: Duration = Duration::from_millis(5);
/// The most messages between two looks at the clock.
const STRIDE_MAX: u64 = 256;

#[derive(Default)]
pub(crate) struct Handover {
    on_failure: OnFailure,
    /// What is left to handle.
    batch: MessageBatch,
    /// How often its first message has failed.
    failures: u32,
}

/// What one step has done.
#[derive(Default)]
pub(crate) struct Step {
    /// The watermark that the listener has committed.
    pub(crate) committed: Option<Position>,
    /// How long to wait before the next step.
    pub(crate) pause: Option<Duration>,
    pub(crate) stop: Option<RelayError>,
}

impl Handover {
    pub(crate) fn new(on_failure: OnFailure) -> Handover {
        Handover { on_failure, ..Handover::default() }
    }

    /// Whether the next step needs an arrival.
    pub(crate) fn is_idle(&self) -> bool {
        self.batch.is_empty()
    }

    /// The message that has failed, and is to be tried again.
    pub(crate) fn stuck_at(&self) -> Option<Position> {
        (self.failures > 0).then(|| self.batch.position())
    }

    pub(crate) fn step(
        &mut self,
        arrival: Option<Arrival>,
        listener: &mut impl Listener,
        clock: impl FnMut() -> Instant,
    ) -> Step {
        let mut step = Step::default();
        let watermark = match arrival {
            Some(Arrival::Unreachable(_)) => None,
            Some(Arrival::Start(start)) => Some(start),
            Some(Arrival::Gap(gap)) => {
                *self = Handover::new(self.on_failure);
                let heard = listener.hear(Delivery::Gap(gap));
                step.stop = heard.err().map(|error| RelayError::Gap(gap, error));
                step.stop.is_none().then_some(gap.resumes_at)
            }
            Some(Arrival::Batch(batch)) => {
                self.batch = batch;
                self.work(listener, clock, &mut step)
            }
            None => self.work(listener, clock, &mut step),
        };
        match watermark.map(|watermark| listener.commit(watermark)) {
            Some(Err(error)) => step.stop = Some(RelayError::Watermark(error)),
            _ => step.committed = watermark,
        }
        step
    }

    /// Gives the new watermark, if it has moved.
    fn work(
        &mut self,
        listener: &mut impl Listener,
        mut clock: impl FnMut() -> Instant,
        step: &mut Step,
    ) -> Option<Position> {
        let (first, started, mut stride) = (self.batch.start, clock(), 1);
        let failure = loop {
            let handled = self.batch.drain(stride, |position, message| {
                listener.hear(Delivery::Message(position, message))
            });
            if handled.is_err() || self.batch.is_empty() || clock() - started >= STINT {
                break handled.err();
            }
            stride = STRIDE_MAX.min(2 * stride);
        };
        if self.batch.start > first {
            self.failures = 0;
        }
        if let Some(error) = failure {
            let position = self.batch.position();
            self.failures = self.failures.saturating_add(1);
            match self.on_failure {
                OnFailure::Stop => step.stop = Some(RelayError::Message(position, error)),
                OnFailure::SetAside { attempts, .. } if self.failures >= attempts => {
                    tracing::warn!("setting aside {position}: {error}");
                    self.failures = 0;
                    let heard = self.batch.drain(1, |position, message| {
                        listener.hear(Delivery::SetAside(position, message, &error))
                    });
                    step.stop = heard.err().map(|error| RelayError::Message(position, error));
                }
                OnFailure::Retry { pause } | OnFailure::SetAside { pause, .. } => {
                    tracing::warn!(
                        "the listener failed on {position}, and will try again: {error}"
                    );
                    step.pause = Some(pause);
                }
            }
        }
        (self.batch.start > first).then(|| self.batch.position())
    }
}

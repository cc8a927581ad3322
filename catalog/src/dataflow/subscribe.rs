//! The timely operator that brings a subscription into a dataflow. It parks when nothing comes.

use std::task::{Context, Poll};
use std::time::Duration;

use serde::de::DeserializeOwned;
use tidemill_core::wait::{deadline, promise, spawn_inline, timeout_at};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::operators::CapabilitySet;
use timely::dataflow::operators::generic::source;
use timely::dataflow::{ProbeHandle, Scope, StreamVec};
use timely::order::PartialOrder;
use timely::progress::Antichain;

use super::Workers;
use crate::{
    Coordinator, Event, RemoteTimestamp, Start, SubscribeOptions, Subscription, SubscriptionError,
};

/// How many rows may be ahead of a probe, and how soon it is looked at again.
const ROWS_AHEAD_MAX: usize = 1 << 18;
const PROBE_INTERVAL: Duration = Duration::from_millis(1);
/// How long a job that ends tries to get its last acknowledgements through.
const FAREWELL: Duration = Duration::from_secs(5);

type Streamed<'scope, T, D> = Result<StreamVec<'scope, T, D>, SubscriptionError>;

impl Coordinator {
    /// The topic `name` as a stream, which the first worker reads. Every worker must call this.
    pub fn subscribe_stream<'scope, T: RemoteTimestamp, D: DeserializeOwned + 'static>(
        &self,
        name: &str,
        options: impl Into<SubscribeOptions>,
        scope: Scope<'scope, T>,
    ) -> Streamed<'scope, T, D> {
        match scope.index() {
            0 => self.subscribe(name, options)?.into_stream(scope),
            _ => Ok(operator(self.clone(), None, scope, None)),
        }
    }
}

impl<T: RemoteTimestamp, D: DeserializeOwned + 'static> Subscription<T, D> {
    /// The subscription as a stream. Every worker must call this, each on its own. One that lacks the
    /// topic's history is refused, unless it was asked for [`from_now`](SubscribeOptions::from_now).
    ///
    /// The worker runs its other operators after each batch, and a batch is acknowledged then.
    pub fn into_stream<'scope>(self, scope: Scope<'scope, T>) -> Streamed<'scope, T, D> {
        self.stream(scope, None)
    }

    /// As [`into_stream`](Self::into_stream), but it pauses while it is far ahead of `probe`. Use it
    /// where other workers may be slower than this one: timely's channels have no bound.
    pub fn into_stream_behind<'scope>(
        self,
        scope: Scope<'scope, T>,
        probe: &ProbeHandle<T>,
    ) -> Streamed<'scope, T, D> {
        self.stream(scope, Some(probe.clone()))
    }

    fn stream<'scope>(
        self,
        scope: Scope<'scope, T>,
        probe: Option<ProbeHandle<T>>,
    ) -> Streamed<'scope, T, D> {
        if *self.start() != Start::Beginning && !self.from_now {
            let names = Vec::from_iter(self.topics().map(|topic| topic.name));
            return Err(SubscriptionError::MissingHistory(names.join(", ")));
        }
        Ok(operator(self.coordinator().clone(), Some(self), scope, probe))
    }
}

fn operator<'scope, T: RemoteTimestamp, D: DeserializeOwned + 'static>(
    coordinator: Coordinator,
    mut subscription: Option<Subscription<T, D>>,
    scope: Scope<'scope, T>,
    probe: Option<ProbeHandle<T>>,
) -> StreamVec<'scope, T, D> {
    source::<_, CapacityContainerBuilder<Vec<D>>, _, _>(scope, "Subscribe", |capability, info| {
        let waker =
            coordinator.0.workers.enrol(scope.worker().sync_activator_for(info.address.to_vec()));
        let (again, mut capabilities) =
            (scope.activator_for(info.address), CapabilitySet::from_elem(capability));
        // A frontier that the probe has yet to reach, and the rows given since.
        let (mut mark, mut rows_ahead) = (Antichain::from_elem(T::minimum()), 0);
        move |output| {
            let workers = &coordinator.0.workers;
            workers.check_job();
            let Some(open) = &mut subscription else { return capabilities.downgrade(None::<T>) };
            capabilities.downgrade(open.frontier().iter());
            let has_reached = |probe: &ProbeHandle<T>| {
                probe.with_frontier(|at| PartialOrder::less_equal(&mark.borrow(), &at))
            };
            if probe.as_ref().is_none_or(has_reached) {
                (mark, rows_ahead) = (open.frontier().clone(), 0);
            } else if rows_ahead > ROWS_AHEAD_MAX {
                return again.activate_after(PROBE_INTERVAL);
            }
            workers.check(open.acknowledge(&open.bookmark()));
            let Poll::Ready(event) = open.poll_receive(&mut Context::from_waker(&waker)) else {
                return;
            };
            match workers.check(event) {
                Some(Event::Batch(batch)) => {
                    rows_ahead += batch.len();
                    output
                        .session(&capabilities.delayed(&batch.time))
                        .give_container(&mut workers.check(batch.rows()));
                }
                Some(Event::Unreachable { topic, why }) => {
                    tracing::warn!("waiting for the topic {topic:?}: {why}")
                }
                Some(Event::Progress) => {}
                None => subscription.take().into_iter().for_each(|ended| close(workers, ended)),
            }
            again.activate();
        }
    })
}

fn close<T: RemoteTimestamp, D: 'static>(workers: &Workers, subscription: Subscription<T, D>) {
    let (closed, closing) = promise();
    workers.0.lock().draining.push(closing);
    spawn_inline(async move {
        timeout_at(subscription.close_async(), deadline(FAREWELL)).await;
        closed.keep(Ok(()));
    });
}

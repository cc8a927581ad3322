//! The timely operator that publishes a stream.
//!
//! It blocks its worker while the topic is full, so nothing piles up inside the dataflow and the
//! worker's input waits too.

use std::sync::Arc;

use serde::Serialize;
use serde_bytes::ByteBuf;
use tidemill_core::wait::{promise, spawn_inline};
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Exchange;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::generic::{Operator, OutputBuilder};
use timely::progress::Antichain;

use super::Workers;
use crate::coordinator::finish;
use crate::topic::Topic;
use crate::{Coordinator, Payload, PublicationError, PublishOptions, Publisher, RemoteTimestamp};

/// How the workers' parts of a stream become topics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partition {
    /// One topic for all. In a job of several processes, the first worker sends all of it.
    Merge,
    /// `name.0`, `name.1` and so on, for [`subscribe_group`](Coordinator::subscribe_group).
    PerWorker,
}

impl Coordinator {
    /// Publishes `stream` and passes it through. Every worker must call this, on the same
    /// `Coordinator`. When the stream ends, so does the topic.
    pub fn publish<'scope, T: RemoteTimestamp, D: Payload + Serialize + 'static>(
        &self,
        name: &str,
        stream: StreamVec<'scope, T, D>,
        partition: Partition,
    ) -> Result<StreamVec<'scope, T, D>, PublicationError> {
        self.publish_with(name, stream, partition, PublishOptions::default())
    }

    /// As [`publish`](Self::publish). A durable topic is only suspended when its stream ends, unless
    /// [`finish_topic`](Self::finish_topic) was called.
    pub fn publish_with<'scope, T: RemoteTimestamp, D: Payload + Serialize + 'static>(
        &self,
        name: &str,
        stream: StreamVec<'scope, T, D>,
        partition: Partition,
        options: PublishOptions,
    ) -> Result<StreamVec<'scope, T, D>, PublicationError> {
        let (scope, name) = (stream.scope(), name.to_owned());
        let open = |name: &str| {
            let topic = finish(Topic::<T>::open::<D>(self, name, options))?;
            self.0.workers.0.lock().resumed.insert(name.to_owned(), Box::new(topic.frontier()));
            Ok::<_, PublicationError>(Arc::new(topic))
        };
        let (is_first, is_team) = (scope.index() == 0, self.0.options.seat.is_some());
        let (topic, advances) = match partition {
            Partition::PerWorker => (open(&format!("{name}.{}", scope.index()))?, true),
            Partition::Merge if is_team => {
                let (stream, rows) = self.encode_rows(stream);
                let topic = is_first.then(|| open(&name)).transpose()?;
                let send =
                    |it: &mut Publisher<T, D>, time: &T, row: &ByteBuf| it.send_encoded(time, row);
                self.feed(name, rows.exchange(|_| 0), topic, is_first, send);
                return Ok(stream);
            }
            Partition::Merge => {
                let id = scope.worker().new_identifier();
                (self.0.workers.share(id, scope.peers(), || open(&name))?, is_first)
            }
        };
        Ok(self.feed(name, stream, Some(topic), advances, Publisher::send))
    }

    /// Passes `stream` through, and gives its rows as bytes too, which can go to another process.
    fn encode_rows<'scope, T: RemoteTimestamp, D: Serialize + 'static>(
        &self,
        stream: StreamVec<'scope, T, D>,
    ) -> (StreamVec<'scope, T, D>, StreamVec<'scope, T, ByteBuf>) {
        let mut builder = OperatorBuilder::new("EncodeRows".to_owned(), stream.scope());
        let (coordinator, mut input) = (self.clone(), builder.new_input(stream, Pipeline));
        let (passed, passed_stream) = builder.new_output::<Vec<D>>();
        let (encoded, encoded_stream) = builder.new_output::<Vec<ByteBuf>>();
        let (mut passed, mut encoded) = (OutputBuilder::from(passed), OutputBuilder::from(encoded));
        let encode = move |row: &D| {
            let bytes = postcard::to_vec(row).map(ByteBuf::from);
            let refusal = |why| PublicationError::Refused(format!("a row cannot be sent: {why}"));
            coordinator.0.workers.check(bytes.map_err(refusal))
        };
        builder.build(|_| {
            move |_| {
                input.for_each(|stamp, rows: &mut Vec<D>| {
                    encoded.activate().session(&stamp).give_iterator(rows.iter().map(&encode));
                    passed.activate().session(&stamp).give_container(rows);
                });
            }
        });
        (passed_stream, encoded_stream)
    }

    /// Sends each row of `stream` to `topic`, and passes it through. One worker `advances` a topic.
    fn feed<'scope, T: RemoteTimestamp, D: 'static, R: 'static>(
        &self,
        name: String,
        stream: StreamVec<'scope, T, R>,
        topic: Option<Arc<Topic<T>>>,
        advances: bool,
        send: impl Fn(&mut Publisher<T, D>, &T, &R) -> Result<(), PublicationError> + 'static,
    ) -> StreamVec<'scope, T, R> {
        let (scope, coordinator) = (stream.scope(), self.clone());
        let mut publisher = topic.map(Publisher::on);
        stream.unary_frontier(Pipeline, "Publish", |_, info| {
            self.0.workers.enrol(scope.worker().sync_activator_for(info.address.to_vec()));
            move |(input, frontier), output| {
                let workers = &coordinator.0.workers;
                workers.check_job();
                let Some(open) = &mut publisher else { return };
                input.for_each(|stamp, rows: &mut Vec<R>| {
                    let time = stamp.stamp().as_singleton();
                    let timeless =
                        || PublicationError::Refused("a record has no single time".to_owned());
                    let time = workers.check(time.ok_or_else(timeless));
                    rows.iter().for_each(|row| persist(workers, &name, || send(open, time, row)));
                    output.session(&stamp).give_container(rows);
                });
                // The frontier passes a time only after every worker has been through here with it.
                persist(workers, &name, || open.flush());
                if frontier.is_empty() {
                    let topic = publisher.take().filter(|_| advances).map(|it| it.topic);
                    topic.into_iter().for_each(|topic| end(workers, &name, topic));
                } else if advances {
                    persist(workers, &name, || open.advance(frontier.frontier().to_owned()));
                }
            }
        })
    }

    /// Where a topic that this job has published stood when it was opened: the input to replay is at
    /// these times and later.
    pub fn resumed_frontier<T: RemoteTimestamp>(&self, topic: &str) -> Option<Antichain<T>> {
        self.0.workers.0.lock().resumed.get(topic)?.downcast_ref().cloned()
    }

    /// Has the durable topic `name` end for good when its stream does.
    pub fn finish_topic(&self, name: &str) {
        self.0.workers.0.lock().finishing.insert(name.to_owned());
    }

    /// Has the topic `name` be suspended when its stream ends, for a job that means to come back.
    pub fn suspend_topic(&self, name: &str) {
        self.0.workers.0.lock().suspending.insert(name.to_owned());
    }
}

#[inline]
fn persist(
    workers: &Workers,
    name: &str,
    mut attempt: impl FnMut() -> Result<(), PublicationError>,
) {
    while let Err(error) = attempt() {
        match error {
            PublicationError::Full(_) => tracing::warn!("waiting for room in {name:?}: {error}"),
            error => workers.check(Err(error)),
        }
        workers.check_job();
    }
}

/// The drain does not hold up the worker, which may be a subscriber itself.
fn end<T: RemoteTimestamp>(workers: &Workers, name: &str, topic: Arc<Topic<T>>) {
    let ((drained, draining), mut state) = (promise(), workers.0.lock());
    let for_good = match topic.is_durable() {
        true => state.finishing.contains(name),
        false => !state.suspending.contains(name),
    };
    state.draining.push(draining);
    drop(state);
    spawn_inline(async move {
        let outcome = topic.end(for_good, topic.options.drain_max).await;
        drop(topic);
        drained.keep(outcome);
    });
}

//! Topics as a [`Source`]. Each is a partition, whose offset counts the bytes of its rows as JSON.

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;
use tidemill_catalog::{
    AnyTime, Bookmark, Coordinator, Event, Json, SubscribeOptions, Subscription, SubscriptionError,
    TopicStatus,
};
use tidemill_core::wait::{block_on, deadline};

use super::Windows;
use super::absent::Absent;
use crate::JobError;
use crate::commit::Location;
use crate::format::{Chunk, Layout};
use crate::job::Control;
use crate::source::{
    Checkpoint, Feed, Mode, OnCommit, PartitionStatus, Phase, Place, Position, Progress, Saved,
    Shares, Source, Timing,
};
use crate::time::{self, Clock, ClockRun, EventTime};

const CHUNK_BYTES: usize = 256 << 10;
/// How often a job that waits shows its status.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// How long a job that ends tries to get its last acknowledgement through.
const FAREWELL: Duration = Duration::from_secs(5);

type Lines = Subscription<AnyTime, Json>;
type Boxed<T> = Pin<Box<dyn Future<Output = Result<T, SubscriptionError>> + Send>>;
type Subscribing = Boxed<Lines>;
/// A chunk on its way to another process: its place, topic, line and bytes.
type Dealt<'a> = (Place, &'a str, u64, &'a Bytes);

/// What a job's state holds of one topic. **This is a stored format.**
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TopicState {
    /// Its name.
    pub name: String,
    /// What its publisher knows the job by.
    pub reader: Option<String>,
    /// How many rows were read.
    pub rows: u64,
    /// Whether it has ended.
    pub has_ended: bool,
    position: Option<tidemill_catalog::Position>,
    clock: Clock,
}

impl TopicState {
    /// Reads a partition of a job that reads topics.
    pub fn of(saved: &Saved) -> Result<TopicState, JobError> {
        Ok(postcard::from_bytes(&saved.state)?)
    }
}

#[derive(Default)]
struct Partition {
    state: TopicState,
    offset: u64,
    is_changed: bool,
    /// Rows that have yet to fill a chunk, and how many.
    lines: (Vec<u8>, u64),
    windows: Option<Windows>,
}

/// Reads topics of any type, as rows of JSON. It waits for them, and ends when they all have.
pub struct TopicSource {
    coordinator: Coordinator,
    names: Vec<String>,
    timing: Timing,
    /// The column that is the job's time, if one is.
    time_column: Option<String>,
    reader: Option<String>,
    partitions: BTreeMap<u64, Partition>,
    subscribing: Option<Subscribing>,
    absent: Absent,
    /// An earlier run may have read a topic to its end, and died before it could say so.
    farewells: Vec<Boxed<()>>,
    subscription: Arc<Mutex<Option<Lines>>>,
    chunks: Arc<Mutex<VecDeque<(Place, Chunk)>>>,
    waker: Waker,
    has_backlog: bool,
    /// The topics that the last notice has named as absent.
    said_absent: Vec<String>,
    last_row: Instant,
    notices: Vec<String>,
}

/// One worker's access to a [`TopicSource`].
pub struct TopicFeed(Arc<Mutex<VecDeque<(Place, Chunk)>>>);

impl Feed for TopicFeed {
    type Chunk = Chunk;

    fn next(&mut self) -> Result<Option<(Place, Chunk)>, JobError> {
        Ok(self.0.lock().pop_front())
    }
}

impl TopicSource {
    /// A source of the topics in `names`. A job with a `state` is known by that, starts at the oldest
    /// result that is kept, and is waited for. Any other only watches.
    ///
    /// If `time_column` is a bound of a publisher's windows, its frontier closes this job's windows.
    pub fn new(
        coordinator: &Coordinator,
        names: &[String],
        time_column: Option<&str>,
        state: Option<&Location>,
        timing: Timing,
    ) -> TopicSource {
        let (partitions, subscribing, subscription, chunks, notices) = Default::default();
        TopicSource {
            coordinator: coordinator.clone(),
            names: names.to_vec(),
            timing,
            time_column: time_column.map(Into::into),
            reader: state.map(Location::identity),
            partitions,
            subscribing,
            farewells: Vec::new(),
            subscription,
            chunks,
            waker: Waker::noop().clone(),
            has_backlog: false,
            said_absent: Vec::new(),
            absent: Absent::new(names),
            last_row: Instant::now(),
            notices,
        }
    }

    fn subscribe(&self, states: &[&TopicState]) -> Subscribing {
        let bookmark = Bookmark(
            states.iter().filter_map(|it| Some((it.name.clone(), it.position?))).collect(),
        );
        let names = Vec::from_iter(states.iter().map(|it| it.name.clone()));
        let mut options = SubscribeOptions::new(true).each_alone();
        if let Some(reader) = &self.reader {
            options = options.named(reader).resuming(bookmark);
        }
        let coordinator = self.coordinator.clone();
        Box::pin(async move { coordinator.subscribe_json_async(&names, options).await })
    }

    fn partition(&mut self, topic: &str) -> (u64, &mut Partition) {
        let found =
            self.partitions.iter().find(|(_, it)| it.state.name == topic).map(|(id, _)| *id);
        let id = found.unwrap_or(self.partitions.len() as u64);
        let partition = self.partitions.entry(id).or_default();
        if found.is_none() {
            topic.clone_into(&mut partition.state.name);
        }
        (id, partition)
    }

    fn adopt(&mut self, subscription: &Lines) {
        for TopicStatus { name, about, is_from_beginning, .. } in subscription.topics() {
            let (_, partition) = self.partition(name);
            partition.windows = serde_json::from_str(about).ok();
            if partition.state.position.is_none() && !is_from_beginning {
                self.notices.push(format!(
                    "the topic {name:?} began before this job, which lacks its first rows"
                ));
            }
        }
    }

    fn cut_chunk(&mut self, topic: &str) {
        let (partition, Partition { state, offset, lines, .. }) = self.partition(topic);
        let (bytes, rows) = std::mem::take(lines);
        if rows > 0 {
            let chunk = (
                Place { partition, offset: *offset },
                Chunk::new(topic, state.rows + 1, Layout::Json, &bytes),
            );
            (*offset, state.rows) = (*offset + bytes.len() as u64, state.rows + rows);
            self.chunks.lock().push_back(chunk);
        }
    }

    /// No row of `topic` will come with an earlier time.
    fn watermark(&self, topic: &TopicStatus<'_, AnyTime>) -> EventTime {
        let Some(AnyTime(frontier)) = topic.frontier.first() else { return EventTime::MAX };
        let Some(partition) = self.partitions.values().find(|it| it.state.name == topic.name)
        else {
            return EventTime::MIN;
        };
        let exact = || {
            partition.windows.as_ref()?.least(self.time_column.as_ref()?, *frontier.first()? as i64)
        };
        let by_clock = || {
            let (Timing { mode, disorder, flush_after, .. }, clock) =
                (self.timing, partition.state.clock);
            let (is_live, is_idle) = (mode != Mode::ToEnd, topic.is_caught_up && !self.has_backlog);
            let silence = Some(self.last_row.elapsed())
                .filter(|&it| is_live && is_idle && flush_after.is_some_and(|after| it >= after));
            let now = match silence {
                Some(silence) if !topic.is_unreachable => {
                    clock.now().or(clock.last_row())?.saturating_add(time::micros(silence))
                }
                _ => clock.now().filter(|_| disorder.is_some() || (is_live && is_idle))?,
            };
            let watermark = now.saturating_sub(time::micros(self.timing.lag()));
            Some(if is_live { watermark.min(time::now()) } else { watermark })
        };
        exact().or_else(by_clock).unwrap_or(EventTime::MIN)
    }
}

impl Source for TopicSource {
    type Feed = TopicFeed;

    fn feed(&self) -> TopicFeed {
        TopicFeed(self.chunks.clone())
    }

    fn start(&mut self, saved: Option<Vec<Saved>>, control: &Control) -> Result<(), JobError> {
        for saved in saved.iter().flatten() {
            let partition = Partition {
                state: TopicState::of(saved)?,
                offset: saved.offset,
                ..Partition::default()
            };
            self.reader = partition.state.reader.clone();
            self.partitions.insert(saved.partition, partition);
        }
        for name in self.names.clone() {
            let reader = self.reader.clone();
            let (_, partition) = self.partition(&name);
            (partition.state.reader, partition.is_changed) =
                (reader, partition.state.position.is_none());
        }
        let states =
            self.partitions.values().map(|it| &it.state).filter(|it| self.names.contains(&it.name));
        let (ended, open): (Vec<_>, Vec<_>) = states.partition(|state| state.has_ended);
        let farewell = |state| {
            let subscribing = self.subscribe(&[state]);
            Box::pin(async { subscribing.await?.close_async().await }) as Boxed<()>
        };
        let absent = Absent::new(&Vec::from_iter(open.iter().map(|it| it.name.clone())));
        (self.farewells, self.subscribing) =
            (ended.into_iter().map(farewell).collect(), Some(self.subscribe(&open)));
        (self.absent, self.waker) = (absent, super::waker(control));
        Ok(())
    }

    fn admit(&mut self, bytes_max: u64) -> Result<bool, JobError> {
        let (waker, shared) = (self.waker.clone(), self.subscription.clone());
        let (context, mut subscription) = (&mut Context::from_waker(&waker), shared.lock());
        self.farewells.retain_mut(|farewell| farewell.as_mut().poll(context).is_pending());
        if let Some(Poll::Ready(joined)) =
            self.subscribing.as_mut().map(|it| it.as_mut().poll(context))
        {
            self.subscribing = None;
            self.adopt(subscription.insert(joined?));
        }
        let Some(subscription) = &mut *subscription else {
            self.absent.look(&self.coordinator, context);
            return Ok(false);
        };
        let mut bytes = 0;
        while bytes < bytes_max
            && let Poll::Ready(Some(event)) = subscription.poll_receive(context)?
        {
            match event {
                Event::Batch(batch) => {
                    let (_, Partition { lines, .. }) = self.partition(&batch.topic);
                    lines.0.extend_from_slice(batch.lines());
                    (lines.1, bytes) =
                        (lines.1 + batch.len() as u64, bytes + batch.lines().len() as u64);
                    if lines.0.len() >= CHUNK_BYTES / 2 {
                        self.cut_chunk(&batch.topic);
                    }
                }
                Event::Unreachable { topic, why } => self
                    .notices
                    .push(format!("waiting for the topic {topic:?}, and trying again: {why}")),
                Event::Progress => {}
            }
        }
        let Bookmark(positions) = subscription.bookmark();
        for TopicStatus { name, frontier, .. } in subscription.topics() {
            self.cut_chunk(name);
            let (_, Partition { state, is_changed, .. }) = self.partition(name);
            let now = (positions.get(name).copied(), frontier.is_empty());
            *is_changed |= now != (state.position, state.has_ended);
            (state.position, state.has_ended) = now;
        }
        self.has_backlog = bytes >= bytes_max;
        if bytes > 0 {
            self.last_row = Instant::now();
        }
        Ok(bytes > 0)
    }

    fn settle(&mut self, clocks: &[(Place, ClockRun)]) -> Result<(), JobError> {
        for (place, run) in clocks {
            self.partitions.entry(place.partition).and_modify(|it| it.state.clock.advance(run));
        }
        Ok(())
    }

    fn progress(&mut self) -> Progress {
        let subscription = self.subscription.lock();
        let topics = Vec::from_iter(subscription.iter().flat_map(Lines::topics));
        let rank = |it: &&TopicStatus<'_, AnyTime>| (self.watermark(it), !it.is_unreachable);
        let slowest = topics.iter().min_by_key(rank).map(|it| (self.watermark(it), it.name));
        let phase = match &*subscription {
            Some(all) if all.frontier().is_empty() => Phase::Ended,
            Some(_)
                if self.timing.mode == Mode::CatchUp && topics.iter().all(|it| it.is_caught_up) =>
            {
                Phase::CaughtUp
            }
            _ if self.has_backlog => Phase::Reading,
            _ => Phase::Waiting(LOOK_INTERVAL),
        };
        let is_timed = self.partitions.values().any(|partition| partition.windows.is_some());
        if subscription.is_none()
            && self.last_row.elapsed() > 2 * LOOK_INTERVAL
            && self.said_absent != self.absent.names()
            && !self.absent.names().is_empty()
        {
            self.said_absent = self.absent.names().to_vec();
            self.notices.push(format!("waiting for the topic {}", self.said_absent.join(", ")));
        }
        Progress {
            phase,
            live: self.timing.mode != Mode::ToEnd,
            watermark: slowest.map_or(EventTime::MIN, |(watermark, _)| watermark),
            lag: if is_timed { Duration::ZERO } else { self.timing.lag() },
            holder: Some(format!(
                "the topic {}",
                slowest.map_or(self.absent.names().join(", "), |(_, name)| name.to_owned())
            )),
            pending: None,
            bytes_read: self.partitions.values().map(|partition| partition.offset).sum(),
            bytes_total: None,
            changed: self.partitions.values().any(|partition| partition.is_changed),
            notices: std::mem::take(&mut self.notices),
        }
    }

    fn checkpoint(&mut self) -> Result<Checkpoint, JobError> {
        let known = self.partitions.iter().map(|(&id, it)| Position::single(id, it.offset));
        let frontier = known.chain([Position::range(self.partitions.len() as u64.., 0)]).collect();
        let mut changes = Vec::new();
        for (&id, partition) in &mut self.partitions {
            if std::mem::take(&mut partition.is_changed) {
                changes.push((id, Some(postcard::to_vec(&partition.state)?)));
            }
        }
        let (shared, bookmark) =
            (self.subscription.clone(), self.subscription.lock().as_ref().map(Lines::bookmark));
        let acknowledge = move || match (&mut *shared.lock(), &bookmark) {
            (Some(subscription), Some(bookmark)) => Ok(subscription.acknowledge(bookmark)?),
            _ => Ok(()),
        };
        Ok(Checkpoint { frontier, changes, on_commit: Some(OnCommit::new(acknowledge)) })
    }

    fn partitions(&self) -> Vec<PartitionStatus> {
        let subscription = self.subscription.lock();
        let topics = Vec::from_iter(subscription.iter().flat_map(Lines::topics));
        let status = |Partition { state, offset, .. }: &Partition| {
            let topic = topics.iter().find(|topic| topic.name == state.name);
            let watermark =
                topic.map(|topic| self.watermark(topic)).filter(|it| time::RANGE.contains(it));
            PartitionStatus {
                name: state.name.clone(),
                bytes_read: *offset,
                bytes_total: state.has_ended.then_some(*offset),
                clock: watermark.or(state.clock.now()),
                is_down: topic.map_or(self.absent.names().contains(&state.name), |topic| {
                    topic.is_unreachable
                }),
            }
        };
        self.partitions
            .values()
            .filter(|it| self.names.contains(&it.state.name))
            .map(status)
            .collect()
    }

    /// Chunks are dealt out in turn, bytes and all.
    fn divide(&mut self, processes: usize) -> Result<Shares, JobError> {
        let (mut own, mut dealt) = (self.chunks.lock(), BTreeMap::<usize, Vec<_>>::new());
        for (index, chunk) in std::mem::take(&mut *own).into_iter().enumerate() {
            match index % processes {
                0 => own.push_back(chunk),
                process => dealt.entry(process).or_default().push(chunk),
            }
        }
        let mut shares = BTreeMap::new();
        for (process, chunks) in &dealt {
            let chunks = chunks
                .iter()
                .map(|(place, it)| (*place, &*it.file, it.line, Bytes::new(it.bytes())));
            shares.insert(*process, postcard::to_vec(&Vec::<Dealt<'_>>::from_iter(chunks))?);
        }
        Ok(Shares { shares, is_trial: false })
    }

    fn accept(&mut self, share: &[u8]) -> Result<(), JobError> {
        let chunk = |(place, topic, line, bytes): Dealt<'_>| {
            (place, Chunk::new(topic, line, Layout::Json, bytes))
        };
        self.chunks.lock().extend(postcard::from_bytes::<Vec<_>>(share)?.into_iter().map(chunk));
        Ok(())
    }

    fn finish(&mut self) -> Vec<String> {
        let closed = self.subscription.lock().take().map_or(Ok(()), |it| it.close(FAREWELL));
        let until = deadline(FAREWELL / 2);
        self.farewells.retain_mut(|farewell| block_on(farewell, until).is_none());
        let unsaid = "if a publisher still waits for this job, run this again while it is up";
        Vec::from_iter((closed.is_err() || !self.farewells.is_empty()).then(|| unsaid.to_owned()))
    }
}

//! Publishes a job's results.

use std::time::{Duration, Instant};

use tidemill_catalog::{
    Coordinator, Json, PublicationError, PublishOptions, Publisher, Subscriber,
};
use tidemill_core::wait::{deadline, timeout_at};
use timely::progress::Antichain;

use crate::commit::Location;
use crate::job::Control;
use crate::sink::{Mark, Sink, Written};
use crate::time::EventTime;
use crate::{JobError, Query};

/// How soon a job that waits for room notices that it was stopped.
const PATIENCE: Duration = Duration::from_millis(200);
/// How long a watcher may hold up a job that has a state, without reading anything.
const WATCHER_PATIENCE: Duration = Duration::from_secs(5);

/// A [`Sink`] that is a topic of JSON lines, timed by `i64`. A windowed query's rows are at their
/// window's end, in microseconds, and its frontier is just past the watermark.
pub struct TopicSink {
    name: String,
    publisher: Publisher<i64, Json>,
    is_windowed: bool,
    is_durable: bool,
    is_synced: bool,
    control: Control,
}

impl TopicSink {
    /// Makes the topic `name` for `query`'s results.
    ///
    /// With a `state`, it keeps each result until so many `readers` with states of their own, and any
    /// others that it has met, have acknowledged it, and pauses at `retain_bytes`. Without, this waits
    /// for so many subscribers of any kind.
    pub fn new(
        coordinator: &Coordinator,
        name: &str,
        query: &Query,
        state: Option<&Location>,
        (readers, retain_bytes): (usize, u64),
        control: &Control,
    ) -> Result<TopicSink, JobError> {
        let mut options = match state.cloned() {
            Some(state) => PublishOptions::durable(move |_| state.topic_journal()),
            None => PublishOptions::default(),
        };
        let windows = query.published_windows();
        options.about = windows.iter().map(|it| serde_json::json!(it).to_string()).collect();
        (options.readers, options.retain_bytes) = (state.map_or(0, |_| readers), retain_bytes);
        options.patience = PATIENCE;
        let publisher = coordinator.publisher(name, options)?;
        if state.is_none() {
            let waiting = || format!("waiting for {readers} subscriber(s) of {name:?}");
            control.wait_for(publisher.wait_for_subscribers_async(readers), waiting)?;
        }
        let (is_windowed, is_durable, control) =
            (windows.is_some(), state.is_some(), control.clone());
        Ok(TopicSink {
            name: name.to_owned(),
            publisher,
            is_windowed,
            is_durable,
            is_synced: true,
            control,
        })
    }

    /// Makes `attempt` until the topic has room for it.
    fn persist(
        &mut self,
        mut attempt: impl FnMut(&mut Publisher<i64, Json>) -> Result<(), PublicationError>,
    ) -> Result<(), JobError> {
        let mut watchers = None;
        for waits in 1.. {
            let Err(error) = attempt(&mut self.publisher) else { break };
            let PublicationError::Full(reader) = &error else { return Err(error.into()) };
            let paused =
                format!("paused: the topic {:?} is full, and waits for {reader}", self.name);
            if self.control.is_ending() {
                return Err(JobError::Stopped(paused));
            } else if waits == 5 {
                self.control.notify(&paused);
            }
            self.shed_watchers(&mut watchers)?;
        }
        Ok(())
    }

    /// Cuts off the watchers that have not moved since they were `seen`, if that is long ago.
    fn shed_watchers(&self, seen: &mut Option<(Instant, Vec<Subscriber>)>) -> Result<(), JobError> {
        let mut behind = self.publisher.subscribers();
        behind.retain(|it| self.is_durable && !it.is_named && it.lag > 0);
        if let Some((_, before)) = seen.take_if(|(since, _)| since.elapsed() > WATCHER_PATIENCE) {
            for stalled in behind.iter().filter(|watcher| before.contains(watcher)) {
                self.publisher.cut_off(&stalled.reader)?;
            }
        }
        seen.get_or_insert((Instant::now(), behind));
        Ok(())
    }
}

impl Sink for TopicSink {
    fn wants_marks(&self) -> bool {
        true
    }

    fn continues(&mut self, written: &Written, pending: u64) -> Result<bool, JobError> {
        let is_fresh = self.publisher.frontier().less_equal(&i64::MIN);
        if self.is_durable && if is_fresh { written.len > 0 } else { written.len + pending == 0 } {
            return Err(JobError::ForeignOutput(format!(
                "the journal of the topic {:?}",
                self.name
            )));
        }
        Ok(true)
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<(), JobError> {
        // Without windows, the offset is a time that a replay gives again.
        let (mut time, mut next) = (offset as i64, Some(offset as i64 + bytes.len() as i64));
        self.is_synced = false;
        for line in memchr::memchr_iter(b'\n', bytes)
            .scan(0, |start, end| Some(&bytes[std::mem::replace(start, end + 1)..end]))
        {
            match Mark::read(line) {
                None => self.persist(|publisher| publisher.send_line(&time, line))?,
                Some(Mark::Closed(EventTime::MAX)) => next = None,
                Some(Mark::Closed(closed)) if self.is_windowed => next = Some(closed + 1),
                Some(Mark::Window(end)) if self.is_windowed => time = end,
                Some(_) => {}
            }
        }
        self.persist(|publisher| publisher.advance(Antichain::from_iter(next)))
    }

    fn sync(&mut self) -> Result<(), JobError> {
        Ok(if std::mem::replace(&mut self.is_synced, true) {
            Ok(())
        } else {
            self.publisher.sync()
        }?)
    }

    fn finish(&mut self) -> Result<(), JobError> {
        self.sync()?;
        let has_ended = self.publisher.frontier().is_empty();
        if has_ended || !self.control.is_ending() {
            let waiting = || {
                format!(
                    "waiting for {} to read the rest of {:?}",
                    self.publisher.behind().join(", "),
                    self.name
                )
            };
            let drained = async {
                let mut watchers = None;
                loop {
                    match timeout_at(self.publisher.drained_async(), deadline(PATIENCE)).await {
                        Some(drained) => return Ok::<_, JobError>(drained?),
                        None => self.shed_watchers(&mut watchers)?,
                    }
                }
            };
            self.control.wait_for(drained, waiting)??;
        }
        Ok(if has_ended { self.publisher.finish(Duration::MAX) } else { Ok(()) }?)
    }
}

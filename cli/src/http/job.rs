//! A job's page: what its observer and its output have last said.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tidemill_catalog::Member;
use tidemill_pipeline::job::{Event, Status, Tally};
use tidemill_pipeline::sink::{Mark, Sink, Written};
use tidemill_pipeline::source::{PartitionStatus, Phase};
use tidemill_pipeline::time::{self, EventTime};
use tidemill_pipeline::{JobError, Query};

use super::{Metrics, Subject};
use crate::{explain, progress};

/// Ten minutes of them.
const SAMPLES_MAX: usize = 600;
const SOURCES_MAX: usize = 100;
const LINES_MAX: usize = 12;
const LINE_BYTES_MAX: usize = 2000;
const LISTING_INTERVAL: Duration = Duration::from_millis(400);

pub(crate) struct Monitor {
    name: String,
    query: Query,
    plan: Value,
    view: Mutex<View>,
}

#[derive(Default)]
struct View {
    member: Option<Arc<Member>>,
    /// Absent until the first tick, and in every process but the first.
    phase: Option<Phase>,
    is_standing_by: bool,
    tally: Tally,
    watermark: Option<EventTime>,
    holder: Option<String>,
    why: Option<String>,
    unread_bytes: Option<u64>,
    /// Those that are furthest behind, how many there are in all, and when they were listed.
    sources: (Vec<PartitionStatus>, usize, Option<Instant>),
    results: VecDeque<String>,
    notices: VecDeque<String>,
    sampled: Option<(Instant, Tally)>,
    samples: VecDeque<Value>,
}

fn keep_last<T>(kept: &mut VecDeque<T>, count_max: usize, more: impl IntoIterator<Item = T>) {
    kept.extend(more);
    kept.drain(..kept.len().saturating_sub(count_max));
}

impl Monitor {
    pub(crate) fn new(name: &str, query: &Query, places: &[(String, String)]) -> Monitor {
        let plan = json!(explain::stages(query, places));
        Monitor { name: name.to_owned(), query: query.clone(), plan, view: Mutex::default() }
    }

    pub(crate) fn enlisted(&self, member: &Arc<Member>) {
        self.view.lock().member = Some(member.clone());
    }

    pub(crate) fn stands_by(&self, is_standing_by: bool) {
        self.view.lock().is_standing_by = is_standing_by;
    }

    pub(crate) fn notice(&self, notice: String) {
        keep_last(&mut self.view.lock().notices, LINES_MAX, [notice]);
    }

    pub(crate) fn observe(&self, event: Event<'_>) {
        match event {
            Event::Status(status) => self.view.lock().take_in(status, &self.query),
            Event::SetAside(reject) => self.notice(format!("set aside: {reject}")),
            Event::Notice(notice) => self.notice(notice.to_owned()),
            _ => {}
        }
    }

    /// `sink`, with its last lines shown on the page.
    pub(crate) fn tap(self: &Arc<Self>, sink: Box<dyn Sink>) -> Box<dyn Sink> {
        Box::new(Tapped(sink, self.clone()))
    }
}

impl View {
    fn take_in(&mut self, status: &Status<'_>, query: &Query) {
        let progress = status.progress;
        (self.phase, self.tally) = (Some(progress.phase), status.tally);
        self.watermark =
            Some(status.watermark).filter(|it| ![EventTime::MIN, EventTime::MAX].contains(it));
        (self.holder, self.why) =
            (progress.holder.clone(), progress::hold_up(status, query.zone()));
        self.unread_bytes =
            progress.bytes_total.map(|total| total.saturating_sub(progress.bytes_read));
        if self.sources.2.is_none_or(|listed| listed.elapsed() >= LISTING_INTERVAL) {
            let mut sources = status.partitions();
            let (count, is_holder) =
                (sources.len(), |it: &String| self.holder.as_ref() == Some(it));
            if count > SOURCES_MAX {
                let unread = |it: &PartitionStatus| {
                    it.bytes_total.map(|all| all.saturating_sub(it.bytes_read))
                };
                sources.sort_by_key(|it| {
                    Reverse((it.is_down, is_holder(&it.name), unread(it), it.clock))
                });
                sources.truncate(SOURCES_MAX);
            }
            self.sources = (sources, count, Some(Instant::now()));
        }
    }

    fn lag_seconds(&self) -> Option<f64> {
        let now = jiff::Timestamp::now().as_microsecond();
        self.watermark.map(|watermark| now.saturating_sub(watermark) as f64 / 1e6)
    }

    /// What it cannot do without.
    fn lack(&self) -> Option<String> {
        let down = self.sources.0.iter().filter(|it| it.is_down).map(|it| &*it.name);
        let down = Some(Vec::from_iter(down).join(", ")).filter(|names| !names.is_empty());
        let peers = self.member.as_ref().and_then(|member| member.waiting());
        peers.or(down.map(|names| format!("waiting for the topic {names}")))
    }
}

impl Subject for Monitor {
    const SCRIPT: &'static str = include_str!("page/job.js");

    fn status(&self) -> Value {
        let (view, zone) = (self.view.lock(), self.query.zone());
        let show = |at: Option<EventTime>| at.map(|at| time::display(at, zone));
        let seat = view.member.as_ref().map(|member| member.seat());
        let state = match view.phase {
            _ if view.is_standing_by => "standing by",
            _ if seat.is_some_and(|seat| seat.process > 0) => "working for process 0",
            None => "starting",
            Some(Phase::Reading) => "reading",
            Some(Phase::Waiting(_) | Phase::CaughtUp) => "caught up",
            Some(Phase::Ended) => "finishing",
        };
        let source = |it: &PartitionStatus| {
            let holds = view.holder.as_ref().is_some_and(|holder| {
                *holder == it.name || *holder == format!("the topic {}", it.name)
            });
            json!({
                "name": it.name, "bytes_read": it.bytes_read, "bytes_total": it.bytes_total,
                "clock": show(it.clock), "down": it.is_down, "holds": holds,
            })
        };
        json!({
            "name": self.name,
            "process": seat.map(|seat| [seat.process, seat.processes]),
            "state": state,
            "lack": view.lack(),
            "query": self.query.sql(),
            "plan": self.plan,
            "rows": view.tally,
            "watermark": show(view.watermark),
            "why": view.why,
            "unread_bytes": view.unread_bytes,
            "sources": Value::from_iter(view.sources.0.iter().map(source)),
            "source_count": view.sources.1,
            "columns": Value::from_iter(self.query.columns()),
            "results": view.results,
            "notices": view.notices,
            "samples": view.samples,
        })
    }

    fn measure(&self, metrics: &mut Metrics) -> prometheus::Result<()> {
        let view = self.view.lock();
        let (sources, seconds) = (&view.sources.0, |at: EventTime| at as f64 / 1e6);
        let is_whole = Some(f64::from(view.lack().is_none()));
        metrics.gauge("healthy", "1 unless it waits for a process or a topic.", is_whole)?;
        metrics.gauge(
            "watermark_seconds",
            "Windows that end by this time are closed.",
            view.watermark.map(seconds),
        )?;
        metrics.gauge(
            "lag_seconds",
            "How far the watermark is behind the wall clock.",
            view.lag_seconds(),
        )?;
        metrics.gauge(
            "unread_bytes",
            "Input that is known and not yet read.",
            view.unread_bytes.map(|it| it as f64),
        )?;
        let read = sources.iter().map(|it| ([&*it.name], it.bytes_read as f64));
        metrics.gauges(
            "source_position_bytes",
            "How far a file or topic has been read.",
            ["source"],
            read,
        )?;
        let down = sources.iter().map(|it| ([&*it.name], f64::from(it.is_down)));
        metrics.gauges("source_down", "1 for a topic whose publisher is away.", ["source"], down)
    }

    fn is_healthy(&self) -> bool {
        self.view.lock().lack().is_none()
    }

    fn sample(&self) {
        let view = &mut *self.view.lock();
        // The first status brings the rows of earlier runs, which are no rate.
        let now = view.phase.map(|_| (Instant::now(), view.tally));
        if let Some((since, before)) = std::mem::replace(&mut view.sampled, now) {
            let rate = |now: u64, before: u64| {
                now.saturating_sub(before) as f64 / since.elapsed().as_secs_f64()
            };
            let (rows, aside) = (
                rate(view.tally.read(), before.read()),
                rate(view.tally.set_aside, before.set_aside),
            );
            let sample = json!({ "rate": rows, "lag": view.lag_seconds(), "set_aside": aside });
            keep_last(&mut view.samples, SAMPLES_MAX, [sample]);
        }
    }
}

struct Tapped(Box<dyn Sink>, Arc<Monitor>);

impl Sink for Tapped {
    fn wants_marks(&self) -> bool {
        self.0.wants_marks()
    }

    fn continues(&mut self, written: &Written, pending: u64) -> Result<bool, JobError> {
        self.0.continues(written, pending)
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<(), JobError> {
        self.0.write_at(offset, bytes)?;
        let lines =
            bytes.rsplit(|&it| it == b'\n').filter(|it| !it.is_empty() && Mark::read(it).is_none());
        let shown = |line: &[u8]| {
            String::from_utf8_lossy(&line[..line.len().min(LINE_BYTES_MAX)]).into_owned()
        };
        let newest_first = Vec::from_iter(lines.take(LINES_MAX).map(shown));
        keep_last(&mut self.1.view.lock().results, LINES_MAX, newest_first.into_iter().rev());
        Ok(())
    }

    fn sync(&mut self) -> Result<(), JobError> {
        self.0.sync()
    }

    fn discard(&mut self) -> Result<(), JobError> {
        self.0.discard()
    }

    fn finish(&mut self) -> Result<(), JobError> {
        self.0.finish()
    }
}

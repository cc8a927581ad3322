//! Decides each tick: what it reads, where the watermark goes, and which windows close.
//!
//! It touches no dataflow. Its decisions depend only on the last commit and on the input, so a
//! resumed job makes the same ones.

use std::time::Duration;

use tidemill_core::report_int;

use super::notes::SHOWN_REJECTS_MAX;
use super::status::Lister;
use super::{Control, End, Event, MissingName, Order, Outcome, Report, Status, Tally};
use crate::JobError;
use crate::commit::{Decision, Standing};
use crate::source::{Phase, Progress, Source};
use crate::time::EventTime;
use crate::window::{Offer, Verdict};

/// Ticks start small, so that first results and first errors come soon, and grow by a quarter.
const TICK_BYTES_MIN: u64 = 256 << 10;
const TICK_BYTES_MAX: u64 = 32 << 20;
/// Ticks that only fill windows, and commit nothing, double up to this. Workers wait for each other less often.
const BULK_TICK_BYTES_MAX: u64 = 128 << 20;
/// Ticks shrink while they pass on more than this row by row.
const TICK_OUTPUT_BYTES_MAX: usize = 4 << 20;
/// What each owner may spend on rewriting state in a tick that adds none.
const CREDIT_BYTES_MIN: u64 = 4 << 10;

/// Well under what a topic holds before its publisher waits.
const WITHHELD_BYTES_MAX: u64 = 8 << 20;

pub(super) enum Step {
    Tick(Order),
    Wait(Duration),
    End(End),
}

pub(super) struct Leader<S> {
    pub(super) source: S,
    pub(super) standing: Standing,
    /// The state's location, if there is one.
    pub(super) state: Option<String>,
    pub(super) keep_rejects: bool,
    pub(super) observer: Box<dyn FnMut(Event<'_>) + Send>,
    pub(super) control: Control,
    pub(super) run: Run,
}

/// What the leader knows of this run alone.
#[derive(Default)]
pub(super) struct Run {
    tally: Tally,
    ticks: u64,
    reading: bool,
    /// Whether no window can close before input that ends has all been read.
    is_in_backlog: bool,
    /// As [`Order::may_hold`], for this tick.
    may_hold: bool,
    /// Whether it was this run that found the end of the input.
    ended: bool,
    /// The end of the oldest open window.
    next_end: Option<EventTime>,
    warned: bool,
    needs_all: bool,
    is_withholding: bool,
    /// Why no window may close. The tick that found it out still hands on its rejects, unless
    /// it has results too.
    refusal: Option<JobError>,
}

impl<S: Source> Leader<S> {
    pub(super) fn next(&mut self) -> Result<Step, JobError> {
        let Standing { watermark, closed, bytes_max, .. } = self.standing;
        let order =
            Order { watermark, keep_rejects: self.keep_rejects, is_trial: false, may_hold: false };
        let tick = Step::Tick(order);
        self.run.reading = false;
        let are_groups_held = std::mem::take(&mut self.run.may_hold);
        if self.run.refusal.is_some() {
            return Ok(Step::End(End::Interrupted));
        } else if closed == EventTime::MAX {
            return Ok(Step::End(if self.run.ticks == 0 {
                End::AlreadyFinished
            } else {
                End::Finished
            }));
        } else if self.control.is_ending() {
            return Ok(Step::End(End::stopped(self.progress().live)));
        } else if closed < watermark {
            return Ok(tick);
        }
        self.run.reading = self.source.admit(bytes_max.max(TICK_BYTES_MIN))?;
        if self.run.reading || self.run.ticks == 0 || are_groups_held {
            self.run.may_hold = self.run.reading && self.run.is_in_backlog && self.state.is_none();
            return Ok(Step::Tick(Order { may_hold: self.run.may_hold, ..order }));
        }
        let progress = self.progress();
        let closes = self.run.next_end.is_some_and(|end| end <= self.watermark(&progress));
        if closes || progress.changed {
            return Ok(tick);
        }
        self.show(&progress, self.watermark(&progress));
        Ok(match progress.phase {
            Phase::Ended => tick,
            Phase::Reading => Step::Wait(Duration::ZERO),
            Phase::Waiting(patience) => Step::Wait(patience),
            Phase::CaughtUp => Step::End(End::CaughtUp),
        })
    }

    /// Ends the tick that `next` began.
    pub(super) fn decide(
        &mut self,
        reports: Vec<Report>,
        offers: &[Offer],
    ) -> Result<(Verdict, Decision), JobError> {
        self.run.ticks += 1;
        self.run.needs_all = offers.iter().any(|offer| offer.needs_all);
        let mut chunks = Vec::new();
        for report in reports {
            chunks.extend(report.chunks);
            narrow(&mut self.standing.missing, report.missing);
        }
        chunks.sort_by_key(|(place, _)| *place);
        self.source.settle(
            &chunks.iter().map(|(place, notes)| (*place, notes.clock)).collect::<Vec<_>>(),
        )?;
        let progress = self.progress();

        if self.run.needs_all && progress.live {
            return Err(JobError::Failed("ORDER BY and LIMIT need input that ends".to_owned()));
        }
        let (mut rows, mut rejects) = (Vec::new(), Vec::new());
        for (_, notes) in chunks {
            if let Some(reject) = notes.first_ambiguous.filter(|_| !progress.live) {
                return Err(JobError::Ambiguous(reject));
            }
            let room = (SHOWN_REJECTS_MAX as u64).saturating_sub(self.run.tally.set_aside);
            notes
                .first_rejects
                .iter()
                .take(room as usize)
                .for_each(|r| (self.observer)(Event::SetAside(r)));
            self.count(notes.tally);
            rows.extend_from_slice(&notes.rows);
            rejects.extend_from_slice(&notes.rejects.unwrap_or_default());
        }
        self.run.refusal = self.audit(&progress).err();
        if self.run.refusal.is_some() && !rows.is_empty() {
            self.run.refusal.take().map_or(Ok(()), Err)?;
        }
        let passed = rows.len() + rejects.len();
        if self.run.reading {
            let bytes = self.standing.bytes_max.max(TICK_BYTES_MIN);
            let is_bulk = self.run.may_hold
                && self.run.next_end.is_some()
                && self.source.closes_only_at_end();
            self.standing.bytes_max = match is_bulk {
                _ if passed > TICK_OUTPUT_BYTES_MAX => bytes / 2,
                true => (2 * bytes).min(BULK_TICK_BYTES_MAX),
                false => (bytes + bytes / 4).min(TICK_BYTES_MAX),
            };
        }

        let watermark = self.watermark(&progress);
        self.run.ended |= watermark == EventTime::MAX && self.standing.watermark < watermark;
        let limits = offers.iter().filter(|offer| offer.more).filter_map(|offer| offer.ends.last());
        let most = if self.run.may_hold { self.standing.closed } else { watermark };
        let through = limits.fold(most, |through, &limit| through.min(limit));
        self.run.is_in_backlog = !progress.live && watermark == EventTime::MIN;
        (self.standing.watermark, self.standing.closed) = (watermark, through);
        let next_end = |offer: &Offer| {
            let later = offer.ends.iter().copied().find(|&end| end > through);
            later.or(offer.more.then(|| through.saturating_add(1)))
        };
        self.run.next_end = offers.iter().filter_map(next_end).min();
        if progress.phase != Phase::CaughtUp {
            self.show(&progress, watermark);
        }

        let logged = offers.iter().map(|offer| offer.bytes).sum::<u64>() + passed as u64;
        let credit = if watermark == EventTime::MAX {
            0
        } else {
            CREDIT_BYTES_MIN + logged / offers.len() as u64
        };
        let (mut source, tally) = (self.source.checkpoint()?, self.standing.tally);
        // A run that may yet turn out to be the wrong job is undone, and must then find its input again.
        let is_in_doubt =
            self.missing_name().is_some() || (tally.read() > 0 && tally.read() == tally.set_aside);
        self.run.is_withholding =
            source.on_commit.take_if(|_| is_in_doubt && !progress.live).is_some();
        let decision = Decision { standing: self.standing.clone(), source, rows, rejects };
        Ok((Verdict { through, credit }, decision))
    }

    /// An error here comes after the last commit, and takes nothing from it.
    pub(super) fn outcome(&mut self, end: End) -> Result<Outcome, JobError> {
        self.run.refusal.take().map_or(Ok(()), Err)?;
        let finished = matches!(end, End::Finished | End::AlreadyFinished);
        if finished
            && !self.run.ended
            && (self.source.admit(TICK_BYTES_MIN)?
                || matches!(self.progress().phase, Phase::Waiting(_)))
        {
            return Err(JobError::Final(self.state.clone().unwrap_or_default()));
        }
        Ok(Outcome { end, this_run: self.run.tally, total: self.standing.tally })
    }

    pub(super) fn finish(&mut self) {
        self.source.finish().iter().for_each(|notice| (self.observer)(Event::Notice(notice)));
    }

    fn progress(&mut self) -> Progress {
        let progress = self.source.progress();
        progress.notices.iter().for_each(|notice| (self.observer)(Event::Notice(notice)));
        progress
    }

    fn count(&mut self, tally: Tally) {
        self.run.tally += tally;
        self.standing.tally += tally;
        report_int("tidemill_rows_counted_total").add(tally.counted as i64);
        report_int("tidemill_rows_filtered_total").add(tally.filtered as i64);
        report_int("tidemill_rows_set_aside_total").add(tally.set_aside as i64);
    }

    fn watermark(&self, progress: &Progress) -> EventTime {
        match progress.phase {
            _ if self.run.refusal.is_some() => self.standing.watermark,
            Phase::Ended => EventTime::MAX,
            _ if self.run.needs_all => self.standing.watermark,
            // The name may be a mistake, which must not reach the output.
            Phase::Reading if self.missing_name().is_some() => self.standing.watermark,
            Phase::Waiting(_) if !progress.live && self.missing_name().is_some() => {
                self.standing.watermark
            }
            _ => self.standing.watermark.max(progress.watermark),
        }
    }

    /// A name that is missing though there have been rows to have it.
    fn missing_name(&self) -> Option<&MissingName> {
        let Tally { counted, filtered, .. } = self.standing.tally;
        self.standing
            .missing
            .iter()
            .flatten()
            .find(|name| counted + filtered > 0 || name.nearest.is_some())
    }

    /// Refuses to close windows over input that cannot be what the job was meant for.
    fn audit(&mut self, progress: &Progress) -> Result<(), JobError> {
        let tally = self.standing.tally;
        // A source that keeps its input until it is told of a commit cannot wait for its own end.
        let is_overdue = self.run.is_withholding && progress.bytes_read > WITHHELD_BYTES_MAX;
        match (if is_overdue { Phase::Ended } else { progress.phase }, self.missing_name().cloned())
        {
            (Phase::Ended | Phase::CaughtUp, Some(name)) => Err(JobError::MissingName(name)),
            (Phase::Ended, None) if tally.read() > 0 && tally.read() == tally.set_aside => {
                Err(JobError::AllSetAside(tally.set_aside))
            }
            (Phase::Waiting(_), Some(name)) if progress.live && !self.run.warned => {
                self.run.warned = true;
                (self.observer)(Event::MissingName(&name));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn show(&mut self, progress: &Progress, watermark: EventTime) {
        let missing = self.missing_name().map(|missing| missing.name.clone());
        let status = Status {
            progress,
            tally: self.standing.tally,
            watermark,
            next_end: self.run.next_end,
            missing,
            list: Lister(&|| self.source.partitions()),
        };
        (self.observer)(Event::Status(&status));
    }
}

/// Keeps the names that one more worker has not seen either, each with its best suggestion.
fn narrow(known: &mut Option<Vec<MissingName>>, reported: Vec<MissingName>) {
    let Some(known) = known else { return *known = Some(reported) };
    known.retain_mut(|ours| {
        let Some(theirs) = reported.iter().find(|theirs| theirs.name == ours.name) else {
            return false;
        };
        let both = ours.nearest.iter().chain(&theirs.nearest);
        *ours = MissingName::among(&ours.name, both.map(String::as_str));
        true
    });
}

impl MissingName {
    /// `name`, with the nearest of the names that are there.
    pub fn among<'a>(name: &str, present: impl IntoIterator<Item = &'a str>) -> MissingName {
        let likeness =
            |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
        let nearest =
            present.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)).then(b.cmp(a)));
        MissingName { name: name.to_owned(), nearest: nearest.map(Into::into) }
    }
}

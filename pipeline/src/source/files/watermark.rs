//! Decides from the files' clocks which windows are done. Given the time, it reads no clock.

use std::time::{Duration, Instant};

use super::tracked::{Drained, Tracked};
use crate::time::{EventTime, micros};

/// When a job is done with its files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// The input ends: read all of it, and close every window.
    #[default]
    ToEnd,
    /// Read what is there, and keep unfinished windows for the next run.
    CatchUp,
    /// Keep reading as files grow, rotate and appear.
    Follow,
}

/// How long windows wait for their rows. These may change between runs.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// When the job is done.
    pub mode: Mode,
    /// How far the watermark stays behind the slowest file's clock.
    pub lateness: Duration,
    /// A promise that each file is in order to within this. Windows then close during a backlog.
    pub disorder: Option<Duration>,
    /// How long a file that has been read must be unchanged before it stops holding the watermark.
    pub idle: Duration,
    /// After this much silence, event time runs on with the wall clock.
    pub flush_after: Option<Duration>,
}

impl Default for Timing {
    fn default() -> Self {
        let (lateness, idle) = (Duration::from_secs(10), Duration::from_secs(60));
        Timing { mode: Mode::ToEnd, lateness, disorder: None, idle, flush_after: None }
    }
}

impl Timing {
    pub(crate) fn lag(&self) -> Duration {
        self.lateness.max(self.disorder.unwrap_or_default())
    }

    /// The watermark, and the file that holds it there. Quiet is measured at the instant when the
    /// files were `looked` at, so time spent blocked since then makes no file idle.
    pub(super) fn watermark<'a>(
        &self,
        files: impl Iterator<Item = &'a Tracked> + Clone,
        looked: Instant,
        wall_clock: EventTime,
    ) -> (EventTime, Option<&'a Tracked>) {
        if self.disorder.is_none()
            && let Some(backlog) = files.clone().find(|file| file.is_unread())
        {
            return (EventTime::MIN, Some(backlog));
        }
        let live = self.mode != Mode::ToEnd;
        let holds = |file: &&Tracked| {
            let resting = !live || file.quiet(looked) >= self.idle;
            file.lost.is_none()
                && !(resting
                    && matches!(file.drained, Some(Drained::Fully | Drained::ButUnfinished)))
        };
        let holder = files.clone().filter(holds).min_by_key(|file| file.clock.now());
        let newest = files.clone().filter_map(|file| file.clock.now()).max();
        let mut clock = holder.map_or(newest, |file| file.clock.now());
        let silence = files.clone().map(|file| file.quiet(looked)).min();
        if let Some(silence) =
            silence.filter(|&silence| self.flush_after.is_some_and(|after| silence >= after))
            && live
            && !files.clone().any(Tracked::is_unread)
        {
            let from = newest.or(files.filter_map(|file| file.clock.last_row()).max());
            clock = from.map(|from| from.saturating_add(micros(silence)));
        }
        let watermark =
            clock.map_or(EventTime::MIN, |clock| clock.saturating_sub(micros(self.lag())));
        (if live { watermark.min(wall_clock) } else { watermark }, holder)
    }
}

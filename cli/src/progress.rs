//! What a running job shows on stderr. The bar appears only on a terminal; a log gets a line
//! when a live job has been waiting for a while.

use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use tidemill_pipeline::Query;
use tidemill_pipeline::job::{Event, Status};
use tidemill_pipeline::query::printable;
use tidemill_pipeline::source::Phase;
use tidemill_pipeline::time::{self, EventTime, TimeZone};

use crate::failure::tell;

/// A job that is done sooner than this shows no bar.
const PATIENCE: Duration = Duration::from_millis(200);

/// How long a live job waits for one thing before a log says so, and how often at most.
const LOG_PATIENCE: Duration = Duration::from_secs(1);
const LOG_INTERVAL: Duration = Duration::from_secs(60);

const WITH_BAR: &str = "{bar:24} {bytes}/{total_bytes}, {bytes_per_sec}\n{msg}";
const WITHOUT_BAR: &str = "{bytes}, {bytes_per_sec}\n{msg}";

pub(crate) fn bar() -> ProgressBar {
    ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr_with_hz(10))
}

/// Shows a job's events on and above `bar`.
pub(crate) fn observer(bar: ProgressBar, query: Query) -> impl FnMut(Event<'_>) + Send {
    let (started, mut template) = (Instant::now(), "");
    let (mut waiting, mut log_at) = (None, Some(started));
    let mut logged: Option<Instant> = None;
    move |event| match event {
        Event::Status(status) if status.progress.phase == Phase::CaughtUp && !bar.is_hidden() => {
            bar.suspend(|| tell(&describe(status, query.zone())));
        }
        Event::Status(status)
            if bar.is_hidden() && matches!(status.progress.phase, Phase::Waiting(_)) =>
        {
            let now = status.next_end.map(|end| (end, status.progress.holder.clone()));
            if std::mem::replace(&mut waiting, now.clone()) != now {
                log_at = Some(
                    logged
                        .map_or(started, |at| at + LOG_INTERVAL)
                        .max(Instant::now() + LOG_PATIENCE),
                );
            }
            if now.is_some() && log_at.take_if(|at| *at <= Instant::now()).is_some() {
                tell(&format!("status: {}", describe(status, query.zone())));
                logged = Some(Instant::now());
            }
        }
        Event::Status(status) if !bar.is_hidden() && started.elapsed() > PATIENCE => {
            let total =
                status.progress.bytes_total.filter(|_| status.progress.phase == Phase::Reading);
            let wanted = if total.is_some() { WITH_BAR } else { WITHOUT_BAR };
            if std::mem::replace(&mut template, wanted) != wanted {
                ProgressStyle::with_template(wanted)
                    .into_iter()
                    .for_each(|style| bar.set_style(style));
            }
            bar.update(|state| {
                state.set_len(total.unwrap_or(0));
                state.set_pos(status.progress.bytes_read);
            });
            bar.set_message(printable(&describe(status, query.zone())).into_owned());
        }
        Event::SetAside(reject) => bar.suspend(|| tell(&format!("set aside: {reject}"))),
        Event::Notice(notice) => bar.suspend(|| tell(&format!("note: {notice}"))),
        Event::MissingName(name) => {
            bar.suspend(|| format!("warning: {}", query.blame(name)).lines().for_each(tell))
        }
        _ => {}
    }
}

/// Says how far the job is and, above all, why there is no more output.
fn describe(status: &Status<'_>, zone: &TimeZone) -> String {
    let Status { progress, tally, watermark, missing, .. } = status;
    let mut parts = vec![format!("{} rows", HumanCount(tally.read()))];
    parts.extend(
        (tally.set_aside > 0).then(|| format!("{} set aside", HumanCount(tally.set_aside))),
    );
    parts.extend(missing.as_ref().map(|name| format!("no row has {name:?}")));
    let moving = !matches!(*watermark, EventTime::MIN | EventTime::MAX);
    parts.extend(moving.then(|| format!("watermark {}", time::display(*watermark, zone))));
    parts.extend(hold_up(status, zone));
    parts
        .extend(progress.pending.as_ref().map(|file| format!("the last row of {file} is pending")));
    parts.join(" · ")
}

/// What the next window waits for, if there is one.
pub(crate) fn hold_up(status: &Status<'_>, zone: &TimeZone) -> Option<String> {
    let (progress, end) = (status.progress, status.next_end.filter(|&end| end > status.watermark)?);
    let needed = time::display(end.saturating_add(progress.lag.as_micros() as i64), zone);
    Some(match &progress.holder {
        _ if progress.phase == Phase::Reading && progress.watermark == EventTime::MIN => {
            "windows close once all is read".to_owned()
        }
        Some(file) => format!("waiting for {file} to reach {needed}"),
        None => format!("all files are idle: waiting for rows at {needed}"),
    })
}

//! What a running job shows on stderr. The bar appears only on a terminal.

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

const WITH_BAR: &str = "{bar:24} {bytes}/{total_bytes}, {bytes_per_sec}\n{wide_msg}";
const WITHOUT_BAR: &str = "{bytes}, {bytes_per_sec}\n{wide_msg}";

pub(crate) fn bar() -> ProgressBar {
    ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr_with_hz(10))
}

/// Shows a job's events on and above `bar`.
pub(crate) fn observer(bar: ProgressBar, query: Query) -> impl FnMut(Event<'_>) + Send {
    let (started, mut template) = (Instant::now(), "");
    move |event| match event {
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
    let Status { progress, tally, watermark, next_end, missing } = status;
    let mut parts = vec![format!("{} rows", HumanCount(tally.read()))];
    parts.extend(
        (tally.set_aside > 0).then(|| format!("{} set aside", HumanCount(tally.set_aside))),
    );
    parts.extend(missing.as_ref().map(|name| format!("no row has {name:?}")));
    let moving = !matches!(*watermark, EventTime::MIN | EventTime::MAX);
    parts.extend(moving.then(|| format!("watermark {}", time::display(*watermark, zone))));
    parts.extend(next_end.filter(|end| end > watermark).map(|end| {
        let needed = time::display(end.saturating_add(progress.lag.as_micros() as i64), zone);
        match &progress.holder {
            _ if progress.phase == Phase::Reading && progress.watermark == EventTime::MIN => {
                "windows close once all is read".to_owned()
            }
            Some(file) => format!("waiting for {file} to reach {needed}"),
            None => format!("all files are idle: waiting for a row at {needed}"),
        }
    }));
    parts.join(" · ")
}

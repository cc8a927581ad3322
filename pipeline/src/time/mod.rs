//! Event time: what rows say, as opposed to ticks, which say what has been read.

mod clock;
mod panes;
mod read;
mod tumble;

use std::time::Duration;

pub use clock::{Clock, ClockRun};
use jiff::Timestamp;
pub use jiff::tz::TimeZone;
pub use panes::{Pane, Panes, Windowing};
pub(crate) use read::{RANGE, epoch};
pub use read::{TimeError, TimeReader};
pub(crate) use tumble::DAYS_TO_MONDAY;
pub use tumble::{Tumble, WindowSize};

/// Microseconds since 1970-01-01T00:00:00Z. `MIN` and `MAX` stand for "before" and "after" all.
pub type EventTime = i64;

pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const HOUR: i64 = 3600 * SECOND;
pub(crate) const DAY: i64 = 24 * HOUR;

/// `time` as RFC 3339 in `zone`, with as many digits of a second as it needs.
pub fn display(time: EventTime, zone: &TimeZone) -> String {
    let timestamp = timestamp(time);
    if *zone == TimeZone::UTC {
        return timestamp.to_string();
    }
    timestamp.display_with_offset(zone.to_offset(timestamp)).to_string()
}

/// The wall clock.
pub(crate) fn now() -> EventTime {
    from_timestamp(Timestamp::now())
}

pub(crate) fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

/// Times beyond the calendar's range become its ends.
pub(crate) fn timestamp(time: EventTime) -> Timestamp {
    let end = if time < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::from_microsecond(time).unwrap_or(end)
}

/// Rounds down, so that a time never moves into the next window.
fn from_timestamp(timestamp: Timestamp) -> EventTime {
    timestamp.as_second() * SECOND + i64::from(timestamp.subsec_nanosecond()).div_euclid(1000)
}

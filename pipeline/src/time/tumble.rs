//! Windows that follow one another without gap or overlap. A window is known by its end.

use std::ops::Range;

use jiff::civil::Date;
use jiff::{Span, tz::TimeZone};

use super::{DAY, EventTime, from_timestamp, timestamp};

/// 2000-01-03 was a Monday: windows of several days count from it, so weeks start on Mondays.
pub(crate) const DAYS_TO_MONDAY: i64 = 10_959;

/// How long a window is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum WindowSize {
    /// A length of time. Whole days are calendar days.
    Micros(i64),
    /// Calendar months.
    Months(i32),
}

impl WindowSize {
    pub(crate) fn micros_max(self) -> i64 {
        match self {
            WindowSize::Micros(micros) => micros,
            WindowSize::Months(months) => i64::from(months).saturating_mul(31 * DAY),
        }
    }
}

/// Finds the window of a time.
///
/// Sizes that divide a day, and whole days, align to local midnight; others to the epoch.
#[derive(Clone, Debug)]
pub struct Tumble {
    size: WindowSize,
    zone: TimeZone,
    /// Neighbouring rows mostly share their window.
    last: Range<EventTime>,
}

impl Tumble {
    /// Windows of `size` in `zone`, if that is between a microsecond and a thousand years.
    pub fn new(size: WindowSize, zone: TimeZone) -> Option<Tumble> {
        let valid = match size {
            WindowSize::Micros(micros) => (1..=366_000 * DAY).contains(&micros),
            WindowSize::Months(months) => (1..=12_000).contains(&months),
        };
        valid.then_some(Tumble { size, zone, last: 0..0 })
    }

    /// The window that holds `time`.
    #[inline]
    pub fn window(&mut self, time: EventTime) -> Range<EventTime> {
        if !self.last.contains(&time) {
            self.last = self.find(time);
        }
        self.last.clone()
    }

    fn find(&self, time: EventTime) -> Range<EventTime> {
        let aligned = |origin: i64, size: i64| {
            let start = time - (time - origin).rem_euclid(size);
            start..start.saturating_add(size)
        };
        let utc = self.zone == TimeZone::UTC;
        match self.size {
            WindowSize::Micros(size) if size % DAY == 0 && utc => {
                aligned(DAYS_TO_MONDAY * DAY, size)
            }
            WindowSize::Micros(size) if size % DAY == 0 => self.days(time, size / DAY),
            WindowSize::Micros(size) if DAY % size == 0 && !utc => {
                let day = self.days(time, 1);
                let window = aligned(day.start, size);
                window.start..window.end.min(day.end)
            }
            WindowSize::Micros(size) => aligned(0, size),
            WindowSize::Months(months) => {
                let (date, origin) = (self.date(time), jiff::civil::date(2000, 1, 1));
                let month = (i64::from(date.year()) - 2000) * 12 + i64::from(date.month()) - 1;
                self.calendar(time, month, months.into(), |month| {
                    origin.checked_add(Span::new().try_months(month).ok()?).ok()
                })
            }
        }
    }

    fn days(&self, time: EventTime, days: i64) -> Range<EventTime> {
        let origin = jiff::civil::date(2000, 1, 3);
        let day = self.date(time).duration_since(origin).as_hours() / 24;
        self.calendar(time, day, days, |day| {
            origin.checked_add(Span::new().try_days(day).ok()?).ok()
        })
    }

    /// The `size` calendar units around number `unit`, given the date on which each unit starts.
    fn calendar(
        &self,
        time: EventTime,
        unit: i64,
        size: i64,
        date: impl Fn(i64) -> Option<Date>,
    ) -> Range<EventTime> {
        let midnight = |unit: i64| {
            let start = date(unit).and_then(|date| self.zone.to_timestamp(date.into()).ok());
            from_timestamp(start.unwrap_or(timestamp(unit.saturating_mul(i64::MAX))))
        };
        let first = unit - unit.rem_euclid(size);
        match midnight(first + size) {
            // Clocks that go back across midnight show a date again after its day has ended.
            end if end <= time => end..midnight(first + 2 * size),
            end => midnight(first)..end,
        }
    }

    /// The start of the day that is `span` after that of `time`.
    pub(super) fn midnight_after(&self, time: EventTime, span: Span) -> EventTime {
        let start =
            self.date(time).checked_add(span).and_then(|date| self.zone.to_timestamp(date.into()));
        from_timestamp(start.unwrap_or(timestamp(i64::from(span.signum()) * i64::MAX)))
    }

    fn date(&self, time: EventTime) -> Date {
        self.zone.to_datetime(timestamp(time)).date()
    }
}

#[cfg(test)]
mod tests {
    use super::super::{HOUR, SECOND, display};
    use super::*;

    fn window(size: WindowSize, zone: &str, time: &str) -> (String, i64) {
        let zone = TimeZone::get(zone).unwrap();
        let time = from_timestamp(time.parse().unwrap());
        let window = Tumble::new(size, zone.clone()).unwrap().window(time);
        (display(window.start, &zone), (window.end - window.start) / HOUR)
    }

    #[test]
    fn times_before_1970_round_down() {
        let mut tens = Tumble::new(WindowSize::Micros(10 * SECOND), TimeZone::UTC).unwrap();
        assert_eq!(tens.window(-11 * SECOND), -20 * SECOND..-10 * SECOND);
    }

    #[test]
    fn windows_follow_the_calendar() {
        let (day, york) = (WindowSize::Micros(DAY), "America/New_York");
        let spring = ("2013-03-10T00:00:00-05:00".to_owned(), 23);
        assert_eq!(window(day, york, "2013-03-10T12:00:00Z"), spring);
        assert_eq!(window(day, york, "2013-11-03T12:00:00Z").1, 25);
        let hour = window(WindowSize::Micros(HOUR), "Asia/Kolkata", "2026-01-01T00:00:00Z");
        assert_eq!(hour, ("2026-01-01T05:00:00+05:30".to_owned(), 1));
        for zone in ["UTC", york] {
            let week = window(WindowSize::Micros(7 * DAY), zone, "1969-07-20T20:17:00Z");
            assert!(week.0.starts_with("1969-07-14T00:00:00"), "{week:?}");
        }
        let quarter = window(WindowSize::Months(3), "UTC", "1999-12-31T23:59:59Z");
        assert_eq!(quarter, ("1999-10-01T00:00:00Z".to_owned(), 92 * 24));
    }
}

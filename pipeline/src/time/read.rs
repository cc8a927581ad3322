//! Reads times as people write them. A spelling with two meanings is never guessed.

use std::ops::RangeInclusive;

use jiff::civil::{Date, DateTime};
use jiff::fmt::{rfc2822, strtime, temporal};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use tidemill_core::Number;

use super::{DAY, EventTime, SECOND, from_timestamp};
use crate::format::number;

/// From the year 1 to two days before the end of 9999, as the calendar's own range ends.
pub(crate) const RANGE: RangeInclusive<EventTime> =
    -62_135_596_800 * SECOND..=253_402_128_000 * SECOND;

/// The years 2000 to 2049, as spreadsheets count days.
const SERIAL_DAYS: RangeInclusive<i64> = 36_526..=54_788;

const LOG_FORMS: [&str; 2] = ["%d/%b/%Y:%H:%M:%S%.f %z", "[%d/%b/%Y:%H:%M:%S%.f %z]"];

/// Why a value is not a time.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    /// It has no reading.
    #[error("is not a time")]
    Unknown,
    /// It does not fit the format that was given.
    #[error("does not fit the time format: {0}")]
    Misfit(String),
    /// Day and month could be either way round.
    #[error("could have the day or the month first: pass --time-format '{0}' or '{1}'")]
    DayOrMonth(String, String),
    /// Digits that are both a date and a count of seconds.
    #[error("could be a date or a time since 1970: pass --time-format '{0}' or '%s'")]
    DateOrEpoch(&'static str),
    /// A number such as a spreadsheet writes for a date and time of this century.
    #[error(
        "could be a spreadsheet's day number: save the column as dates, or pass --time-format '%s%.f' for seconds"
    )]
    SerialOrEpoch,
}

impl TimeError {
    /// Whether a time format would settle it.
    pub fn is_ambiguous(&self) -> bool {
        matches!(
            self,
            TimeError::DayOrMonth(..) | TimeError::DateOrEpoch(_) | TimeError::SerialOrEpoch
        )
    }
}

/// Turns text and numbers into event times.
#[derive(Clone, Debug)]
pub struct TimeReader {
    zone: TimeZone,
    format: Option<String>,
}

impl TimeReader {
    /// A reader for which times without a zone are in `zone`. With a strftime `format`, only that
    /// and RFC 3339 are read.
    pub fn new(zone: TimeZone, format: Option<String>) -> TimeReader {
        TimeReader { zone, format }
    }

    /// Reads text.
    pub fn text(&self, text: &[u8]) -> Result<EventTime, TimeError> {
        self.any(&String::from_utf8_lossy(text.trim_ascii()))
    }

    /// Reads seconds, milliseconds, microseconds or nanoseconds since 1970, by magnitude.
    pub fn number(&self, number: Number) -> Result<EventTime, TimeError> {
        if !self.is_by_magnitude() {
            return self.any(&number.to_string());
        }
        let (whole, fraction) =
            number.normalized().floor_and_fraction().ok_or(TimeError::Unknown)?;
        let whole = whole.try_into().or(Err(TimeError::Unknown))?;
        let is_finer_than_millis =
            || matches!(number.normalized(), Number::Exact { scale: 4.., .. });
        if SERIAL_DAYS.contains(&whole) && is_finer_than_millis() {
            return Err(TimeError::SerialOrEpoch);
        }
        if fraction == 0 { epoch(whole) } else { scale_epoch(whole, fraction as i64) }
    }

    /// The time that `text` spells, if it is no number. Most other text is passed over quickly.
    pub(crate) fn dated(&self, text: &[u8]) -> Option<EventTime> {
        let likely = (6..=48).contains(&text.len())
            && (text[0].is_ascii_digit()
                || text[3] == b','
                || text[0] == b'['
                || self.format.is_some())
            && text.iter().filter(|byte| byte.is_ascii_digit()).count() >= 4;
        (likely && Number::parse(text).is_none())
            .then(|| self.common()(text).or_else(|| self.text(text).ok()))?
    }

    pub(crate) fn is_by_magnitude(&self) -> bool {
        self.format.is_none()
    }

    /// A reader of just the spellings that nearly all logs use, at a few nanoseconds each. Where
    /// it gives a time, [`text`](Self::text) gives the same.
    #[inline(always)]
    pub fn common(&self) -> impl FnMut(&[u8]) -> Option<EventTime> + use<> {
        let (enabled, utc) = (self.format.is_none(), self.zone == TimeZone::UTC);
        // Neighbouring rows share their date.
        let (mut known, mut known_in_log) = ((*b"1970-01-01", 0), (*b"01/Jan/1970", 0));
        let mut known_minute = Minute { text: *b"1970-01-01T00:00", start: 0 };
        #[inline(always)]
        move |text| {
            if let time @ Some(_) = known_minute.read(text).filter(|_| enabled) {
                return time;
            }
            let (date, rest) = text.split_first_chunk::<10>().filter(|_| enabled)?;
            let Some(([b'T' | b' ', clock @ ..], rest)) = rest.split_first_chunk::<9>() else {
                return text
                    .try_into()
                    .map_or_else(|_| epoch_text(text), |text| log_form(text, &mut known_in_log));
            };
            if *date != known.0 {
                known = (*date, midnight(date)?);
            }
            let (fraction, zone) = fraction(rest)?;
            let time = known.1 + seconds_of_day(*clock)? * SECOND + fraction;
            match *zone {
                [b'Z'] => {
                    known_minute = Minute::of(text, time)?;
                    Some(time)
                }
                [] if utc => Some(time),
                [sign @ (b'+' | b'-'), h1, h2, b':', m1, m2] => {
                    let offset = seconds_of_day([h1, h2, b':', m1, m2, b':', b'0', b'0'])? * SECOND;
                    Some(if sign == b'+' { time - offset } else { time + offset })
                }
                _ => None,
            }
        }
    }

    /// The minute of `text`, if that can [read](Minute::read) it.
    pub(crate) fn minute_of(&self, text: &[u8]) -> Option<Minute> {
        Minute::of(text, self.common()(text)?).filter(|minute| minute.read(text).is_some())
    }

    fn any(&self, text: &str) -> Result<EventTime, TimeError> {
        let time = match &self.format {
            Some(format) => self.formatted(format, text).or_else(|misfit| {
                let dashed = text.as_bytes().get(4) == Some(&b'-');
                self.iso(text).filter(|_| dashed).ok_or(TimeError::Misfit(misfit.to_string()))
            })?,
            None => match Number::parse(text.as_bytes()) {
                Some(number) => return self.number(number),
                None => self.spelled(text).ok_or_else(|| day_or_month(text))?,
            },
        };
        Some(from_timestamp(time)).filter(|time| RANGE.contains(time)).ok_or(TimeError::Unknown)
    }

    fn spelled(&self, text: &str) -> Option<Timestamp> {
        self.iso(text)
            .or_else(|| LOG_FORMS.iter().find_map(|form| self.formatted(form, text).ok()))
            .or_else(|| rfc2822::DateTimeParser::new().parse_timestamp(text).ok())
            .or_else(|| self.iso(&tidy(text)?))
    }

    fn iso(&self, text: &str) -> Option<Timestamp> {
        let pieces = temporal::Pieces::parse(text).ok()?;
        let civil = DateTime::from_parts(pieces.date(), pieces.time().unwrap_or_default());
        match pieces.to_numeric_offset() {
            Some(offset) => offset.to_timestamp(civil).ok(),
            None => local(pieces.to_time_zone().ok()?.as_ref().unwrap_or(&self.zone), civil).ok(),
        }
    }

    fn formatted(&self, format: &str, text: &str) -> Result<Timestamp, jiff::Error> {
        let parts = strtime::parse(format, text)?;
        if parts.iana_time_zone().is_some() {
            Ok(parts.to_zoned_datetime()?.timestamp())
        } else if parts.offset().is_some() || parts.timestamp().is_some() {
            parts.to_timestamp()
        } else {
            local(&self.zone, parts.to_datetime()?)
        }
    }
}

/// Of a time that clocks show twice, the later, as in DuckDB.
fn local(zone: &TimeZone, civil: DateTime) -> Result<Timestamp, jiff::Error> {
    zone.to_ambiguous_timestamp(civil).later()
}

/// Reads a whole number of units since 1970, whose size goes by its magnitude.
#[inline]
pub(crate) fn epoch(count: i64) -> Result<EventTime, TimeError> {
    refuse_compact_date(count)?;
    scale_epoch(count, 0)
}

fn epoch_text(text: &[u8]) -> Option<EventTime> {
    let digit = |byte: &u8| Some(i64::from(byte.wrapping_sub(b'0'))).filter(|&digit| digit < 10);
    epoch(text.iter().try_fold(0i64, |sum, byte| sum.checked_mul(10)?.checked_add(digit(byte)?))?)
        .ok()
}

/// A minute in UTC, and how it is spelled.
#[derive(Clone, Copy)]
pub(crate) struct Minute {
    text: [u8; 16],
    start: EventTime,
}

impl Minute {
    #[inline(always)]
    fn of(text: &[u8], time: EventTime) -> Option<Minute> {
        Some(Minute { text: *text.first_chunk()?, start: time - time.rem_euclid(60 * SECOND) })
    }

    /// Reads a time within it that ends like `:59.999Z`, as those of JavaScript and most loggers do.
    #[inline(always)]
    pub(crate) fn read(&self, text: &[u8]) -> Option<EventTime> {
        let (minute, rest) = <&[u8; 24]>::try_from(text).ok()?.split_first_chunk()?;
        (*minute == self.text).then_some(())?;
        let digits = digits(*rest.first_chunk()?, *b":00.000Z", [0, 5, 9, 0, 9, 9, 9, 0])?;
        // Without its point, it counts tens of microseconds.
        Some(self.start + number::value(digits & 0xff_ffff | digits >> 32 << 24) * 10)
    }
}

/// How far each byte of `text` is past that of `zeros`, if none is further than its `most`.
#[inline(always)]
fn digits(text: [u8; 8], zeros: [u8; 8], most: [u8; 8]) -> Option<u64> {
    let digits = u64::from_le_bytes(text) ^ u64::from_le_bytes(zeros);
    let headroom = u64::from_le_bytes(most.map(|most| 0x7f - most));
    ((digits.wrapping_add(headroom) | digits) & 0x8080_8080_8080_8080 == 0).then_some(digits)
}

/// Reads `31/Jan/2026:23:59:00 +0100`. `known` is the last date and its midnight.
#[inline(never)]
fn log_form(text: &[u8; 26], known: &mut ([u8; 11], EventTime)) -> Option<EventTime> {
    let [date @ .., b':', h1, h2, c1, m1, m2, c2, s1, s2, b' ', sign @ (b'+' | b'-'), a, b, c, d] =
        *text
    else {
        return None;
    };
    if date != known.0 {
        let day = strtime::parse("%d/%b/%Y", date).ok()?.to_date().ok()?;
        *known = (date, midnight(day.to_string().as_bytes().try_into().ok()?)?);
    }
    let offset = seconds_of_day([a, b, b':', c, d, b':', b'0', b'0'])?;
    let seconds = seconds_of_day([h1, h2, c1, m1, m2, c2, s1, s2])?
        + if sign == b'+' { -offset } else { offset };
    Some(known.1 + seconds * SECOND)
}

/// `fraction` is in units of 10⁻¹⁸.
#[inline]
fn scale_epoch(whole: i64, fraction: i64) -> Result<EventTime, TimeError> {
    let time = match whole.unsigned_abs() {
        ..100_000_000_000 => whole * SECOND + fraction / 1_000_000_000_000,
        100_000_000_000..100_000_000_000_000 => whole * 1000 + fraction / 1_000_000_000_000_000,
        100_000_000_000_000..100_000_000_000_000_000 => whole,
        _ => whole.div_euclid(1000),
    };
    if RANGE.contains(&time) { Ok(time) } else { Err(TimeError::Unknown) }
}

/// The microseconds in any fraction of a second at the start of `text`, and what follows it.
#[inline(always)]
fn fraction(text: &[u8]) -> Option<(i64, &[u8])> {
    let [b'.', text @ ..] = text else { return Some((0, text)) };
    let (mut micros, mut len) = (0, 0);
    for (digit, weight) in text.iter().zip([100_000, 10_000, 1000, 100, 10, 1, 0, 0, 0]) {
        let digit @ 0..10 = digit.wrapping_sub(b'0') else { break };
        (micros, len) = (micros + i64::from(digit) * weight, len + 1);
    }
    (len > 0).then(|| (micros, &text[len..]))
}

#[inline]
fn refuse_compact_date(count: i64) -> Result<(), TimeError> {
    let (date, format) = match count {
        19_000_101..21_000_000 => (count, "%Y%m%d"),
        190_001_010_000..210_000_000_000 => (count / 10_000, "%Y%m%d%H%M"),
        19_000_101_000_000..21_000_000_000_000 => (count / 1_000_000, "%Y%m%d%H%M%S"),
        _ => return Ok(()),
    };
    let date = Date::new((date / 10_000) as i16, (date / 100 % 100) as i8, (date % 100) as i8);
    date.map_or(Ok(()), |_| Err(TimeError::DateOrEpoch(format)))
}

#[inline(never)]
fn midnight(date: &[u8; 10]) -> Option<EventTime> {
    let number = |digits: &[u8]| {
        digits.iter().try_fold(0, |sum, &d| Some(sum * 10 + char::from(d).to_digit(10)? as i16))
    };
    let year = number(&date[..4]).filter(|year| (2..9999).contains(year))?;
    let day = Date::new(year, number(&date[5..7])? as i8, number(&date[8..])? as i8).ok()?;
    let since: SignedDuration = day.duration_since(jiff::civil::date(1970, 1, 1));
    (date[4] == b'-' && date[7] == b'-').then_some(since.as_hours() / 24 * DAY)
}

/// Reads `HH:MM:SS`, all eight bytes at once.
#[inline(always)]
fn seconds_of_day(clock: [u8; 8]) -> Option<i64> {
    let digits = digits(clock, *b"00:00:00", [2, 9, 0, 5, 9, 0, 5, 9])?;
    let pairs = (digits.wrapping_mul(10).wrapping_add(digits >> 8)).to_le_bytes().map(i64::from);
    (pairs[0] < 24).then(|| pairs[0] * 3600 + pairs[3] * 60 + pairs[6])
}

/// Rewrites relatives of RFC 3339 as it: slashes, single digits, a space before the zone.
fn tidy(text: &str) -> Option<String> {
    let (date, rest) = text.split_once([' ', 'T']).unwrap_or((text, "0:00"));
    let [year, month, day] = *date.split(['-', '/', '.']).collect::<Vec<_>>() else { return None };
    let (hour, rest) = rest.trim_start().split_once(':')?;
    let rest = rest.replace(" UTC", "Z").replace(" GMT", "Z").replace(' ', "");
    (year.len() == 4).then(|| format!("{year}-{month:0>2}-{day:0>2}T{hour:0>2}:{rest}"))
}

/// The error for text that did not read: ambiguous if it starts like `01/02/1965`.
fn day_or_month(text: &str) -> TimeError {
    let (date, clock) = text.split_once(' ').unwrap_or((text, ""));
    let Some(mark) = date.chars().find(|c| "/-.".contains(*c)) else { return TimeError::Unknown };
    let digits = |part: &str| part.parse::<u16>().ok().map(|_| part.len());
    let year = match date.split(mark).map(digits).collect::<Vec<_>>()[..] {
        [Some(1 | 2), Some(1 | 2), Some(4)] => "%Y",
        [Some(1 | 2), Some(1 | 2), Some(2)] if mark != '.' || !clock.is_empty() => "%y",
        _ => return TimeError::Unknown,
    };
    let clock = match (clock.matches(':').count(), clock.ends_with(['M', 'm'])) {
        (0, _) => "",
        (1, false) => " %H:%M",
        (1, true) => " %I:%M %p",
        (_, false) => " %H:%M:%S",
        (_, true) => " %I:%M:%S %p",
    };
    let format = |first, second| format!("{first}{mark}{second}{mark}{year}{clock}");
    TimeError::DayOrMonth(format("%m", "%d"), format("%d", "%m"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: &str, format: Option<&str>) -> Result<String, TimeError> {
        let time = TimeReader::new(TimeZone::UTC, format.map(Into::into)).text(text.as_bytes())?;
        Ok(super::super::display(time, &TimeZone::UTC))
    }

    #[test]
    fn every_spelling_reads() {
        let spellings = "2023-11-14T22:13:20Z|2023-11-14 22:13:20|2023-11-14t17:13:20.0-05:00|\
            2023/11/14 22:13:20|2023-11-14 23:13:20 +0100|2023-11-14 22:13:20 UTC|\
            Tue, 14 Nov 2023 22:13:20 GMT|14/Nov/2023:14:13:20 -0800|1700000000|1700000000000|\
            1700000000000000|1700000000000000999|1700000000.0000009|1.7e9| 1700000000 ";
        for text in spellings.split('|') {
            assert_eq!(read(text, None).as_deref(), Ok("2023-11-14T22:13:20Z"), "{text}");
        }
        assert_eq!(read("2023/1/2 3:04", None).unwrap(), "2023-01-02T03:04:00Z");
        assert_eq!(read("2023-01-02", None).unwrap(), "2023-01-02T00:00:00Z");
        assert_eq!(read("-0.25", None).unwrap(), "1969-12-31T23:59:59.75Z");
    }

    #[test]
    fn ambiguous_spellings_need_a_format() {
        for text in ["01/02/1965", "20240131", "1.2.2024 10:00", "20240131235959"] {
            assert!(read(text, None).unwrap_err().is_ambiguous(), "{text}");
        }
        for text in ["", "soon", "2023-02-30", "2023-01-01T25:00:00Z", "1e300", "1.2.3"] {
            assert_eq!(read(text, None), Err(TimeError::Unknown), "{text}");
        }
        let american = Some("%m/%d/%Y");
        assert_eq!(read("01/02/1965", american).unwrap(), "1965-01-02T00:00:00Z");
        assert_eq!(read("1975-02-23T02:58:41.000Z", american).unwrap(), "1975-02-23T02:58:41Z");
        assert_eq!(read("20240131", Some("%Y%m%d")).unwrap(), "2024-01-31T00:00:00Z");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, ..crate::seeded() })]

        #[test]
        fn the_fast_path_agrees_with_the_calendar(
            text in r"[0-29][09][0-9]{2}-[01][0-9]-[0-3][0-9][T ][0-2][0-9]:[0-6][0-9:]:[0-6][0-9/](\.[0-9]{0,10})?(Z|[+-][0-2][0-9]:[0-6][0-9]|x)?|[0-3][0-9]/(Feb|dec|Foo)/[129][09][0-9]{2}(:[0-6][0-9]){3} [+-][0-2][0-9][0-6]0|[0-9]{9,20}"
        ) {
            let reader = TimeReader::new(TimeZone::UTC, None);
            if let Some(time) = reader.common()(text.as_bytes()) {
                prop_assert_eq!(Ok(time), reader.text(text.as_bytes()));
            }
        }
    }
}

//! The scalar functions that work a row at a time, with DuckDB's meaning.

use std::borrow::Cow;

use jiff::ZonedDateTime;
use regex::bytes::{CaptureLocations, Regex};
use tidemill_core::Number;
use tidemill_core::value::{Cell, Column, Scalar};

use super::expr::Kind::{self, Any, Bool, Number as Num, Text, Time};
use super::scalar;
use crate::time::{self, TimeReader, TimeZone};

/// One row's arguments, each of the kind that its function asks for, and none null.
pub(super) struct Row<'a> {
    pub(super) values: &'a [Scalar<'a>],
    pub(super) zone: &'a TimeZone,
    /// The second argument, if that is a constant regular expression.
    pub(super) pattern: Option<&'a Regex>,
    pub(super) kept: &'a mut Kept,
    pub(super) out: &'a mut Column,
}

/// What one function keeps from row to row, rather than allocate it for each.
#[derive(Default)]
pub(super) struct Kept {
    result: Vec<u8>,
    groups: Option<CaptureLocations>,
    /// The last time format, as it was given and as jiff spells it.
    format: (Vec<u8>, String),
}

/// The result, or what is wrong with the first argument.
type Outcome = Result<Cell, &'static str>;

pub(super) struct Builtin {
    pub(super) names: &'static [&'static str],
    pub(super) takes: &'static [Kind],
    /// How many of those may be left out.
    pub(super) optional: usize,
    pub(super) gives: Kind,
    pub(super) call: fn(&mut Row<'_>) -> Outcome,
}

const RANGE: &str = "is out of range";

impl<'a> Row<'a> {
    fn bytes(&self, at: usize) -> &'a [u8] {
        if let Some(Scalar::Text(text)) = self.values.get(at) { text } else { b"" }
    }

    fn text(&self, at: usize) -> Cow<'a, str> {
        String::from_utf8_lossy(self.bytes(at))
    }

    fn number(&self, at: usize) -> Option<Number> {
        if let Scalar::Number(number) = self.values.get(at)? { Some(*number) } else { None }
    }

    fn float(&self, at: usize) -> f64 {
        self.number(at).map_or(f64::NAN, Number::to_f64)
    }

    fn whole(&self, at: usize) -> Option<i64> {
        self.number(at).map(|number| (number.to_f64().round() as i64).clamp(-1 << 40, 1 << 40))
    }

    fn micros(&self, at: usize) -> i64 {
        if let Scalar::Timestamp(time) = self.values[at] { time } else { 0 }
    }

    fn local(&self) -> ZonedDateTime {
        time::timestamp(self.micros(0)).to_zoned_datetime(self.zone.clone())
    }

    fn put(&mut self, text: impl AsRef<[u8]>) -> Outcome {
        Ok(self.out.store(Scalar::Text(text.as_ref())))
    }

    /// The characters from `start` to `end`, given how many there are.
    fn cut(&mut self, bounds: impl FnOnce(i64) -> (i64, i64)) -> Outcome {
        let text = self.bytes(0);
        let count = scalar::length(text);
        let (start, end) = bounds(count as i64);
        let at = |chars: i64| match chars.clamp(0, count as i64) as usize {
            chars if count == text.len() => chars,
            chars => scalar::characters(text).nth(chars).unwrap_or(text.len()),
        };
        self.put(&text[at(start)..at(end.max(start))])
    }

    fn trim(&mut self, left: bool, right: bool) -> Outcome {
        let (text, unwanted) =
            (self.text(0), if self.values.len() > 1 { self.text(1) } else { " ".into() });
        self.put(
            text.trim_start_matches(|c| left && unwanted.contains(c))
                .trim_end_matches(|c| right && unwanted.contains(c)),
        )
    }

    fn logarithm(&self, of: fn(f64) -> f64) -> Outcome {
        Some(self.float(0))
            .filter(|it| *it > 0.0)
            .map(|it| Cell::Float(of(it)))
            .ok_or("has no logarithm")
    }

    fn regex(&self) -> Result<&'a Regex, &'static str> {
        self.pattern.ok_or("has no pattern")
    }

    /// The second argument, as a format for jiff.
    fn time_format(&mut self, is_for_writing: bool) -> &str {
        if self.kept.format.0 != self.bytes(1) {
            self.kept.format = (self.bytes(1).into(), time_format(&self.text(1), is_for_writing));
        }
        &self.kept.format.1
    }

    fn regexp_extract(&mut self) -> Outcome {
        let (regex, text) = (self.regex()?, self.bytes(0));
        let found = match self.whole(2).unwrap_or(0) {
            0 => regex.find(text).map(|found| (found.start(), found.end())),
            group => {
                let groups = self.kept.groups.get_or_insert_with(|| regex.capture_locations());
                regex.captures_read(groups, text).and_then(|_| groups.get(group as usize))
            }
        };
        self.put(found.map_or(&b""[..], |(start, end)| &text[start..end]))
    }

    fn regexp_replace(&mut self) -> Outcome {
        let (regex, text, template) = (self.regex()?, self.bytes(0), self.bytes(2));
        let count = if self.bytes(3).contains(&b'g') { usize::MAX } else { 1 };
        let Kept { result, groups, .. } = self.kept;
        let (groups, mut done) = (groups.get_or_insert_with(|| regex.capture_locations()), 0);
        result.clear();
        // An empty match is found between any two bytes.
        let matches = regex.find_iter(text).filter(|it| scalar::is_boundary(text, it.start()));
        for found in matches.take(count) {
            result.extend_from_slice(&text[done..found.start()]);
            done = found.end();
            if template.contains(&b'\\') {
                regex.captures_read_at(groups, text, found.start());
            }
            for (byte, escaped) in escapes(template.iter().copied(), b'\\') {
                match escaped {
                    Some(digit @ b'0'..=b'9') => {
                        let (start, end) = groups.get(usize::from(digit - b'0')).unwrap_or((0, 0));
                        result.extend_from_slice(&text[start..end]);
                    }
                    escaped => result.push(escaped.unwrap_or(byte)),
                }
            }
        }
        result.extend_from_slice(&text[done..]);
        Ok(self.out.store(Scalar::Text(result)))
    }
}

/// Each item, with the one after it if it is the `mark` that escapes that.
pub(super) fn escapes<T: Copy + PartialEq>(
    mut items: impl Iterator<Item = T>,
    mark: T,
) -> impl Iterator<Item = (T, Option<T>)> {
    std::iter::from_fn(move || {
        items.next().map(|it| (it, (it == mark).then(|| items.next()).flatten()))
    })
}

/// Rewrites the directives that mean one thing to DuckDB and another to jiff.
fn time_format(format: &str, is_for_writing: bool) -> String {
    let mut out = String::with_capacity(format.len());
    for (mark, directive) in escapes(format.chars(), '%') {
        out.push(mark);
        match directive {
            Some('g') => out += "3f",
            Some('f') => out += "6f",
            Some('n') => out += "9f",
            Some('c') => out += "F %T",
            Some('x') => out += "F",
            Some('X') => out += "T",
            Some('z') if is_for_writing => out += ":::z",
            directive => out.extend(directive),
        }
    }
    out
}

fn whole(value: impl Into<i64>) -> Outcome {
    Ok(Cell::Exact(0, value.into()))
}

fn moment(micros: f64) -> Outcome {
    Some(micros.round() as i64)
        .filter(|it| time::RANGE.contains(it) && !micros.is_nan())
        .map(Cell::Timestamp)
        .ok_or(RANGE)
}

const fn function(
    names: &'static [&'static str],
    takes: &'static [Kind],
    optional: usize,
    gives: Kind,
    call: fn(&mut Row<'_>) -> Outcome,
) -> Builtin {
    Builtin { names, takes, optional, gives, call }
}

pub(super) const ALL: &[Builtin] = &[
    function(&["trim"], &[Text, Text], 1, Text, |row| row.trim(true, true)),
    function(&["ltrim"], &[Text, Text], 1, Text, |row| row.trim(true, false)),
    function(&["rtrim"], &[Text, Text], 1, Text, |row| row.trim(false, true)),
    function(&["substring", "substr"], &[Text, Num, Num], 1, Text, |row| {
        let (from, len) = (row.whole(1).unwrap_or(1), row.whole(2).unwrap_or(1 << 41));
        row.cut(|count| {
            let start = if from < 0 { count + from } else { from - 1 };
            (start.min(start + len), start.max(start + len))
        })
    }),
    function(&["left"], &[Text, Num], 0, Text, |row| {
        let len = row.whole(1).unwrap_or(0);
        row.cut(|count| (0, if len < 0 { count + len } else { len }))
    }),
    function(&["right"], &[Text, Num], 0, Text, |row| {
        let len = row.whole(1).unwrap_or(0);
        row.cut(|count| (if len < 0 { -len } else { count - len }, count))
    }),
    function(&["replace"], &[Text, Text, Text], 0, Text, |row| match row.bytes(1) {
        [] => row.put(row.bytes(0)),
        _ => row.put(row.text(0).replace(&*row.text(1), &row.text(2))),
    }),
    function(&["contains"], &[Text, Text], 0, Bool, |row| {
        Ok(Cell::Bool(row.text(0).contains(&*row.text(1))))
    }),
    function(&["starts_with", "prefix"], &[Text, Text], 0, Bool, |row| {
        Ok(Cell::Bool(row.bytes(0).starts_with(row.bytes(1))))
    }),
    function(&["ends_with", "suffix"], &[Text, Text], 0, Bool, |row| {
        Ok(Cell::Bool(row.bytes(0).ends_with(row.bytes(1))))
    }),
    function(&["strpos", "instr"], &[Text, Text], 0, Num, |row| {
        let text = row.text(0);
        whole(text.find(&*row.text(1)).map_or(0, |at| text[..at].chars().count() as i64 + 1))
    }),
    function(&["split_part"], &[Text, Text, Num], 0, Text, |row| {
        let (text, mark, index) = (row.text(0), row.text(1), row.whole(2).unwrap_or(0));
        let parts = || text.split(&*mark).filter(|part| !(mark.is_empty() && part.is_empty()));
        let index = if index < 0 { parts().count() as i64 + index } else { index - 1 };
        row.put(usize::try_from(index).ok().and_then(|index| parts().nth(index)).unwrap_or(""))
    }),
    function(&["regexp_matches"], &[Text, Text], 0, Bool, |row| {
        Ok(Cell::Bool(row.regex()?.is_match(row.bytes(0))))
    }),
    function(&["regexp_full_match"], &[Text, Text], 0, Bool, |row| {
        Ok(Cell::Bool(row.regex()?.is_match(row.bytes(0))))
    }),
    function(&["regexp_extract"], &[Text, Text, Num], 1, Text, |row| row.regexp_extract()),
    function(&["regexp_replace"], &[Text, Text, Text, Text], 1, Text, |row| row.regexp_replace()),
    function(&["sqrt"], &[Num], 0, Num, |row| {
        Some(row.float(0))
            .filter(|it| *it >= 0.0)
            .map(|it| Cell::Float(it.sqrt()))
            .ok_or("has no square root")
    }),
    function(&["pow", "power"], &[Num, Num], 0, Num, |row| {
        Some(row.float(0).powf(row.float(1)))
            .filter(|it| !it.is_nan())
            .map(Cell::Float)
            .ok_or(RANGE)
    }),
    function(&["exp"], &[Num], 0, Num, |row| Ok(Cell::Float(row.float(0).exp()))),
    function(&["ln"], &[Num], 0, Num, |row| row.logarithm(f64::ln)),
    function(&["log", "log10"], &[Num], 0, Num, |row| row.logarithm(f64::log10)),
    function(&["log2"], &[Num], 0, Num, |row| row.logarithm(f64::log2)),
    function(&["sign"], &[Num], 0, Num, |row| {
        whole(row.number(0).map_or(0, |it| it.compare(0.into()) as i8))
    }),
    function(&["trunc"], &[Num], 0, Num, |row| match row.number(0) {
        Some(Number::Exact { units, scale }) => {
            Ok(row.out.store(Scalar::Number((units / Number::unit(scale)).into())))
        }
        _ => Ok(Cell::Float(row.float(0).trunc())),
    }),
    function(&["year"], &[Time], 0, Num, |row| whole(row.local().year())),
    function(&["quarter"], &[Time], 0, Num, |row| whole((row.local().month() + 2) / 3)),
    function(&["month"], &[Time], 0, Num, |row| whole(row.local().month())),
    function(&["week", "weekofyear"], &[Time], 0, Num, |row| {
        whole(row.local().date().iso_week_date().week())
    }),
    function(&["day", "dayofmonth"], &[Time], 0, Num, |row| whole(row.local().day())),
    function(&["dayofweek", "dow"], &[Time], 0, Num, |row| {
        whole(row.local().weekday().to_sunday_zero_offset())
    }),
    function(&["isodow"], &[Time], 0, Num, |row| {
        whole(row.local().weekday().to_monday_one_offset())
    }),
    function(&["dayofyear", "doy"], &[Time], 0, Num, |row| whole(row.local().day_of_year())),
    function(&["hour"], &[Time], 0, Num, |row| whole(row.local().hour())),
    function(&["minute"], &[Time], 0, Num, |row| whole(row.local().minute())),
    function(&["second"], &[Time], 0, Num, |row| whole(row.local().second())),
    function(&["epoch"], &[Time], 0, Num, |row| {
        Ok(Cell::Float(Number::exact(row.micros(0).into(), 6).to_f64()))
    }),
    function(&["epoch_us"], &[Time], 0, Num, |row| whole(row.micros(0))),
    function(&["to_timestamp"], &[Num], 0, Time, |row| moment(row.float(0) * 1e6)),
    function(&["epoch_ms"], &[Any], 0, Any, |row| match row.values[0] {
        Scalar::Timestamp(time) => whole(time.div_euclid(1000)),
        Scalar::Text(text) if let Some(millis) = Number::parse(text) => {
            moment(millis.to_f64() * 1e3)
        }
        Scalar::Number(millis) => moment(millis.to_f64() * 1e3),
        _ => Err("is no number of milliseconds: to get those of a time, cast it to TIMESTAMP"),
    }),
    function(&["strftime"], &[Time, Text], 0, Text, |row| {
        let local = row.local();
        let text = jiff::fmt::strtime::format(row.time_format(true), &local);
        row.put(text.map_err(|_| "cannot be written in that format")?)
    }),
    function(&["strptime"], &[Text, Text], 0, Time, |row| {
        let reader = TimeReader::new(row.zone.clone(), Some(row.time_format(false).into()));
        reader.text(row.bytes(0)).map(Cell::Timestamp).map_err(|_| "is not a time in that format")
    }),
];

pub(super) fn find(name: &str) -> Option<usize> {
    ALL.iter().position(|builtin| builtin.names.contains(&name))
}

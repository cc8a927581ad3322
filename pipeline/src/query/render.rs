//! Writes rows as lines. Text from the input stays text, whatever opens the result.

use core::fmt::NumBuffer;
use std::borrow::Cow;
use std::io::Write;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemill_core::Number;
use tidemill_core::value::{Column, Scalar};

use crate::format::commas;
use crate::time::{self, EventTime, TimeZone};

/// How results are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// One JSON object a line.
    #[default]
    Jsonl,
    /// CSV under a header. Text that a spreadsheet would run gets a leading apostrophe.
    Csv,
    /// CSV with all text as it is.
    RawCsv,
    /// A table for people.
    Table,
}

/// Text that is written again and again. A short one is copied at a fixed size, which needs no call.
#[derive(Clone)]
struct Refrain {
    padded: Vec<u8>,
    len: usize,
}

impl Refrain {
    const SHORT_BYTES: usize = 32;

    fn new(text: &str) -> Refrain {
        let mut padded = Vec::from(text);
        padded.resize(text.len().max(Refrain::SHORT_BYTES), 0);
        Refrain { padded, len: text.len() }
    }

    #[inline(always)]
    fn write(&self, out: &mut Vec<u8>) {
        let Ok(short) = <&[u8; Refrain::SHORT_BYTES]>::try_from(&self.padded[..]) else {
            return out.extend_from_slice(&self.padded);
        };
        let end = out.len() + self.len;
        out.extend_from_slice(short);
        out.truncate(end);
    }
}

/// Writes values as text, with no quoting.
#[derive(Clone)]
pub(super) struct Plain {
    zone: TimeZone,
    /// The last time written: the rows of a window share theirs.
    last: (EventTime, String),
}

impl Plain {
    pub(super) fn new(zone: TimeZone) -> Plain {
        Plain { last: (0, time::display(0, &zone)), zone }
    }

    #[inline]
    pub(super) fn text<'a>(&mut self, value: Scalar<'a>) -> Cow<'a, [u8]> {
        if let Scalar::Text(text) = value {
            return text.into();
        }
        let mut text = Vec::new();
        self.write(value, &mut text);
        text.into()
    }

    #[inline(always)]
    pub(super) fn write(&mut self, value: Scalar<'_>, out: &mut Vec<u8>) {
        match value {
            Scalar::Null | Scalar::Fault(..) => {}
            Scalar::Text(text) | Scalar::Json(text) => out.extend_from_slice(text),
            Scalar::Bool(flag) => out.extend_from_slice(if flag { b"true" } else { b"false" }),
            Scalar::Number(Number::Float(float)) => {
                out.extend_from_slice(zmij::Buffer::new().format(float).as_bytes())
            }
            Scalar::Number(Number::Exact { units, scale: 0 })
                if let Ok(units) = i64::try_from(units) =>
            {
                out.extend_from_slice(units.format_into(&mut NumBuffer::new()).as_bytes());
            }
            Scalar::Number(number) => write!(out, "{number}").expect("a vector takes any bytes"),
            Scalar::Timestamp(at) => {
                if at != self.last.0 {
                    self.last = (at, time::display(at, &self.zone));
                }
                out.extend_from_slice(self.last.1.as_bytes());
            }
        }
    }
}

/// Writes the lines of one query.
pub(super) struct Renderer {
    format: Format,
    /// For each column, what goes before its value, and its writer.
    columns: Vec<(Refrain, Plain)>,
}

impl Renderer {
    pub(super) fn new<'a>(
        format: Format,
        names: impl Iterator<Item = &'a str>,
        zone: &TimeZone,
    ) -> Renderer {
        let lead = |(index, name): (usize, &str)| match (format, index) {
            (Format::Jsonl, _) => {
                format!("{}{}:", if index == 0 { '{' } else { ',' }, serde_json::Value::from(name))
            }
            (_, 0) => String::new(),
            (Format::Table, _) => "\t".to_owned(),
            _ => ",".to_owned(),
        };
        Renderer {
            format,
            columns: names
                .enumerate()
                .map(|name| (Refrain::new(&lead(name)), Plain::new(zone.clone())))
                .collect(),
        }
    }

    /// Appends the line for `row`.
    #[inline]
    pub(super) fn line(&mut self, columns: &[Arc<Column>], row: usize, out: &mut Vec<u8>) {
        for ((lead, plain), column) in self.columns.iter_mut().zip(columns) {
            lead.write(out);
            match (self.format, column.get(row)) {
                (Format::Jsonl, Scalar::Text(text)) => json_string(text, out),
                (Format::Jsonl, Scalar::Null) => out.extend_from_slice(b"null"),
                (Format::Jsonl, Scalar::Number(Number::Float(float))) if !float.is_finite() => {
                    out.extend_from_slice(b"null")
                }
                (Format::Jsonl, time @ Scalar::Timestamp(_)) => {
                    out.push(b'"');
                    plain.write(time, out);
                    out.push(b'"');
                }
                (Format::Csv | Format::RawCsv, Scalar::Text(text) | Scalar::Json(text)) => {
                    csv_cell(text, self.format == Format::Csv, out)
                }
                (Format::Table, Scalar::Text(text) | Scalar::Json(text)) => {
                    out.extend_from_slice(printable(&String::from_utf8_lossy(text)).as_bytes())
                }
                (Format::Table, Scalar::Null) => out.extend_from_slice(b"NULL"),
                (_, value) => plain.write(value, out),
            }
        }
        out.extend_from_slice(if self.format == Format::Jsonl { b"}\n" } else { b"\n" });
    }
}

/// Whether any byte is `special`. Looking at all of them lets the compiler look at many at once.
#[inline(always)]
fn has(text: &[u8], special: impl Fn(u8) -> bool) -> bool {
    text.iter().fold(false, |found, &byte| found | special(byte))
}

#[inline]
fn json_string(text: &[u8], out: &mut Vec<u8>) {
    if has(text, |byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        return serde_json::to_writer(out, &String::from_utf8_lossy(text))
            .expect("text always serializes");
    }
    out.push(b'"');
    out.extend_from_slice(text);
    out.push(b'"');
}

#[inline]
fn csv_cell(text: &[u8], disarm: bool, out: &mut Vec<u8>) {
    let trimmed = text.trim_ascii();
    let runs = matches!(text, [b'\t' | b'\r', ..])
        || matches!(trimmed, [b'=' | b'+' | b'-' | b'@', _, ..]);
    let is_number =
        || Number::parse(text).is_some() || (trimmed == text && commas::is_number(text));
    let apostrophe: &[u8] = if disarm && runs && !is_number() { b"'" } else { b"" };
    // Some spreadsheets split at semicolons or tabs, and a formula could follow one.
    let quote = text.is_empty()
        || trimmed.len() < text.len()
        || has(text, |byte| byte < b' ' || b"\",;".contains(&byte));
    if !quote {
        out.extend_from_slice(apostrophe);
        return out.extend_from_slice(text);
    }
    out.push(b'"');
    out.extend_from_slice(apostrophe);
    text.iter()
        .for_each(|&byte| out.extend_from_slice(&[byte; 2][..1 + usize::from(byte == b'"')]));
    out.push(b'"');
}

/// `text` with everything escaped that a terminal would act on.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return text.into();
    }
    text.chars()
        .map(|c| if acts(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect::<String>()
        .into()
}

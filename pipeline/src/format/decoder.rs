//! Splits a chunk into records, and has their wanted fields decoded into columns.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use fearless_simd::{Level, dispatch};
use tidemill_core::Batch;
use tidemill_core::value::{Cell, Column, Scalar, Span};

use super::json::Walker;
use super::shape::Shapes;
use super::{Chunk, Field, Layout, RECORD_BYTES_MAX, csv, framing};

/// Rows are decoded a field at a time, which lets the processor overlap them, in groups small
/// enough to stay in its first cache.
const GROUP_BYTES: usize = 24 << 10;
pub(super) const GROUP_ROWS_MAX: usize = 256;

/// How many names of the input are kept, to suggest the nearest.
const NAMES_MAX: usize = 500;

/// Decodes chunks into batches. It learns the shapes of lines as it goes, which changes its speed
/// and never its result.
#[derive(Debug)]
pub struct Decoder {
    fields: Vec<Field>,
    nulls: Vec<String>,
    are_numbers: Vec<bool>,
    walker: Walker,
    shapes: Shapes,
    names: Names,
}

/// A decoded chunk.
#[derive(Debug)]
pub struct Decoded {
    /// A column for each field, then one with each record's own text.
    pub batch: Batch,
    /// The records that could not be decoded: their place in [`Chunk::bytes`], and why.
    pub malformed: Vec<(Range<usize>, String)>,
}

/// What the decoders of each format fill in. Ranges are in the chunk's buffer.
pub(super) struct Sheet<'a> {
    pub(super) buffer: &'a [u8],
    /// Each without its line feed.
    pub(super) records: &'a [Range<usize>],
    pub(super) columns: Vec<Column>,
    /// Rows to leave out: with a reason, or without one if they are blank.
    pub(super) dropped: Vec<(usize, Option<String>)>,
}

/// The names that the input has shown so far.
#[derive(Debug)]
pub(super) struct Names {
    /// For each field, whether some row had it.
    pub(super) found: Vec<bool>,
    offered: BTreeSet<String>,
}

impl Names {
    pub(super) fn wants_offers(&self) -> bool {
        self.offered.len() < NAMES_MAX && self.found.contains(&false)
    }

    pub(super) fn offer(&mut self, names: impl IntoIterator<Item = String>) {
        if self.wants_offers() {
            self.offered.extend(names.into_iter().filter(|name| name.len() < 200).take(NAMES_MAX));
        }
    }
}

impl Decoder {
    /// A decoder of `fields`, for which each text in `nulls` is null.
    pub fn new(fields: Vec<Field>, nulls: Vec<String>) -> Decoder {
        let names = Names { found: vec![false; fields.len()], offered: BTreeSet::new() };
        let (walker, shapes, are_numbers) =
            (Walker::new(&fields), Shapes::new(&fields), vec![false; fields.len()]);
        Decoder { fields, nulls, are_numbers, walker, shapes, names }
    }

    /// Tells it of which fields nothing sees the spelling, so that it may give their numbers as such.
    pub(crate) fn with_numbers(self, are_numbers: impl Iterator<Item = bool>) -> Decoder {
        // Nulls are known by their spelling.
        Decoder { are_numbers: are_numbers.map(|it| it && self.nulls.is_empty()).collect(), ..self }
    }

    /// For each field, whether any row so far had its name.
    pub fn found(&self) -> &[bool] {
        &self.names.found
    }

    /// Some of the names that rows had, while a field was missing.
    pub fn offered(&self) -> &BTreeSet<String> {
        &self.names.offered
    }

    /// Decodes `chunk`. Blank lines are not rows.
    pub fn decode(&mut self, chunk: &Chunk) -> Decoded {
        let (mut records, buffer) = (split(chunk), chunk.buffer.as_slice());
        let place = |record: &Range<usize>| chunk.place(record.clone());
        let mut malformed = Vec::new();
        if chunk.range.len() > RECORD_BYTES_MAX
            || !chunk.known.is_ascii && simdutf8::basic::from_utf8(chunk.bytes()).is_err()
        {
            records.retain(|record| {
                let reason = unreadable(&buffer[record.clone()]);
                malformed.extend(reason.map(|reason| (place(record), reason.to_owned())));
                reason.is_none()
            });
        }
        let blank = || Column::over(chunk.buffer.clone(), vec![Cell::Null; records.len()]);
        let columns = self.fields.iter().map(|_| blank()).collect();
        let mut sheet = Sheet { buffer, records: &records, columns, dropped: Vec::new() };
        let group =
            (GROUP_BYTES * records.len() / (chunk.range.len() + 1)).clamp(16, GROUP_ROWS_MAX);
        let groups = (0..records.len()).step_by(group).map(|at| at..records.len().min(at + group));
        let Decoder { shapes, walker, names: seen, .. } = self;
        match &*chunk.layout {
            Layout::Json => groups.for_each(|rows| {
                dispatch!(Level::new(), simd => shapes.decode(simd, &mut sheet, rows, walker, seen))
            }),
            Layout::Delimited { delimiter, names } => {
                let mut table = csv::Table::new(*delimiter, names, &self.fields, &self.are_numbers);
                table.show_names(seen);
                for rows in groups {
                    dispatch!(Level::new(), simd => table.decode(simd, &mut sheet, rows, chunk.known));
                }
            }
        }
        let Sheet { mut columns, dropped, .. } = sheet;
        if !self.nulls.is_empty() {
            columns.iter_mut().for_each(|column| blank_out(column, &self.nulls));
        }
        let texts = records.iter().map(|record| Cell::Text(Span::shared(record.clone())));
        let texts = Column::over(chunk.buffer.clone(), texts.collect());
        let columns = columns.into_iter().chain([texts]).map(Arc::new);
        let mut batch = Batch::new(records.len(), columns).expect("a column has a cell a record");
        if !dropped.is_empty() {
            let mut keep = vec![true; records.len()];
            for (row, reason) in dropped {
                keep[row] = false;
                malformed.extend(reason.map(|reason| (place(&records[row]), reason)));
            }
            batch = batch
                .take(&(0..keep.len() as u32).filter(|&r| keep[r as usize]).collect::<Vec<_>>());
        }
        Decoded { batch, malformed }
    }
}

pub(super) fn split(chunk: &Chunk) -> Vec<Range<usize>> {
    let (text, mut start) = (&chunk.buffer[..chunk.range.end], chunk.range.start);
    let known =
        chunk.ends.iter().map(|&end| std::mem::replace(&mut start, end as usize + 1)..end as usize);
    let mut records: Vec<_> = known.collect();
    while let Some(len) = framing::record_len(&text[start..], &chunk.layout, true) {
        records.push(start..start + len - usize::from(text[start + len - 1] == b'\n'));
        start += len;
    }
    records
}

fn unreadable(record: &[u8]) -> Option<&'static str> {
    if record.len() > RECORD_BYTES_MAX {
        return Some("the record is over the limit of 16 MiB");
    }
    let invalid = simdutf8::basic::from_utf8(record).is_err();
    invalid.then_some("the record is not UTF-8: if the whole file is not, pass --encoding")
}

/// Turns the cells that spell one of `nulls` into nulls.
fn blank_out(column: &mut Column, nulls: &[String]) {
    let numbers: Vec<_> =
        nulls.iter().filter_map(|n| tidemill_core::Number::parse(n.as_bytes())).collect();
    for row in 0..column.len() {
        let is_null = match column.get(row) {
            Scalar::Text(text) => nulls.iter().any(|null| null.as_bytes() == text),
            Scalar::Number(number) => numbers.contains(&number),
            _ => false,
        };
        if is_null {
            column.cells_mut()[row] = Cell::Null;
        }
    }
}

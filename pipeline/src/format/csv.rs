//! Decodes delimited text. A cell is text, or null if it is empty; padding is not part of it.
//!
//! The separators of a group of rows are found in one pass, and then each wanted column is cut
//! out. A row that is not plain is read on its own, by the rules in [`framing`], which decide.

use std::ops::Range;

use fearless_simd::Simd;
use tidemill_core::value::{Cell, Column, Scalar, Span};

use super::decoder::{Names, Sheet};
use super::number::word_decimal;
use super::separators::{Bits, Separators};
use super::{BYTE_ORDER_MARK, Field, Known, framing};

/// Where the fields lie under one header.
pub(super) struct Table<'a> {
    delimiter: u8,
    names: &'a [String],
    /// For each cell of a row, the columns that take it.
    takers: Vec<Vec<usize>>,
    /// For each column, whether its numbers may be given as such.
    are_numbers: &'a [bool],
    /// How many cells a row needs: empty names at the header's end need none.
    needed: usize,
    /// Those of the rows in hand.
    separators: Separators,
    /// Each plain row, and the place of its next cell.
    plain: Vec<(u32, u32)>,
}

impl<'a> Table<'a> {
    pub(super) fn new(
        delimiter: u8,
        names: &'a [String],
        fields: &[Field],
        are_numbers: &'a [bool],
    ) -> Table<'a> {
        let mut takers = vec![Vec::new(); names.len()];
        for (column, field) in fields.iter().enumerate() {
            if let Some(cell) = field.column_in(names) {
                takers[cell].push(column);
            }
        }
        let needed = names.iter().rposition(|name| !name.is_empty()).map_or(1, |last| last + 1);
        let (separators, plain) = Default::default();
        Table { delimiter, names, takers, are_numbers, needed, separators, plain }
    }

    pub(super) fn show_names(&self, seen: &mut Names) {
        self.takers.iter().flatten().for_each(|&column| seen.found[column] = true);
        seen.offer(self.names.iter().cloned());
    }

    pub(super) fn decode(
        &mut self,
        simd: impl Simd,
        sheet: &mut Sheet<'_>,
        rows: Range<usize>,
        known: Known,
    ) {
        let (buffer, records) = (sheet.buffer, sheet.records);
        let origin = records[rows.start].start;
        let text = origin..records[rows.end - 1].end + 1;
        simd.vectorize(
            #[inline(always)]
            || match known.has_no_quotes {
                true => self.separators.find::<false>(simd, buffer, text, self.delimiter),
                false => self.separators.find::<true>(simd, buffer, text, self.delimiter),
            },
        );
        for row in simd.vectorize(
            #[inline(always)]
            || self.sort_rows(sheet, rows, origin),
        ) {
            if let Err(reason) = self.decode_row(sheet, row) {
                sheet.dropped.push((row, reason));
            }
        }
        let (bits, plain, mut next) = (self.separators.bits(), &mut self.plain[..], 0);
        // Beside semicolons a point may separate thousands, so such a cell stays text.
        let mark = if self.delimiter == b';' { b',' } else { b'.' };
        for (cell, takers) in self.takers.iter().enumerate() {
            let Some((&first, others)) = takers.split_first() else { continue };
            let (skipped, cells) = ((cell - next) as u32, sheet.columns[first].cells_mut());
            let is_numeric = takers.iter().all(|&it| self.are_numbers[it]);
            let cut = if is_numeric { cut_column::<_, true> } else { cut_column::<_, false> };
            cut(simd, (buffer, origin), bits, skipped, mark, plain, cells);
            for &other in others {
                for row in plain.iter().map(|(row, _)| *row as usize) {
                    sheet.columns[other].cells_mut()[row] = sheet.columns[first].cells()[row];
                }
            }
            next = cell + 1;
        }
    }

    /// Lists the rows that are plain, and gives the others.
    #[inline(always)]
    fn sort_rows(&mut self, sheet: &Sheet<'_>, rows: Range<usize>, origin: usize) -> Vec<usize> {
        let (mut plain, mut others) = (std::mem::take(&mut self.plain), Vec::new());
        let (separators, width, odd) =
            (&self.separators, self.takers.len() as u32, &self.separators.odd_quotes[..]);
        let name =
            self.names.iter().find(|it| !it.is_empty()).map_or(&b"\n"[..], |it| it.as_bytes());
        let (unusual, mut last) = ([self.delimiter, name[0]], (0, Some(0)));
        let is_usual =
            |byte: u8| (b'#'..0x80).contains(&byte) && byte != unusual[0] && byte != unusual[1];
        plain.clear();
        for (row, record) in rows.clone().zip(&sheet.records[rows]) {
            let (start, end) = (record.start - origin, record.end - origin);
            // Unless a record was left out, this one starts where the last has ended.
            let before = if start == last.0 { last.1 } else { separators.through(start - 1) };
            last = (end + 1, separators.through(end));
            let is_plain = before.is_some_and(|before| last.1 == Some(before + width))
                && (odd.is_empty()
                    || odd.get(odd.partition_point(|&at| at < start)).is_none_or(|&at| at > end))
                && (is_usual(sheet.buffer[record.start])
                    || self.is_surely_data(&sheet.buffer[record.clone()], name));
            if is_plain { plain.push((row as u32, start as u32)) } else { others.push(row) }
        }
        self.plain = plain;
        others
    }

    /// Whether `record` is neither blank nor starts as the header does, whose first `name` this is.
    #[inline(never)]
    fn is_surely_data(&self, record: &[u8], name: &[u8]) -> bool {
        let is_filler = |byte: &u8| *byte <= b' ' || *byte == b'"' || *byte == self.delimiter;
        let Some(start) = record.iter().position(|byte| !is_filler(byte)) else { return false };
        let text = &record[start..];
        let has_name = text[0] == name[0]
            && text.strip_prefix(name).and_then(<[u8]>::first).is_some_and(is_filler);
        record[0] != 0 && !has_name && !text.starts_with(BYTE_ORDER_MARK)
    }

    /// Files that were joined repeat it. A lone cell is as likely to be data.
    fn is_header(&self, record: &[u8]) -> bool {
        let record = record.strip_prefix(BYTE_ORDER_MARK).unwrap_or(record);
        let cells =
            framing::cells(record, self.delimiter).map(|it| Some(it.ok()?.unescaped(record)));
        self.needed > 1 && cells.eq(self.names.iter().cloned().map(Some))
    }

    fn decode_row(&self, sheet: &mut Sheet<'_>, row: usize) -> Result<(), Option<String>> {
        let Range { start, end } = sheet.records[row];
        let start = start + sheet.buffer[start..end].iter().take_while(|&&byte| byte == 0).count();
        let record = &sheet.buffer[start..end];
        if self.is_header(record) {
            return Err(None);
        }
        let (mut cells, mut filled) = (0, 0);
        sheet.columns.iter_mut().for_each(|column| column.cells_mut()[row] = Cell::Null);
        for cell in framing::cells(record, self.delimiter) {
            let cell = cell.map_err(|bad| Some(bad.to_string()))?;
            for &taker in self.takers.get(cells).into_iter().flatten() {
                let column: &mut Column = &mut sheet.columns[taker];
                column.cells_mut()[row] = match cell.text.len() {
                    0 => Cell::Null,
                    _ if cell.escaped => {
                        column.store(Scalar::Text(cell.unescaped(record).as_bytes()))
                    }
                    _ => Cell::Text(Span::shared(start + cell.text.start..start + cell.text.end)),
                };
            }
            cells += 1;
            filled = if cell.text.is_empty() { filled } else { cells };
        }
        if filled == 0 || record == b"\x1a" {
            return Err(None);
        } else if cells < self.needed || filled > self.takers.len() {
            return Err(Some(format!("the row has {cells} cells, and the header {}", self.needed)));
        }
        Ok(())
    }
}

/// Moves each `plain` row past `skipped` cells and one more, which becomes its cell.
#[inline(never)]
fn cut_column<S: Simd, const IS_NUMERIC: bool>(
    simd: S,
    (buffer, origin): (&[u8], usize),
    bits: Bits<'_>,
    skipped: u32,
    mark: u8,
    plain: &mut [(u32, u32)],
    cells: &mut [Cell],
) {
    simd.vectorize(
        #[inline(always)]
        move || {
            if skipped > 0 {
                for (_, at) in &mut *plain {
                    *at = bits.nth(*at as usize, skipped - 1) as u32 + 1;
                }
            }
            let rows = &buffer[origin..];
            for (row, at) in plain {
                let (start, end, cell) =
                    (*at as usize, bits.nth(*at as usize, 0), &mut cells[*row as usize]);
                *at = end as u32 + 1;
                if IS_NUMERIC && let Some(number) = word_decimal(rows, start..end, mark) {
                    *cell = number;
                    continue;
                }
                let mut text = origin + start..origin + end;
                // Neither padding nor a quote is above this, and nearly all else is.
                if start >= end || rows[end - 1] <= b'"' || rows[start] <= b'"' {
                    std::hint::cold_path();
                    text = undress(buffer, text);
                    if text.is_empty() {
                        *cell = Cell::Null;
                        continue;
                    }
                }
                *cell = Cell::Text(Span::shared(text));
            }
        },
    )
}

/// A plain cell without its padding and quotes.
#[inline(always)]
fn undress(buffer: &[u8], Range { mut start, mut end }: Range<usize>) -> Range<usize> {
    let is_padding = |byte: u8| matches!(byte, b' ' | b'\t' | b'\r');
    while end > start && is_padding(buffer[end - 1]) {
        end -= 1;
    }
    while start < end && is_padding(buffer[start]) {
        start += 1;
    }
    if start < end && buffer[start] == b'"' { start + 1..end - 1 } else { start..end }
}

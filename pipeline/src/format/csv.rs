//! Decodes delimited text. A cell is text, or null if it is empty; padding is not part of it.
//!
//! The separators of a group of rows are found in one pass, and then each wanted column is cut
//! out. A row that is not plain is read on its own, by the rules in [`framing`], which decide.

use std::ops::Range;

use fearless_simd::Simd;
use tidemill_core::value::{Cell, Column, Scalar, Span};

use super::cutter::Cutter;
use super::decoder::{Names, Sheet};
use super::separators::Separators;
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
    /// For each of them, the place of its next cell.
    places: Vec<u32>,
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
        let (separators, places) = Default::default();
        Table { delimiter, names, takers, are_numbers, needed, separators, places }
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
        let others = simd.vectorize(
            #[inline(always)]
            || self.find_starts(buffer, &records[rows.clone()]),
        );
        // The other rows are cut as a plain one is, which keeps the loops simple, and then read again.
        if let Some(plain) = (0..rows.len()).find(|row| others.get(*row) != Some(row)) {
            others.iter().for_each(|&row| self.places[row] = self.places[plain]);
            self.cut(simd, sheet, rows.clone(), origin);
        }
        for row in others.into_iter().map(|row| rows.start + row) {
            if let Err(reason) = self.decode_row(sheet, row) {
                sheet.dropped.push((row, reason));
            }
        }
    }

    fn cut(&mut self, simd: impl Simd, sheet: &mut Sheet<'_>, rows: Range<usize>, origin: usize) {
        let (buffer, bits, mut next) = (sheet.buffer, self.separators.bits(), 0);
        let mut cutter = Cutter { simd, buffer, origin, bits, places: &mut self.places };
        // Beside semicolons a point may separate thousands, so such a cell stays text.
        let mark = if self.delimiter == b';' { b',' } else { b'.' };
        for (cell, takers) in self.takers.iter().enumerate() {
            let Some((&first, others)) = takers.split_first() else { continue };
            let cells = &mut sheet.columns[first].cells_mut()[rows.clone()];
            cutter.skip((cell - next) as u32);
            match takers.iter().all(|&it| self.are_numbers[it]) {
                true => cutter.numbers(mark, cells),
                false => cutter.texts(cells),
            }
            for &other in others {
                for row in rows.clone() {
                    sheet.columns[other].cells_mut()[row] = sheet.columns[first].cells()[row];
                }
            }
            next = cell + 1;
        }
    }

    /// Notes where each of `records` starts, and says which of them are not plain.
    #[inline(always)]
    fn find_starts(&mut self, buffer: &[u8], records: &[Range<usize>]) -> Vec<usize> {
        let (mut places, mut others) = (std::mem::take(&mut self.places), Vec::new());
        let (origin, width, counts) =
            (records[0].start, self.takers.len() as u32, self.separators.counts());
        let name =
            self.names.iter().find(|it| !it.is_empty()).map_or(&b"\n"[..], |it| it.as_bytes());
        let (unusual, has_odd_quotes) =
            ([self.delimiter, name[0]], !self.separators.odd_quotes.is_empty());
        let is_usual =
            |byte: u8| (b'#'..0x80).contains(&byte) && byte != unusual[0] && byte != unusual[1];
        // Where a row starts if it follows a plain one, and how many separators come before it.
        let mut next = (if has_odd_quotes { usize::MAX } else { 0 }, 0);
        places.resize(records.len(), 0);
        for (row, (record, place)) in records.iter().zip(&mut places).enumerate() {
            let (start, end) = (record.start - origin, record.end - origin);
            *place = start as u32;
            if start == next.0
                && counts.through(end) == Some(next.1 + width)
                && is_usual(buffer[record.start])
            {
                next = (end + 1, next.1 + width);
                continue;
            }
            std::hint::cold_path();
            let (before, through) = (
                start.checked_sub(1).map_or(Some(0), |it| counts.through(it)),
                counts.through(end),
            );
            let is_plain = before.is_some_and(|before| through == Some(before + width))
                && !(has_odd_quotes && self.separators.has_odd_quote(start..=end))
                && self.is_surely_data(&buffer[record.clone()], name);
            others.extend((!is_plain).then_some(row));
            next = through.filter(|_| !has_odd_quotes).map_or((usize::MAX, 0), |it| (end + 1, it));
        }
        self.places = places;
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
        let record = record.trim_prefix(BYTE_ORDER_MARK);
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

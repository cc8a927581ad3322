//! Decodes delimited text. A cell is text, or null if it is empty; padding is not part of it.
//!
//! The separators of a group of rows are found in one pass, and then each wanted column is cut
//! out. A row that is not plain is read on its own, by the rules in [`framing`], which decide.

use std::ops::Range;

use fearless_simd::{Level, Simd, dispatch};
use tidemill_core::value::{Cell, Column, Fault, Scalar, Span};

use super::decoder::{Names, Sheet};
use super::{Field, framing, quoted, scan};

/// Where the fields lie under one header.
pub(super) struct Table {
    delimiter: u8,
    /// For each cell of a row, the columns that take it.
    takers: Vec<Vec<usize>>,
    /// How many cells a row needs: empty names at the header's end need none.
    needed: usize,
    /// For the rows in hand: the position before the first, and of each separator outside quotes.
    separators: Vec<u32>,
    /// Where a quote is not simply at one end of its cell.
    odd_quotes: Vec<usize>,
    /// Each plain row, and the index of the separator before it.
    plain: Vec<(u32, u32)>,
}

impl Table {
    pub(super) fn new(delimiter: u8, names: &[String], fields: &[Field]) -> Table {
        let mut takers = vec![Vec::new(); names.len()];
        for (column, field) in fields.iter().enumerate() {
            if let Some(cell) = field.column_in(names) {
                takers[cell].push(column);
            }
        }
        let needed = names.iter().rposition(|name| !name.is_empty()).map_or(1, |last| last + 1);
        let (separators, odd_quotes, plain) = Default::default();
        Table { delimiter, takers, needed, separators, odd_quotes, plain }
    }

    pub(super) fn show_names(&self, seen: &mut Names, names: &[String]) {
        self.takers.iter().flatten().for_each(|&column| seen.found[column] = true);
        seen.offer(names.iter().cloned());
    }

    pub(super) fn decode(&mut self, sheet: &mut Sheet<'_>, rows: Range<usize>) {
        let (buffer, records, width) = (sheet.buffer, sheet.records, self.takers.len());
        let text = records[rows.start].start..records[rows.end - 1].end + 1;
        let (found, is_bare) =
            dispatch!(Level::new(), simd => self.find_separators(simd, buffer, text));
        self.plain.clear();
        // With no padding or quote at any cell's edge, a row is blank only if it is all separators.
        let ends = self.separators[..found].iter().skip(width).step_by(width);
        let is_plain = |(record, &end): (&Range<usize>, &u32)| {
            record.end == end as usize && record.len() >= width
        };
        if is_bare
            && self.odd_quotes.is_empty()
            && found == rows.len() * width + 1
            && records[rows.clone()].iter().zip(ends).all(is_plain)
        {
            self.plain
                .extend(rows.enumerate().map(|(nth, row)| (row as u32, (nth * width) as u32)));
        } else {
            self.sort_rows(sheet, rows, found);
        }
        let (separators, cut) = (
            &self.separators[..found],
            if is_bare { cut_column::<true> } else { cut_column::<false> },
        );
        for (index, takers) in self.takers.iter().enumerate() {
            for &taker in takers {
                cut(
                    buffer,
                    &separators[index.min(found)..],
                    &self.plain,
                    sheet.columns[taker].cells_mut(),
                );
            }
        }
    }

    /// Lists the rows that are plain, and decodes the others.
    fn sort_rows(&mut self, sheet: &mut Sheet<'_>, rows: Range<usize>, found: usize) {
        let (buffer, records, width) = (sheet.buffer, sheet.records, self.takers.len());
        let (separators, mut odd_quotes, mut at) =
            (&self.separators[..found], &self.odd_quotes[..], 0);
        for (row, Range { start, end }) in rows.clone().zip(records[rows].iter().cloned()) {
            while separators.get(at).is_some_and(|before| (before.wrapping_add(1) as usize) < start)
            {
                at += 1;
            }
            let mut odd = false;
            while let [first, rest @ ..] = odd_quotes
                && *first <= end
            {
                (odd, odd_quotes) = (odd || *first >= start, rest);
            }
            let filler = |byte: &u8| *byte <= b' ' || *byte == b'"' || *byte == self.delimiter;
            if separators.get(at + width) == Some(&(end as u32))
                && separators[at].wrapping_add(1) as usize == start
                && !(odd || buffer[start] == 0 || buffer[start..end].iter().all(filler))
            {
                self.plain.push((row as u32, at as u32));
                at += width;
            } else if let Err(reason) = self.decode_row(sheet, row) {
                sheet.dropped.push((row, reason));
            }
        }
    }

    /// Fills `separators` and `odd_quotes`. Says how many of the first there are, and whether all cells
    /// are bare: without padding or quotes at their edges.
    #[inline(always)]
    fn find_separators(
        &mut self,
        simd: impl Simd,
        buffer: &[u8],
        text: Range<usize>,
    ) -> (usize, bool) {
        let (delimiter, mut found) = (self.delimiter, 1);
        let (mut inside, mut after_separator, mut after_close, mut after_low, mut dressed) =
            (0, 1, 0, 0, 0);
        self.odd_quotes.clear();
        self.separators.resize(self.separators.len().max(text.len() + 256), 0);
        self.separators[0] = (text.start as u32).wrapping_sub(1);
        let (separators, end) = (&mut self.separators[..], text.end);
        for (block, start) in buffer[text.start..].as_chunks().0.iter().zip(text.step_by(64)) {
            let mut marks = scan::marks(
                simd,
                block,
                #[inline(always)]
                |lanes| lanes.either(delimiter, b'\n'),
            );
            let quotes = scan::marks(
                simd,
                block,
                #[inline(always)]
                |lanes| lanes.equal(b'"'),
            );
            if quotes | inside | after_close != 0 {
                let quoted = scan::quoted(quotes, &mut inside);
                marks &= !quoted;
                let (opens, closes) = (quotes & quoted, quotes & !quoted);
                let mut odd =
                    opens & !(marks << 1 | after_separator) | (closes << 1 | after_close) & !marks;
                after_close = closes >> 63;
                while odd != 0 {
                    let at = start + odd.trailing_zeros() as usize;
                    self.odd_quotes.extend((!buffer[at..].starts_with(b"\r\n")).then_some(at));
                    odd &= odd - 1;
                }
            }
            let low = scan::marks(
                simd,
                block,
                #[inline(always)]
                |lanes| lanes.at_most(b'"'),
            ) & !marks;
            dressed |= low & (marks << 1 | after_separator) | marks & (low << 1 | after_low);
            (after_separator, after_low) = (marks >> 63, low >> 63);
            found += scan::places::<6>(marks, start, &mut separators[found..]);
        }
        (1 + separators[1..found].partition_point(|&at| (at as usize) < end), dressed == 0)
    }

    fn decode_row(&self, sheet: &mut Sheet<'_>, row: usize) -> Result<(), Option<String>> {
        let Range { start, end } = sheet.records[row];
        let start = start + sheet.buffer[start..end].iter().take_while(|&&byte| byte == 0).count();
        let record = &sheet.buffer[start..end];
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

    /// Beside semicolons, `1,5` is how a spreadsheet saves 1.5. Near such a cell, `1.200` may be how
    /// it saves 1200, unless its column has points that cannot be that.
    pub(super) fn read_decimal_commas(&self, sheet: &mut Sheet<'_>) {
        if self.delimiter != b';' {
            return;
        }
        let has_commas = std::cell::LazyCell::new(|| {
            let records = sheet.records.iter().map(|record| &sheet.buffer[record.clone()]);
            let mut cells = records.flat_map(|record| {
                framing::cells(record, b';').flatten().map(|cell| &record[cell.text])
            });
            cells.any(|cell| split_number(cell, b',').is_some())
        });
        for column in &mut sheet.columns {
            let (mut doubtful, mut has_points) = (Vec::new(), false);
            for row in 0..column.len() {
                let Scalar::Text(text) = column.get(row) else { continue };
                match split_number(text, b'.') {
                    Some(([b'1'..=b'9', rest @ ..], [_, _, _])) if rest.len() < 3 => {
                        doubtful.push(row)
                    }
                    Some(_) => has_points = true,
                    None if split_number(text, b',').is_some() => {
                        let text = String::from_utf8_lossy(text).replace(',', ".");
                        column.cells_mut()[row] = column.store(Scalar::Text(text.as_bytes()));
                    }
                    None => {}
                }
            }
            for row in doubtful.into_iter().filter(|_| !has_points && *has_commas) {
                let Scalar::Text(text) = column.get(row) else { continue };
                let why = format!(
                    "{} beside decimal commas could be thousands: save the file without thousands separators",
                    quoted(text)
                );
                column.cells_mut()[row] =
                    column.store(Scalar::Fault(Fault::Ambiguous, why.as_bytes()));
            }
        }
    }
}

/// The digits on either side of `mark`, if `text` is just those after any minus.
fn split_number(text: &[u8], mark: u8) -> Option<(&[u8], &[u8])> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let (whole, rest) =
        unsigned.split_at(unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let fraction =
        rest.strip_prefix(&[mark]).filter(|digits| digits.iter().all(u8::is_ascii_digit))?;
    (!whole.is_empty() && !fraction.is_empty()).then_some((whole, fraction))
}

/// Sets the cell of each `plain` row to the text after its separator.
#[inline(never)]
fn cut_column<const IS_BARE: bool>(
    buffer: &[u8],
    separators: &[u32],
    plain: &[(u32, u32)],
    cells: &mut [Cell],
) {
    for &(row, at) in plain {
        let bounds = &separators[at as usize..at as usize + 2];
        let mut text = bounds[0].wrapping_add(1) as usize..bounds[1] as usize;
        // Neither padding nor a quote is above this, and nearly all else is.
        if !IS_BARE && (text.is_empty() || buffer[text.start].min(buffer[text.end - 1]) <= b'"') {
            text = undress(buffer, text);
        }
        cells[row as usize] =
            if text.is_empty() { Cell::Null } else { Cell::Text(Span::shared(text)) };
    }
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

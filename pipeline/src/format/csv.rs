//! Decodes delimited text. A cell is text, or null if it is empty; padding is not part of it.
//!
//! Rows are read a column at a time. One that is not plain is read again on its own, by the rules
//! in [`framing`], which decide.

use std::ops::Range;

use tidemill_core::value::{Cell, Column, Scalar, Span};

use super::decoder::{Names, Sheet};
use super::{Field, framing, scan};

/// Where the fields lie under one header.
pub(super) struct Table {
    delimiter: u8,
    /// For each cell of a row, the columns that take it.
    takers: Vec<Vec<usize>>,
    /// How many cells a row needs: empty names at the header's end need none.
    needed: usize,
    /// For each row in hand, where its next cell starts, or `IRREGULAR`.
    cursors: Vec<u32>,
}

const IRREGULAR: u32 = u32::MAX;

impl Table {
    pub(super) fn new(delimiter: u8, names: &[String], fields: &[Field]) -> Table {
        let mut takers = vec![Vec::new(); names.len()];
        for (column, field) in fields.iter().enumerate() {
            if let Some(cell) = field.column_in(names) {
                takers[cell].push(column);
            }
        }
        let needed = names.iter().rposition(|name| !name.is_empty()).map_or(1, |last| last + 1);
        Table { delimiter, takers, needed, cursors: Vec::new() }
    }

    pub(super) fn show_names(&self, seen: &mut Names, names: &[String]) {
        self.takers.iter().flatten().for_each(|&column| seen.found[column] = true);
        seen.offer(names.iter().cloned());
    }

    pub(super) fn decode(&mut self, sheet: &mut Sheet<'_>, rows: Range<usize>) {
        let (buffer, records) = (sheet.buffer, &sheet.records[rows.clone()]);
        let filler = |byte: &u8| *byte <= b' ' || *byte == b'"' || *byte == self.delimiter;
        let suspect =
            |r: &Range<usize>| buffer[r.start] == 0 || buffer[r.clone()].iter().all(filler);
        self.cursors.clear();
        self.cursors
            .extend(records.iter().map(|r| if suspect(r) { IRREGULAR } else { r.start as u32 }));
        for (index, takers) in self.takers.iter().enumerate() {
            let after = if index + 1 == self.takers.len() { b'\n' } else { self.delimiter };
            let cells =
                takers.first().map(|&first| &mut sheet.columns[first].cells_mut()[rows.clone()]);
            match cells {
                Some(cells) => {
                    advance(buffer, &mut self.cursors, [self.delimiter, after], |row, text| {
                        cells[row] = text_cell(text)
                    })
                }
                None => advance(buffer, &mut self.cursors, [self.delimiter, after], |_, _| {}),
            }
            for &other in takers.iter().skip(1) {
                let cells = sheet.columns[takers[0]].cells()[rows.clone()].to_vec();
                sheet.columns[other].cells_mut()[rows.clone()].copy_from_slice(&cells);
            }
        }
        for ((row, record), &cursor) in rows.zip(records).zip(&self.cursors) {
            if cursor as usize != record.end + 1
                && let Err(reason) = self.decode_row(sheet, row)
            {
                sheet.dropped.push((row, reason));
            }
        }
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

    /// Beside semicolons, `1,5` is how a spreadsheet saves 1.5.
    pub(super) fn read_decimal_commas(&self, sheet: &mut Sheet<'_>) {
        if self.delimiter != b';' {
            return;
        }
        for column in &mut sheet.columns {
            for row in 0..column.len() {
                let Scalar::Text(text) = column.get(row) else { continue };
                let unsigned = text.strip_prefix(b"-").unwrap_or(text);
                let digits = unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count();
                let Some((mark, fraction)) = unsigned[digits..].split_first() else { continue };
                let is_fraction = !fraction.is_empty() && fraction.iter().all(u8::is_ascii_digit);
                if *mark == b',' && digits > 0 && is_fraction {
                    let text: Vec<u8> =
                        text.iter().map(|&b| if b == b',' { b'.' } else { b }).collect();
                    column.cells_mut()[row] = column.store(Scalar::Text(&text));
                }
            }
        }
    }
}

/// Moves each cursor past one cell and the byte `after` it, and gives `take` the cell's text.
#[inline(never)]
fn advance(
    buffer: &[u8],
    cursors: &mut [u32],
    [delimiter, after]: [u8; 2],
    mut take: impl FnMut(usize, Range<usize>),
) {
    for (row, cursor) in cursors.iter_mut().enumerate() {
        let start = *cursor as usize;
        let Some(&first) = buffer.get(start) else { continue };
        let end = scan::find(buffer, start, |lanes| lanes.either(delimiter, b'\n'));
        // Neither padding nor a quote is above this, and nearly all else is.
        let (text, end) = match first > b'"' && buffer[end.max(start + 1) - 1] > b'"' {
            true => (start..end, end),
            false => dressed_cell(buffer, start..end),
        };
        *cursor = if buffer.get(end) == Some(&after) { end as u32 + 1 } else { IRREGULAR };
        take(row, text);
    }
}

/// The text and the end of a cell that may be quoted or padded, and that holds no delimiter or
/// line feed before `bare` ends. Its end is out of reach if it takes the general rules.
#[inline(always)]
fn dressed_cell(buffer: &[u8], bare: Range<usize>) -> (Range<usize>, usize) {
    let Range { mut start, mut end } = bare;
    let is_padding = |byte: u8| matches!(byte, b' ' | b'\t' | b'\r');
    while start < end && is_padding(buffer[start]) {
        start += 1;
    }
    if buffer[start] == b'"' {
        let close = scan::find(buffer, start + 1, |lanes| lanes.either(b'"', b'\n'));
        let end = close + 1 + usize::from(buffer[close + 1] == b'\r');
        return (start + 1..close, if buffer[close] == b'"' { end } else { usize::MAX });
    }
    while end > start && is_padding(buffer[end - 1]) {
        end -= 1;
    }
    (start..end, bare.end)
}

#[inline(always)]
fn text_cell(text: Range<usize>) -> Cell {
    if text.is_empty() { Cell::Null } else { Cell::Text(Span::shared(text)) }
}

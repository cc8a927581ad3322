//! The fast path for JSON Lines.
//!
//! Log lines repeat the same bytes between their values. A *shape* is those bytes, learnt from a
//! line that jiter accepted. A line with the same bytes around valid values is valid, and has its
//! fields in the same places. Any other line goes to the [`Walker`].

use std::ops::Range;

use jiter::Jiter;
use tidemill_core::value::{Cell, Span};

use super::decoder::{Names, Sheet};
use super::json::{self, Walker};
use super::number::short_decimal;
use super::scan::{self, Lanes};

const SHAPES_MAX: usize = 12;
const SHAPE_BYTES_MAX: usize = 64 << 10;
/// Learning costs about as much as walking a few lines, so it waits for this many walks.
const WALKS_PER_LESSON: usize = 32;

/// The shapes learnt so far, the most useful first.
#[derive(Debug, Default)]
pub(super) struct Shapes {
    shapes: Vec<Shape>,
    walks_until_lesson: usize,
    /// Groups of rows to walk without trying any shape, after shapes have failed.
    rest: usize,
    /// The rows still to decode, and the rows that fit so far with where each has got to.
    pending: Vec<usize>,
    fitting: Vec<(usize, usize)>,
}

#[derive(Debug)]
struct Shape {
    steps: Vec<Step>,
    /// The columns that no step fills.
    absent: Vec<usize>,
    hits: usize,
}

/// Fixed bytes, then a value; after the last fixed bytes, the end of the line.
#[derive(Debug)]
struct Step {
    /// Padded to a whole number of sixteen bytes.
    literal: Vec<u8>,
    len: usize,
    value: Option<Slot>,
}

#[derive(Debug)]
struct Slot {
    columns: Vec<usize>,
    object_fits: bool,
}

impl Shapes {
    pub(super) fn decode(
        &mut self,
        sheet: &mut Sheet<'_>,
        rows: Range<usize>,
        walker: &mut Walker,
        names: &mut Names,
    ) {
        self.pending.clear();
        self.pending.extend(rows.clone());
        self.rest = self.rest.saturating_sub(1);
        for index in 0..if self.rest == 0 { self.shapes.len() } else { 0 } {
            if !self.pending.is_empty() {
                self.try_shape(index, sheet);
            }
        }
        if self.rest == 0
            && self.shapes.len() == SHAPES_MAX
            && self.pending.len() * 4 > rows.len() * 3
        {
            self.rest = 32;
        }
        while let Some(row) = self.pending.pop() {
            let lesson = self.walks_until_lesson == 0;
            self.walks_until_lesson = self.walks_until_lesson.saturating_sub(1);
            walker.names = (lesson && names.wants_offers()).then(Vec::new);
            match walk(sheet, row, walker, names) {
                Err(reason) => sheet.dropped.push((row, reason)),
                Ok(line) if lesson && self.rest == 0 => self.learn(line, sheet, walker),
                Ok(_) => {}
            }
            if lesson {
                names.offer(walker.names.take().into_iter().flatten());
                self.walks_until_lesson = WALKS_PER_LESSON * usize::from(self.shapes.len() > 3);
            }
        }
        self.shapes.sort_by_key(|shape| std::cmp::Reverse(shape.hits));
        self.shapes.iter_mut().for_each(|shape| shape.hits -= shape.hits.div_ceil(16));
    }

    fn learn(&mut self, line: Range<usize>, sheet: &mut Sheet<'_>, walker: &Walker) {
        if let Some(shape) = Shape::of(&sheet.buffer[line], walker) {
            self.shapes.truncate(SHAPES_MAX - 1);
            self.shapes.push(shape);
            self.try_shape(self.shapes.len() - 1, sheet);
        }
    }

    /// Decodes the pending rows that fit a shape.
    fn try_shape(&mut self, index: usize, sheet: &mut Sheet<'_>) {
        let shape = &mut self.shapes[index];
        self.fitting.clear();
        self.fitting.extend(self.pending.iter().map(|&row| (row, sheet.records[row].start)));
        for step in &shape.steps {
            if self.fitting.is_empty() {
                return;
            }
            step.run(&mut self.fitting, sheet);
        }
        for &column in &shape.absent {
            let cells = sheet.columns[column].cells_mut();
            self.fitting.iter().for_each(|&(row, _)| cells[row] = Cell::Null);
        }
        shape.hits += self.fitting.len();
        if self.fitting.len() == self.pending.len() {
            return self.pending.clear();
        }
        let mut done = self.fitting.iter().map(|&(row, _)| row).peekable();
        self.pending.retain(|row| done.next_if_eq(row).is_none());
    }
}

/// Decodes one row with the walker, and gives the part of it that was walked.
fn walk(
    sheet: &mut Sheet<'_>,
    row: usize,
    walker: &mut Walker,
    names: &mut Names,
) -> Result<Range<usize>, Option<String>> {
    let Range { mut start, end } = sheet.records[row];
    // A crash can leave NULs before a line, and joining files a byte-order mark.
    start += sheet.buffer[start..end].iter().take_while(|&&byte| byte == 0).count();
    start += if sheet.buffer[start..end].starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    let line = &sheet.buffer[start..end];
    if line.trim_ascii().is_empty() {
        return Err(None);
    }
    walker.walk(line)?;
    for ((pick, column), found) in walker.picks.iter().zip(&mut sheet.columns).zip(&mut names.found)
    {
        let value = pick.as_ref().map(|(_, value)| start + value.start..start + value.end);
        column.cells_mut()[row] = value.map_or(Cell::Null, |v| json::cell(sheet.buffer, v, column));
        *found |= pick.is_some();
    }
    Ok(start..end)
}

impl Shape {
    /// The shape of the line that `walker` has just walked.
    fn of(line: &[u8], walker: &Walker) -> Option<Shape> {
        let picked = |range: Option<&Range<usize>>| -> Vec<usize> {
            let picks = walker.picks.iter().enumerate();
            picks.filter(|(_, pick)| pick.as_ref().map(|p| &p.1) == range).map(|p| p.0).collect()
        };
        let step = |between: &[u8], value| {
            let mut literal = between.to_vec();
            literal.resize(between.len().next_multiple_of(16), 0);
            Step { literal, len: between.len(), value }
        };
        if line.len() > SHAPE_BYTES_MAX {
            return None;
        }
        let (mut steps, mut at, absent) = (Vec::new(), 0, picked(None));
        let mut placed = absent.len();
        for leaf in &walker.leaves {
            let slot = Slot { columns: picked(Some(&leaf.range)), object_fits: leaf.closed };
            placed += slot.columns.len();
            steps.push(step(&line[at..leaf.range.start], Some(slot)));
            at = leaf.range.end;
        }
        steps.push(step(&[&line[at..], b"\n"].concat(), None));
        // An object that is wanted both whole and in part is no leaf.
        (placed == walker.picks.len()).then_some(Shape { steps, absent, hits: 0 })
    }
}

impl Step {
    /// Moves each row past this step, and drops those that do not fit it.
    fn run(&self, rows: &mut Vec<(usize, usize)>, sheet: &mut Sheet<'_>) {
        let (buffer, records) = (sheet.buffer, sheet.records);
        let Some(slot) = &self.value else {
            return self.advance(rows, buffer, |_, at| Some(at));
        };
        let any = |row: usize, at| any_value(&buffer[..records[row].end], at, slot.object_fits);
        match slot.columns[..] {
            [] => self
                .advance(rows, buffer, |row, at| plain_value(buffer, at).or_else(|| any(row, at))),
            [column] => {
                let column = &mut sheet.columns[column];
                self.advance(rows, buffer, |row, at| {
                    let (end, cell) = plain_cell(buffer, at).or_else(|| {
                        any(row, at).map(|end| (end, json::cell(buffer, at..end, column)))
                    })?;
                    column.cells_mut()[row] = cell;
                    Some(end)
                });
            }
            _ => self.advance(rows, buffer, |row, at| {
                let end = any(row, at)?;
                for &column in &slot.columns {
                    let column = &mut sheet.columns[column];
                    column.cells_mut()[row] = json::cell(buffer, at..end, column);
                }
                Some(end)
            }),
        }
    }

    #[inline(always)]
    fn advance(
        &self,
        rows: &mut Vec<(usize, usize)>,
        buffer: &[u8],
        mut value: impl FnMut(usize, usize) -> Option<usize>,
    ) {
        let (head, len) = (Lanes::at(&self.literal, 0), self.len);
        let head_mask = (1u32 << len.min(16)) - 1;
        let (all, mut kept) = (rows.as_mut_slice(), 0);
        for index in 0..all.len() {
            let (row, at) = all[index];
            if Lanes::at(buffer, at).differing(head) & head_mask == 0
                && (len <= 16 || self.tail_fits(buffer, at))
                && let Some(end) = value(row, at + len)
            {
                all[kept] = (row, end);
                kept += 1;
            }
        }
        rows.truncate(kept);
    }

    fn tail_fits(&self, buffer: &[u8], at: usize) -> bool {
        (16..self.len).step_by(16).all(|i| {
            let differing = Lanes::at(buffer, at + i).differing(Lanes::at(&self.literal, i));
            differing & ((1 << (self.len - i).min(16)) - 1) == 0
        })
    }
}

/// The end of a string without escapes or a short number without exponent, if one starts at `at`.
#[inline(always)]
fn plain_value(buffer: &[u8], at: usize) -> Option<usize> {
    if buffer[at] == b'"' {
        let stop = scan::find(buffer, at + 1, Lanes::string_stops);
        return (buffer[stop] == b'"').then_some(stop + 1);
    }
    let start = at + usize::from(buffer[at] == b'-');
    let bytes = &buffer[start..start + 33];
    let digits = Lanes::at(bytes, 0).digits() | Lanes::at(bytes, 16).digits() << 16;
    let others = u64::from(!digits);
    let whole = (others.trailing_zeros() as usize).min(32);
    let after_point = ((others & others.wrapping_sub(1)).trailing_zeros() as usize).min(32);
    let len = if bytes[whole] == b'.' { after_point } else { whole };
    let valid = (whole > 0) & (len != whole + 1) & (len < 32) & ((bytes[0] != b'0') | (whole == 1));
    (valid & (bytes[len] | 0x20 != b'e')).then_some(start + len)
}

#[inline(always)]
fn plain_cell(buffer: &[u8], at: usize) -> Option<(usize, Cell)> {
    let end = plain_value(buffer, at)?;
    match buffer[at] {
        b'"' => Some((end, Cell::Text(Span::shared(at + 1..end - 1)))),
        _ => Some((end, short_decimal(buffer, at..end)?)),
    }
}

/// The end of the value that starts at `at`, in a buffer that ends with the line.
fn any_value(line: &[u8], at: usize, object_fits: bool) -> Option<usize> {
    let text = line.get(at..)?;
    if text.first().is_none_or(|&first| first <= b' ' || (first == b'{' && !object_fits)) {
        return None;
    }
    let mut parser = Jiter::new(text);
    parser.next_skip().ok().map(|()| at + parser.current_index())
}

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
use super::number::Numeral;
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
    fitting: Vec<(u32, u32)>,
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
    expects: Expects,
}

/// The kind of value that a slot is quick for. Any other still fits it.
#[derive(Clone, Copy, Debug)]
enum Expects {
    String,
    Number,
    Anything,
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
        self.fitting
            .extend(self.pending.iter().map(|&row| (row as u32, sheet.records[row].start as u32)));
        for step in &shape.steps {
            if self.fitting.is_empty() {
                return;
            }
            step.run(&mut self.fitting, sheet);
        }
        for &column in &shape.absent {
            let cells = sheet.columns[column].cells_mut();
            self.fitting.iter().for_each(|&(row, _)| cells[row as usize] = Cell::Null);
        }
        shape.hits += self.fitting.len();
        if self.fitting.len() == self.pending.len() {
            return self.pending.clear();
        }
        self.fitting.sort();
        let mut done = self.fitting.iter().map(|&(row, _)| row as usize).peekable();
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
            let columns = picked(Some(&leaf.range));
            let expects = match line[leaf.range.start] {
                _ if columns.len() > 1 => Expects::Anything,
                b'"' => Expects::String,
                b'-' | b'0'..=b'9' => Expects::Number,
                _ => Expects::Anything,
            };
            let slot = Slot { columns, object_fits: leaf.closed, expects };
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
    fn run(&self, rows: &mut Vec<(u32, u32)>, sheet: &mut Sheet<'_>) {
        let (buffer, mut stuck) = (sheet.buffer, Vec::new());
        let Some(slot) = &self.value else {
            return self.advance(rows, &mut stuck, buffer, |_, at| Some(at));
        };
        // Each loop takes one kind of value and calls nothing, which is what makes it fast.
        let cells = slot.columns.first().map(|&column| sheet.columns[column].cells_mut());
        match (slot.expects, cells) {
            (Expects::String, None) => {
                self.advance(rows, &mut stuck, buffer, |_, at| plain_string(buffer, at))
            }
            (Expects::Number, None) => self.advance(rows, &mut stuck, buffer, |_, at| {
                Some(plain_number(buffer, at)?.digits.end)
            }),
            (Expects::String, Some(cells)) => self.advance(rows, &mut stuck, buffer, |row, at| {
                let end = plain_string(buffer, at)?;
                cells[row] = Cell::Text(Span::shared(at + 1..end - 1));
                Some(end)
            }),
            (Expects::Number, Some(cells)) => self.advance(rows, &mut stuck, buffer, |row, at| {
                let number = plain_number(buffer, at)?;
                cells[row] = number.cell()?;
                Some(number.digits.end)
            }),
            (Expects::Anything, _) => self.advance(rows, &mut stuck, buffer, |_, _| None),
        }
        for (row, at) in stuck {
            let Some(end) = any_value(buffer, at..sheet.records[row].end, slot.object_fits) else {
                continue;
            };
            for &column in &slot.columns {
                let column = &mut sheet.columns[column];
                column.cells_mut()[row] = json::cell(buffer, at..end, column);
            }
            rows.push((row as u32, end as u32));
        }
    }

    /// Keeps the rows that have the literal and then a `value`. Those that have only the literal
    /// are `stuck` after it.
    #[inline(never)]
    fn advance(
        &self,
        rows: &mut Vec<(u32, u32)>,
        stuck: &mut Vec<(usize, usize)>,
        buffer: &[u8],
        mut value: impl FnMut(usize, usize) -> Option<usize>,
    ) {
        let (head, len) = (Lanes::at(&self.literal, 0), self.len as u32 as usize);
        let head_mask = (1u32 << len.min(16)) - 1;
        let (all, mut kept) = (rows.as_mut_slice(), 0);
        for index in 0..all.len() {
            let (row, at) = (all[index].0, all[index].1 as usize);
            if Lanes::at(buffer, at).differing(head) & head_mask == 0
                && (len <= 16 || self.tail_fits(buffer, at))
            {
                match value(row as usize, at + len) {
                    Some(end) => (all[kept], kept) = ((row, end as u32), kept + 1),
                    None => stuck.push((row as usize, at + len)),
                }
            }
        }
        rows.truncate(kept);
    }

    #[inline(never)]
    fn tail_fits(&self, buffer: &[u8], at: usize) -> bool {
        (16..self.len).step_by(16).all(|i| {
            let differing = Lanes::at(buffer, at + i).differing(Lanes::at(&self.literal, i));
            differing & ((1 << (self.len - i).min(16)) - 1) == 0
        })
    }
}

/// The end of a string without escapes, if one starts at `at`.
#[inline(always)]
fn plain_string(buffer: &[u8], at: usize) -> Option<usize> {
    (buffer[at] == b'"').then_some(())?;
    let stop = scan::find(buffer, at + 1, Lanes::string_stops);
    (buffer[stop] == b'"').then_some(stop + 1)
}

/// The number at `at`, if it is short and has no exponent.
#[inline(always)]
fn plain_number(buffer: &[u8], at: usize) -> Option<Numeral> {
    Numeral::at(buffer, at).filter(|Numeral { whole, fraction, digits, .. }| {
        let whole_is_valid =
            (*whole == 1) | ((2..32).contains(whole) & (buffer[digits.start] != b'0'));
        whole_is_valid && *fraction != Some(0) && buffer[digits.end] | 0x20 != b'e'
    })
}

/// The end of the value at the start of `rest`, which is the rest of a line.
fn any_value(buffer: &[u8], rest: Range<usize>, object_fits: bool) -> Option<usize> {
    let text = buffer.get(rest.clone())?;
    if text.first().is_none_or(|&first| first <= b' ' || (first == b'{' && !object_fits)) {
        return None;
    }
    let mut parser = Jiter::new(text);
    parser.next_skip().ok().map(|()| rest.start + parser.current_index())
}

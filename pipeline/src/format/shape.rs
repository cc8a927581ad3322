//! The fast path for JSON Lines.
//!
//! Log lines repeat the same bytes between their values. A *shape* is those bytes, learnt from a
//! line that jiter accepted. A line with the same bytes around valid values is valid, and has its
//! fields in the same places. Any other line goes to [`Members`] or to the [`Walker`].

use std::ops::Range;

use fearless_simd::Simd;
use tidemill_core::value::Cell;

use super::decoder::{Names, Sheet};
use super::json::{self, Walker};
use super::members::Members;
use super::step::{Expects, Slot, Step};
use super::{BYTE_ORDER_MARK, Field};

const SHAPES_MAX: usize = 12;
const SHAPE_BYTES_MAX: usize = 64 << 10;
/// Learning costs about as much as walking a few lines, so it waits for this many walks.
const WALKS_PER_LESSON: usize = 32;

/// The shapes learnt so far, the most useful first.
#[derive(Debug, Default)]
pub(super) struct Shapes {
    members: Option<Members>,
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

impl Shapes {
    pub(super) fn new(fields: &[Field]) -> Shapes {
        Shapes { members: Members::of(fields), ..Shapes::default() }
    }

    pub(super) fn decode(
        &mut self,
        simd: impl Simd,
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
                self.try_shape(simd, index, sheet);
            }
        }
        if self.rest == 0
            && self.shapes.len() == SHAPES_MAX
            && self.pending.len() * 4 > rows.len() * 3
        {
            self.rest = 32;
        }
        while !self.pending.is_empty() {
            let lesson = self.walks_until_lesson == 0 && self.rest == 0;
            let count = if self.rest > 0 { usize::MAX } else { self.walks_until_lesson.max(1) };
            let mut rows = self.pending.split_off(self.pending.len().saturating_sub(count));
            self.walks_until_lesson = self.walks_until_lesson.saturating_sub(rows.len());
            if let Some(members) = self.members.as_mut().filter(|_| !lesson) {
                members.decode(simd, sheet, &mut rows, &names.found);
            }
            for row in rows {
                walker.names = (lesson && names.wants_offers()).then(Vec::new);
                match walk(sheet, row, walker, names) {
                    Err(reason) => sheet.dropped.push((row, reason)),
                    Ok(line) if lesson => self.learn(simd, line, sheet, walker),
                    Ok(_) => {}
                }
            }
            if lesson {
                names.offer(walker.names.take().into_iter().flatten());
                self.walks_until_lesson = WALKS_PER_LESSON * usize::from(self.shapes.len() > 3);
            }
        }
        self.shapes.sort_by_key(|shape| std::cmp::Reverse(shape.hits));
        self.shapes.iter_mut().for_each(|shape| shape.hits -= shape.hits.div_ceil(16));
    }

    fn learn(
        &mut self,
        simd: impl Simd,
        line: Range<usize>,
        sheet: &mut Sheet<'_>,
        walker: &Walker,
    ) {
        if let Some(shape) = Shape::of(&sheet.buffer[line], walker) {
            self.shapes.truncate(SHAPES_MAX - 1);
            self.shapes.push(shape);
            self.try_shape(simd, self.shapes.len() - 1, sheet);
        }
    }

    /// Decodes the pending rows that fit a shape.
    fn try_shape(&mut self, simd: impl Simd, index: usize, sheet: &mut Sheet<'_>) {
        let shape = &mut self.shapes[index];
        self.fitting.clear();
        self.fitting
            .extend(self.pending.iter().map(|&row| (row as u32, sheet.records[row].start as u32)));
        for step in &shape.steps {
            if self.fitting.is_empty() {
                return;
            }
            step.run(simd, &mut self.fitting, sheet);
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
    start += if sheet.buffer[start..end].starts_with(BYTE_ORDER_MARK) {
        BYTE_ORDER_MARK.len()
    } else {
        0
    };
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
            steps.push(Step::new(&line[at..leaf.range.start], Some(slot)));
            at = leaf.range.end;
        }
        steps.push(Step::new(&[&line[at..], b"\n"].concat(), None));
        // An object that is wanted both whole and in part is no leaf.
        (placed == walker.picks.len()).then_some(Shape { steps, absent, hits: 0 })
    }
}

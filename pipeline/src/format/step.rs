//! One step of a [shape](super::shape), run on many rows at once so that the processor can overlap them.

use fearless_simd::Simd;
use tidemill_core::value::{Cell, Span};

use super::decoder::Sheet;
use super::json;
use super::scan::{self, LANES, Lanes};
use super::values::{any_value, plain_number};

/// Fixed bytes, then a value; after the last fixed bytes, the end of the line.
#[derive(Debug)]
pub(super) struct Step {
    /// Then a quote, as a string would start, and padding to a whole number of lanes.
    literal: Vec<u8>,
    len: usize,
    value: Option<Slot>,
}

#[derive(Debug)]
pub(super) struct Slot {
    pub(super) columns: Vec<usize>,
    pub(super) object_fits: bool,
    pub(super) expects: Expects,
}

/// The kind of value that a slot is quick for. Any other still fits it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Expects {
    String,
    Number,
    Anything,
}

/// A value's cell and end, given the buffer, the row's lanes from its last literal on, and where those are.
trait Quick {
    /// How much of the value's start is matched with the literal.
    const OPENING: usize = 0;

    fn read<S: Simd>(
        simd: S,
        buffer: &[u8],
        lanes: Lanes<S>,
        at: usize,
        len: usize,
    ) -> Option<(Cell, usize)>;
}

struct PlainString;
struct PlainNumber;
/// No value follows.
struct LineEnd;
struct Never;

impl Quick for PlainString {
    const OPENING: usize = 1;

    #[inline(always)]
    fn read<S: Simd>(
        simd: S,
        buffer: &[u8],
        lanes: Lanes<S>,
        at: usize,
        len: usize,
    ) -> Option<(Cell, usize)> {
        let start = at + len + 1;
        let stop = match lanes.string_stops() & !1 << len {
            0 => scan::string_stop(simd, buffer, at + LANES),
            stops => at + stops.trailing_zeros() as usize,
        };
        (buffer[stop] == b'"').then(|| (Cell::Text(Span::shared(start..stop)), stop + 1))
    }
}

impl Quick for PlainNumber {
    #[inline(always)]
    fn read<S: Simd>(
        _: S,
        buffer: &[u8],
        _: Lanes<S>,
        at: usize,
        len: usize,
    ) -> Option<(Cell, usize)> {
        plain_number(buffer, at + len)
    }
}

impl Quick for LineEnd {
    #[inline(always)]
    fn read<S: Simd>(_: S, _: &[u8], _: Lanes<S>, at: usize, _: usize) -> Option<(Cell, usize)> {
        Some((Cell::Null, at))
    }
}

impl Quick for Never {
    #[inline(always)]
    fn read<S: Simd>(_: S, _: &[u8], _: Lanes<S>, _: usize, _: usize) -> Option<(Cell, usize)> {
        None
    }
}

impl Step {
    pub(super) fn new(between: &[u8], value: Option<Slot>) -> Step {
        let mut literal = [between, b"\""].concat();
        literal.resize(literal.len().next_multiple_of(LANES), 0);
        Step { literal, len: between.len(), value }
    }

    /// Moves each row past this step, and drops those that do not fit it.
    pub(super) fn run<S: Simd>(&self, simd: S, rows: &mut Vec<(u32, u32)>, sheet: &mut Sheet<'_>) {
        let (buffer, mut stuck) = (sheet.buffer, Vec::new());
        let (whole, last) = self.literal.split_at(self.literal.len() - LANES);
        for part in whole.chunks(LANES) {
            simd.vectorize(
                #[inline(always)]
                || {
                    let part = Lanes::at(simd, part, 0);
                    rows.retain_mut(
                        #[inline(always)]
                        |(_, at)| {
                            let fits = Lanes::at(simd, buffer, *at as usize).differing(part) == 0;
                            *at += LANES as u32;
                            fits
                        },
                    )
                },
            );
        }
        let mut pass =
            Pass { simd, buffer, literal: last, len: self.len % LANES, rows, stuck: &mut stuck };
        let Some(slot) = &self.value else { return pass.run::<LineEnd>(|_, _| {}) };
        // Each loop takes one kind of value and calls nothing, which is what makes it fast.
        match (slot.expects, slot.columns.first().map(|&column| sheet.columns[column].cells_mut()))
        {
            (Expects::String, None) => pass.run::<PlainString>(|_, _| {}),
            (Expects::Number, None) => pass.run::<PlainNumber>(|_, _| {}),
            (Expects::String, Some(cells)) => {
                pass.run::<PlainString>(move |row, cell| cells[row] = cell)
            }
            (Expects::Number, Some(cells)) => {
                pass.run::<PlainNumber>(move |row, cell| cells[row] = cell)
            }
            (Expects::Anything, _) => pass.run::<Never>(|_, _| {}),
        }
        simd.vectorize(
            #[inline(always)]
            || {
                for (row, at) in stuck {
                    let Some(end) =
                        any_value(simd, buffer, at..sheet.records[row].end, slot.object_fits)
                    else {
                        continue;
                    };
                    for &column in &slot.columns {
                        let column = &mut sheet.columns[column];
                        column.cells_mut()[row] = json::cell(buffer, at..end, column);
                    }
                    rows.push((row as u32, end as u32));
                }
            },
        );
    }
}

/// One pass over the rows, for the last `len` bytes of a literal and the value after them.
struct Pass<'a, S> {
    simd: S,
    buffer: &'a [u8],
    literal: &'a [u8],
    len: usize,
    rows: &'a mut Vec<(u32, u32)>,
    /// Takes the rows that have the literal and no quick value, and where that starts.
    stuck: &'a mut Vec<(usize, usize)>,
}

impl<S: Simd> Pass<'_, S> {
    #[inline(never)]
    fn run<Q: Quick>(&mut self, mut take: impl FnMut(usize, Cell)) {
        self.simd.vectorize(
            #[inline(always)]
            move || {
                let (simd, buffer, len) = (self.simd, self.buffer, self.len % LANES);
                let (literal, mask) = (Lanes::at(simd, self.literal, 0), (1u32 << len) - 1);
                let opening = mask | (Q::OPENING as u32) << len;
                let (all, mut kept) = (self.rows.as_mut_slice(), 0);
                for index in 0..all.len() {
                    let (row, at) = (all[index].0, all[index].1 as usize);
                    let lanes = Lanes::at(simd, buffer, at);
                    let differing = lanes.differing(literal);
                    if differing & opening == 0
                        && let Some((cell, end)) = Q::read(simd, buffer, lanes, at, len)
                    {
                        take(row as usize, cell);
                        (all[kept], kept) = ((row, end as u32), kept + 1);
                    } else if differing & mask == 0 {
                        std::hint::cold_path();
                        self.stuck.push((row as usize, at + len));
                    }
                }
                self.rows.truncate(kept);
            },
        )
    }
}

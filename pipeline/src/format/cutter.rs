//! Cuts columns out of plain rows of delimited text, from left to right, each in a short loop.

use std::ops::Range;

use fearless_simd::Simd;
use tidemill_core::value::{Cell, Span};

use super::decoder::GROUP_ROWS_MAX;
use super::number::{Reading, Word};
use super::separators::Bits;

/// Some rows, and how far each has been cut. Places count from `origin`.
pub(super) struct Cutter<'a, S> {
    pub(super) simd: S,
    pub(super) buffer: &'a [u8],
    pub(super) origin: usize,
    pub(super) bits: Bits<'a>,
    /// For each row, where its next cell starts.
    pub(super) places: &'a mut [u32],
}

impl<S: Simd> Cutter<'_, S> {
    #[inline(never)]
    pub(super) fn skip(&mut self, cells: u32) {
        let (Some(more), bits, places) = (cells.checked_sub(1), self.bits, &mut *self.places)
        else {
            return;
        };
        self.simd.vectorize(
            #[inline(always)]
            move || {
                for at in places {
                    *at = bits.nth(*at as usize, more) as u32 + 1;
                }
            },
        )
    }

    #[inline(never)]
    pub(super) fn texts(&mut self, cells: &mut [Cell]) {
        let Cutter { simd, buffer, origin, bits, ref mut places } = *self;
        simd.vectorize(
            #[inline(always)]
            move || {
                for (at, cell) in places.iter_mut().zip(cells) {
                    let Range { start, end } = step(bits, at);
                    *cell = text(buffer, origin + start..origin + end);
                }
            },
        )
    }

    /// As [`texts`](Self::texts), but short numbers, whose point is `mark`, are given as such.
    #[inline(never)]
    pub(super) fn numbers(&mut self, mark: u8, cells: &mut [Cell]) {
        let Cutter { simd, buffer, origin, bits, ref mut places } = *self;
        simd.vectorize(
            #[inline(always)]
            move || {
                let (rows, len) = (&buffer[origin..], places.len());
                let mut starts = [0; GROUP_ROWS_MAX];
                starts[..len].copy_from_slice(places);
                let mut words = [Word::default(); GROUP_ROWS_MAX];
                for (at, word) in places.iter_mut().zip(&mut words) {
                    *word = Word::at(rows, step(bits, at));
                }
                let mut readings = [Reading::default(); GROUP_ROWS_MAX];
                for (reading, word) in readings.iter_mut().zip(&words[..len]) {
                    *reading = word.read(mark);
                }
                for (row, (cell, reading)) in cells.iter_mut().zip(&readings[..len]).enumerate() {
                    if let Some(number) = reading.cell() {
                        *cell = number;
                    } else {
                        std::hint::cold_path();
                        let [start, next] = [starts[row], places[row]].map(|at| at as usize);
                        *cell = text(buffer, origin + start..origin + next - 1);
                    }
                }
            },
        )
    }
}

/// Moves `at` past one cell, and gives that.
#[inline(always)]
fn step(bits: Bits<'_>, at: &mut u32) -> Range<usize> {
    let (start, end) = (*at as usize, bits.nth(*at as usize, 0));
    *at = end as u32 + 1;
    start..end
}

/// A plain cell without its padding and quotes, or null if nothing else is in it.
#[inline(always)]
fn text(buffer: &[u8], Range { mut start, mut end }: Range<usize>) -> Cell {
    // Neither padding nor a quote is above this, and nearly all else is.
    if start < end && buffer[end - 1] > b'"' && buffer[start] > b'"' {
        return Cell::Text(Span::shared(start..end));
    }
    std::hint::cold_path();
    let is_padding = |byte: u8| matches!(byte, b' ' | b'\t' | b'\r');
    while end > start && is_padding(buffer[end - 1]) {
        end -= 1;
    }
    while start < end && is_padding(buffer[start]) {
        start += 1;
    }
    let text = if start < end && buffer[start] == b'"' { start + 1..end - 1 } else { start..end };
    if text.is_empty() { Cell::Null } else { Cell::Text(Span::shared(text)) }
}

//! Where the delimiters and line feeds of some rows are, outside quotes: a bit for each byte.
//!
//! Only the cells that are wanted are ever looked for. The others are just counted.

use std::ops::{Range, RangeInclusive};

use fearless_simd::Simd;

use super::scan;

/// Places count from the start of the rows.
#[derive(Default)]
pub(super) struct Separators {
    words: Vec<[u8; 8]>,
    /// For each word, how many come before it.
    before: Vec<u32>,
    /// Where a quote is not simply at one end of its cell.
    pub(super) odd_quotes: Vec<usize>,
}

impl Separators {
    /// Finds those in `buffer[text]`, which the buffer's padding follows.
    #[inline(always)]
    pub(super) fn find<const MAY_HAVE_QUOTES: bool>(
        &mut self,
        simd: impl Simd,
        buffer: &[u8],
        text: Range<usize>,
        delimiter: u8,
    ) {
        let (buffer, len) = (&buffer[text.start..], text.len().div_ceil(64));
        self.words.resize(len + 1, [0; 8]);
        self.before.resize(len, 0);
        self.odd_quotes.clear();
        let (mut found, mut inside, mut last, mut after_close) = (0, 0, 1 << 63, 0);
        let blocks = buffer.as_chunks().0.iter().enumerate();
        for ((word, before), (number, block)) in
            self.words.iter_mut().zip(&mut self.before).zip(blocks)
        {
            let mut marks: u64 = scan::any_of(simd, block, [delimiter, b'\n']);
            let quotes = if MAY_HAVE_QUOTES { scan::any_of(simd, block, *b"\"") } else { 0 };
            if MAY_HAVE_QUOTES && quotes | inside | after_close != 0 {
                let quoted = scan::quoted(quotes, &mut inside);
                marks &= !quoted;
                let (opens, closes) = (quotes & quoted, quotes & !quoted);
                let mut odd =
                    opens & !(marks << 1 | last >> 63) | (closes << 1 | after_close) & !marks;
                after_close = closes >> 63;
                while odd != 0 {
                    std::hint::cold_path();
                    let at = 64 * number + odd.trailing_zeros() as usize;
                    self.odd_quotes.extend((!buffer[at..].starts_with(b"\r\n")).then_some(at));
                    odd &= odd - 1;
                }
            }
            (*word, *before, last) = (marks.to_le_bytes(), found, marks);
            found += marks.count_ones();
        }
    }

    pub(super) fn has_odd_quote(&self, places: RangeInclusive<usize>) -> bool {
        let first = self.odd_quotes.partition_point(|at| at < places.start());
        self.odd_quotes.get(first).is_some_and(|at| at <= places.end())
    }

    #[inline(always)]
    pub(super) fn counts(&self) -> Counts<'_> {
        Counts { words: &self.words[..self.before.len()], before: &self.before }
    }

    pub(super) fn bits(&self) -> Bits<'_> {
        Bits(self.words.as_flattened())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Counts<'a> {
    words: &'a [[u8; 8]],
    before: &'a [u32],
}

impl Counts<'_> {
    /// How many separators there are up to the one `at` this place, if there is one.
    #[inline(always)]
    pub(super) fn through(self, at: usize) -> Option<u32> {
        let word = u64::from_le_bytes(self.words[at / 64]) << (63 - at % 64);
        (word >> 63 == 1).then_some(self.before[at / 64] + word.count_ones())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Bits<'a>(&'a [u8]);

impl Bits<'_> {
    /// The place of the separator that comes after `skipped` others from `at` on. There must be one.
    #[inline(always)]
    pub(super) fn nth(self, mut at: usize, mut skipped: u32) -> usize {
        loop {
            let word = u64::from_le_bytes(self.0[at / 8..at / 8 + 8].as_chunks().0[0]) >> (at % 8);
            let Some(more) = skipped.checked_sub(word.count_ones()) else {
                return at
                    + (0..skipped).fold(word, |word, _| word & (word - 1)).trailing_zeros()
                        as usize;
            };
            (at, skipped) = (at - at % 8 + 64, more);
        }
    }
}

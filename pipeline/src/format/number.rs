//! Reads short decimals eight digits at a time. Agrees with `Number::parse` on all that it reads.

use std::ops::Range;

use tidemill_core::Number;
use tidemill_core::value::Cell;

use super::scan::Lanes;

/// Digits with at most one point among them, after any minus.
pub(super) struct Numeral<'a> {
    /// From the first digit on, and well past the last.
    pub(super) bytes: &'a [u8; 48],
    pub(super) negative: bool,
    /// How many digits come before any point.
    pub(super) whole: usize,
    /// The digits and the point. 32 or more means that the end was not seen.
    pub(super) len: usize,
}

impl<'a> Numeral<'a> {
    /// The longest one at `at`, which may be empty. `None` too near the end of `buffer`.
    #[inline(always)]
    pub(super) fn at(buffer: &'a [u8], at: usize) -> Option<Numeral<'a>> {
        let text = buffer.get(at..at + 49)?;
        let negative = text[0] == b'-';
        let bytes: &[u8; 48] = text[usize::from(negative)..].first_chunk()?;
        let ends = |digits: u32, points: u32| {
            let others = !u64::from(digits);
            let point = others & others.wrapping_neg() & u64::from(points);
            (others.trailing_zeros() as usize, (others ^ point).trailing_zeros() as usize)
        };
        let (low, high) = (Lanes::at(bytes, 0), Lanes::at(bytes, 16));
        let (whole, len) = match ends(low.digits(), low.equal(b'.')) {
            (_, 16..) => {
                ends(low.digits() | high.digits() << 16, low.equal(b'.') | high.equal(b'.') << 16)
            }
            short => short,
        };
        Some(Numeral { bytes, negative, whole, len })
    }

    /// Its length with the minus.
    #[inline(always)]
    pub(super) fn width(&self) -> usize {
        self.len + usize::from(self.negative)
    }

    /// Its value, if it has from one to eighteen digits.
    #[inline(always)]
    pub(super) fn cell(&self) -> Option<Cell> {
        let count = self.len - usize::from(self.len > self.whole);
        let word =
            |at: usize| u64::from_le_bytes(*self.bytes[at % 32..].first_chunk().unwrap_or(&[0; 8]));
        // The eight digits from number `first`, which lie a byte further on once past the point.
        let digits = |first: usize| {
            let before = BYTES[self.whole.saturating_sub(first).min(8)];
            word(first) & before | word(first + 1) & !before
        };
        let units = match count {
            1..=8 => value(digits(0), count),
            9..=18 => (0..count).step_by(8).fold(0, |units, first| {
                let len = (count - first).min(8);
                units * Number::unit(len as u8) as i64 + value(digits(first), len)
            }),
            _ => return None,
        };
        Some(Cell::Exact((count - self.whole) as u8, if self.negative { -units } else { units }))
    }
}

/// Masks of the lowest bytes of a word, by their number.
const BYTES: [u64; 9] = {
    let (mut masks, mut count) = ([u64::MAX; 9], 0);
    while count < 8 {
        masks[count] = (1 << (8 * count)) - 1;
        count += 1;
    }
    masks
};

/// The number that the first `len` of eight ASCII digits spell.
#[inline(always)]
fn value(digits: u64, len: usize) -> i64 {
    let digits = (digits & 0x0f0f_0f0f_0f0f_0f0f) << (64 - 8 * len);
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let quads = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    (quads.wrapping_mul(10_000 << 32 | 1) >> 32) as i64
}

/// The number that is all of `buffer[range]`, if it is short and the buffer goes on beyond it.
#[inline(always)]
pub(crate) fn short_decimal(buffer: &[u8], range: Range<usize>) -> Option<Cell> {
    Numeral::at(buffer, range.start).filter(|numeral| numeral.width() == range.len())?.cell()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, ..crate::seeded() })]

        #[test]
        fn agrees_with_the_general_parser(text in r"-?[0-9]{0,12}[./:eÿ]?[0-9]{0,9}\.?") {
            let found = short_decimal(format!("{text},{:64}", 1).as_bytes(), 0..text.len());
            let expected = match Number::parse(text.as_bytes()) {
                Some(Number::Exact { units, scale }) if text.matches(char::is_numeric).count() <= 18 => {
                    Some(Cell::Exact(scale, units as i64))
                }
                _ => None,
            };
            prop_assert_eq!(found, expected);
        }
    }
}

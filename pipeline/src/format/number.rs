//! Reads short decimals eight digits at a time. Agrees with `Number::parse` on all that it reads.

use std::ops::Range;

use tidemill_core::Number;
use tidemill_core::value::Cell;

/// Digits with at most one point among them, after any minus.
pub(super) struct Numeral {
    /// The digits' value, with its sign, if there are at most eighteen.
    units: i64,
    /// How many digits come before any point, and how many after it.
    pub(super) whole: usize,
    pub(super) fraction: Option<usize>,
    /// Where the first digit is, and where the last one ends.
    pub(super) digits: Range<usize>,
}

impl Numeral {
    /// The longest one at `at`, which may be empty. `None` too near the end of `buffer`.
    #[inline(always)]
    pub(super) fn at(buffer: &[u8], at: usize) -> Option<Numeral> {
        let negative = *buffer.get(at)? == b'-';
        let start = at + usize::from(negative);
        let (mut units, mut end) = append_digits(0, buffer, start)?;
        let (whole, mut fraction) = (end - start, None);
        if buffer[end] == b'.' {
            (units, end) = append_digits(units, buffer, end + 1)?;
            fraction = Some(end - start - whole - 1);
        }
        Some(Numeral {
            units: if negative { units.wrapping_neg() } else { units },
            whole,
            fraction,
            digits: start..end,
        })
    }

    /// Its value, if it has from one to eighteen digits.
    #[inline(always)]
    pub(super) fn cell(&self) -> Option<Cell> {
        let scale = self.fraction.unwrap_or(0);
        (1..=18).contains(&(self.whole + scale)).then_some(Cell::Exact(scale as u8, self.units))
    }
}

/// Eight bytes with each digit turned into its value, and the top bit of each that is no digit.
#[inline(always)]
fn classify(bytes: [u8; 8], shift: u32) -> (u64, u64) {
    let each_byte = |byte| u64::from_le_bytes([byte; 8]);
    let word = (u64::from_le_bytes(bytes) ^ each_byte(b'0')) << shift;
    (word, (word.wrapping_add(each_byte(0x7f - 9)) | word) & each_byte(0x80))
}

/// The number that eight digit values spell, the lowest byte first.
#[inline(always)]
pub(crate) fn value(digits: u64) -> i64 {
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let quads = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    (quads.wrapping_mul(10_000 << 32 | 1) >> 32) as i64
}

/// `units` with the run of digits at `at` written after it, and where that run ends.
#[inline(always)]
fn append_digits(mut units: i64, buffer: &[u8], mut at: usize) -> Option<(i64, usize)> {
    loop {
        let (word, others) = classify(*buffer.get(at..at + 8)?.first_chunk()?, 0);
        let len = others.trailing_zeros() / 8;
        let run = value(word.unbounded_shl(64 - 8 * len));
        units = units.wrapping_mul(Number::unit(len as u8) as i64).wrapping_add(run);
        at += len as usize;
        if others != 0 {
            return Some((units, at));
        }
    }
}

/// The JSON number that `bytes` start with and its length, if it ends within them and has neither sign nor
/// exponent.
#[inline(always)]
pub(super) fn json_word(bytes: [u8; 8]) -> Option<(Cell, usize)> {
    let (word, others) = classify(bytes, 0);
    let byte_at = |bits: u32| (word >> bits) as u8 ^ b'0';
    let whole = others.trailing_zeros() & 56;
    if whole == 0 || (whole > 8) & (word as u8 == 0) {
        return None;
    } else if byte_at(whole) != b'.' {
        let cell = Cell::Exact(0, value(word << (64 - whole)));
        return (byte_at(whole) | 0x20 != b'e').then_some((cell, whole as usize / 8));
    }
    let (end, before) = ((others & (others - 1)).trailing_zeros() & 56, (1 << whole) - 1);
    (end > whole + 8 && byte_at(end) | 0x20 != b'e').then(|| {
        let digits = (word & before) << 8 | word & !before << 8;
        (Cell::Exact(((end - whole) / 8 - 1) as u8, value(digits << (64 - end))), end as usize / 8)
    })
}

/// The number that is all of `buffer[range]`, if it is short and the buffer goes on beyond it.
#[inline(always)]
pub(crate) fn short_decimal(buffer: &[u8], range: Range<usize>) -> Option<Cell> {
    if let number @ Some(_) = word_decimal(buffer, range.clone(), b'.') {
        return number;
    }
    Numeral::at(buffer, range.start).filter(|numeral| numeral.digits.end == range.end)?.cell()
}

/// As [`short_decimal`], for one word without a sign, whose last byte is a digit. Most numbers are that.
/// Its point is written as `mark`.
#[inline(always)]
pub(super) fn word_decimal(buffer: &[u8], range: Range<usize>, mark: u8) -> Option<Cell> {
    let len @ 1..=8 = range.end.wrapping_sub(range.start) else { return None };
    let (word, others) =
        classify(*buffer.get(range.start..range.start + 8)?.first_chunk()?, 64 - 8 * len as u32);
    if others == 0 {
        return Some(Cell::Exact(0, value(word)));
    }
    let point = others >> 7;
    let is_one_point =
        point.is_power_of_two() && word & (point * 0xff) == point * u64::from(mark ^ b'0');
    let digits = (word & (point - 1)) << 8 | word & !(others | (others - 1));
    (is_one_point && others >> 63 == 0)
        .then(|| Cell::Exact(7 - (point.trailing_zeros() / 8) as u8, value(digits)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::format::commas;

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

        #[test]
        fn a_word_with_a_decimal_comma_is_what_it_would_be_with_a_point(text in "[0-9]{0,5}[,.]?[0-9]{0,4},?") {
            let padded = |text: &[u8]| [text, &[b';'; 16]].concat();
            let pointed = match text.contains([',', '.']) {
                true => commas::with_point(text.as_bytes(), &mut Vec::new()).map(<[_]>::to_vec),
                false => Some(text.clone().into_bytes()),
            };
            let expected = pointed
                .filter(|_| text.len() <= 8 && !text.contains('.'))
                .and_then(|pointed| short_decimal(&padded(&pointed), 0..pointed.len()));
            prop_assert_eq!(word_decimal(&padded(text.as_bytes()), 0..text.len(), b','), expected);
        }
    }
}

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

#[inline(always)]
fn each_byte(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// Eight bytes with each digit turned into its value.
#[inline(always)]
fn digit_values(bytes: [u8; 8]) -> u64 {
    u64::from_le_bytes(bytes) ^ each_byte(b'0')
}

/// The top bit of each of those [values](digit_values) that is no digit's.
#[inline(always)]
fn non_digits(word: u64) -> u64 {
    (word.wrapping_add(each_byte(0x7f - 9)) | word) & each_byte(0x80)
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
        let word = digit_values(*buffer.get(at..at + 8)?.first_chunk()?);
        let others = non_digits(word);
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
    let word = digit_values(bytes);
    let others = non_digits(word);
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
    if let number @ Some(_) = Word::at(buffer, range.clone()).read(b'.').cell() {
        return number;
    }
    Numeral::at(buffer, range.start).filter(|numeral| numeral.digits.end == range.end)?.cell()
}

/// Text that may be a number of up to eight bytes, without a sign and with a digit last. Most numbers are.
#[derive(Clone, Copy, Default)]
pub(super) struct Word(u64);

/// What a [`Word`] says: its units, its scale above them, and a sign if it is no such number.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading(i64);

impl Word {
    /// All of `buffer[range]`, if the buffer goes on beyond it.
    #[inline(always)]
    pub(super) fn at(buffer: &[u8], range: Range<usize>) -> Word {
        match (range.end.wrapping_sub(range.start), buffer.get(range.start..range.start + 8)) {
            (len @ 1..=8, Some(bytes)) => {
                Word(digit_values(bytes.as_chunks().0[0]) << (64 - 8 * len))
            }
            _ => Word(u64::MAX),
        }
    }

    /// Its point is written as `mark`. This has no branch, so a loop over it reads several at once.
    #[inline(always)]
    pub(super) fn read(self, mark: u8) -> Reading {
        let (Word(word), point) = (self, non_digits(self.0) >> 7);
        let (before, its_byte) = (point.saturating_sub(1), (point << 8).wrapping_sub(point));
        let flaws = point & before | (word ^ each_byte(mark ^ b'0')) & its_byte | point >> 56;
        let units = value((word & before) << 8 | word & !(before | its_byte));
        let scale = point.wrapping_mul(0x0706_0504_0302_0100) >> 56;
        Reading(if flaws == 0 { units | (scale as i64) << 32 } else { -1 })
    }
}

impl Reading {
    #[inline(always)]
    pub(super) fn cell(self) -> Option<Cell> {
        (self.0 >= 0).then_some(Cell::Exact((self.0 >> 32) as u8, (self.0 as u32).into()))
    }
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
            prop_assert_eq!(Word::at(&padded(text.as_bytes()), 0..text.len()).read(b',').cell(), expected);
        }
    }
}

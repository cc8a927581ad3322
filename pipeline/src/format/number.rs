//! Reads short decimals eight digits at a time. Agrees with `Number::parse` on all that it reads.

use std::ops::Range;

use tidemill_core::value::Cell;

const fn each_byte(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// The number in `buffer[range]`, if it is at most eighteen digits and a point after any minus.
#[inline(always)]
pub(crate) fn short_decimal(buffer: &[u8], range: Range<usize>) -> Option<Cell> {
    let negative = *buffer.get(range.start)? == b'-';
    let start = range.start + usize::from(negative);
    let (units, scale) = match range.end.wrapping_sub(start) {
        1 if buffer[start] == b'.' => return None,
        len @ 1..=8 => piece(buffer, start, len)?,
        9..=18 => pieces(buffer, start..range.end)?,
        _ => return None,
    };
    Some(Cell::Exact(scale.unwrap_or(0), if negative { -units } else { units }))
}

fn pieces(buffer: &[u8], range: Range<usize>) -> Option<(i64, Option<u8>)> {
    let head = (range.len() - 1) % 8 + 1;
    let (mut units, mut scale) = piece(buffer, range.start, head)?;
    for at in (range.start + head..range.end).step_by(8) {
        (units, scale) = match (piece(buffer, at, 8)?, scale) {
            ((low, None), scale) => (units * 100_000_000 + low, scale.map(|scale| scale + 8)),
            ((low, point), None) => (units * 10_000_000 + low, point),
            _ => return None,
        };
    }
    Some((units, scale))
}

/// The digits of one to eight bytes and, if one is a point, how many follow it.
#[inline(always)]
fn piece(buffer: &[u8], at: usize, len: usize) -> Option<(i64, Option<u8>)> {
    let word = u64::from_le_bytes(buffer.get(at..at + 8)?.try_into().ok()?);
    let mut digits = (word ^ each_byte(b'0')) << (8 * (8 - len));
    let others = (digits.wrapping_add(each_byte(0x7f - 9)) | digits) & each_byte(0x80);
    let mut scale = None;
    if others != 0 {
        let shift = others.trailing_zeros() - 7;
        if others & (others - 1) != 0 || (digits >> shift) as u8 != b'.' ^ b'0' {
            return None;
        }
        let before = (1 << shift) - 1;
        digits = digits & !(before << 8 | 0xff) | (digits & before) << 8;
        scale = Some(7 - shift as u8 / 8);
    }
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let quads = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    Some(((quads.wrapping_mul(10_000 << 32 | 1) >> 32) as i64, scale))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tidemill_core::Number;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, ..crate::seeded() })]

        #[test]
        fn agrees_with_the_general_parser(text in r"-?[0-9]{0,12}[./:eÿ]?[0-9]{0,9}\.?") {
            let found = short_decimal(format!("{text}12345678").as_bytes(), 0..text.len());
            let expected = match Number::parse(text.as_bytes()) {
                Some(Number::Exact { units, scale }) if text.trim_start_matches('-').len() <= 18 => {
                    Some(Cell::Exact(scale, units as i64))
                }
                _ => None,
            };
            prop_assert_eq!(found, expected);
        }
    }
}

//! Where a JSON value ends. Each function takes a part of what jiter takes, and nothing else.

use std::ops::Range;

use fearless_simd::Simd;
use jiter::Jiter;
use tidemill_core::value::{Cell, Span};

use super::number::{Numeral, json_word};
use super::scan;

/// The string at `at` and its end, if it has no escape.
#[inline(always)]
pub(super) fn plain_string(simd: impl Simd, buffer: &[u8], at: usize) -> Option<(Cell, usize)> {
    (buffer[at] == b'"').then_some(())?;
    // With 64 bytes at once, few strings take the other branch.
    let bytes = buffer.get(at + 1..at + 65)?.first_chunk()?;
    let stop = match scan::string_stops(simd, bytes) {
        0 => scan::string_stop(simd, buffer, at + 65),
        stops => at + 1 + stops.trailing_zeros() as usize,
    };
    (buffer[stop] == b'"').then(|| (Cell::Text(Span::shared(at + 1..stop)), stop + 1))
}

/// The number at `at` and its end, if it has no exponent and at most eighteen digits.
#[inline(always)]
pub(super) fn plain_number(buffer: &[u8], at: usize) -> Option<(Cell, usize)> {
    if let Some((cell, len)) = json_word(*buffer.get(at..at + 8)?.first_chunk()?) {
        return Some((cell, at + len));
    }
    std::hint::cold_path();
    let numeral @ Numeral { whole, fraction, .. } = Numeral::at(buffer, at)?;
    let whole_is_valid = whole == 1 || (whole > 1 && buffer[numeral.digits.start] != b'0');
    let is_valid =
        whole_is_valid && fraction != Some(0) && buffer[numeral.digits.end] | 0x20 != b'e';
    Some((numeral.cell().filter(|_| is_valid)?, numeral.digits.end))
}

/// The end of the value at the start of `rest`, which is the rest of a line.
#[inline(always)]
pub(super) fn any_value(
    simd: impl Simd,
    buffer: &[u8],
    rest: Range<usize>,
    object_fits: bool,
) -> Option<usize> {
    let text = buffer.get(rest.clone())?;
    if text.first().is_none_or(|&first| first <= b' ' || (first == b'{' && !object_fits)) {
        return None;
    }
    match text {
        [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => Some(rest.start + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => Some(rest.start + 5),
        _ => escaped_string(simd, buffer, rest.start).or_else(|| Some(rest.start + skip(text)?)),
    }
}

#[inline(never)]
fn skip(text: &[u8]) -> Option<usize> {
    let mut parser = Jiter::new(text);
    parser.next_skip().ok().map(|()| parser.current_index())
}

/// The end of the string at `at`, if its escapes are all characters.
#[inline(always)]
fn escaped_string(simd: impl Simd, buffer: &[u8], at: usize) -> Option<usize> {
    let mut next = (buffer[at] == b'"').then_some(at + 1)?;
    loop {
        let (from, bytes) = (next, buffer.get(next..next + 65)?);
        let (here, after) = (bytes.first_chunk()?, bytes.last_chunk()?);
        let mut stops = scan::string_stops(simd, here);
        let slashes = scan::any_of(simd, here, *b"\\");
        next += 64;
        // If each backslash has one of the commonest letters after it, all are passed at once.
        if slashes & !scan::any_of(simd, after, *b"nrt\"/") == 0 {
            (stops, next) = (stops & !(slashes | slashes << 1), next + (slashes >> 63) as usize);
        }
        while stops != 0 {
            let stop = from + stops.trailing_zeros() as usize;
            let end = match buffer[stop..] {
                [b'"', ..] => return Some(stop + 1),
                [b'\\', letter, ..] if IS_SHORT_ESCAPE[usize::from(letter)] => stop + 2,
                _ => stop + long_escape(&buffer[stop..])?,
            };
            (stops, next) = (stops & u64::MAX.unbounded_shl((end - from) as u32), next.max(end));
        }
    }
}

const IS_SHORT_ESCAPE: [bool; 256] = {
    let (mut table, mut letters) = ([false; 256], br#""\/bfnrt"#.as_slice());
    while let [letter, rest @ ..] = letters {
        (table[*letter as usize], letters) = (true, rest);
    }
    table
};

/// The length of the `\u` escape, or the pair of them, that `text` starts with, if that is a character.
#[inline(always)]
fn long_escape(text: &[u8]) -> Option<usize> {
    let unit = |at: usize| {
        let [b'\\', b'u', digits @ ..] = *text.get(at..)?.first_chunk::<6>()? else { return None };
        digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?))
    };
    match unit(0)? {
        0xd800..0xdc00 => matches!(unit(6)?, 0xdc00..0xe000).then_some(12),
        0xdc00..0xe000 => None,
        _ => Some(6),
    }
}

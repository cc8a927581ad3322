//! Looks at 32 bytes at once, in portable and safe code.
//!
//! Which instructions do that is chosen at run time, by `dispatch!`. Only what is inlined into that, or
//! into `vectorize`, gets them.

use fearless_simd::prelude::*;
use fearless_simd::{u8x32, u8x64};

/// How far past the end of a chunk's records its buffer may be read.
pub(crate) const PADDING: usize = 96;

pub(super) const LANES: usize = 32;

/// Each question gives a bit for each byte, the first lowest.
#[derive(Clone, Copy)]
pub(super) struct Lanes<S: Simd>(u8x32<S>);

impl<S: Simd> Lanes<S> {
    #[inline(always)]
    pub(super) fn at(simd: S, buffer: &[u8], at: usize) -> Self {
        Lanes(u8x32::from_slice(simd, &buffer[at..at + LANES]))
    }

    #[inline(always)]
    fn any_of<const N: usize>(self, bytes: [u8; N]) -> u32 {
        let mut found = self.0.simd_eq(bytes[0]);
        for byte in &bytes[1..] {
            found |= self.0.simd_eq(*byte);
        }
        found.to_bitmask() as u32
    }

    #[inline(always)]
    pub(super) fn differing(self, other: Self) -> u32 {
        !self.0.simd_eq(other.0).to_bitmask() as u32
    }

    /// The bytes that end the plain part of a JSON string: quote, backslash and controls.
    #[inline(always)]
    pub(super) fn string_stops(self) -> u32 {
        // Flipping one bit puts the quote right above the controls, and the space above that.
        ((self.0 ^ 0x02).simd_le(0x20) | self.0.simd_eq(b'\\')).to_bitmask() as u32
    }
}

/// What many bytes have among them, gathered without asking about each 64.
#[derive(Clone, Copy)]
pub(super) struct Digest<S: Simd> {
    bits: u8x64<S>,
    /// Zero in a lane that has had a quote.
    from_quote: u8x64<S>,
}

impl<S: Simd> Digest<S> {
    #[inline(always)]
    pub(super) fn new(simd: S) -> Self {
        Digest { bits: u8x64::splat(simd, 0), from_quote: u8x64::splat(simd, 0xff) }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, simd: S, bytes: &[u8; 64]) {
        let bytes = u8x64::from_slice(simd, bytes);
        *self = Digest { bits: self.bits | bytes, from_quote: self.from_quote.min(bytes ^ b'"') };
    }

    #[inline(always)]
    pub(super) fn is_ascii(self) -> bool {
        self.bits.simd_le(0x7f).to_bitmask() == u64::MAX
    }

    #[inline(always)]
    pub(super) fn has_quote(self) -> bool {
        self.from_quote.simd_eq(0).to_bitmask() != 0
    }
}

/// The first of the [`string_stops`](Lanes::string_stops) from `at`. A line feed must come before the
/// buffer's padding.
#[inline(always)]
pub(super) fn string_stop(simd: impl Simd, buffer: &[u8], mut at: usize) -> usize {
    loop {
        match Lanes::at(simd, buffer, at).string_stops() {
            0 => at += LANES,
            stops => return at + stops.trailing_zeros() as usize,
        }
    }
}

/// Asks `question` of 64 bytes.
#[inline(always)]
fn marks<S: Simd>(simd: S, bytes: &[u8; 64], question: impl Fn(Lanes<S>) -> u32) -> u64 {
    u64::from(question(Lanes::at(simd, bytes, 0)))
        | u64::from(question(Lanes::at(simd, bytes, LANES))) << LANES
}

/// Which of 64 bytes are any of `wanted`.
#[inline(always)]
pub(super) fn any_of<const N: usize>(simd: impl Simd, bytes: &[u8; 64], wanted: [u8; N]) -> u64 {
    marks(
        simd,
        bytes,
        #[inline(always)]
        |lanes| lanes.any_of(wanted),
    )
}

/// The [`string_stops`](Lanes::string_stops) of 64 bytes.
#[inline(always)]
pub(super) fn string_stops(simd: impl Simd, bytes: &[u8; 64]) -> u64 {
    marks(
        simd,
        bytes,
        #[inline(always)]
        |lanes| lanes.string_stops(),
    )
}

/// Writes the place of each of `marks`, counted from `start`, and says how many there are. The first is
/// written whether or not it is there, which spares a mispredicted branch.
#[inline(always)]
pub(super) fn places(mut marks: u64, start: u32, out: &mut [u32]) -> usize {
    let count = marks.count_ones() as usize;
    out[0] = start + marks.trailing_zeros();
    if count > 1 {
        for place in &mut out[1..count] {
            marks &= marks - 1;
            *place = start + marks.trailing_zeros();
        }
    }
    count
}

/// Which bytes lie from an opening quote to before its closing one, given their `quotes`.
/// `inside` is all ones if the bytes before these ended so, and becomes that for the next.
#[inline(always)]
pub(super) fn quoted(quotes: u64, inside: &mut u64) -> u64 {
    let quoted =
        [1, 2, 4, 8, 16, 32].iter().fold(quotes, |parity, by| parity ^ parity << by) ^ *inside;
    *inside = (quoted as i64 >> 63) as u64;
    quoted
}

/// Most keys and names are short enough that calling `memcmp` takes longer than comparing them.
#[inline(always)]
pub(crate) fn same(a: &[u8], b: &[u8]) -> bool {
    fn ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
    }
    a.len() == b.len()
        && match a.len() {
            2..4 => ends::<2>(a, b),
            4..8 => ends::<4>(a, b),
            8..16 => ends::<8>(a, b),
            16..=32 => ends::<16>(a, b),
            _ => a == b,
        }
}

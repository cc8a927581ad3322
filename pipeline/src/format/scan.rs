//! Looks at sixteen bytes at once, in portable and safe code.

use wide::u8x16;

/// How far past the end of a chunk's records its buffer may be read.
pub(crate) const PADDING: usize = 96;

/// Sixteen bytes. Each question gives a bit for each, the first lowest.
#[derive(Clone, Copy)]
pub(super) struct Lanes(u8x16);

impl Lanes {
    #[inline(always)]
    pub(super) fn at(buffer: &[u8], at: usize) -> Lanes {
        Lanes(u8x16::from_array(
            buffer[at..at + 16].try_into().expect("the range has sixteen bytes"),
        ))
    }

    #[inline(always)]
    pub(super) fn equal(self, byte: u8) -> u32 {
        self.0.simd_eq(u8x16::splat(byte)).to_bitmask()
    }

    #[inline(always)]
    pub(super) fn either(self, one: u8, other: u8) -> u32 {
        (self.0.simd_eq(u8x16::splat(one)) | self.0.simd_eq(u8x16::splat(other))).to_bitmask()
    }

    #[inline(always)]
    pub(super) fn differing(self, other: Lanes) -> u32 {
        self.0.simd_eq(other.0).to_bitmask() ^ 0xffff
    }

    /// The bytes that end the plain part of a JSON string: quote, backslash and controls.
    #[inline(always)]
    pub(super) fn string_stops(self) -> u32 {
        // Flipping one bit puts the quote right above the controls, and the space above that.
        let flipped = self.0 ^ u8x16::splat(0x02);
        let low = flipped.min(u8x16::splat(0x20)).simd_eq(flipped);
        (low | self.0.simd_eq(u8x16::splat(b'\\'))).to_bitmask()
    }
}

/// The first position from `at` that `stops` marks. One must come before the buffer's padding.
#[inline(always)]
pub(super) fn find(buffer: &[u8], mut at: usize, stops: impl Fn(Lanes) -> u32) -> usize {
    loop {
        let bytes = &buffer[at..at + 32];
        let marks = stops(Lanes::at(bytes, 0)) | stops(Lanes::at(bytes, 16)) << 16;
        if marks != 0 {
            return at + marks.trailing_zeros() as usize;
        }
        at += 32;
    }
}

/// Asks `question` of 64 bytes.
#[inline(always)]
pub(super) fn marks(bytes: &[u8; 64], question: impl Fn(Lanes) -> u32) -> u64 {
    (0..4).fold(0, |marks, i| marks | u64::from(question(Lanes::at(bytes, 16 * i))) << (16 * i))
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

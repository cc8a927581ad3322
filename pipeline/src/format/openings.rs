//! Knows the start of a JSON member again by its bytes, from its quote to its value.

use fearless_simd::Simd;

use super::scan::{LANES, Lanes};

/// What was learnt of the last opening with each hash.
#[derive(Debug)]
pub(super) struct Openings<T>(Box<[Opening<T>; 256]>);

#[derive(Clone, Copy, Debug)]
struct Opening<T> {
    bytes: [u8; LANES],
    len: u32,
    learnt: T,
}

impl<T: Copy + Default> Default for Openings<T> {
    fn default() -> Self {
        // This is not UTF-8, and so opens nothing.
        Openings([Opening { bytes: [0xff; LANES], len: 1, learnt: T::default() }; 256].into())
    }
}

impl<T: Copy> Openings<T> {
    /// What `learn` gives for the opening at `at`, with the end of that. It is asked only of a new one.
    #[inline(always)]
    pub(super) fn read(
        &mut self,
        simd: impl Simd,
        buffer: &[u8],
        at: usize,
        learn: impl FnOnce(usize) -> Option<(T, usize)>,
    ) -> Option<(T, usize)> {
        let bytes: &[u8; LANES] = buffer.get(at..at + LANES)?.first_chunk()?;
        let known = &mut self.0[usize::from(hash(*bytes[1..].first_chunk()?))];
        let differing = Lanes::at(simd, bytes, 0).differing(Lanes::at(simd, &known.bytes, 0));
        let end = at + known.len as usize;
        // A space before the value makes it another opening.
        if differing.trailing_zeros() >= known.len && buffer.get(end) != Some(&b' ') {
            return Some((known.learnt, end));
        }
        std::hint::cold_path();
        let (learnt, end) = simd.vectorize(
            #[inline(always)]
            || learn(at),
        )?;
        if end - at <= LANES {
            *known = Opening { bytes: *bytes, len: (end - at) as u32, learnt };
        }
        Some((learnt, end))
    }
}

/// Of the bytes up to the first colon, as those after it vary.
#[inline(always)]
fn hash(bytes: [u8; 8]) -> u8 {
    let each_byte = |byte| u64::from_le_bytes([byte; 8]);
    let word = u64::from_le_bytes(bytes) ^ each_byte(b':');
    let colons = word.wrapping_sub(each_byte(1)) & !word & each_byte(0x80);
    ((word & (colons ^ colons.wrapping_sub(1))).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
}

//! A small record as bytes: three `u64` and a string of 16. Peers include this file too.

pub(crate) const RECORD_BYTES: usize = 40;

#[inline]
pub(crate) fn record(number: u64) -> [u8; RECORD_BYTES] {
    let mut record = [0; RECORD_BYTES];
    let (numbers, text) = record.split_at_mut(24);
    numbers
        .copy_from_slice([number, number * 3, number ^ 0xff].map(u64::to_le_bytes).as_flattened());
    text.copy_from_slice(b"sixteen bytes ok");
    record
}

#[inline]
pub(crate) fn check(bytes: &[u8], number: u64) -> bool {
    let (words, []) = bytes.as_chunks::<8>() else { return false };
    words.iter().eq(record(number).as_chunks::<8>().0)
}

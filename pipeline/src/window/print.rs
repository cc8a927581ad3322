//! A window and a key in four words, which hash and compare without a loop.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::RandomState;

use crate::time::EventTime;

/// A key up to this long is all in its print.
const SHORT_BYTES_MAX: usize = 23;
const LONG: u8 = 0xff;

/// For each length, the bits of a key that is so long.
const MASKS: [[[u8; 8]; 3]; SHORT_BYTES_MAX + 1] = {
    let (mut masks, mut len) = ([[[0; 8]; 3]; SHORT_BYTES_MAX + 1], 0);
    while len < SHORT_BYTES_MAX {
        masks[len + 1] = masks[len];
        masks[len + 1][len / 8][len % 8] = 0xff;
        len += 1;
    }
    masks
};

/// The first `len` bytes of `rest`. With more bytes behind it, a key can be read at a fixed size.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    pub(crate) rest: &'a [u8],
    pub(crate) len: usize,
}

impl<'a> Key<'a> {
    #[inline(always)]
    pub(super) fn bytes(self) -> &'a [u8] {
        &self.rest[..self.len]
    }
}

impl<'a> From<&'a [u8]> for Key<'a> {
    #[inline(always)]
    fn from(rest: &'a [u8]) -> Self {
        Key { rest, len: rest.len() }
    }
}

/// A short key has its bytes, zeros, and its length as the last byte. A long one has its hash, where it is
/// [stored](Self::stored), and its length under `LONG`; so it equals no stored print.
#[derive(Clone, Copy, Default, Eq)]
#[repr(align(32))]
pub(super) struct Print {
    pub(super) end: EventTime,
    words: [[u8; 8]; 3],
}

impl Print {
    #[inline(always)]
    pub(super) fn of(end: EventTime, key: Key<'_>, hasher: &RandomState) -> Print {
        let len = key.len as u64;
        let [first, middle, last] = match MASKS.get(key.len) {
            Some(masks) => {
                let padded;
                let words = match key.rest.as_chunks().0.first_chunk() {
                    Some(words) => words,
                    None => {
                        padded = pad(key.bytes());
                        &padded
                    }
                };
                let word =
                    |at: usize| u64::from_le_bytes(words[at]) & u64::from_le_bytes(masks[at]);
                [word(0), word(1), word(2) | len << 56]
            }
            None => [hash_long(key.bytes(), hasher), u64::MAX, u64::from(LONG) << 56 | len],
        };
        Print { end, words: [first.to_le_bytes(), middle.to_le_bytes(), last.to_le_bytes()] }
    }

    #[inline(always)]
    pub(super) fn is_long(&self) -> bool {
        self.words[2][7] == LONG
    }

    /// The print of a long `key`, once that has been added to `keys`.
    pub(super) fn stored(mut self, key: &[u8], keys: &mut Vec<u8>) -> Print {
        self.words[1] = (keys.len() as u64).to_le_bytes();
        keys.extend_from_slice(key);
        self
    }

    /// Its key, which if it is long was stored in `keys`.
    #[inline(always)]
    pub(super) fn key<'a>(&'a self, keys: &'a [u8]) -> &'a [u8] {
        let [_, start, len] = self.words.map(u64::from_le_bytes);
        match self.is_long() {
            true => &keys[start as usize..][..(len << 8 >> 8) as usize],
            false => &self.words.as_flattened()[..(len >> 56) as usize],
        }
    }

    #[inline(always)]
    fn all(&self) -> [u64; 4] {
        let [first, middle, last] = self.words.map(u64::from_le_bytes);
        [first, middle, last, self.end as u64]
    }
}

#[inline(never)]
fn pad(key: &[u8]) -> [[u8; 8]; 3] {
    let mut words = [[0; 8]; 3];
    words.as_flattened_mut()[..key.len()].copy_from_slice(key);
    words
}

#[inline(never)]
fn hash_long(key: &[u8], hasher: &RandomState) -> u64 {
    let mut hasher = hasher.build_hasher();
    hasher.write(key);
    hasher.finish()
}

impl PartialEq for Print {
    #[inline(always)]
    fn eq(&self, other: &Print) -> bool {
        self.all().iter().zip(other.all()).fold(0, |bits, (ours, theirs)| bits | ours ^ theirs) == 0
    }
}

impl Hash for Print {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.all().into_iter().for_each(|word| hasher.write_u64(word));
    }
}

//! Window state as bytes, the same between workers and in a commit. **This is a stored format.**
//!
//! An *entry* is a shard (one byte), a window's end (eight, little-endian) and a counted run of
//! groups. A *group* is a counted key and its saws' export. Counts are LEB128.

use super::{Groups, SawColumn};
use crate::JobError;
use crate::time::EventTime;

/// How many shards keys fall into, whatever the number of workers.
pub(crate) const SHARDS: usize = 256;

/// A key's shard. Stored state depends on this function never changing.
fn shard(key: &[u8]) -> u8 {
    let mix =
        |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (words, rest) = key.as_chunks();
    let hash = words.iter().map(|word| u64::from_le_bytes(*word)).fold(key.len() as u64, mix);
    let last = rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    (mix(mix(hash, last), 0) >> 56) as u8
}

/// A process has the same shards whatever its number of workers.
pub(crate) fn owner(shard: u8, workers: usize) -> usize {
    usize::from(shard) * workers / SHARDS
}

#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(crate) shard: u8,
    pub(crate) end: EventTime,
    pub(crate) groups: &'a [u8],
}

impl Entry<'_> {
    #[inline]
    pub(crate) fn put(self, out: &mut Vec<u8>) {
        out.push(self.shard);
        out.extend_from_slice(&self.end.to_le_bytes());
        put_bytes(out, self.groups);
    }
}

pub(crate) fn entries(mut bytes: &[u8]) -> impl Iterator<Item = postcard::Result<Entry<'_>>> {
    std::iter::from_fn(move || {
        let (&shard, rest) = std::mem::take(&mut bytes).split_first()?;
        let Some((end, mut rest)) = rest.split_first_chunk() else {
            return Some(Err(postcard::Error::DeserializeUnexpectedEnd));
        };
        Some(take_bytes(&mut rest).map(|groups| {
            bytes = rest;
            Entry { shard, end: i64::from_le_bytes(*end), groups }
        }))
    })
}

/// Empties `groups` into a run of entries for each worker.
pub(crate) fn split_by_owner<S: SawColumn>(
    groups: &mut Groups<S>,
    workers: usize,
) -> Result<Vec<Vec<u8>>, JobError> {
    let mut owned: Vec<_> =
        (0..workers).map(|_| Vec::with_capacity(groups.len() * 48 / workers)).collect();
    let mut export = Vec::new();
    for slot in 0..groups.len() {
        export.clear();
        groups.export(slot, &mut export)?;
        let (end, key) = groups.group(slot);
        let shard = shard(key);
        Entry { shard, end, groups: &export }.put(&mut owned[owner(shard, workers)]);
    }
    groups.clear();
    Ok(owned)
}

#[inline]
pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    let mut len = bytes.len();
    while len >= 0x80 {
        out.push(len as u8 | 0x80);
        len >>= 7;
    }
    out.push(len as u8);
    out.extend_from_slice(bytes);
}

#[inline]
pub(super) fn take_bytes<'a>(bytes: &mut &'a [u8]) -> postcard::Result<&'a [u8]> {
    let taken;
    (taken, *bytes) = postcard::take_from_bytes(bytes)?;
    Ok(taken)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_keep_their_shards() {
        assert_eq!(["", "a", "web-01.example.com"].map(|key| shard(key.as_bytes())), [0, 145, 229]);
    }

    #[test]
    fn similar_keys_spread_evenly() {
        let mut counts = [0; SHARDS];
        (0..100 * SHARDS)
            .for_each(|n| counts[usize::from(shard(format!("/item/{n}").as_bytes()))] += 1);
        assert!(counts.iter().all(|count| (50..150).contains(count)), "{counts:?}");
    }
}

//! Window state as bytes, the same between workers and in a commit. **This is a stored format.**
//!
//! An *entry* is a shard (one byte), a window's end (eight, little-endian) and a counted run of
//! groups. A *group* is a counted key and its saws' export. Counts are LEB128.

use std::ops::Range;

use super::{Groups, SawColumn};
use crate::JobError;
use crate::error::Unreadable;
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

pub(crate) fn entries(mut bytes: &[u8]) -> impl Iterator<Item = Result<Entry<'_>, Unreadable>> {
    std::iter::from_fn(move || {
        let (&shard, rest) = std::mem::take(&mut bytes).split_first()?;
        let Some((end, mut rest)) = rest.split_first_chunk() else {
            return Some(Err(postcard::DecodeError::Pop(postcard::UnexpectedEnd).into()));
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
        (0..workers).map(|_| Vec::with_capacity(groups.len() * 32 / workers)).collect();
    let mut flush = |shard: u8, end: EventTime, run: &mut Vec<u8>| {
        if !run.is_empty() {
            Entry { shard, end, groups: run }.put(&mut owned[owner(shard, workers)]);
            run.clear();
        }
    };
    // The groups of one window and shard share an entry.
    let mut spans = Vec::<(EventTime, Range<usize>)>::new();
    for slot in 0..groups.len() {
        match (spans.last_mut(), groups.group(slot).0) {
            (Some((last, slots)), end) if *last == end => slots.end += 1,
            (_, end) => spans.push((end, slot..slot + 1)),
        }
    }
    spans.sort_by_key(|(end, _)| *end);
    let mut runs = vec![(EventTime::MIN, Vec::new()); SHARDS];
    for slot in spans.into_iter().flat_map(|(_, slots)| slots) {
        let (end, key) = groups.group(slot);
        let shard = shard(key);
        let (last_end, run) = &mut runs[usize::from(shard)];
        if *last_end != end {
            flush(shard, std::mem::replace(last_end, end), run);
            run.reserve(groups.len() / 16);
        }
        groups.export(slot, run)?;
    }
    (0..=u8::MAX).zip(&mut runs).for_each(|(shard, (end, run))| flush(shard, *end, run));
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
pub(super) fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], Unreadable> {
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

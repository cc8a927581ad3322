//! A table from window and key to a slot in a column of saws.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;

use foldhash::fast::RandomState;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidemill_core::saw::{Merge, Slots};

use super::wire;
use crate::JobError;
use crate::time::EventTime;

/// Saws by slot. A vector of any mergeable saw is one.
pub trait SawColumn: 'static {
    /// Drops saws, or adds blank ones, until there are `len`.
    fn resize(&mut self, len: usize);

    /// Appends the export of the saw at `slot`.
    fn export(&self, slot: usize, out: &mut Vec<u8>) -> Result<(), JobError>;

    /// Merges the export at the front of `bytes` into the saw at `slot`, and moves past it.
    fn merge(&mut self, slot: usize, bytes: &mut &[u8]) -> Result<(), JobError>;
}

impl<S: Merge<Snapshot: Serialize + DeserializeOwned> + Default + 'static> SawColumn for Vec<S> {
    fn resize(&mut self, len: usize) {
        self.resize_with(len, S::default);
    }

    fn export(&self, slot: usize, out: &mut Vec<u8>) -> Result<(), JobError> {
        Ok(postcard::to_io(&self[slot].export(), out).map(drop)?)
    }

    fn merge(&mut self, slot: usize, bytes: &mut &[u8]) -> Result<(), JobError> {
        let snapshot;
        (snapshot, *bytes) = postcard::take_from_bytes(bytes)?;
        Ok(self[slot].merge(snapshot)?)
    }
}

impl<A: SawColumn, B: SawColumn> SawColumn for (A, B) {
    fn resize(&mut self, len: usize) {
        self.0.resize(len);
        self.1.resize(len);
    }

    fn export(&self, slot: usize, out: &mut Vec<u8>) -> Result<(), JobError> {
        self.0.export(slot, out).and_then(|()| self.1.export(slot, out))
    }

    fn merge(&mut self, slot: usize, bytes: &mut &[u8]) -> Result<(), JobError> {
        self.0.merge(slot, bytes).and_then(|()| self.1.merge(slot, bytes))
    }
}

/// The groups that a worker has in hand. A window is known by its end, and a key is any bytes.
pub struct Groups<S> {
    slots: Slots,
    entries: Vec<(EventTime, Range<usize>)>,
    keys: Vec<u8>,
    hasher: RandomState,
    saws: S,
    /// How many saws there are: a few may be ready for slots still to come.
    sized: usize,
}

impl<S: SawColumn> Groups<S> {
    /// No groups.
    pub fn new(saws: S) -> Groups<S> {
        let (slots, entries, keys, hasher) = Default::default();
        Groups { slots, entries, keys, hasher, saws, sized: 0 }
    }

    /// The number of groups.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no groups.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The slot of `key` in the window that ends at `end`, which is made if it is new.
    #[inline(always)]
    pub fn slot(&mut self, end: EventTime, key: &[u8]) -> usize {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        hasher.write_i64(end);
        let hash = hasher.finish();
        let is_key =
            |slot| matches!(self.group(slot), (known, bytes) if known == end && same(bytes, key));
        let found = self.slots.find(hash, is_key);
        found.unwrap_or_else(|| self.add(hash, end, key))
    }

    fn add(&mut self, hash: u64, end: EventTime, key: &[u8]) -> usize {
        self.entries.push((end, self.keys.len()..self.keys.len() + key.len()));
        self.keys.extend_from_slice(key);
        self.slots.add(hash)
    }

    /// The window's end and the key at `slot`.
    #[inline(always)]
    pub fn group(&self, slot: usize) -> (EventTime, &[u8]) {
        let (end, key) = &self.entries[slot];
        (*end, &self.keys[key.clone()])
    }

    /// The saws, with one for every slot.
    #[inline]
    pub fn saws(&mut self) -> &mut S {
        if self.sized < self.len() {
            self.sized = self.len().next_multiple_of(64);
            self.saws.resize(self.sized);
        }
        &mut self.saws
    }

    /// Whether the table has outgrown the cache that makes it fast.
    pub(crate) fn is_full(&self) -> bool {
        self.len() >= 1 << 16 || self.keys.len() >= 4 << 20
    }

    pub(crate) fn clear(&mut self) {
        self.slots.clear();
        self.entries.clear();
        self.keys.clear();
        self.saws.resize(0);
        self.sized = 0;
    }

    /// Appends the key and the export at `slot`.
    pub(super) fn export(&mut self, slot: usize, out: &mut Vec<u8>) -> Result<(), JobError> {
        wire::put_bytes(out, self.group(slot).1);
        self.saws().export(slot, out)
    }

    /// Merges in what [`export`](Self::export) wrote for any number of groups of one window.
    pub(crate) fn merge(&mut self, end: EventTime, mut exports: &[u8]) -> Result<(), JobError> {
        while !exports.is_empty() {
            let slot = self.slot(end, wire::take_bytes(&mut exports)?);
            self.saws().merge(slot, &mut exports)?;
        }
        Ok(())
    }
}

/// Most keys are short enough that calling `memcmp` takes longer than comparing them.
#[inline(always)]
fn same(a: &[u8], b: &[u8]) -> bool {
    fn ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
    }
    a.len() == b.len()
        && match a.len() {
            4..8 => ends::<4>(a, b),
            8..16 => ends::<8>(a, b),
            16..=32 => ends::<16>(a, b),
            _ => a == b,
        }
}

//! A table from window and key to a slot in a column of saws.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidemill_core::saw::{Merge, Slots};

use super::print::{Key, Print};
use super::wire;
use crate::JobError;
use crate::format::same;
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
        // `resize_with` makes each on the stack, and stalls as it copies it from there.
        self.truncate(len);
        self.extend((self.len()..len).map(|_| S::default()));
    }

    fn export(&self, slot: usize, out: &mut Vec<u8>) -> Result<(), JobError> {
        Ok(postcard::serialize_with_flavor(&self[slot].export(), out)?)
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
    /// How many groups come before the first that `slots` knows.
    sealed: usize,
    entries: Vec<Print>,
    /// Those that are too long for their prints.
    keys: Vec<u8>,
    hasher: RandomState,
    saws: S,
    /// How many saws there are: a few may be ready for slots still to come.
    sized: usize,
    /// The lowest slot that the last batch of rows has used.
    oldest_used: usize,
}

impl<S: SawColumn> Groups<S> {
    /// No groups.
    pub fn new(saws: S) -> Groups<S> {
        let (slots, entries, keys, hasher) = Default::default();
        Groups { slots, sealed: 0, entries, keys, hasher, saws, sized: 0, oldest_used: 0 }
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
        self.slot_of(end, key.into())
    }

    #[inline(always)]
    fn slot_of(&mut self, end: EventTime, key: Key<'_>) -> usize {
        let print = Print::of(end, key, &self.hasher);
        self.find_or_add(self.hasher.hash_one(print), &print, || key.bytes())
    }

    /// Fills `slots` with the [slot](Self::slot) of each `row`. Guessing some first, and then checking them,
    /// each in a short loop without a branch, lets their cache misses overlap.
    #[inline(always)]
    pub(crate) fn slots<'a>(
        &mut self,
        slots: &mut [u32],
        row: impl Fn(usize) -> (EventTime, Key<'a>),
    ) {
        const AT_ONCE: usize = u64::BITS as usize;
        let (mut prints, mut hashes, hasher) =
            ([Print::default(); AT_ONCE], [0; AT_ONCE], self.hasher.clone());
        for (first, slots) in (0..).step_by(AT_ONCE).zip(slots.chunks_mut(AT_ONCE)) {
            for index in 0..slots.len().min(AT_ONCE) {
                let (end, key) = row(first + index);
                let print = Print::of(end, key, &hasher);
                (prints[index], hashes[index]) = (print, hasher.hash_one(print));
            }
            let (mut unsure, last) = (0, self.entries.len().saturating_sub(1) as u32);
            for (slot, hash) in slots.iter_mut().zip(&hashes) {
                *slot = self.slots.guess(*hash).min(last);
            }
            for (print, slot) in prints.iter().zip(&*slots).rev() {
                unsure = unsure << 1 | u64::from(self.entries.get(*slot as usize) != Some(print));
            }
            while unsure != 0 {
                let index = unsure.trailing_zeros() as usize;
                let key = || row(first + index).1.bytes();
                slots[index] = self.find_or_add(hashes[index], &prints[index], key) as u32;
                unsure &= unsure - 1;
            }
        }
        self.oldest_used = slots.iter().copied().min().unwrap_or(0) as usize;
    }

    #[inline(always)]
    fn find_or_add<'a>(&mut self, hash: u64, print: &Print, key: impl Fn() -> &'a [u8]) -> usize {
        let is_key = |slot: usize| {
            let known = &self.entries[self.sealed + slot];
            known == print
                || (print.is_long() && known.end == print.end && same(known.key(&self.keys), key()))
        };
        let found = self.slots.find(hash, is_key).unwrap_or_else(|| {
            self.entries.push(if print.is_long() {
                print.stored(key(), &mut self.keys)
            } else {
                *print
            });
            self.slots.add(hash)
        });
        self.sealed + found
    }

    /// The window's end and the key at `slot`.
    #[inline(always)]
    pub fn group(&self, slot: usize) -> (EventTime, &[u8]) {
        let print = &self.entries[slot];
        (print.end, print.key(&self.keys))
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

    /// Whether the table has outgrown the cache that makes it fast. That comes sooner if rows have moved on
    /// from most of its groups, as they do from window to window: few will then have to be made again.
    pub(crate) fn is_full(&self) -> bool {
        let has_moved_on = self.oldest_used > self.len() / 4 * 3;
        self.len() >= if has_moved_on { 1 << 14 } else { 1 << 16 } || self.keys.len() >= 4 << 20
    }

    /// Says that none of the groups so far will be looked for again, which keeps the index small.
    pub(super) fn seal(&mut self) {
        self.slots.clear();
        self.sealed = self.len();
    }

    pub(crate) fn clear(&mut self) {
        self.entries.clear();
        self.seal();
        self.keys.clear();
        self.saws.resize(0);
        (self.sized, self.oldest_used) = (0, 0);
    }

    /// Appends the key and the export at `slot`.
    pub(super) fn export(&mut self, slot: usize, out: &mut Vec<u8>) -> Result<(), JobError> {
        wire::put_bytes(out, self.group(slot).1);
        self.saws().export(slot, out)
    }

    /// Merges in what [`export`](Self::export) wrote for any number of groups of one window.
    pub(crate) fn merge(&mut self, end: EventTime, mut exports: &[u8]) -> Result<(), JobError> {
        while !exports.is_empty() {
            let all = exports;
            let len = wire::take_bytes(&mut exports)?.len();
            let slot =
                self.slot_of(end, Key { rest: &all[all.len() - exports.len() - len..], len });
            self.saws().merge(slot, &mut exports)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tidemill_core::Number;
    use tidemill_core::saw::{Count, Max, Sum, Variance};

    use super::*;

    #[test]
    fn an_export_that_no_saw_could_give_is_refused() {
        fn merges<S: SawColumn>(saws: S, export: impl Serialize) -> bool {
            Groups::new(saws).merge(0, &postcard::to_vec(&("key", export)).unwrap()).is_ok()
        }
        let sum = |scale: u8| merges(Vec::<Sum>::new(), (1i128, Some(scale), None::<()>));
        let greatest = |scale| merges(Vec::<Max<Number>>::new(), Some(Number::exact(1, scale)));
        let variance = |first: u8, limb: i128| {
            merges(Vec::<Variance>::new(), (2u64, [(first, vec![limb]), (0, vec![])], false))
        };
        assert!(sum(18) && greatest(18) && variance(127, 1));
        assert!(!(sum(19) || greatest(19) || variance(128, 1) || variance(0, i128::MAX)));
    }

    #[test]
    fn a_table_is_full_sooner_once_rows_have_left_most_of_its_groups() {
        let mut groups = Groups::new(Vec::<Count>::new());
        let mut is_full_after = |windows: std::ops::Range<usize>| {
            let row = |row| ((windows.start + row) as EventTime, Key::from(&b"key"[..]));
            groups.slots(&mut vec![0; windows.len()], row);
            groups.is_full()
        };
        assert!(!is_full_after(0..20_000));
        assert!(!is_full_after(10_000..20_000));
        assert!(is_full_after(19_000..20_000));
    }

    #[test]
    fn keys_that_differ_in_any_byte_or_in_length_have_slots_of_their_own() {
        let (mut groups, mut keys) = (Groups::new(Vec::<Count>::new()), Vec::new());
        for len in 0..40 {
            keys.push(vec![0; len]);
            keys.extend((0..len).map(|at| Vec::from_iter((0..len).map(|it| u8::from(it == at)))));
        }
        let all = || {
            [1, 2]
                .into_iter()
                .flat_map(|end| keys.iter().map(move |key| (end, &key[..])))
                .enumerate()
        };
        for (slot, (end, key)) in all().chain(all()) {
            assert_eq!(groups.slot(end, key), slot);
            assert_eq!(groups.group(slot), (end, key));
            let rest = &[key, &[0xaa; 32]].concat();
            assert_eq!(groups.slot_of(end, Key { rest, len: key.len() }), slot);
        }
        let rows = Vec::from_iter(all().flat_map(|row| [row; 2]).chain(all()));
        let mut slots = vec![0; rows.len()];
        Groups::new(Vec::<Count>::new())
            .slots(&mut slots, |row| (rows[row].1.0, rows[row].1.1.into()));
        assert!(slots.into_iter().eq(rows.iter().map(|(slot, _)| *slot as u32)));
    }
}

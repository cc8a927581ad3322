//! One saw per key.

use std::hash::{BuildHasher, Hash, RandomState};

use super::{Datum, Export, Finish, Merge, Saw, SawError, Slots};

/// A saw that routes each datum to the saw of its key, made on demand from a blank one.
///
/// ```
/// use tidemill_core::saw::{Count, Datum, Finish, Saw, Table};
///
/// let mut hits = Table::new(Count::default());
/// for host in ["b", "a", "b"] {
///     hits.emit(Datum::new(host, ()))?;
/// }
/// assert_eq!(hits.result()?, [("a", 1), ("b", 2)]);
/// # Ok::<(), tidemill_core::saw::SawError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Table<K, S, H = RandomState> {
    slots: Slots,
    keys: Vec<K>,
    saws: Vec<S>,
    blank: S,
    hasher: H,
}

impl<K, S> Table<K, S> {
    /// An empty table whose saws start as copies of `blank`.
    pub fn new(blank: S) -> Self {
        Table::with_hasher(blank, RandomState::new())
    }
}

impl<K, S, H> Table<K, S, H> {
    /// An empty table that hashes with `hasher`.
    pub fn with_hasher(blank: S, hasher: H) -> Self {
        Table { slots: Slots::default(), keys: Vec::new(), saws: Vec::new(), blank, hasher }
    }
}

impl<K: Hash + Eq, S: Clone, H: BuildHasher> Table<K, S, H> {
    /// Applies `change` to the saw of `key`. A key whose first change fails is not added.
    fn update(
        &mut self,
        key: K,
        change: impl FnOnce(&mut S) -> Result<(), SawError>,
    ) -> Result<(), SawError> {
        let hash = self.hasher.hash_one(&key);
        if let Some(slot) = self.slots.find(hash, |slot| self.keys[slot] == key) {
            return change(&mut self.saws[slot]);
        }
        let mut saw = self.blank.clone();
        change(&mut saw)?;
        self.slots.add(hash);
        self.keys.push(key);
        self.saws.push(saw);
        Ok(())
    }
}

impl<K, V, S, H> Saw<K, V> for Table<K, S, H>
where
    K: Hash + Ord,
    S: Saw<(), V> + Clone,
    H: BuildHasher,
{
    fn emit(&mut self, Datum { key, value, order }: Datum<K, V>) -> Result<(), SawError> {
        self.update(key, |saw| saw.emit(Datum { key: (), value, order }))
    }
}

impl<K: Ord, S: Finish, H> Finish for Table<K, S, H> {
    /// Ordered by key.
    type Output = Vec<(K, S::Output)>;

    fn result(self) -> Result<Self::Output, SawError> {
        let mut entries: Vec<_> = self.keys.into_iter().zip(self.saws).collect();
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        entries.into_iter().map(|(key, saw)| Ok((key, saw.result()?))).collect()
    }
}

impl<K: Clone, S: Export, H> Export for Table<K, S, H> {
    type Snapshot = Vec<(K, S::Snapshot)>;

    fn export(&self) -> Self::Snapshot {
        self.keys.iter().cloned().zip(self.saws.iter().map(S::export)).collect()
    }
}

impl<K: Clone + Hash + Eq, S: Merge + Clone, H: BuildHasher> Merge for Table<K, S, H> {
    fn merge(&mut self, snapshot: Self::Snapshot) -> Result<(), SawError> {
        snapshot.into_iter().try_for_each(|(key, state)| self.update(key, |saw| saw.merge(state)))
    }
}

//! A table for several threads.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Mutex, PoisonError};

use super::{Datum, Export, Finish, Merge, Saw, SawError, Table};
use crate::lock;

const SHARDS: usize = 64;

/// A [`Table`] that takes `emit` from several threads at once. Threads wait for each other only over
/// keys of one shard.
#[derive(Debug)]
pub struct ShardedTable<K, S, H = RandomState> {
    shards: Vec<Mutex<Table<K, S, H>>>,
    hasher: H,
}

impl<K, S: Clone> ShardedTable<K, S> {
    /// An empty table whose saws start as copies of `blank`.
    pub fn new(blank: S) -> Self {
        ShardedTable::with_hasher(blank, RandomState::new())
    }
}

impl<K, S: Clone, H: BuildHasher + Clone> ShardedTable<K, S, H> {
    /// An empty table that hashes with `hasher`.
    pub fn with_hasher(blank: S, hasher: H) -> Self {
        let shard = |_| Mutex::new(Table::with_hasher(blank.clone(), hasher.clone()));
        ShardedTable { shards: (0..SHARDS).map(shard).collect(), hasher }
    }
}

impl<K: Hash + Ord, S: Clone, H: BuildHasher> ShardedTable<K, S, H> {
    /// Folds one datum in.
    pub fn emit<V>(&self, datum: Datum<K, V>) -> Result<(), SawError>
    where
        S: Saw<(), V>,
    {
        lock(self.shard(&datum.key)).emit(datum)
    }

    /// A table goes by the high half of a hash.
    fn shard(&self, key: &K) -> &Mutex<Table<K, S, H>> {
        &self.shards[self.hasher.hash_one(key) as usize % SHARDS]
    }
}

impl<K: Hash + Ord, V, S: Saw<(), V> + Clone, H: BuildHasher> Saw<K, V> for ShardedTable<K, S, H> {
    fn emit(&mut self, datum: Datum<K, V>) -> Result<(), SawError> {
        ShardedTable::emit(self, datum)
    }
}

impl<K: Ord, S: Finish, H> Finish for ShardedTable<K, S, H> {
    /// Ordered by key.
    type Output = Vec<(K, S::Output)>;

    fn result(self) -> Result<Self::Output, SawError> {
        let mut entries = Vec::new();
        for shard in self.shards {
            entries.extend(shard.into_inner().unwrap_or_else(PoisonError::into_inner).result()?);
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(entries)
    }
}

impl<K: Clone, S: Export, H> Export for ShardedTable<K, S, H> {
    type Snapshot = Vec<(K, S::Snapshot)>;

    fn export(&self) -> Self::Snapshot {
        self.shards.iter().flat_map(|shard| lock(shard).export()).collect()
    }
}

impl<K: Clone + Hash + Ord, S: Merge + Clone, H: BuildHasher> Merge for ShardedTable<K, S, H> {
    fn merge(&mut self, snapshot: Self::Snapshot) -> Result<(), SawError> {
        snapshot.into_iter().try_for_each(|entry| lock(self.shard(&entry.0)).merge(vec![entry]))
    }
}

//! The greatest few values.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Datum, Export, Finish, Merge, Saw, SawError};

/// Keeps the `k` greatest values, repeats included, and gives them greatest first. To rank by one
/// thing and carry another, feed it pairs.
#[derive(Clone, Debug)]
pub struct TopK<V> {
    k: usize,
    kept: BinaryHeap<Reverse<V>>,
}

impl<V: Ord> TopK<V> {
    /// One that has seen nothing.
    pub fn new(k: usize) -> TopK<V> {
        TopK { k, kept: BinaryHeap::new() }
    }
}

impl<K, V: Ord> Saw<K, V> for TopK<V> {
    #[inline]
    fn emit(&mut self, Datum { value, .. }: Datum<K, V>) -> Result<(), SawError> {
        if self.kept.len() < self.k {
            self.kept.push(Reverse(value));
        } else if let Some(mut least) = self.kept.peek_mut().filter(|least| least.0 < value) {
            least.0 = value;
        }
        Ok(())
    }
}

impl<V: Ord> Finish for TopK<V> {
    type Output = Vec<V>;

    fn result(self) -> Result<Vec<V>, SawError> {
        Ok(self.kept.into_sorted_vec().into_iter().map(|value| value.0).collect())
    }
}

impl<V: Clone> Export for TopK<V> {
    type Snapshot = Vec<V>;

    fn export(&self) -> Vec<V> {
        self.kept.iter().map(|value| value.0.clone()).collect()
    }
}

impl<V: Clone + Ord> Merge for TopK<V> {
    fn merge(&mut self, snapshot: Vec<V>) -> Result<(), SawError> {
        snapshot.into_iter().try_for_each(|value| self.emit(Datum::of(value)))
    }
}

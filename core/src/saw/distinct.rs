//! The exact set of values.

use super::{Datum, Export, Finish, Merge, Saw, SawError};

/// Gives each value once, in order.
///
/// Values are appended, and sorted only when they have doubled. Among thousands of such saws that
/// touches far less memory than a hash set each.
#[derive(Clone, Debug)]
pub struct Distinct<V> {
    values: Vec<V>,
    /// How many were left by the last sorting.
    settled: usize,
}

impl<V> Default for Distinct<V> {
    fn default() -> Self {
        Distinct { values: Vec::new(), settled: 0 }
    }
}

impl<V: Ord> Distinct<V> {
    /// A number of values that it is known to have at least.
    pub fn len_min(&self) -> usize {
        self.settled
    }

    fn settle(&mut self) {
        self.values.sort();
        self.values.dedup();
        self.settled = self.values.len();
    }

    #[inline]
    fn bound(&mut self) {
        if self.values.len() > 2 * self.settled + 1024 {
            self.settle();
        }
    }
}

impl<K, V: Ord> Saw<K, V> for Distinct<V> {
    #[inline]
    fn emit(&mut self, datum: Datum<K, V>) -> Result<(), SawError> {
        self.values.push(datum.value);
        self.bound();
        Ok(())
    }
}

impl<V: Ord> Finish for Distinct<V> {
    type Output = Vec<V>;

    fn result(mut self) -> Result<Vec<V>, SawError> {
        self.settle();
        Ok(self.values)
    }
}

impl<V: Clone + Ord> Export for Distinct<V> {
    type Snapshot = Vec<V>;

    fn export(&self) -> Vec<V> {
        let mut copy = self.clone();
        copy.settle();
        copy.values
    }
}

impl<V: Clone + Ord> Merge for Distinct<V> {
    fn merge(&mut self, snapshot: Vec<V>) -> Result<(), SawError> {
        self.values.extend(snapshot);
        self.bound();
        Ok(())
    }
}

//! The first and the last value, by the data's own order.

use super::{Datum, Export, Extreme, Finish, Merge, Saw, SawError};

/// Keeps the value with the least [`order`](Datum::order). Of several, it keeps the least.
pub type First<V> = Outermost<V, false>;

/// Keeps the value with the greatest [`order`](Datum::order). Of several, it keeps the greatest.
pub type Last<V> = Outermost<V, true>;

/// The saw behind [`First`] and [`Last`]. It refuses a datum without an order, because the order of
/// arrival does not survive a split.
#[derive(Clone, Debug)]
pub struct Outermost<V, const LAST: bool>(Extreme<(i64, V), LAST>);

impl<V, const LAST: bool> Default for Outermost<V, LAST> {
    fn default() -> Self {
        Outermost(Extreme::default())
    }
}

impl<K, V: Ord, const LAST: bool> Saw<K, V> for Outermost<V, LAST> {
    fn emit(&mut self, datum: Datum<K, V>) -> Result<(), SawError> {
        self.0.emit(Datum::of((datum.order.ok_or(SawError::Unordered)?, datum.value)))
    }
}

impl<V, const LAST: bool> Finish for Outermost<V, LAST> {
    type Output = Option<V>;

    fn result(self) -> Result<Option<V>, SawError> {
        Ok(self.0.result()?.map(|(_, value)| value))
    }
}

impl<V: Clone, const LAST: bool> Export for Outermost<V, LAST> {
    type Snapshot = Option<(i64, V)>;

    fn export(&self) -> Self::Snapshot {
        self.0.export()
    }
}

impl<V: Clone + Ord, const LAST: bool> Merge for Outermost<V, LAST> {
    fn merge(&mut self, snapshot: Self::Snapshot) -> Result<(), SawError> {
        self.0.merge(snapshot)
    }
}

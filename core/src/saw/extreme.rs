//! The least and the greatest value.

use std::cmp::Ordering;

use super::{Datum, Export, Finish, Merge, Saw, SawError};
use crate::value::{Scalar, Value};

/// Keeps the least value.
pub type Min<V> = Extreme<V, false>;

/// Keeps the greatest value.
pub type Max<V> = Extreme<V, true>;

/// The saw behind [`Min`] and [`Max`]. Over [`Value`] it also takes [`Scalar`]s, and copies one
/// only when it wins.
#[derive(Clone, Debug)]
pub struct Extreme<V, const GREATEST: bool>(Option<V>);

impl<V, const GREATEST: bool> Extreme<V, GREATEST> {
    const WINS: Ordering = if GREATEST { Ordering::Greater } else { Ordering::Less };

    /// The value so far.
    #[inline]
    pub fn get(&self) -> Option<&V> {
        self.0.as_ref()
    }
}

impl<V, const GREATEST: bool> Default for Extreme<V, GREATEST> {
    fn default() -> Self {
        Extreme(None)
    }
}

impl<K, V: Ord, const GREATEST: bool> Saw<K, V> for Extreme<V, GREATEST> {
    #[inline]
    fn emit(&mut self, datum: Datum<K, V>) -> Result<(), SawError> {
        if self.0.as_ref().is_none_or(|best| datum.value.cmp(best) == Self::WINS) {
            self.0 = Some(datum.value);
        }
        Ok(())
    }
}

impl<K, const GREATEST: bool> Saw<K, Scalar<'_>> for Extreme<Value, GREATEST> {
    #[inline(always)]
    fn emit(&mut self, datum: Datum<K, Scalar<'_>>) -> Result<(), SawError> {
        let loses = match (datum.value, &self.0) {
            // Apart from the general case, short numbers stay in registers.
            (Scalar::Number(new), Some(Value::Number(best)))
                if let Some([(new, s), (best, t)]) = new.crossed(best) =>
            {
                if new == best {
                    s.cmp(&t) != Self::WINS
                } else {
                    (new < best) == GREATEST
                }
            }
            (Scalar::Number(new), Some(Value::Number(best))) => new.cmp(best) != Self::WINS,
            (Scalar::Timestamp(new), Some(Value::Timestamp(best))) => new.cmp(best) != Self::WINS,
            (Scalar::Text(new), Some(Value::Text(best))) => new.cmp(best.as_bytes()) != Self::WINS,
            _ => false,
        };
        if loses { Ok(()) } else { self.contend(datum.value) }
    }
}

impl<const GREATEST: bool> Extreme<Value, GREATEST> {
    #[cold]
    fn contend(&mut self, value: Scalar<'_>) -> Result<(), SawError> {
        self.emit(Datum::of(Value::from(value)))
    }
}

impl<V, const GREATEST: bool> Finish for Extreme<V, GREATEST> {
    type Output = Option<V>;

    fn result(self) -> Result<Option<V>, SawError> {
        Ok(self.0)
    }
}

impl<V: Clone, const GREATEST: bool> Export for Extreme<V, GREATEST> {
    type Snapshot = Option<V>;

    fn export(&self) -> Option<V> {
        self.0.clone()
    }
}

impl<V: Clone + Ord, const GREATEST: bool> Merge for Extreme<V, GREATEST> {
    fn merge(&mut self, snapshot: Option<V>) -> Result<(), SawError> {
        snapshot.map_or(Ok(()), |value| self.emit(Datum::of(value)))
    }
}

//! Counting.

use super::{Datum, Finish, Merge, Saw, SawError, export_self};

/// Counts data of any kind.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Count(u64);

impl<K, V> Saw<K, V> for Count {
    #[inline]
    fn emit(&mut self, _: Datum<K, V>) -> Result<(), SawError> {
        self.0 += 1;
        Ok(())
    }
}

impl Finish for Count {
    type Output = u64;

    #[inline]
    fn result(self) -> Result<u64, SawError> {
        Ok(self.0)
    }
}

export_self!(Count);

impl Merge for Count {
    #[inline]
    fn merge(&mut self, snapshot: Count) -> Result<(), SawError> {
        self.0 = self.0.checked_add(snapshot.0).ok_or(SawError::Overflow)?;
        Ok(())
    }
}

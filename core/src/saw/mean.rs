//! The arithmetic mean.

use super::{Count, Datum, Finish, Merge, Saw, SawError, Sum, export_self};
use crate::Number;

/// The mean of numbers: their exact [`Sum`], divided once.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Mean {
    sum: Sum,
    count: Count,
}

impl<K, V: Into<Number>> Saw<K, V> for Mean {
    #[inline(always)]
    fn emit(&mut self, datum: Datum<K, V>) -> Result<(), SawError> {
        self.sum.emit(datum)?;
        self.count.emit(Datum::of(()))
    }
}

impl Finish for Mean {
    type Output = Option<f64>;

    fn result(self) -> Result<Option<f64>, SawError> {
        let count = self.count.result()? as f64;
        Ok(self.sum.result()?.map(|sum| sum.to_f64() / count))
    }
}

export_self!(Mean);

impl Merge for Mean {
    #[inline]
    fn merge(&mut self, snapshot: Mean) -> Result<(), SawError> {
        self.count.merge(snapshot.count)?;
        self.sum.merge(snapshot.sum)
    }
}

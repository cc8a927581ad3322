//! Variance from exact sums, so that neither a large offset nor the order of the data can matter.

use super::float_sum::FloatSum;
use super::{Datum, Finish, Merge, Saw, SawError, export_self};
use crate::Number;

/// The sample variance of numbers, or `None` of fewer than two. Its square root is the standard
/// deviation. Each number counts as its nearest float.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Variance {
    count: u64,
    sum: FloatSum,
    squares: FloatSum,
    has_overflowed: bool,
}

/// Adds `a` × `b` without rounding. False if that is too large for a float.
#[inline]
fn add_product(sum: &mut FloatSum, a: f64, b: f64) -> bool {
    let rounded = a * b;
    if rounded.is_finite() {
        sum.add(rounded);
        sum.add(a.mul_add(b, -rounded));
    }
    rounded.is_finite()
}

/// Floats that add up to `sum` exactly.
fn terms(mut sum: FloatSum) -> Result<Vec<f64>, SawError> {
    let mut terms = Vec::new();
    loop {
        match sum.round() {
            0.0 => return Ok(terms),
            term if term.is_finite() => {
                sum.add(-term);
                terms.push(term);
            }
            _ => return Err(SawError::Overflow),
        }
    }
}

impl<K, V: Into<Number>> Saw<K, V> for Variance {
    #[inline]
    fn emit(&mut self, datum: Datum<K, V>) -> Result<(), SawError> {
        let value = Some(datum.value.into().to_f64()).filter(|it| it.is_finite());
        let value = value.ok_or(SawError::NotFinite)?;
        self.count += 1;
        self.sum.add(value);
        self.has_overflowed |= !add_product(&mut self.squares, value, value);
        Ok(())
    }
}

impl Finish for Variance {
    type Output = Option<f64>;

    fn result(self) -> Result<Option<f64>, SawError> {
        if self.count < 2 {
            return Ok(None);
        }
        // n Σx² − (Σx)², in which nearly everything may cancel.
        let (count, sum, mut spread) = (self.count as f64, terms(self.sum)?, FloatSum::default());
        let scaled = terms(self.squares)?.into_iter().map(|term| (count, term));
        let mut products =
            scaled.chain(sum.iter().flat_map(|&a| sum.iter().map(move |&b| (-a, b))));
        let fits = !self.has_overflowed && products.all(|(a, b)| add_product(&mut spread, a, b));
        let variance = spread.round().max(0.0) / (count * (count - 1.0));
        (fits && variance.is_finite()).then_some(Some(variance)).ok_or(SawError::Overflow)
    }
}

export_self!(Variance);

impl Merge for Variance {
    fn merge(&mut self, snapshot: Variance) -> Result<(), SawError> {
        self.count = self.count.checked_add(snapshot.count).ok_or(SawError::Overflow)?;
        self.sum.merge(&snapshot.sum)?;
        self.squares.merge(&snapshot.squares)?;
        self.has_overflowed |= snapshot.has_overflowed;
        Ok(())
    }
}

//! Quantiles with a relative error, as in DDSketch. A bucket is a float's sign, exponent and first seven
//! bits, so it spans at most 1/128 of its values.

use serde::{Deserialize, Serialize};
use tidemill_core::Number;
use tidemill_core::saw::{Datum, Export, Finish, Merge, Saw, SawError};

const DROPPED_BITS: u32 = 52 - 7;

/// Gives any quantile of numbers to within 1% of the true value. It is its own result.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Quantiles {
    /// Buckets and their counts. The first `settled` are in order, and each once.
    counts: Vec<(i32, u64)>,
    #[serde(skip)]
    settled: usize,
}

impl Quantiles {
    /// The least value that at least the fraction `q` of all are no greater than. `None` of no values.
    pub fn at(&self, q: f64) -> Option<f64> {
        let Quantiles { counts, .. } = self.export();
        let total = counts.iter().map(|(_, count)| *count as f64).sum::<f64>();
        // So that 0.07 of 100 is the seventh, though the product is a little more.
        let (rank, mut seen) = ((total - (total - q * total + 1e-9).floor()).max(1.0), 0.0);
        let reached = counts.iter().find(|(_, count)| {
            seen += *count as f64;
            seen >= rank
        });
        reached
            .or(counts.last())
            .map(|(bucket, _)| typical(bucket.unsigned_abs()).copysign(f64::from(*bucket)))
    }

    fn settle(&mut self) {
        self.counts.sort_by_key(|(bucket, _)| *bucket);
        self.counts.dedup_by(|next, kept| {
            kept.1 = kept.1.saturating_add(if next.0 == kept.0 { next.1 } else { 0 });
            next.0 == kept.0
        });
        self.settled = self.counts.len();
    }

    #[inline]
    fn bound(&mut self) {
        if self.counts.len() > 2 * self.settled + 1024 {
            self.settle();
        }
    }
}

/// A short decimal in or beside a bucket. Small whole numbers come back as themselves.
fn typical(bucket: u32) -> f64 {
    let [low, middle] = [0, 1 << (DROPPED_BITS - 1)]
        .map(|half| f64::from_bits(u64::from(bucket) << DROPPED_BITS | half));
    if low < 256.0 && low.fract() == 0.0 {
        return low;
    }
    format!("{middle:.2e}").parse().ok().filter(|short: &f64| short.is_finite()).unwrap_or(middle)
}

impl<K, V: Into<Number>> Saw<K, V> for Quantiles {
    #[inline]
    fn emit(&mut self, datum: Datum<K, V>) -> Result<(), SawError> {
        let value = Some(datum.value.into().to_f64())
            .filter(|it| it.is_finite())
            .ok_or(SawError::NotFinite)?;
        let bucket = (value.abs().to_bits() >> DROPPED_BITS) as i32;
        self.counts.push((if value < 0.0 { -bucket } else { bucket }, 1));
        self.bound();
        Ok(())
    }
}

impl Finish for Quantiles {
    type Output = Quantiles;

    fn result(mut self) -> Result<Quantiles, SawError> {
        self.settle();
        Ok(self)
    }
}

impl Export for Quantiles {
    type Snapshot = Quantiles;

    fn export(&self) -> Quantiles {
        let mut copy = self.clone();
        copy.settle();
        copy
    }
}

impl Merge for Quantiles {
    fn merge(&mut self, snapshot: Quantiles) -> Result<(), SawError> {
        self.counts.extend(snapshot.counts);
        self.bound();
        Ok(())
    }
}

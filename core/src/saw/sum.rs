//! Sums that lose nothing until their result is asked for.

use super::float_sum::FloatSum;
use super::{Datum, Finish, Merge, Saw, SawError, export_self};
use crate::Number;

/// The sum of numbers, or `None` of none.
///
/// Exact numbers give an exact sum with the largest scale among them, or a float if that takes
/// more than 128 bits. With any float among them the sum is a float.
#[derive(Clone, Debug, Default)]
pub struct Sum {
    units: i128,
    /// The largest scale seen, which is also that of `units`. `None` before any exact number.
    scale: Option<u8>,
    rest: Option<Box<Rest>>,
}

/// What `units` could not take.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
struct Rest {
    /// The whole part is `wraps` × 2¹²⁸ + `whole`.
    wraps: i64,
    whole: i128,
    /// In units of 10⁻¹⁸, and below one.
    fraction: i128,
    floats: Option<FloatSum>,
}

impl Rest {
    fn add_whole(&mut self, whole: i128) {
        let (sum, wrapped) = self.whole.overflowing_add(whole);
        self.whole = sum;
        self.wraps += i64::from(wrapped) * whole.signum() as i64;
    }

    fn add(&mut self, (whole, fraction): (i128, i128)) {
        let one = Number::unit(Number::SCALE_MAX);
        self.add_whole(whole);
        self.add_whole((self.fraction + fraction) / one);
        self.fraction = (self.fraction + fraction) % one;
    }

    fn add_exact(&mut self, units: i128, scale: u8) {
        self.add(Number::exact(units, scale).floor_and_fraction().unwrap_or_default());
    }

    fn total(&self, scale: u8) -> Number {
        let fraction = self.fraction / Number::unit(Number::SCALE_MAX - scale);
        // Rounded towards zero, the whole part overflows only if the total does.
        let borrow = i128::from(self.whole < 0 && fraction > 0);
        let units = (self.whole + borrow)
            .checked_mul(Number::unit(scale))
            .and_then(|units| units.checked_add(fraction - borrow * Number::unit(scale)));
        match units {
            Some(units) if self.wraps == 0 => Number::exact(units, scale),
            _ => Number::Float(self.wraps as f64 * 2f64.powi(128) + self.whole as f64),
        }
    }
}

impl Sum {
    #[inline(always)]
    fn add_exact(&mut self, units: i128, scale: u8) {
        // Once a sum has the finest scale of its input, it only multiplies and adds.
        let ours = self.scale.unwrap_or(0);
        if let Some((finer, units)) = ours.checked_sub(scale).zip(i64::try_from(units).ok())
            && let Some(sum) = self.units.checked_add(i128::from(units) * Number::unit(finer))
        {
            (self.units, self.scale) = (sum, Some(ours));
        } else {
            self.rescale_and_add(units, scale);
        }
    }

    #[inline(never)]
    fn rescale_and_add(&mut self, units: i128, scale: u8) {
        let so_far = Number::exact(self.units, self.scale.unwrap_or(scale));
        if let Some((ours, theirs, scale)) = so_far.aligned(Number::exact(units, scale))
            && let Some(sum) = ours.checked_add(theirs)
        {
            (self.units, self.scale) = (sum, Some(scale));
        } else {
            self.spill(units, scale);
        }
    }

    #[cold]
    fn spill(&mut self, units: i128, scale: u8) {
        let rest = self.rest.get_or_insert_default();
        rest.add_exact(std::mem::take(&mut self.units), self.scale.unwrap_or(0));
        rest.add_exact(units, scale);
        self.scale = self.scale.max(Some(scale));
    }

    #[cold]
    fn merge_rest(&mut self, theirs: &Rest) -> Result<(), SawError> {
        let (rest, one) = (self.rest.get_or_insert_default(), Number::unit(Number::SCALE_MAX));
        let wraps = rest.wraps.checked_add(theirs.wraps).filter(|it| it.unsigned_abs() < 1 << 62);
        rest.wraps =
            wraps.filter(|_| (0..one).contains(&theirs.fraction)).ok_or(SawError::Malformed)?;
        rest.add((theirs.whole, theirs.fraction));
        theirs.floats.iter().try_for_each(|floats| self.floats().merge(floats))
    }

    fn floats(&mut self) -> &mut FloatSum {
        self.rest.get_or_insert_default().floats.get_or_insert_default()
    }
}

impl<K, V: Into<Number>> Saw<K, V> for Sum {
    #[inline(always)]
    fn emit(&mut self, datum: Datum<K, V>) -> Result<(), SawError> {
        match datum.value.into() {
            Number::Exact { units, scale } => self.add_exact(units, scale),
            Number::Float(float) if float.is_finite() => self.floats().add(float),
            Number::Float(_) => return Err(SawError::NotFinite),
        }
        Ok(())
    }
}

impl Finish for Sum {
    type Output = Option<Number>;

    #[inline]
    fn result(self) -> Result<Option<Number>, SawError> {
        let Some(mut rest) = self.rest else {
            return Ok(self.scale.map(|scale| Number::exact(self.units, scale)));
        };
        let scale = self.scale.unwrap_or(0);
        rest.add_exact(self.units, scale);
        let exact = rest.total(scale);
        let Some(mut floats) = rest.floats else { return Ok(Some(exact)) };
        // An integer past 2⁵³ joins in two parts, so that it is not rounded on its own.
        let nearest = exact.to_f64();
        floats.add(nearest);
        if let Number::Exact { units, scale: 0 } = exact {
            floats.add((units - nearest as i128) as f64);
        }
        let total = floats.round();
        if total.is_finite() { Ok(Some(Number::Float(total))) } else { Err(SawError::Overflow) }
    }
}

export_self!(Sum);

#[cfg(feature = "serde")]
impl serde::Serialize for Sum {
    #[inline(always)]
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        (self.units, self.scale, &self.rest).serialize(to)
    }
}

/// Derived code hands its parts on through memory in ways that stall the processor.
#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Sum {
    #[inline(always)]
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Sum, D::Error> {
        #[derive(serde::Deserialize)]
        #[serde(from = "i128")]
        struct Halves(u64, i64);

        impl From<i128> for Halves {
            #[inline(always)]
            fn from(units: i128) -> Halves {
                Halves(units as u64, (units >> 64) as i64)
            }
        }

        let (Halves(low, high), scale, rest) = serde::Deserialize::deserialize(from)?;
        Ok(Sum { units: i128::from(high) << 64 | i128::from(low), scale, rest })
    }
}

impl Merge for Sum {
    #[inline(always)]
    fn merge(&mut self, snapshot: Sum) -> Result<(), SawError> {
        if let Some(scale) = snapshot.scale {
            (scale <= Number::SCALE_MAX).ok_or(SawError::Malformed)?;
            self.add_exact(snapshot.units, scale);
        }
        snapshot.rest.map_or(Ok(()), |theirs| self.merge_rest(&theirs))
    }
}

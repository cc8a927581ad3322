//! Adds floats without rounding, so that their order cannot matter.
//!
//! Every finite float is a whole multiple of 2⁻¹⁰⁷⁴, so a sum of them is one long integer.

use super::SawError;

/// Limb `i` counts units of 2<sup>16`i` − 1074</sup>. A float adds under 2⁶⁹ to a single limb,
/// which leaves room for 2⁵⁷ of them without carrying.
const LIMB_BITS: usize = 16;
const LIMBS_MAX: usize = 2048 / LIMB_BITS;

/// Only the limbs from `first` that were touched are held: a handful, for real data.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct FloatSum {
    first: u8,
    limbs: Vec<i128>,
}

impl FloatSum {
    /// Adds a finite float.
    #[inline]
    pub(super) fn add(&mut self, float: f64) {
        let bits = float.to_bits();
        let (exponent, fraction) = ((bits >> 52 & 0x7ff) as usize, bits & ((1 << 52) - 1));
        let (mantissa, shift) = match exponent {
            0 if fraction == 0 => return,
            0 => (fraction, 0),
            _ => (fraction | 1 << 52, exponent - 1),
        };
        let magnitude = i128::from(mantissa) << (shift % LIMB_BITS);
        *self.limb(shift / LIMB_BITS) += if float < 0.0 { -magnitude } else { magnitude };
    }

    pub(super) fn merge(&mut self, other: &FloatSum) -> Result<(), SawError> {
        for (index, &limb) in (other.first.into()..).zip(&other.limbs) {
            let ours = self.limb((index < LIMBS_MAX).then_some(index).ok_or(SawError::Malformed)?);
            *ours = ours
                .checked_add(limb)
                .filter(|sum| sum.unsigned_abs() < 1 << 126)
                .ok_or(SawError::Overflow)?;
        }
        Ok(())
    }

    #[inline]
    fn limb(&mut self, index: usize) -> &mut i128 {
        if index.wrapping_sub(self.first.into()) >= self.limbs.len() {
            self.cover(index);
        }
        &mut self.limbs[index - usize::from(self.first)]
    }

    #[cold]
    fn cover(&mut self, index: usize) {
        let first = if self.limbs.is_empty() { index } else { self.first.into() };
        self.limbs.splice(..0, std::iter::repeat_n(0, first.saturating_sub(index)));
        self.first = first.min(index) as u8;
        self.limbs.resize(self.limbs.len().max(index + 1 - usize::from(self.first)), 0);
    }

    /// The nearest float, ties to even.
    pub(super) fn round(&self) -> f64 {
        let (sign, digits) = match self.digits(1) {
            Some(digits) => (1.0, digits),
            None => (-1.0, self.digits(-1).unwrap_or_default()),
        };
        // Seven digits are more bits than a float keeps; the rest can only break a tie.
        let (rest, top) = digits.split_at(digits.len().saturating_sub(7));
        let top = top.iter().rev().fold(0, |sum, &digit| sum << LIMB_BITS | u128::from(digit));
        let sticky = u128::from(rest.iter().any(|&digit| digit != 0));
        let exponent = ((usize::from(self.first) + rest.len()) * LIMB_BITS) as i32 - 1074;
        // Two exact steps, because 2^exponent alone may not be a normal float.
        let power = |exponent: i32| f64::from_bits(((exponent + 1023) as u64) << 52);
        sign * (top | sticky) as f64 * power(exponent / 2) * power(exponent - exponent / 2)
    }

    /// The digits of the sum times `sign`, lowest first, or `None` if that is negative.
    fn digits(&self, sign: i128) -> Option<Vec<u16>> {
        let mut carry = 0;
        let padded = self.limbs.iter().copied().chain([0; 128 / LIMB_BITS]);
        let digit = |limb: i128| {
            let sum = carry + sign * limb;
            carry = sum >> LIMB_BITS;
            sum as u16
        };
        let mut digits: Vec<u16> = padded.map(digit).collect();
        while digits.pop_if(|digit| *digit == 0).is_some() {}
        (carry == 0).then_some(digits)
    }
}

//! Numbers that stay exact for as long as they can.

use std::cmp::Ordering;
use std::fmt;

use super::compare_by_ord;

/// An exact integer, an exact decimal or a float.
///
/// `Ord` is total and tells `1`, `1.0` and `1e0` apart; [`compare`](Self::compare) does not.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Number {
    /// `units` × 10<sup>−`scale`</sup>. An integer has scale 0.
    Exact {
        /// The digits, without the point.
        units: i128,
        /// How many of them follow the point: at most [`Number::SCALE_MAX`].
        #[cfg_attr(feature = "serde", serde(deserialize_with = "valid_scale"))]
        scale: u8,
    },
    /// A binary float.
    Float(f64),
}

#[cfg(feature = "serde")]
fn valid_scale<'de, D: serde::Deserializer<'de>>(from: D) -> Result<u8, D::Error> {
    let scale = Some(serde::Deserialize::deserialize(from)?).filter(|&it| it <= Number::SCALE_MAX);
    scale.ok_or_else(|| serde::de::Error::custom("a number has over 18 digits after its point"))
}

const POWERS_OF_TEN: [i64; 19] = {
    let mut powers = [1; 19];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

impl Number {
    /// The most digits after the point that an exact number has.
    pub const SCALE_MAX: u8 = 18;

    /// `units` × 10<sup>−`scale`</sup>, with `scale` at most [`Self::SCALE_MAX`].
    #[inline]
    pub const fn exact(units: i128, scale: u8) -> Number {
        Number::Exact { units, scale }
    }

    /// 10<sup>`scale`</sup>, with `scale` at most [`Self::SCALE_MAX`].
    #[inline]
    pub const fn unit(scale: u8) -> i128 {
        POWERS_OF_TEN[scale as usize] as i128
    }

    /// Reads a finite decimal number. The text alone decides its kind: it is exact unless it has
    /// an exponent, more than 18 digits after the point, or more digits than 128 bits hold.
    pub fn parse(text: &[u8]) -> Option<Number> {
        let unsigned = text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text);
        if !matches!(unsigned, [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..]) {
            return None;
        }
        if let Some((units, scale)) = parse_exact(unsigned) {
            return Some(Number::exact(if text[0] == b'-' { -units } else { units }, scale));
        }
        let float: f64 = str::from_utf8(text).ok()?.parse().ok()?;
        float.is_finite().then_some(Number::Float(float))
    }

    /// The nearest float.
    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            Number::Float(float) => float,
            // Both operands are exact floats, so the one division rounds correctly.
            Number::Exact { units, scale } if units.unsigned_abs() < 1 << 53 => {
                units as i64 as f64 / POWERS_OF_TEN[usize::from(scale)] as f64
            }
            Number::Exact { units, scale: 0 } => units as f64,
            Number::Exact { .. } => self.to_string().parse().expect("a decimal reads as a float"),
        }
    }

    /// Compares by magnitude alone. Beside a float, an exact number counts as its nearest float.
    #[inline(always)]
    pub fn compare(self, other: Number) -> Ordering {
        match self.crossed(&other) {
            Some([(ours, _), (theirs, _)]) => ours.cmp(&theirs),
            None => self.compare_long(&other),
        }
    }

    /// For each of two exact numbers, its units times the other's unit, and its scale, if they fit 64 bits.
    #[inline(always)]
    pub(crate) fn crossed(&self, other: &Number) -> Option<[(i64, u8); 2]> {
        let (&Number::Exact { units: a, scale: s }, &Number::Exact { units: b, scale: t }) =
            (self, other)
        else {
            return None;
        };
        let times = |units: i128, scale: u8| {
            i64::try_from(units).ok()?.checked_mul(*POWERS_OF_TEN.get(usize::from(scale))?)
        };
        Some([(times(a, t)?, s), (times(b, s)?, t)])
    }

    fn compare_long(&self, other: &Number) -> Ordering {
        match (*self, *other) {
            _ if let Some((ours, theirs, _)) = self.aligned(*other) => ours.cmp(&theirs),
            (Number::Exact { units: a, scale: s }, Number::Exact { units: b, scale: t }) => {
                split(a, s).cmp(&split(b, t))
            }
            // Adding zero turns −0 into 0.
            _ => (self.to_f64() + 0.0).total_cmp(&(other.to_f64() + 0.0)),
        }
    }

    /// The units of two exact numbers at their larger scale, and that scale, if they fit.
    #[inline(always)]
    pub fn aligned(self, other: Number) -> Option<(i128, i128, u8)> {
        let (Number::Exact { units: a, scale: s }, Number::Exact { units: b, scale: t }) =
            (self, other)
        else {
            return None;
        };
        let scale = s.max(t);
        Some((scale_up(a, scale - s)?, scale_up(b, scale - t)?, scale))
    }

    /// The one spelling of this magnitude: `1.50` and `15e-1` both become `1.5`.
    pub fn normalized(self) -> Number {
        match self {
            Number::Exact { mut units, mut scale } => {
                while scale > 0 && units % 10 == 0 {
                    (units, scale) = (units / 10, scale - 1);
                }
                Number::exact(units, scale)
            }
            Number::Float(float) if f64::from(float as i32) == float => (float as i32).into(),
            Number::Float(float) => Number::parse(float.to_string().as_bytes()).unwrap_or(self),
        }
    }

    /// Splits an exact number into its floor and a fraction in units of 10<sup>−18</sup>.
    pub fn floor_and_fraction(self) -> Option<(i128, i128)> {
        match self {
            Number::Exact { units, scale } => Some(split(units, scale)),
            Number::Float(_) => None,
        }
    }
}

#[inline(always)]
fn scale_up(units: i128, digits: u8) -> Option<i128> {
    match i64::try_from(units) {
        // Two 64-bit factors cannot overflow, and multiply in one instruction.
        Ok(units) => Some(i128::from(units) * Number::unit(digits)),
        Err(_) if digits == 0 => Some(units),
        Err(_) => units.checked_mul(Number::unit(digits)),
    }
}

fn split(units: i128, scale: u8) -> (i128, i128) {
    let unit = Number::unit(scale);
    // Dividing 128 bits takes a call.
    let floor = i64::try_from(units)
        .map_or_else(|_| units.div_euclid(unit), |units| units.div_euclid(unit as i64).into());
    (floor, units.wrapping_sub(floor.wrapping_mul(unit)) * Number::unit(Number::SCALE_MAX - scale))
}

fn parse_exact(text: &[u8]) -> Option<(i128, u8)> {
    let (whole, fraction) = match text.iter().position(|&byte| byte == b'.') {
        Some(point) => (&text[..point], &text[point + 1..]),
        None => (text, &[][..]),
    };
    let scale = u8::try_from(fraction.len()).ok().filter(|&scale| scale <= Number::SCALE_MAX)?;
    let mut digits = whole.iter().chain(fraction).map(|&byte| char::from(byte).to_digit(10));
    // Nineteen digits fit 64 bits, where arithmetic is cheaper.
    let head =
        digits.by_ref().take(19).try_fold(0, |sum, digit| Some(sum * 10 + u64::from(digit?)));
    let append = |sum: i128, digit: Option<u32>| sum.checked_mul(10)?.checked_add(digit?.into());
    Some((digits.try_fold(head?.into(), append)?, scale))
}

impl Ord for Number {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        if let Some([ours, theirs]) = self.crossed(other) {
            return ours.cmp(&theirs);
        }
        self.compare_long(other).then_with(|| match (self, other) {
            (Number::Exact { scale: s, .. }, Number::Exact { scale: t, .. }) => s.cmp(t),
            (Number::Exact { .. }, Number::Float(_)) => Ordering::Less,
            (Number::Float(_), Number::Exact { .. }) => Ordering::Greater,
            (Number::Float(a), Number::Float(b)) => a.total_cmp(b),
        })
    }
}

compare_by_ord!(Number);

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Number::Float(float) => write!(f, "{float:?}"),
            Number::Exact { units, scale: 0 } => write!(f, "{units}"),
            Number::Exact { units, scale } => {
                let sign = if units < 0 { "-" } else { "" };
                let (units, unit) = (units.unsigned_abs(), Number::unit(scale).unsigned_abs());
                write!(f, "{sign}{}.{:02$}", units / unit, units % unit, usize::from(scale))
            }
        }
    }
}

macro_rules! number_from_integer {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Number {
            #[inline]
            fn from(integer: $integer) -> Self {
                Number::exact(integer.into(), 0)
            }
        }
    )*};
}

number_from_integer!(i32, u32, i64, u64, i128);

impl From<f64> for Number {
    #[inline]
    fn from(float: f64) -> Self {
        Number::Float(float)
    }
}

//! What operators and functions do to single values, with DuckDB's meaning.

use std::cmp::Ordering;

use tidemill_core::Number;
use tidemill_core::value::Scalar;

use super::expr::{Arithmetic, Function};
use crate::time::TimeReader;

/// Whether `text` is one of the ways in which files say "no number".
pub(super) fn is_null_spelling(text: &[u8]) -> bool {
    text == b"-"
        || [&b"NA"[..], b"N/A", b"NaN", b"null"].iter().any(|null| text.eq_ignore_ascii_case(null))
}

/// Text as the number that it is, as null, or as itself.
pub(super) fn numeral(text: &[u8]) -> Scalar<'_> {
    let trimmed = text.trim_ascii();
    match Number::parse(trimmed) {
        Some(number) => Scalar::Number(number),
        None if trimmed.is_empty() || is_null_spelling(trimmed) => Scalar::Null,
        None => Scalar::Text(text),
    }
}

/// Whether UTF-8 `text` can be cut at `at`.
pub(super) fn is_boundary(text: &[u8], at: usize) -> bool {
    text.get(at).is_none_or(|byte| byte & 0xc0 != 0x80)
}

/// Where each character of UTF-8 `text` starts.
pub(super) fn characters(text: &[u8]) -> impl Iterator<Item = usize> {
    (0..text.len()).filter(|&at| is_boundary(text, at))
}

pub(super) fn length(text: &[u8]) -> usize {
    if text.is_ascii() { text.len() } else { characters(text).count() }
}

/// Each character becomes one other, whatever stands around it.
pub(super) fn recased(text: &[u8], is_upper: bool) -> Vec<u8> {
    if text.is_ascii() {
        return if is_upper { text.to_ascii_uppercase() } else { text.to_ascii_lowercase() };
    }
    let upper = |letter: char| match letter.to_uppercase() {
        _ if letter == 'ß' => Some('ẞ'),
        mut upper if upper.len() == 1 => upper.next(),
        _ => Some(letter),
    };
    let recase = |letter: char| if is_upper { upper(letter) } else { letter.to_lowercase().next() };
    String::from_iter(String::from_utf8_lossy(text).chars().filter_map(recase)).into_bytes()
}

pub(super) fn truth(text: &[u8]) -> Option<bool> {
    let among =
        |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    let yes = among(["true", "t", "yes", "y", "1"]);
    (yes || among(["false", "f", "no", "n", "0"])).then_some(yes)
}

/// Compares values of any kinds. `None` if either is null. Given `times`, two texts that are both
/// numbers or both times compare as those.
pub(super) fn compare(
    a: Scalar<'_>,
    b: Scalar<'_>,
    times: Option<&TimeReader>,
) -> Option<Ordering> {
    use Scalar::{Bool, Null, Number, Text};
    let (a, b) = match (a, b) {
        (Text(x), Text(y)) => match times.map(|times| (numeral(x), numeral(y), times)) {
            Some((x @ Number(_), y, _) | (x, y @ Number(_), _)) => (x, y),
            Some((.., times))
                if let Some(x) = times.dated(x)
                    && let Some(y) = times.dated(y) =>
            {
                return Some(x.cmp(&y));
            }
            _ => (a, b),
        },
        (Text(text), Number(_)) => (numeral(text), b),
        (Number(_), Text(text)) => (a, numeral(text)),
        (Text(text), Bool(_)) => (truth(text).map_or(a, Bool), b),
        (Bool(_), Text(text)) => (a, truth(text).map_or(b, Bool)),
        _ => (a, b),
    };
    match (a, b) {
        (Null, _) | (_, Null) => None,
        (Number(a), Number(b)) => Some(a.compare(b)),
        _ => Some(a.cmp(&b)),
    }
}

/// Exact where the operands are and the result fits, else a float. `None` for a whole
/// division by zero.
#[inline]
pub(super) fn arithmetic(op: Arithmetic, a: Number, b: Number) -> Option<Number> {
    let aligned = |combine: fn(i128, i128) -> Option<i128>| {
        let (a, b, scale) = a.aligned(b)?;
        Some(Number::exact(combine(a, b)?, scale))
    };
    let whole = matches!((a, b), (Number::Exact { scale: 0, .. }, Number::Exact { scale: 0, .. }));
    let by_zero = || b.compare(0.into()).is_eq();
    let (exact, float): (_, fn(f64, f64) -> f64) = match op {
        Arithmetic::Add => (aligned(i128::checked_add), |a, b| a + b),
        Arithmetic::Subtract => (aligned(i128::checked_sub), |a, b| a - b),
        Arithmetic::Multiply => (product(a, b), |a, b| a * b),
        Arithmetic::Quotient | Arithmetic::Remainder if whole && by_zero() => return None,
        Arithmetic::Quotient if whole => (aligned(i128::checked_div), |a, b| a / b),
        Arithmetic::Divide | Arithmetic::Quotient => (None, |a, b| a / b),
        Arithmetic::Remainder => (aligned(i128::checked_rem), |a, b| a % b),
    };
    // One NaN, so that all are equal and sort last.
    exact.or_else(|| {
        Some(float(a.to_f64(), b.to_f64()))
            .map(|x| Number::Float(if x.is_nan() { f64::NAN } else { x }))
    })
}

#[inline]
fn product(a: Number, b: Number) -> Option<Number> {
    let (Number::Exact { units: a, scale: s }, Number::Exact { units: b, scale: t }) = (a, b)
    else {
        return None;
    };
    (s + t <= Number::SCALE_MAX).then_some(Number::exact(a.checked_mul(b)?, s + t))
}

/// A function of a number. `None` if a cast cannot hold it.
pub(super) fn numeric(function: Function, number: Number) -> Option<Number> {
    Some(match (function, number) {
        (Function::Float, _) => number.to_f64().into(),
        (Function::Abs, Number::Exact { units, scale }) => {
            Number::exact(units.checked_abs()?, scale)
        }
        (Function::Abs, Number::Float(float)) => float.abs().into(),
        (Function::Floor, Number::Float(float)) => float.floor().into(),
        (Function::Ceil, Number::Float(float)) => float.ceil().into(),
        (Function::Floor | Function::Ceil, _) => {
            let (floor, fraction) = number.floor_and_fraction()?;
            (floor + i128::from(function == Function::Ceil && fraction > 0)).into()
        }
        (Function::Round(digits), Number::Float(float)) => {
            let factor = 10f64.powi(digits.abs().into());
            let rounded = match digits {
                ..0 => (float / factor).round() * factor,
                _ => {
                    // A product can round up to a half that the float itself does not reach.
                    let scaled = float * factor;
                    let short = scaled.fract().abs() == 0.5
                        && float.abs().mul_add(factor, -scaled.abs()) < 0.0;
                    (if short { scaled.trunc() } else { scaled.round() }) / factor
                }
            };
            Number::Float(if rounded.is_finite() { rounded } else { float })
        }
        (Function::Round(digits), Number::Exact { units, scale }) => round(units, scale, digits)?,
        (Function::Integer(least, most), Number::Float(float)) => numeric(
            Function::Decimal(0, least, most),
            Number::Float(float.round_ties_even()).normalized(),
        )?,
        (Function::Integer(least, most), _) => numeric(Function::Decimal(0, least, most), number)?,
        (Function::Decimal(scale, least, most), _) => {
            let exact = match number {
                Number::Exact { units, scale: from } => round(units, from, scale as i8)?,
                Number::Float(float) => {
                    let units = (float * Number::unit(scale) as f64).round();
                    (units.abs() < i128::MAX as f64)
                        .then_some(Number::exact(units as i128, scale))?
                }
            };
            let (units, ..) = exact.aligned(Number::exact(0, scale))?;
            (least..=most).contains(&units).then_some(Number::exact(units, scale))?
        }
        (Function::Lower | Function::Upper | Function::Length, _) => return None,
    })
}

/// Rounds halves away from zero.
fn round(units: i128, scale: u8, digits: i8) -> Option<Number> {
    let Ok(dropped @ 1..) = u32::try_from(i32::from(scale) - i32::from(digits)) else {
        return Some(Number::exact(units, scale));
    };
    let unit = 10i128.pow(dropped);
    let kept = units / unit + units.signum() * i128::from((units % unit).abs() * 2 >= unit);
    Some(Number::exact(
        kept.checked_mul(Number::unit(digits.min(0).unsigned_abs()))?,
        digits.max(0) as u8,
    ))
}

//! Group keys as bytes. **The key's form is a stored format**; its sort key is not.
//!
//! Text is its own bytes, so the commonest key needs no copy. Any other value starts with a byte
//! that UTF-8 never has, and one more such byte ends a text that is not the last value.

use std::sync::Arc;

use tidemill_core::Number;
use tidemill_core::value::{Cell, Column, Fault, Scalar};

use super::kernels::all;
use crate::error::{Unreadable, Unwritable};
use crate::window::Selection;

const FALSE: u8 = 0xf6;
const TRUE: u8 = 0xf7;
const NULL: u8 = 0xf8;
const EXACT: u8 = 0xf9;
const WIDE: u8 = 0xfa;
const FLOAT: u8 = 0xfb;
const TIME: u8 = 0xfc;
const JSON: u8 = 0xfd;
const END: u8 = 0xff;

/// The key of each of so many `rows`, as the bytes of a text.
pub(super) fn column(columns: &[Arc<Column>], rows: usize) -> Arc<Column> {
    let mut bytes = Vec::new();
    match columns {
        [only] if all(only, |cell| matches!(cell, Cell::Text(_))) => only.clone(),
        _ => Column::build(rows, |row, out| out.store(Scalar::Text(of(columns, row, &mut bytes))))
            .into(),
    }
}

/// The key of `row`, built in `out`.
#[inline(never)]
pub(super) fn of<'a>(columns: &[Arc<Column>], row: usize, out: &'a mut Vec<u8>) -> &'a [u8] {
    out.clear();
    for (index, column) in columns.iter().enumerate() {
        put(column.get(row), index + 1 == columns.len(), out);
    }
    out
}

/// Appends one value of a key. Numbers of one magnitude get the same bytes.
#[inline]
fn put(value: Scalar<'_>, last: bool, out: &mut Vec<u8>) {
    let mut parts = |head: &[u8], body: &[u8]| {
        out.extend_from_slice(head);
        out.extend_from_slice(body);
    };
    let end: &[u8] = if last { &[] } else { &[END] };
    match value {
        Scalar::Text(text) => parts(text, end),
        Scalar::Json(text) => parts(&[JSON], &[text, end].concat()),
        Scalar::Null | Scalar::Fault(..) => parts(&[NULL], &[]),
        Scalar::Bool(flag) => parts(&[if flag { TRUE } else { FALSE }], &[]),
        Scalar::Timestamp(time) => parts(&[TIME], &time.to_le_bytes()),
        Scalar::Number(number) => match number.normalized() {
            Number::Float(float) => parts(&[FLOAT], &float.to_le_bytes()),
            Number::Exact { units, scale } => match i64::try_from(units) {
                Ok(units) => parts(&[EXACT, scale], &units.to_le_bytes()),
                Err(_) => parts(&[WIDE, scale], &units.to_le_bytes()),
            },
        },
    }
}

/// The `count` values of a key. They are faults if [`of`] has not made it.
#[inline]
pub(super) fn values(mut key: &[u8], count: usize) -> impl Iterator<Item = Scalar<'_>> {
    let damaged = Scalar::Fault(Fault::Invalid, b"a stored key is damaged");
    (0..count).map(move |index| take(&mut key, index + 1 == count).unwrap_or(damaged))
}

#[inline(always)]
fn take<'a>(key: &mut &'a [u8], last: bool) -> Option<Scalar<'a>> {
    fn fixed<const N: usize>(key: &mut &[u8], head: usize) -> Option<[u8; N]> {
        key.split_off(..head + N)?.last_chunk().copied()
    }
    let text = |key: &mut &'a [u8], head: usize| {
        let len = if last { key.len() } else { memchr::memchr(END, key).unwrap_or(key.len()) };
        let text = &key[head..len];
        *key = key.get(len + 1..).unwrap_or_default();
        text
    };
    Some(match **key {
        [tag @ (FALSE | TRUE | NULL), ref rest @ ..] => {
            *key = rest;
            if tag == NULL { Scalar::Null } else { Scalar::Bool(tag == TRUE) }
        }
        [EXACT, scale @ ..=Number::SCALE_MAX, ..] => {
            Scalar::Number(Number::exact(i64::from_le_bytes(fixed(key, 2)?).into(), scale))
        }
        [WIDE, scale @ ..=Number::SCALE_MAX, ..] => {
            Scalar::Number(Number::exact(i128::from_le_bytes(fixed(key, 2)?), scale))
        }
        [EXACT | WIDE, ..] => return None,
        [FLOAT, ..] => Scalar::Number(Number::Float(f64::from_le_bytes(fixed(key, 1)?))),
        [TIME, ..] => Scalar::Timestamp(i64::from_le_bytes(fixed(key, 1)?)),
        [JSON, ..] => Scalar::Json(text(key, 1)),
        _ => Scalar::Text(text(key, 0)),
    })
}

/// A row that waits to be ranked, as the key of a group.
#[derive(serde::Deserialize)]
pub(super) struct RankedRow<'a> {
    pub(super) file: &'a [u8],
    pub(super) number: u64,
    #[serde(borrow)]
    pub(super) ranks: [&'a [u8]; 2],
    pub(super) line: &'a [u8],
}

impl<'a> RankedRow<'a> {
    pub(super) fn encode(&self, out: &mut Vec<u8>) -> Result<(), Unwritable> {
        let [file, first, second, line] =
            [self.file, self.ranks[0], self.ranks[1], self.line].map(serde_bytes::Bytes::new);
        postcard::serialize_with_flavor(&(file, self.number, first, second, line), out)
    }

    /// Appends the bytes that it is ordered by. With its rank among all first, workers do the sorting side by
    /// side, but ties within a window must go by place alone.
    pub(super) fn put_order(&self, selection: Selection, out: &mut Vec<u8>) {
        let rank = if selection.per_window.is_none() { self.ranks[1] } else { &[] };
        for part in [rank, self.file, &[0], &self.number.to_be_bytes()] {
            out.extend_from_slice(part);
        }
    }

    pub(super) fn decode(key: &'a [u8]) -> Result<RankedRow<'a>, Unreadable> {
        postcard::from_bytes(key)
    }
}

/// Appends bytes that sort as values do: booleans, numbers and text that is a number, times, other
/// text, JSON, and nulls last. Unless the value is the `last`, more may follow them.
#[inline]
pub(super) fn put_sortable(value: Scalar<'_>, last: bool, out: &mut Vec<u8>) {
    let text = |rank: u8, text: &[u8], out: &mut Vec<u8>| {
        out.push(rank);
        if last {
            return out.extend_from_slice(text);
        }
        // Shifted up by one, no byte of the text is the zero that ends it.
        out.extend(text.iter().map(|byte| byte + 1));
        out.push(0);
    };
    let number = |number: Number, out: &mut Vec<u8>| {
        let bits = (number.to_f64() + 0.0).to_bits();
        let (floor, fraction) = number.floor_and_fraction().unwrap_or((i128::MAX, i128::MAX));
        out.push(1);
        out.extend_from_slice(&(bits ^ ((bits as i64 >> 63) as u64 | 1 << 63)).to_be_bytes());
        out.extend_from_slice(&(floor ^ i128::MIN).to_be_bytes());
        out.extend_from_slice(&(fraction as u64).to_be_bytes());
    };
    match value {
        Scalar::Bool(flag) => out.extend_from_slice(&[0, flag.into()]),
        Scalar::Number(value) => {
            number(value, out);
            out.push(0);
        }
        Scalar::Timestamp(time) => {
            out.extend([2].into_iter().chain((time ^ i64::MIN).to_be_bytes()))
        }
        Scalar::Text(bytes) => {
            Number::parse(bytes).into_iter().for_each(|value| number(value.normalized(), out));
            text(3, bytes, out);
        }
        Scalar::Json(bytes) => text(4, bytes, out),
        Scalar::Null | Scalar::Fault(..) => out.push(5),
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    fn in_order() -> Vec<Scalar<'static>> {
        let number = |text: &str| Scalar::Number(Number::parse(text.as_bytes()).unwrap());
        let text = |text: &'static str| Scalar::Text(text.as_bytes());
        let mut values = vec![
            Scalar::Bool(false),
            Scalar::Bool(true),
            number("-1e300"),
            number("-0.5"),
            number("7"),
        ];
        values.extend(["007", "7", "10"].map(text));
        values.extend(["9007199254740992", "9007199254740993", "18446744073709551615"].map(number));
        values.extend([Scalar::Timestamp(-1), Scalar::Timestamp(0)]);
        values.extend(["", "a", "a\0", "ab", "é"].map(text));
        values.extend([Scalar::Json(b"[]"), Scalar::Null]);
        values
    }

    #[test]
    fn a_damaged_key_is_a_fault() {
        for key in [&[TIME, 1][..], &[WIDE], &[EXACT, 19, 0, 0, 0, 0, 0, 0, 0, 0]] {
            assert_matches!(values(key, 1).next(), Some(Scalar::Fault(..)));
        }
    }

    #[test]
    fn keys_come_back_and_sort_as_their_values() {
        let mut previous = Vec::new();
        for (a, b) in
            in_order().into_iter().flat_map(|a| in_order().into_iter().map(move |b| (a, b)))
        {
            let (mut key, mut sortable) = (Vec::new(), Vec::new());
            put(a, false, &mut key);
            put(b, true, &mut key);
            assert_eq!(Vec::from_iter(values(&key, 2)), [a, b]);
            put_sortable(a, false, &mut sortable);
            put_sortable(b, true, &mut sortable);
            assert!(previous < sortable, "{a:?}, {b:?}");
            previous = sortable;
        }
    }
}

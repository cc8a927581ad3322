//! Loops over the cells of columns, for the [evaluator](super::eval). Null and faults spread through them.

use std::cmp::Ordering;
use std::sync::Arc;

use tidemill_core::value::{Cell, Column, Scalar};
use tidemill_core::{Number, Value};

use super::expr::{Comparison, Function};
use super::scalar;
use crate::format::number::short_decimal;
use crate::time::{TimeReader, epoch};

pub(super) fn constant(value: &Value, rows: usize) -> Arc<Column> {
    Column::repeat(value.as_scalar().unwrap_or(Scalar::Null), rows).into()
}

/// Applies `f` to each cell that is neither null nor a fault.
pub(super) fn map(input: &Column, mut f: impl FnMut(Scalar<'_>, &mut Column) -> Cell) -> Column {
    Column::build(input.len(), |row, out| single(input.get(row), out, &mut f))
}

/// As [`map`], for the cells that `quick` leaves. Each use is a function, with its own registers.
#[inline(never)]
pub(super) fn map_after(
    input: &Column,
    quick: impl FnMut(usize, Cell) -> Option<Cell>,
    mut f: impl FnMut(Scalar<'_>, &mut Column) -> Cell,
) -> Column {
    Column::derive(input, quick, |row, out| single(input.get(row), out, &mut f))
}

#[inline(always)]
fn single(
    value: Scalar<'_>,
    out: &mut Column,
    f: impl FnOnce(Scalar<'_>, &mut Column) -> Cell,
) -> Cell {
    if matches!(value, Scalar::Null | Scalar::Fault(..)) { out.store(value) } else { f(value, out) }
}

/// Applies `f` to each pair of cells of which neither is null or a fault.
#[inline(always)]
pub(super) fn zip(
    left: &Column,
    right: &Column,
    mut f: impl FnMut(Scalar<'_>, Scalar<'_>, &mut Column) -> Cell,
) -> Column {
    Column::build(
        left.len(),
        #[inline(always)]
        |row, out| pair(left.get(row), right.get(row), out, &mut f),
    )
}

#[inline(always)]
pub(super) fn pair(
    a: Scalar<'_>,
    b: Scalar<'_>,
    out: &mut Column,
    f: impl FnOnce(Scalar<'_>, Scalar<'_>, &mut Column) -> Cell,
) -> Cell {
    match (a, b) {
        (fault @ Scalar::Fault(..), _) | (_, fault @ Scalar::Fault(..)) => out.store(fault),
        (Scalar::Null, _) | (_, Scalar::Null) => Cell::Null,
        _ => f(a, b, out),
    }
}

/// Whether every cell passes `test`. Eight to a turn halves the instructions.
#[inline(always)]
pub(super) fn all(column: &Column, test: impl Fn(&Cell) -> bool) -> bool {
    let (turns, rest) = column.cells().as_chunks::<8>();
    turns.iter().all(|cells| cells.iter().all(&test)) && rest.iter().all(test)
}

pub(super) fn has_text(column: &Column) -> bool {
    !all(column, |cell| !matches!(cell, Cell::Text(_)))
}

pub(super) fn numerals(input: &Arc<Column>) -> Arc<Column> {
    if !has_text(input) {
        return input.clone();
    }
    let texts = input.buffers();
    let quick = move |_, cell| match cell {
        Cell::Text(span) => short_decimal(texts.around(span), span.range()),
        _ => None,
    };
    Arc::new(map_after(input, quick, |value, out| match value {
        Scalar::Text(text) => out.store(scalar::numeral(text)),
        _ => out.store(value),
    }))
}

/// Reads the spellings of times that are common, and leaves the rest to `any`.
#[inline(never)]
pub(super) fn timestamps(
    input: &Column,
    times: &TimeReader,
    mut any: impl FnMut(Scalar<'_>, &mut Column) -> Cell,
) -> Column {
    let (mut common, texts, by_magnitude) =
        (times.common(), input.buffers(), times.is_by_magnitude());
    let text = move |cell| if let Cell::Text(span) = cell { Some(texts.bytes(span)) } else { None };
    let mut usual = move |_, cell| match cell {
        Cell::Exact(0, count) if by_magnitude => epoch(count).ok().map(Cell::Timestamp),
        _ => common(text(cell)?).map(Cell::Timestamp),
    };
    // The rows of a busy log mostly share their minute, and a loop for that alone is much shorter.
    let shared_minute = || {
        let minute = times.minute_of(text(*input.cells().first()?)?)?;
        minute.read(text(*input.cells().last()?)?).and(Some(minute))
    };
    let Some(minute) = shared_minute() else { return map_after(input, usual, any) };
    let quick = move |_, cell| minute.read(text(cell)?).map(Cell::Timestamp);
    Column::derive(input, quick, |row, out| {
        usual(row, input.cells()[row]).unwrap_or_else(|| single(input.get(row), out, &mut any))
    })
}

/// `right` may have one cell for all rows.
#[inline(never)]
pub(super) fn compare(
    comparison: Comparison,
    times: Option<&TimeReader>,
    left: &Column,
    right: &Column,
) -> Column {
    let general = |a: Scalar<'_>, b: Scalar<'_>, _: &mut Column| {
        scalar::compare(a, b, times).map_or(Cell::Null, |order| Cell::Bool(comparison.holds(order)))
    };
    let (others, texts) = (right.cells(), [left.buffers(), right.buffers()]);
    let last = others.len().saturating_sub(1);
    let holds = [Ordering::Less, Ordering::Equal, Ordering::Greater].map(|it| comparison.holds(it));
    let quick = move |row: usize, cell| match (cell, others[row.min(last)]) {
        (Cell::Exact(s, a), Cell::Exact(t, b)) if s == t => {
            Some(Cell::Bool(holds[(a.cmp(&b) as i8 + 1) as usize]))
        }
        (Cell::Exact(s, a), Cell::Exact(t, b)) => {
            let order = Number::exact(a.into(), s).compare(Number::exact(b.into(), t));
            Some(Cell::Bool(comparison.holds(order)))
        }
        (Cell::Text(a), Cell::Text(b)) if times.is_none() => Some(Cell::Bool(
            (texts[0].bytes(a) == texts[1].bytes(b)) == (comparison == Comparison::Equal),
        )),
        _ => None,
    };
    let slow =
        |row: usize, out: &mut Column| pair(left.get(row), right.get(row.min(last)), out, general);
    match *others {
        [Cell::Exact(0, bound)] if matches!(left.cells(), [Cell::Exact(0, _), ..]) => {
            // Those that fare as the bound itself does are a range, which takes one test.
            let [below, at, above] = holds;
            let least = if below == at { i64::MIN } else { bound };
            let span = least.abs_diff(if above == at { i64::MAX } else { bound });
            let whole = move |_, cell| {
                let Cell::Exact(0, units) = cell else { return None };
                Some(Cell::Bool((units.wrapping_sub(least) as u64 <= span) == at))
            };
            Column::derive(left, whole, |row, out| {
                quick(row, left.cells()[row]).unwrap_or_else(|| slow(row, out))
            })
        }
        _ => Column::derive(left, quick, slow),
    }
}

pub(super) fn is_among(value: Scalar<'_>, sorted: &[Value]) -> bool {
    let order = |item: &Value| item.as_scalar().and_then(|item| scalar::compare(item, value, None));
    let alike = |item: Option<&Value>| {
        item.and_then(Value::as_scalar)
            .is_some_and(|item| std::mem::discriminant(&item) == std::mem::discriminant(&value))
    };
    if alike(sorted.first()) && alike(sorted.last()) {
        return sorted.binary_search_by(|item| order(item).unwrap_or(Ordering::Less)).is_ok();
    }
    sorted.iter().any(|item| order(item).is_some_and(|order| order.is_eq()))
}

/// `AND` and `OR`: one term with the `decisive` value settles it, whatever the others are.
pub(super) fn connect(terms: &[Arc<Column>], decisive: bool) -> Column {
    Column::build(terms[0].len(), |row, out| {
        let mut undecided = None;
        for term in terms {
            match term.cells()[row] {
                Cell::Bool(flag) if flag == decisive => return Cell::Bool(decisive),
                Cell::Bool(_) => {}
                _ => undecided = undecided.max(Some(term.get(row))),
            }
        }
        undecided.map_or(Cell::Bool(!decisive), |unknown| out.store(unknown))
    })
}

pub(super) fn coalesce(options: &[Arc<Column>]) -> Column {
    let first = |row| {
        options.iter().map(|option| option.get(row)).find(|value| !matches!(value, Scalar::Null))
    };
    Column::build(options[0].len(), |row, out| out.store(first(row).unwrap_or(Scalar::Null)))
}

pub(super) fn textual(function: Function, text: &[u8], out: &mut Column) -> Cell {
    match function {
        Function::Length => Cell::Exact(0, scalar::length(text) as i64),
        _ => out.store(Scalar::Text(&scalar::recased(text, function == Function::Upper))),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::time::TimeZone;

    fn whole() -> impl Strategy<Value = i64> {
        prop_oneof![-2..3i64, i64::MIN..i64::MIN + 2, i64::MAX - 1..=i64::MAX]
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_column_compares_with_a_bound_as_each_cell_does(
            cells in prop::collection::vec((whole(), prop::sample::select(&[0, 0, 0, 1])), 1..20),
            bound in whole(),
        ) {
            use Comparison::*;
            let numbers = Vec::from_iter(cells.iter().map(|&(units, scale)| Number::exact(units.into(), scale)));
            let left = Column::from_iter(numbers.iter().copied().map(Scalar::Number));
            let right = Column::repeat(Scalar::Number(bound.into()), 1);
            for comparison in [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual] {
                let expected = numbers.iter().map(|it| Cell::Bool(comparison.holds(it.compare(bound.into()))));
                prop_assert_eq!(compare(comparison, None, &left, &right).cells().to_vec(), Vec::from_iter(expected));
            }
        }

        #[test]
        fn times_between_two_of_one_minute_read_as_each_does_alone(
            between in prop::collection::vec(r"2026-03-0[12]T10:1[56]:[0-6][0-9:]\.[0-9/]{2,4}(Z|Z|\+01:00|)", 0..20),
        ) {
            let times = TimeReader::new(TimeZone::UTC, None);
            let ends = ["2026-03-01T10:15:00.000Z", "2026-03-01T10:15:59.999Z"];
            let texts = Vec::from_iter([ends[0]].into_iter().chain(between.iter().map(String::as_str)).chain([ends[1]]));
            let alone = |text: &[u8]| times.text(text).map_or(Cell::Null, Cell::Timestamp);
            let input = Column::from_iter(texts.iter().map(|text| Scalar::Text(text.as_bytes())));
            let read = timestamps(&input, &times, |value, _| {
                if let Scalar::Text(text) = value { alone(text) } else { Cell::Null }
            });
            prop_assert_eq!(read.cells(), Vec::from_iter(texts.iter().map(|text| alone(text.as_bytes()))));
        }
    }
}

//! A query's aggregates, as columns of core's saws.

use std::convert::identity;

use tidemill_core::saw::{Count, Max, Mean, Min, SawError, Sum};
use tidemill_core::value::{Cell, Column, Scalar};
use tidemill_core::{Datum, Finish, Number, Saw, Value};

use super::expr::Aggregate;
use crate::JobError;
use crate::window::SawColumn;

/// The saws of every aggregate of a query, for each group.
pub struct Saws(Vec<Box<dyn Aggregating>>);

/// One aggregate's saws. Nulls are skipped.
pub(super) trait Aggregating: SawColumn + Send {
    fn fold(&mut self, slots: &[u32], values: &Column) -> Result<(), SawError>;

    /// The results of the first `len` saws, which are left blank.
    fn finish(&mut self, len: usize) -> Result<Column, SawError>;
}

impl Saws {
    pub(super) fn new(aggregates: impl Iterator<Item = Aggregate>) -> Saws {
        let column = |aggregate| match aggregate {
            Aggregate::Count => Box::new(Vec::<Count>::new()) as Box<dyn Aggregating>,
            Aggregate::Sum => Box::new(Vec::<Sum>::new()),
            Aggregate::Avg => Box::new(Vec::<Mean>::new()),
            Aggregate::Min => Box::new(Vec::<Min<Value>>::new()),
            Aggregate::Max => Box::new(Vec::<Max<Value>>::new()),
        };
        Saws(aggregates.map(column).collect())
    }

    pub(super) fn columns(&mut self) -> &mut [Box<dyn Aggregating>] {
        &mut self.0
    }
}

impl SawColumn for Saws {
    fn resize(&mut self, len: usize) {
        self.0.iter_mut().for_each(|saws| saws.resize(len));
    }

    fn export(&self, slot: usize, out: &mut Vec<u8>) -> Result<(), JobError> {
        self.0.iter().try_for_each(|saws| saws.export(slot, out))
    }

    fn merge(&mut self, slot: usize, bytes: &mut &[u8]) -> Result<(), JobError> {
        self.0.iter_mut().try_for_each(|saws| saws.merge(slot, bytes))
    }
}

/// Feeds `saws` each row: through `short` if it is a short exact number, else through `any`.
/// Apart from the rest, the loop over short numbers compiles to a few instructions.
#[inline(always)]
fn feed<'a, V, S: Saw<(), V>>(
    saws: &mut [S],
    slots: &[u32],
    values: &'a Column,
    short: impl Fn(Number) -> V,
    any: impl Fn(Scalar<'a>) -> Option<V>,
) -> Result<(), SawError> {
    let (rows, mut others) = (slots.iter().map(|&slot| slot as usize).zip(values.cells()), false);
    let shorts = rows.clone().filter_map(|(slot, cell)| match *cell {
        Cell::Exact(scale, units) => {
            Some((slot, Datum::of(short(Number::exact(units.into(), scale)))))
        }
        _ => {
            others |= !matches!(cell, Cell::Null);
            None
        }
    });
    S::emit_column(saws, shorts)?;
    let rest = rows
        .enumerate()
        .take_while(|_| others)
        .filter(|(_, (_, cell))| !matches!(cell, Cell::Exact(..) | Cell::Null));
    S::emit_column(
        saws,
        rest.filter_map(|(row, (slot, _))| Some((slot, Datum::of(any(values.get(row))?)))),
    )
}

#[inline]
fn number(value: Scalar<'_>) -> Option<Number> {
    if let Scalar::Number(number) = value { Some(number) } else { None }
}

fn results<S: Finish + Default>(
    saws: &mut [S],
    value: impl Fn(S::Output) -> Option<Value>,
) -> Result<Column, SawError> {
    let mut column = Column::default();
    for saw in saws {
        let value = value(std::mem::take(saw).result()?);
        column.push(value.as_ref().and_then(Value::as_scalar).unwrap_or(Scalar::Null));
    }
    Ok(column)
}

macro_rules! aggregating {
    ($($saw:ty: $short:expr, $any:expr, $output:expr;)*) => {$(
        impl Aggregating for Vec<$saw> {
            fn fold(&mut self, slots: &[u32], values: &Column) -> Result<(), SawError> {
                feed(self, slots, values, $short, $any)
            }

            fn finish(&mut self, len: usize) -> Result<Column, SawError> {
                results(&mut self[..len], $output)
            }
        }
    )*};
}

aggregating! {
    Count: drop, |_| Some(()), |count| Some(count.into());
    Sum: identity, number, |sum| sum.map(Value::from);
    Mean: identity, number, |mean| mean.map(Value::from);
    Min<Value>: Scalar::Number, Some, identity;
    Max<Value>: Scalar::Number, Some, identity;
}

//! A query's aggregates, as columns of core's saws.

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

/// Feeds `saws` what `value` makes of each row.
#[inline(always)]
fn feed<V, S: Saw<(), V>>(
    saws: &mut [S],
    slots: &[u32],
    mut value: impl FnMut(usize) -> Option<V>,
) -> Result<(), SawError> {
    let data = slots.iter().enumerate().filter_map(
        #[inline(always)]
        |(row, &slot)| Some((slot as usize, Datum::of(value(row)?))),
    );
    S::emit_column(saws, data)
}

#[inline(always)]
fn number(values: &Column, row: usize) -> Option<Number> {
    match values.get(row) {
        Scalar::Number(number) => Some(number),
        _ => None,
    }
}

#[inline(always)]
fn present(values: &Column, row: usize) -> Option<Scalar<'_>> {
    Some(values.get(row)).filter(|value| !matches!(value, Scalar::Null))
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
    ($($saw:ty: $input:expr, $output:expr;)*) => {$(
        impl Aggregating for Vec<$saw> {
            fn fold(&mut self, slots: &[u32], values: &Column) -> Result<(), SawError> {
                feed(self, slots, #[inline(always)] |row| $input(values, row))
            }

            fn finish(&mut self, len: usize) -> Result<Column, SawError> {
                results(&mut self[..len], $output)
            }
        }
    )*};
}

aggregating! {
    Count: |values: &Column, row: usize| (!matches!(values.cells()[row], Cell::Null)).then_some(()), |count| Some(count.into());
    Sum: number, |sum| sum.map(Value::from);
    Mean: number, |mean| mean.map(Value::from);
    Min<Value>: present, |least| least;
    Max<Value>: present, |greatest| greatest;
}

//! A query's aggregates, as columns of the public saws.

use std::convert::identity;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemill_core::saw::{Count, Distinct, Extreme, Max, Mean, Min, SawError, Sum, Variance};
use tidemill_core::value::{Cell, Column, Scalar};
use tidemill_core::{Datum, Finish, Number, Saw, Value};

use super::exports::{Exporting, Merging};
use super::expr::{Aggregate, Folded};
use super::key;
use crate::JobError;
use crate::sketch::{ApproxDistinct, Quantiles};
use crate::window::{Extent, SawColumn};

/// The saws of every aggregate of a query, for each group.
pub struct Saws(Vec<Box<dyn Aggregating>>);

/// One aggregate's saws. Nulls are skipped.
pub(super) trait Aggregating: SawColumn + Send {
    /// Takes a column for each of the aggregate's arguments.
    fn fold(&mut self, slots: &[u32], arguments: &[Arc<Column>]) -> Result<(), JobError>;

    /// The results of the first `len` saws, which are left blank.
    fn finish(&mut self, len: usize) -> Result<Column, JobError>;

    /// Only for [`Aggregate::Extent`].
    fn extent(&self, _slot: usize) -> Extent {
        Extent::default()
    }
}

impl Saws {
    pub(super) fn new<'a>(calls: impl Iterator<Item = &'a Folded>) -> Saws {
        let column = |call: &Folded| match call.export {
            Some(is_ranked) => Box::new(Exporting::new(call.aggregate, is_ranked)),
            None => column(call.aggregate),
        };
        Saws(calls.map(column).collect())
    }

    pub(super) fn columns(&mut self) -> &mut [Box<dyn Aggregating>] {
        &mut self.0
    }

    /// A query with sessions has their extent as its first aggregate.
    pub(super) fn extent(&self, slot: usize) -> Extent {
        self.0[0].extent(slot)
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

pub(super) fn column(aggregate: Aggregate) -> Box<dyn Aggregating> {
    let whole = |count: u64| Some(count.into());
    match aggregate {
        Aggregate::Count => {
            of::<Count>(|saws, slots, it| feed(saws, slots, &it[0], drop, |_| Some(())), whole)
        }
        Aggregate::Sum => of::<Sum>(numbers, |sum| sum.map(Value::from)),
        Aggregate::Avg => of::<Mean>(numbers, |mean| mean.map(Value::from)),
        Aggregate::Min => of::<Min<Value>>(
            |saws, slots, it| feed(saws, slots, &it[0], Scalar::Number, Some),
            identity,
        ),
        Aggregate::Max => of::<Max<Value>>(
            |saws, slots, it| feed(saws, slots, &it[0], Scalar::Number, Some),
            identity,
        ),
        Aggregate::Variance => of::<Variance>(numbers, |variance| variance.map(Value::from)),
        Aggregate::Stddev => {
            of::<Variance>(numbers, |variance| variance.map(|it| it.sqrt().into()))
        }
        Aggregate::ArgMin => of(pairs::<false>, |best| best.map(|(_, value)| value)),
        Aggregate::ArgMax => of(pairs::<true>, |best| best.map(|(_, value)| value)),
        Aggregate::Quantile(q) => {
            of::<Quantiles>(numbers, move |all| all.at(f64::from_bits(q)).map(Value::from))
        }
        Aggregate::Distinct => of::<Distinct<Member>>(
            |saws, slots, it| {
                keys(slots, &it[0], |slot, key| saws[slot].emit(Datum::of(Member::of(key))))
            },
            move |members| whole(members.len() as u64),
        ),
        Aggregate::ApproxDistinct => of::<ApproxDistinct>(
            |saws, slots, it| keys(slots, &it[0], |slot, key| saws[slot].emit(Datum::of(key))),
            whole,
        ),
        Aggregate::Extent => Box::new(Vec::<Extent>::new()),
        Aggregate::Merge => Box::new(Merging::default()),
    }
}

type Feed<S> = fn(&mut [S], &[u32], &[Arc<Column>]) -> Result<(), SawError>;

/// Saws, how they are fed, and how a result becomes a value.
struct Fed<S, R>(Vec<S>, Feed<S>, R);

fn of<S>(
    feed: Feed<S>,
    value: impl Fn(S::Output) -> Option<Value> + Send + 'static,
) -> Box<dyn Aggregating>
where
    S: Finish + Default + Send,
    Vec<S>: SawColumn,
    S: 'static,
{
    Box::new(Fed(Vec::new(), feed, value))
}

impl<S: 'static, R: 'static> SawColumn for Fed<S, R>
where
    Vec<S>: SawColumn,
{
    fn resize(&mut self, len: usize) {
        SawColumn::resize(&mut self.0, len);
    }

    fn export(&self, slot: usize, out: &mut Vec<u8>) -> Result<(), JobError> {
        self.0.export(slot, out)
    }

    fn merge(&mut self, slot: usize, bytes: &mut &[u8]) -> Result<(), JobError> {
        self.0.merge(slot, bytes)
    }
}

impl<S, R> Aggregating for Fed<S, R>
where
    S: Finish + Default + Send + 'static,
    R: Fn(S::Output) -> Option<Value> + Send + 'static,
    Vec<S>: SawColumn,
{
    fn fold(&mut self, slots: &[u32], arguments: &[Arc<Column>]) -> Result<(), JobError> {
        Ok((self.1)(&mut self.0, slots, arguments)?)
    }

    fn finish(&mut self, len: usize) -> Result<Column, JobError> {
        let mut column = Column::default();
        for saw in &mut self.0[..len] {
            let value = (self.2)(std::mem::take(saw).result()?);
            column.push(value.as_ref().and_then(Value::as_scalar).unwrap_or(Scalar::Null));
        }
        Ok(column)
    }
}

/// Its result is the time of the first row.
impl Aggregating for Vec<Extent> {
    fn fold(&mut self, slots: &[u32], arguments: &[Arc<Column>]) -> Result<(), JobError> {
        let times =
            slots.iter().zip(arguments[0].cells()).filter_map(|(&slot, cell)| match *cell {
                Cell::Timestamp(time) => Some((slot as usize, Datum::of(time))),
                _ => None,
            });
        Ok(Extent::emit_column(self, times)?)
    }

    fn finish(&mut self, len: usize) -> Result<Column, JobError> {
        Ok(self[..len]
            .iter()
            .map(|it| it.0.map_or(Scalar::Null, |(first, _)| Scalar::Timestamp(first)))
            .collect())
    }

    fn extent(&self, slot: usize) -> Extent {
        self[slot]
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

fn numbers<S: Saw<(), Number>>(
    saws: &mut [S],
    slots: &[u32],
    arguments: &[Arc<Column>],
) -> Result<(), SawError> {
    let number = |value| if let Scalar::Number(number) = value { Some(number) } else { None };
    feed(saws, slots, &arguments[0], identity, number)
}

/// Shows each value that is not null as the bytes that `GROUP BY` would go by.
#[inline(always)]
fn keys(
    slots: &[u32],
    values: &Arc<Column>,
    mut take: impl FnMut(usize, &[u8]) -> Result<(), SawError>,
) -> Result<(), SawError> {
    let mut bytes = Vec::new();
    slots.iter().zip(values.iter()).enumerate().try_for_each(|(row, (&slot, value))| match value {
        Scalar::Null => Ok(()),
        Scalar::Text(text) => take(slot as usize, text),
        _ => take(slot as usize, key::of(std::slice::from_ref(values), row, &mut bytes)),
    })
}

/// Ranks the first argument by the second, and copies them only if they may win.
fn pairs<const GREATEST: bool>(
    saws: &mut [Extreme<(Value, Value), GREATEST>],
    slots: &[u32],
    arguments: &[Arc<Column>],
) -> Result<(), SawError> {
    for (row, (&slot, by)) in slots.iter().zip(arguments[1].iter()).enumerate() {
        let saw = &mut saws[slot as usize];
        let loses = saw
            .get()
            .and_then(|(best, _)| best.as_scalar())
            .is_some_and(|best| if GREATEST { by < best } else { by > best });
        if !loses && !matches!(by, Scalar::Null) && !matches!(arguments[0].cells()[row], Cell::Null)
        {
            saw.emit(Datum::of((Value::from(by), Value::from(arguments[0].get(row)))))?;
        }
    }
    Ok(())
}

/// A value in a distinct count. Most fit in two words, which sort much faster than bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Member {
    Short(#[serde(with = "postcard::fixint::le")] u64, #[serde(with = "postcard::fixint::le")] u64),
    Long(#[serde(with = "serde_bytes")] Box<[u8]>),
}

impl Member {
    #[inline]
    fn of(key: &[u8]) -> Member {
        let mut bytes = [0; 16];
        let Some(head) = bytes[..15].get_mut(..key.len()) else { return Member::Long(key.into()) };
        head.copy_from_slice(key);
        let packed = u128::from_le_bytes(bytes) | (key.len() as u128) << 120;
        Member::Short(packed as u64, (packed >> 64) as u64)
    }
}

//! Evaluates expressions a column at a time.
//!
//! A value that cannot be computed becomes a fault in its cell and spreads as null does. So every
//! branch can be computed for every row, and a fault matters only if it is chosen.

use std::sync::Arc;

use tidemill_core::value::{Cell, Column, Fault, Scalar};
use tidemill_core::{Batch, Number, Value};

use super::expr::{Arithmetic, Expr, Op};
use super::kernels::{
    all, coalesce, compare, connect, constant, has_text, is_among, map, map_after, numerals, pair,
    textual, timestamps, zip,
};
use super::render::Plain;
use super::{Functions, builtins, scalar};
use crate::JobError;
use crate::format::{Chunk, Field, commas, quoted};
use crate::time::{self, Panes, TimeError, TimeReader, TimeZone, Tumble};

/// What evaluation keeps between batches.
pub(super) struct Tools {
    pub(super) times: TimeReader,
    pub(super) panes: Option<Panes>,
    pub(super) zone: TimeZone,
    pub(super) plain: Plain,
    /// Whether the user has said which cells are null.
    pub(super) nulls_known: bool,
    /// For each field that comes from a table, whether that has decimal commas.
    pub(super) table_commas: Vec<Option<bool>>,
    pub(super) functions: Functions,
    /// Why one of those has failed. Its results are then null, and must not be used.
    pub(super) failure: Option<JobError>,
}

/// Evaluates expressions over one batch, each at most once.
pub(super) struct Evaluator<'a> {
    batch: &'a Batch,
    /// Where the batch's rows came from, unless they are groups.
    chunk: Option<&'a Chunk>,
    tools: &'a mut Tools,
    known: Vec<(&'a Expr, Arc<Column>)>,
    /// The columns that were found to have nothing but numbers and nulls.
    numeric: Vec<Arc<Column>>,
}

/// How many results are remembered. Looking among more would cost more than it saves.
const KNOWN_MAX: usize = 64;

/// The length of the prefix of [`Op::Ranked`]. It is stored with the state of `min` and `max`.
pub(super) const RANK_BYTES: usize = 10;

impl<'a> Evaluator<'a> {
    pub(super) fn new(batch: &'a Batch, chunk: Option<&'a Chunk>, tools: &'a mut Tools) -> Self {
        Evaluator { batch, chunk, tools, known: Vec::new(), numeric: Vec::new() }
    }

    pub(super) fn eval(&mut self, expr: &'a Expr) -> Arc<Column> {
        let (columns, rows) = (self.batch.columns(), self.batch.rows());
        let (op, args) = match expr {
            Expr::Input(index, _) => return columns[*index].clone(),
            Expr::Time => return columns[columns.len() - 1].clone(),
            Expr::Literal(value) => return constant(value, rows),
            Expr::Call(op, args) => (op, args),
        };
        if let Some((_, column)) = self.known.iter().find(|(known, _)| *known == expr) {
            return column.clone();
        }
        let operand = |(at, arg): (usize, &'a Expr)| match (op, at, arg) {
            (Op::Compare { .. }, 1, Expr::Literal(value)) => constant(value, 1),
            _ => self.eval(arg),
        };
        let inputs: Vec<Arc<Column>> = args.iter().enumerate().map(operand).collect();
        let column = self.call(op, &args[0], &inputs);
        self.known.extend((self.known.len() < KNOWN_MAX).then(|| (expr, column.clone())));
        column
    }

    /// Whether it has nothing but numbers and nulls.
    pub(super) fn is_numeric(&mut self, column: &Arc<Column>) -> bool {
        if self.numeric.iter().any(|known| Arc::ptr_eq(known, column)) {
            return true;
        }
        let is_numeric = all(column, |cell| matches!(cell, Cell::Exact(..)))
            || all(column, |cell| matches!(cell, Cell::Exact(..) | Cell::Null | Cell::Float(_)));
        self.numeric.extend((is_numeric && self.numeric.len() < KNOWN_MAX).then(|| column.clone()));
        is_numeric
    }

    /// `subject` is the first argument, for messages.
    fn call(&mut self, op: &Op, subject: &Expr, inputs: &[Arc<Column>]) -> Arc<Column> {
        let (input, rows) = (&inputs[0], self.batch.rows());
        if matches!(op, Op::Points { .. } | Op::Numerals | Op::Number | Op::Ranked)
            && self.is_numeric(input)
        {
            return input.clone();
        }
        let Tools { times, panes, zone, plain, nulls_known, table_commas, functions, failure } =
            &mut *self.tools;
        let (chunk, table_commas) = (self.chunk, &*table_commas);
        let is_beside_semicolons = |fields: &[usize]| {
            fields
                .iter()
                .any(|&field| table_commas[field].unwrap_or(chunk.is_some_and(commas::may_be_in)))
        };
        let mut fault =
            |out: &mut Column, fault, value: Scalar<'_>, why: &dyn std::fmt::Display| {
                let message = format!("{subject}: {} {why}", quoted(&plain.text(value)));
                out.store(Scalar::Fault(fault, message.as_bytes()))
            };
        Arc::new(match op {
            Op::Points { fields, .. } if !is_beside_semicolons(fields) => return input.clone(),
            Op::Points { fields, doubts } => {
                let has_commas = |field: &usize| {
                    table_commas[*field].unwrap_or_else(|| chunk.is_some_and(commas::are_in))
                };
                commas::as_points(input, |_| true, || *doubts && fields.iter().any(has_commas))
            }
            Op::PointsIf => commas::as_points(
                input,
                |row| inputs[1].cells()[row] != Cell::Exact(0, 0),
                || false,
            ),
            Op::BesideSemicolons(fields) if is_beside_semicolons(fields) => return input.clone(),
            Op::BesideSemicolons(_) => return constant(&Value::Null, rows),
            Op::Numerals => return numerals(input),
            Op::Number => map(input, |value, out| match value {
                Scalar::Number(_) => out.store(value),
                Scalar::Bool(flag) => Cell::Exact(0, flag.into()),
                _ => fault(out, Fault::Invalid, value, &"is not a number"),
            }),
            Op::Timestamp => timestamps(input, times, |value, out| {
                let time = match value {
                    Scalar::Text(text) => times.text(text),
                    Scalar::Number(number) => times.number(number),
                    Scalar::Timestamp(time) => Ok(time),
                    _ => Err(TimeError::Unknown),
                };
                match time {
                    Ok(time) => Cell::Timestamp(time),
                    Err(why) if why.is_ambiguous() => fault(out, Fault::Ambiguous, value, &why),
                    Err(why) => fault(out, Fault::Invalid, value, &why),
                }
            }),
            Op::Bool => map(input, |value, out| match value {
                Scalar::Bool(flag) => Cell::Bool(flag),
                Scalar::Number(number) => Cell::Bool(number.compare(0.into()).is_ne()),
                Scalar::Text(text) if scalar::is_null_spelling(text) => Cell::Null,
                Scalar::Text(text) if let Some(flag) = scalar::truth(text) => Cell::Bool(flag),
                _ => fault(out, Fault::Invalid, value, &"is neither true nor false"),
            }),
            Op::Text if all(input, |cell| matches!(cell, Cell::Text(_) | Cell::Null)) => {
                return input.clone();
            }
            Op::Text => map(input, |value, out| out.store(Scalar::Text(&plain.text(value)))),
            Op::Unambiguous
                if *nulls_known
                    || self.chunk.is_none_or(|chunk| chunk.layout.delimiter().is_none()) =>
            {
                return input.clone();
            }
            Op::Unambiguous => {
                let mut column = Column::clone(input);
                for (row, value) in input.iter().enumerate() {
                    if let Scalar::Text(text) = value
                        && scalar::is_null_spelling(text)
                    {
                        let why = format!(
                            "may or may not mean null: pass --null '{}', or --null '' if it is text",
                            text.escape_ascii()
                        );
                        column.cells_mut()[row] = fault(&mut column, Fault::Ambiguous, value, &why);
                    }
                }
                column
            }
            Op::Filename => {
                match self.chunk.filter(|chunk| !chunk.layout.has(&Field::from("filename"))) {
                    Some(chunk) => coalesce(&[
                        input.clone(),
                        Column::repeat(Scalar::Text(chunk.file.as_bytes()), rows).into(),
                    ]),
                    None => return input.clone(),
                }
            }
            Op::WindowStart | Op::WindowEnd => {
                let Some(panes) = panes else { return constant(&Value::Null, rows) };
                let is_start = *op == Op::WindowStart;
                let quick = move |_, cell| {
                    let Cell::Timestamp(time) = cell else { return None };
                    let end = panes.of(time).id;
                    Some(Cell::Timestamp(if is_start { panes.start(end) } else { end }))
                };
                map_after(input, quick, |_, _| Cell::Null)
            }
            Op::Compare { comparison, verbatim } => {
                compare(*comparison, (!verbatim).then_some(times), input, &inputs[1])
            }
            Op::Ranked | Op::Unranked if !has_text(input) => return input.clone(),
            Op::Ranked => {
                let (mut common, mut ranked) = (times.common(), Vec::new());
                map(input, |value, out| {
                    let Scalar::Text(text) = value else { return out.store(value) };
                    let time = common(text).or_else(|| times.dated(text)).unwrap_or(i64::MAX);
                    // Seven bits at a time keeps it UTF-8.
                    let digit =
                        |at| ((time ^ i64::MIN) as u64 >> (7 * (RANK_BYTES - 1 - at))) as u8 & 0x7f;
                    ranked.clear();
                    ranked.extend_from_slice(&std::array::from_fn::<_, RANK_BYTES, _>(digit));
                    ranked.extend_from_slice(text);
                    out.store(Scalar::Text(&ranked))
                })
            }
            Op::Unranked => map(input, |value, out| match value {
                Scalar::Text(ranked) => {
                    out.store(Scalar::Text(ranked.get(RANK_BYTES..).unwrap_or_default()))
                }
                _ => out.store(value),
            }),
            Op::In(sorted) => {
                let whole = |item: &Value| {
                    if let Value::Number(Number::Exact { units, scale: 0 }) = *item {
                        Some(units)
                    } else {
                        None
                    }
                };
                let wholes: Option<Vec<i128>> = sorted.iter().map(whole).collect();
                let quick = |_, cell| match (cell, &wholes) {
                    (Cell::Exact(0, units), Some(wholes)) => {
                        Some(Cell::Bool(wholes.binary_search(&units.into()).is_ok()))
                    }
                    _ => None,
                };
                map_after(input, quick, |value, _| Cell::Bool(is_among(value, sorted)))
            }
            Op::Like(pattern) => {
                map(input, |value, _| Cell::Bool(pattern.0.is_match(&plain.text(value))))
            }
            Op::Arithmetic(op) => {
                let (right, others) = (&inputs[1], inputs[1].cells());
                let quick = |row: usize, cell| match (op, cell, others[row]) {
                    (Arithmetic::Add, Cell::Exact(s, a), Cell::Exact(t, b)) if s == t => {
                        Some(Cell::Exact(s, a.checked_add(b)?))
                    }
                    (Arithmetic::Subtract, Cell::Exact(s, a), Cell::Exact(t, b)) if s == t => {
                        Some(Cell::Exact(s, a.checked_sub(b)?))
                    }
                    (Arithmetic::Multiply, Cell::Exact(s, a), Cell::Exact(0, b)) => {
                        Some(Cell::Exact(s, a.checked_mul(b)?))
                    }
                    _ => None,
                };
                let mut general = |a: Scalar<'_>, b: Scalar<'_>, out: &mut Column| match (a, b) {
                    (Scalar::Number(x), Scalar::Number(y)) => match scalar::arithmetic(*op, x, y) {
                        Some(result) => out.store(Scalar::Number(result)),
                        None => fault(out, Fault::Invalid, a, &"is divided by zero"),
                    },
                    _ => Cell::Null,
                };
                Column::derive(input, quick, |row, out| {
                    pair(input.get(row), right.get(row), out, &mut general)
                })
            }
            Op::Shift(micros) => map(input, |value, out| match value {
                Scalar::Timestamp(time)
                    if crate::time::RANGE.contains(&time.saturating_add(*micros)) =>
                {
                    Cell::Timestamp(time + micros)
                }
                _ => fault(out, Fault::Invalid, value, &"moves out of the calendar"),
            }),
            Op::ShiftDate(months, days) => map(input, |value, out| {
                let local = if let Scalar::Timestamp(at) = value {
                    Some(time::timestamp(at).to_zoned_datetime(zone.clone()))
                } else {
                    None
                };
                let moved = local.and_then(|it| {
                    it.checked_add(
                        jiff::Span::new().try_months(*months).ok()?.try_days(*days).ok()?,
                    )
                    .ok()
                });
                let moved = moved
                    .map(|it| it.timestamp().as_microsecond())
                    .filter(|it| time::RANGE.contains(it));
                moved.map_or_else(
                    || fault(out, Fault::Invalid, value, &"moves out of the calendar"),
                    Cell::Timestamp,
                )
            }),
            Op::Truncate(size) => {
                let mut windows = Tumble::new(*size, zone.clone());
                map(input, |value, _| match (value, &mut windows) {
                    (Scalar::Timestamp(time), Some(windows)) => {
                        Cell::Timestamp(windows.window(time).start)
                    }
                    _ => Cell::Null,
                })
            }
            Op::Builtin(index, pattern) => {
                let (call, pattern, mut values) =
                    (builtins::ALL[*index].call, pattern.as_ref().map(|it| &it.0), Vec::new());
                let kept = &mut builtins::Kept::default();
                Column::build(rows, |row, out| {
                    values.clear();
                    values.extend(inputs.iter().map(|input| input.get(row)));
                    match values
                        .iter()
                        .filter(|value| matches!(value, Scalar::Null | Scalar::Fault(..)))
                        .max()
                    {
                        Some(unknown) => out.store(*unknown),
                        None => {
                            call(&mut builtins::Row { values: &values, zone, pattern, kept, out })
                                .unwrap_or_else(|why| fault(out, Fault::Invalid, values[0], &why))
                        }
                    }
                })
            }
            Op::Greatest(greatest) => Column::build(rows, |row, out| {
                let values = inputs
                    .iter()
                    .map(|input| input.get(row))
                    .filter(|it| !matches!(it, Scalar::Null));
                let fault = values.clone().find(|value| matches!(value, Scalar::Fault(..)));
                out.store(
                    fault
                        .or(if *greatest { values.max() } else { values.min() })
                        .unwrap_or(Scalar::Null),
                )
            }),
            Op::Concat => {
                let mut joined = Vec::new();
                zip(input, &inputs[1], |a, b, out| {
                    joined.clear();
                    plain.write(a, &mut joined);
                    plain.write(b, &mut joined);
                    out.store(Scalar::Text(&joined))
                })
            }
            Op::And | Op::Or => connect(inputs, *op == Op::Or),
            Op::Not => map(input, |value, _| Cell::Bool(value == Scalar::Bool(false))),
            Op::IsNull => Column::build(rows, |row, out| match input.get(row) {
                fault @ Scalar::Fault(..) => out.store(fault),
                value => Cell::Bool(matches!(value, Scalar::Null)),
            }),
            Op::Case => Column::build(rows, |row, out| {
                let (pairs, otherwise) = inputs.as_chunks();
                let chosen = pairs.iter().find_map(|[test, result]| match test.cells()[row] {
                    Cell::Bool(true) => Some(result),
                    Cell::Fault(..) => Some(test),
                    _ => None,
                });
                out.store(chosen.unwrap_or(&otherwise[0]).get(row))
            }),
            Op::Coalesce => coalesce(inputs),
            Op::Try => input
                .iter()
                .map(|value| {
                    if matches!(value, Scalar::Fault(Fault::Invalid, _)) {
                        Scalar::Null
                    } else {
                        value
                    }
                })
                .collect(),
            Op::Function(function) => map(input, |value, out| match value {
                Scalar::Text(text) => textual(*function, text, out),
                Scalar::Number(number) if let Some(result) = scalar::numeric(*function, number) => {
                    out.store(Scalar::Number(result))
                }
                _ => fault(out, Fault::Invalid, value, &"is out of range"),
            }),
            Op::External(name) => functions.call(name, inputs).unwrap_or_else(|error| {
                failure.get_or_insert(error);
                Column::repeat(Scalar::Null, rows)
            }),
            Op::Aggregate(_) | Op::Export(..) => {
                unreachable!("the compiler turns aggregates into columns")
            }
        })
    }
}

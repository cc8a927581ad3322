//! The nodes of a query's plan. Each takes a batch and gives a batch, with rows that it cannot use
//! set aside.

use std::ops::Range;
use std::sync::Arc;

use tidemill_core::Batch;
use tidemill_core::value::{Cell, Column, Fault, Scalar};

use super::eval::{Evaluator, Tools};
use super::expr::{Aggregate, Expr, Op, Program};
use super::key;
use super::render::Renderer;
use super::saws::Saws;
use crate::JobError;
use crate::format::{Chunk, Decoded, Decoder};
use crate::job::Notes;
use crate::time;
use crate::window::Groups;

/// The end of the one window of a query that groups without windows.
pub(super) const ALL_TIME: time::EventTime = time::EventTime::MAX;

/// What one worker's nodes share.
pub(super) struct Desk {
    pub(super) program: Arc<Program>,
    pub(super) decoder: Decoder,
    pub(super) tools: Tools,
    pub(super) renderer: Renderer,
    pub(super) zone: time::TimeZone,
    pub(super) groups: Groups<Saws>,
    pub(super) notes: Notes,
    /// The rows of this chunk that were set aside so far.
    pub(super) set_aside: Vec<(Range<usize>, Fault, String)>,
}

pub(super) type Step = fn(&mut Desk, &Chunk, Batch) -> Result<Batch, JobError>;

/// The steps of `program`, each with what it does.
pub(super) fn of(program: &Program) -> Vec<(String, Step)> {
    fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
        let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
        if items.is_empty() { "nothing".to_owned() } else { items.join(", ") }
    }
    let mut steps: Vec<(String, Step)> =
        vec![(format!("decode {}", list(&program.fields)), Desk::decode)];
    steps.extend(
        program
            .window
            .as_ref()
            .map(|(time, _)| (format!("time by {}", time.subject()), Desk::time as Step)),
    );
    steps.extend(
        program.filter.as_ref().map(|test| (format!("filter {test}"), Desk::filter as Step)),
    );
    steps.push((
        format!("compute {}", list(computed(program).filter(|e| !matches!(e, Expr::Literal(_))))),
        Desk::compute,
    ));
    steps.push(match &program.grouping {
        Some(grouping) => {
            let calls = grouping
                .aggregates
                .iter()
                .map(|(call, arg)| Expr::call(Op::Aggregate(*call), [arg.clone()]));
            let window = program.window.as_ref().map(|_| "window".to_owned());
            let keys = window.into_iter().chain(grouping.keys.iter().map(Expr::to_string));
            (format!("fold {} by {}", list(calls), list(keys)), Desk::fold)
        }
        None => {
            (format!("write {}", list(program.outputs.iter().map(|(name, _)| name))), Desk::write)
        }
    });
    steps
}

/// What is computed for each row: keys, the aggregates' arguments and checks, or else the outputs.
fn computed(program: &Program) -> impl Iterator<Item = &Expr> {
    let grouped = program.grouping.iter().flat_map(|g| {
        g.keys.iter().chain(g.aggregates.iter().map(|(_, arg)| arg)).chain(&g.checks)
    });
    grouped
        .chain(program.outputs.iter().filter(|_| program.grouping.is_none()).map(|(_, expr)| expr))
}

fn batch(rows: usize, columns: impl IntoIterator<Item = Arc<Column>>) -> Result<Batch, JobError> {
    Batch::new(rows, columns).map_err(|mismatch| JobError::Failed(mismatch.to_string()))
}

impl Desk {
    fn decode(&mut self, chunk: &Chunk, _: Batch) -> Result<Batch, JobError> {
        let Decoded { batch, malformed } = self.decoder.decode(chunk);
        self.set_aside
            .extend(malformed.into_iter().map(|(place, reason)| (place, Fault::Invalid, reason)));
        Ok(batch)
    }

    /// Adds each row's time. All rows move their file's clock, whether or not they are kept.
    fn time(&mut self, chunk: &Chunk, rows: Batch) -> Result<Batch, JobError> {
        let Some((time, _)) = &self.program.window else { return Ok(rows) };
        let times = Evaluator::new(&rows, Some(chunk), &mut self.tools).eval(time);
        let known = times
            .cells()
            .iter()
            .filter_map(|cell| if let Cell::Timestamp(time) = cell { Some(*time) } else { None });
        self.notes.clock = known.collect();
        batch(rows.rows(), rows.columns().iter().cloned().chain([times]))
    }

    fn filter(&mut self, chunk: &Chunk, rows: Batch) -> Result<Batch, JobError> {
        let program = self.program.clone();
        let Some(test) = &program.filter else { return Ok(rows) };
        let verdicts = Evaluator::new(&rows, Some(chunk), &mut self.tools).eval(test);
        let (mut kept, mut len) = (vec![0; rows.rows()], 0);
        for (row, verdict) in verdicts.cells().iter().enumerate() {
            kept[len] = row as u32;
            len += usize::from(matches!(verdict, Cell::Bool(true)));
        }
        let before = self.set_aside.len();
        for (row, fault, reason) in faults(&verdicts) {
            self.set_row_aside(chunk, &rows, row, fault, reason);
        }
        self.notes.tally.filtered += (rows.rows() - len - (self.set_aside.len() - before)) as u64;
        Ok(if len == rows.rows() { rows } else { rows.take(&kept[..len]) })
    }

    /// Gives the computed columns and then, if there are windows, each row's window's end.
    fn compute(&mut self, chunk: &Chunk, rows: Batch) -> Result<Batch, JobError> {
        let (program, window_end) = (self.program.clone(), Expr::call(Op::WindowEnd, [Expr::Time]));
        let mut evaluator = Evaluator::new(&rows, Some(chunk), &mut self.tools);
        let mut columns: Vec<_> = computed(&program).map(|expr| evaluator.eval(expr)).collect();
        let ends = program.window.as_ref().map(|_| evaluator.eval(&window_end));
        let mut bad: Vec<_> =
            ends.iter().chain(&columns).flat_map(|column| faults(column)).collect();
        if let Some((ends, (time, _))) = ends.as_ref().zip(program.window.as_ref()) {
            let closed =
                program.grouping.as_ref().map_or(time::EventTime::MIN, |_| self.notes.watermark);
            let unusable =
                |(_, end): &(usize, &Cell)| !matches!(end, Cell::Timestamp(end) if *end > closed);
            bad.extend(ends.cells().iter().enumerate().filter(unusable).map(
                |(row, end)| match end {
                    Cell::Timestamp(end) => (
                        row,
                        Fault::Invalid,
                        format!(
                            "late: its window, which ends at {}, has closed",
                            time::display(*end, &self.zone)
                        ),
                    ),
                    _ => (
                        row,
                        Fault::Invalid,
                        format!("it has no time: {} is null or missing", time.subject()),
                    ),
                },
            ));
        }
        if let Some(grouping) = &program.grouping {
            for ((aggregate, arg), values) in
                grouping.aggregates.iter().zip(&columns[grouping.keys.len()..])
            {
                let rows = unusable(*aggregate, arg, values);
                bad.extend(
                    rows.into_iter()
                        .map(|(row, why)| (row, Fault::Invalid, format!("{arg} {why}"))),
                );
            }
        }
        columns.extend(ends);
        let computed = batch(rows.rows(), columns)?;
        bad.sort_by_key(|(row, ..)| *row);
        bad.dedup_by_key(|(row, ..)| *row);
        self.notes.tally.counted += (rows.rows() - bad.len()) as u64;
        if bad.is_empty() {
            return Ok(computed);
        }
        let mut dropped = bad.iter().map(|(row, ..)| *row as u32).peekable();
        let kept: Vec<u32> =
            (0..rows.rows() as u32).filter(|row| dropped.next_if_eq(row).is_none()).collect();
        bad.into_iter()
            .for_each(|(row, fault, reason)| self.set_row_aside(chunk, &rows, row, fault, reason));
        Ok(computed.take(&kept))
    }

    fn fold(&mut self, _: &Chunk, rows: Batch) -> Result<Batch, JobError> {
        let Some(grouping) = &self.program.grouping else { return Ok(rows) };
        let (keys, arguments) = rows.columns().split_at(grouping.keys.len());
        let ends = rows
            .columns()
            .last()
            .filter(|_| self.program.window.is_some())
            .map(|ends| ends.cells());
        let (groups, mut bytes) = (&mut self.groups, Vec::new());
        let only = if let [only] = keys { Some((only.cells(), only.buffers())) } else { None };
        let mut slots = vec![0; rows.rows()];
        for (row, slot) in slots.iter_mut().enumerate() {
            let end = if let Some(Cell::Timestamp(end)) = ends.map(|ends| ends[row]) {
                end
            } else {
                ALL_TIME
            };
            let key = match only.map(|(cells, texts)| (cells[row], texts)) {
                Some((Cell::Text(span), texts)) => texts.bytes(span),
                _ => key::of(keys, row, &mut bytes),
            };
            *slot = groups.slot(end, key) as u32;
        }
        for (saws, values) in self.groups.saws().columns().iter_mut().zip(arguments) {
            saws.fold(&slots, values)?;
        }
        Ok(Batch::default())
    }

    fn write(&mut self, _: &Chunk, rows: Batch) -> Result<Batch, JobError> {
        (0..rows.rows())
            .for_each(|row| self.renderer.line(rows.columns(), row, &mut self.notes.rows));
        Ok(Batch::default())
    }

    fn set_row_aside(
        &mut self,
        chunk: &Chunk,
        rows: &Batch,
        row: usize,
        fault: Fault,
        reason: String,
    ) {
        if let Cell::Text(record) = rows.columns()[self.program.fields.len()].cells()[row] {
            self.set_aside.push((chunk.place(record.range()), fault, reason));
        }
    }
}

pub(super) fn faults(column: &Column) -> impl Iterator<Item = (usize, Fault, String)> {
    (0..if column.may_have_faults() { column.len() } else { 0 }).filter_map(|row| {
        match column.get(row) {
            Scalar::Fault(fault, reason) => {
                Some((row, fault, String::from_utf8_lossy(reason).into_owned()))
            }
            _ => None,
        }
    })
}

/// The rows that an aggregate cannot take, and why.
fn unusable(aggregate: Aggregate, arg: &Expr, values: &Column) -> Vec<(usize, &'static str)> {
    let why = |cell: &Cell| match (aggregate, cell) {
        (Aggregate::Sum | Aggregate::Avg, Cell::Float(float)) if !float.is_finite() => {
            Some("is not a finite number")
        }
        (Aggregate::Min | Aggregate::Max, Cell::Json(_)) => Some("is a list or an object"),
        _ => None,
    };
    // A number that was read is always finite.
    let safe = aggregate == Aggregate::Count
        || matches!(arg, Expr::Call(Op::Number, _) if matches!(arg.unconverted(), Expr::Input(..)));
    let cells = values.cells().iter().take(if safe { 0 } else { usize::MAX });
    cells.enumerate().filter_map(|(row, cell)| Some((row, why(cell)?))).collect()
}

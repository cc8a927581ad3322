//! The nodes of a query's plan. Each takes a batch and gives a batch, with rows that it cannot use
//! set aside.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use tidemill_core::Batch;
use tidemill_core::value::{Cell, Column, Fault, Scalar};

use super::best::Best;
use super::eval::{Evaluator, Tools};
use super::expr::{Aggregate, Expr, Folded, Op, Program};
use super::lookup::Lookup;
use super::render::Renderer;
use super::saws::Saws;
use super::{exports, kernels, key};
use crate::JobError;
use crate::format::{Chunk, Decoded, Decoder};
use crate::job::Notes;
use crate::time;
use crate::window::{Groups, Key};

/// The end of the one window of a query that groups without windows.
pub(super) const ALL_TIME: time::EventTime = time::EventTime::MAX;

/// What one worker's nodes share.
pub(super) struct Desk {
    pub(super) program: Arc<Program>,
    pub(super) lookups: Arc<[Lookup]>,
    pub(super) decoder: Decoder,
    pub(super) tools: Tools,
    pub(super) renderer: Renderer,
    pub(super) groups: Groups<Saws>,
    pub(super) best: Best,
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
    let tables = list(program.joins.iter().map(|join| &join.path));
    steps.extend(
        program.joins.first().map(|_| (format!("look up in {tables}"), Desk::join as Step)),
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
                .map(|call| Expr::Call(Op::Aggregate(call.aggregate), call.args.clone()));
            let window = program.window.as_ref().map(|_| "window".to_owned());
            let keys = window.into_iter().chain(grouping.keys.iter().map(Expr::to_string));
            (format!("fold {} by {}", list(calls), list(keys)), Desk::fold)
        }
        None if program.gathers() => {
            ("rank the rows, and keep those that may be written".to_owned(), Desk::rank)
        }
        None => {
            (format!("write {}", list(program.outputs.iter().map(|(name, _)| name))), Desk::write)
        }
    });
    steps
}

/// What is computed for each row: keys, the aggregates' arguments and checks, or else the outputs
/// and what they rank by.
pub(super) fn computed(program: &Program) -> impl Iterator<Item = &Expr> {
    let grouped = program.grouping.iter().flat_map(|g| {
        g.keys.iter().chain(g.aggregates.iter().flat_map(|call| &call.args)).chain(&g.checks)
    });
    let outputs = program.outputs.iter().map(|(_, expr)| expr).chain(&program.ranking.keys);
    grouped.chain(outputs.filter(|_| program.grouping.is_none()))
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

    /// Fills the fields that come from tables, and drops the rows that an inner join does not match.
    fn join(&mut self, chunk: &Chunk, mut rows: Batch) -> Result<Batch, JobError> {
        let (program, lookups) = (self.program.clone(), self.lookups.clone());
        for (join, lookup) in program.joins.iter().zip(&*lookups) {
            if let Some((_, name)) =
                join.fills.iter().find(|(field, _)| self.decoder.found()[*field])
            {
                let why = format!(
                    "both the rows and {} have {name}: name each with AS, and say whose is meant",
                    join.path
                );
                return Err(JobError::Failed(why));
            }
            let mut evaluator = Evaluator::new(&rows, Some(chunk), &mut self.tools);
            let keys = Vec::from_iter(join.keys.iter().map(|(key, _)| evaluator.eval(key)));
            let (found, mut columns) =
                (lookup.find(&keys, &mut self.tools.plain), rows.columns().to_vec());
            for ((field, _), column) in join.fills.iter().zip(&lookup.columns) {
                columns[*field] = column.take(&found).into();
            }
            let bad = BTreeMap::from_iter(
                keys.iter()
                    .flat_map(|key| faults(key))
                    .map(|(row, fault, why)| (row, (fault, why))),
            );
            let is_kept = |row: &u32| {
                found[*row as usize] > 0
                    || (join.keeps_unmatched && !bad.contains_key(&(*row as usize)))
            };
            let kept = Vec::from_iter((0..rows.rows() as u32).filter(is_kept));
            self.notes.tally.filtered += (rows.rows() - kept.len() - bad.len()) as u64;
            bad.into_iter()
                .for_each(|(row, (fault, why))| self.set_row_aside(chunk, &rows, row, fault, why));
            rows = batch(rows.rows(), columns)?;
            if kept.len() < rows.rows() {
                rows = rows.take(&kept);
            }
        }
        Ok(rows)
    }

    fn filter(&mut self, chunk: &Chunk, rows: Batch) -> Result<Batch, JobError> {
        let program = self.program.clone();
        let Some(test) = &program.filter else { return Ok(rows) };
        let verdicts = Evaluator::new(&rows, Some(chunk), &mut self.tools).eval(test);
        let (before, count) = (self.set_aside.len(), rows.rows());
        for (row, fault, reason) in faults(&verdicts) {
            self.set_row_aside(chunk, &rows, row, fault, reason);
        }
        let is_kept = |verdict: &Cell| matches!(verdict, Cell::Bool(true));
        let len = verdicts.cells().iter().filter(|it| is_kept(it)).count();
        self.notes.tally.filtered += (count - len - (self.set_aside.len() - before)) as u64;
        if len == count {
            return Ok(rows);
        }
        let those = |among: Range<usize>, kept: bool| {
            let (mut found, mut len) = (vec![0; among.len()], 0);
            for (row, verdict) in (among.start as u32..).zip(&verdicts.cells()[among]) {
                found[len] = row;
                len += usize::from(is_kept(verdict) == kept);
            }
            found.truncate(len);
            found
        };
        // Groups do not mind the order of their rows, so the last ones can fill the gaps.
        let (targets, sources) = match program.grouping {
            Some(_) => (those(0..len, false), those(len..count, true)),
            None => ((0..len as u32).collect(), those(0..count, true)),
        };
        let mut columns = rows.columns().to_vec();
        drop(rows);
        for column in columns.iter_mut().map(Arc::make_mut) {
            let cells = column.cells_mut();
            targets
                .iter()
                .zip(&sources)
                .for_each(|(&to, &from)| cells[to as usize] = cells[from as usize]);
            column.truncate(len);
        }
        batch(len, columns)
    }

    /// Gives the computed columns and then, if there are windows, the id of each row's pane.
    fn compute(&mut self, chunk: &Chunk, rows: Batch) -> Result<Batch, JobError> {
        let (program, window_end) = (self.program.clone(), Expr::call(Op::WindowEnd, [Expr::Time]));
        let mut evaluator = Evaluator::new(&rows, Some(chunk), &mut self.tools);
        let mut columns: Vec<_> = computed(&program).map(|expr| evaluator.eval(expr)).collect();
        let ends = program.window.as_ref().map(|_| evaluator.eval(&window_end));
        let mut bad: Vec<_> =
            ends.iter().chain(&columns).flat_map(|column| faults(column)).collect();
        if let Some(grouping) = &program.grouping {
            let mut at = grouping.keys.len();
            for Folded { aggregate, args, .. } in &grouping.aggregates {
                let rows = unusable(*aggregate, &args[0], &columns[at], &mut evaluator).into_iter();
                bad.extend(
                    rows.map(|(row, why)| (row, Fault::Invalid, format!("{} {why}", args[0]))),
                );
                at += args.len();
            }
        }
        if let (Some((time, _)), Some(times), Tools { panes: Some(panes), zone, .. }) =
            (&program.window, rows.columns().last(), &mut self.tools)
        {
            let waits =
                program.grouping.is_some() || program.ranking.selection.per_window.is_some();
            let closed = if waits { self.notes.watermark } else { time::EventTime::MIN };
            let is_timely = |cell: &Cell| matches!(*cell, Cell::Timestamp(at) if at >= closed);
            let suspects = if kernels::all(times, is_timely) { &[] } else { times.cells() };
            for (row, cell) in suspects.iter().enumerate().filter(|(_, it)| !is_timely(it)) {
                let why = match *cell {
                    Cell::Timestamp(at) if panes.of(at).late_from > closed => continue,
                    Cell::Timestamp(_)
                        if matches!(panes.windowing(), time::Windowing::Session(_)) =>
                    {
                        format!(
                            "late: the sessions up to {} have closed",
                            time::display(closed, zone)
                        )
                    }
                    Cell::Timestamp(at) => {
                        format!(
                            "late: its window, which ends at {}, has closed",
                            time::display(panes.of(at).late_from, zone)
                        )
                    }
                    _ => format!("it has no time: {} is null or missing", time.subject()),
                };
                bad.push((row, Fault::Invalid, why));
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
        let (keys, mut arguments) = rows.columns().split_at(grouping.keys.len());
        let (all, mut slots) = (key::column(keys, rows.rows()), vec![0; rows.rows()]);
        let (cells, texts) = (&all.cells()[..slots.len()], all.buffers());
        // Without windows, any cells that are no times will do.
        let ends = rows.columns().last().filter(|_| self.program.window.is_some());
        let ends = ends.map_or(cells, |ends| &ends.cells()[..cells.len()]);
        self.groups.slots(
            &mut slots,
            #[inline(always)]
            |row| {
                let end = if let Cell::Timestamp(end) = ends[row] { end } else { ALL_TIME };
                let Cell::Text(span) = cells[row] else { return (end, Key::from(&[][..])) };
                (
                    end,
                    Key {
                        rest: &texts.around(span)[span.range().start..],
                        len: span.range().len(),
                    },
                )
            },
        );
        for (saws, call) in self.groups.saws().columns().iter_mut().zip(&grouping.aggregates) {
            saws.fold(&slots, arguments.split_off(..call.args.len()).unwrap_or_default())?;
        }
        Ok(Batch::default())
    }

    /// Keeps each row as a group of its own, whose key is its place, its ranks and its line.
    fn rank(&mut self, chunk: &Chunk, rows: Batch) -> Result<Batch, JobError> {
        let Program { outputs, ranking, window, .. } = &*self.program;
        let (shown, rest) = rows.columns().split_at(outputs.len());
        let ends =
            rest.last().filter(|_| window.is_some() && ranking.selection.per_window.is_some());
        let end = |row: u32| {
            if let Some(Cell::Timestamp(end)) = ends.map(|it| it.cells()[row as usize]) {
                end
            } else {
                ALL_TIME
            }
        };
        let mut candidates = Vec::from_iter(0..rows.rows() as u32);
        if let Some(bar) = self.best.bar() {
            ranking.drop_after(bar, rest, &mut candidates);
        }
        let ranks = ranking.ranks(rest, candidates.iter().map(|&row| row as usize));
        let mut kept = Vec::from_iter((0..).zip(candidates));
        kept.sort_by_key(|&(_, row)| end(row));
        ranking.selection.narrow(&mut kept, |(_, row)| end(row), |(nth, _)| ranks.of(nth));
        let (mut line, mut key, mut slots) = (Vec::new(), Vec::new(), Vec::new());
        for (nth, row) in kept {
            let (file, number) = (chunk.file.as_bytes(), chunk.line + u64::from(row));
            let unwritten = key::RankedRow { file, number, ranks: ranks.of(nth), line: &[] };
            if self.best.admits(|out| unwritten.put_order(ranking.selection, out)) {
                line.clear();
                self.renderer.line(shown, row as usize, &mut line);
                key.clear();
                key::RankedRow { line: &line, ..unwritten }.encode(&mut key)?;
                slots.push(self.groups.slot(end(row), &key) as u32);
            }
        }
        let ones = Column::repeat(Scalar::Bool(true), slots.len());
        self.groups.saws().columns()[0].fold(&slots, &[ones.into()]).map(|()| Batch::default())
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
fn unusable(
    aggregate: Aggregate,
    arg: &Expr,
    values: &Arc<Column>,
    evaluator: &mut Evaluator<'_>,
) -> Vec<(usize, &'static str)> {
    let why = |cell: &Cell| match (aggregate, cell) {
        (Aggregate::Merge, Cell::Text(text))
            if exports::state(values.buffers().bytes(*text)).is_none() =>
        {
            Some("is not what export(…) gives")
        }
        (
            Aggregate::Sum
            | Aggregate::Avg
            | Aggregate::Variance
            | Aggregate::Stddev
            | Aggregate::Quantile(_),
            Cell::Float(float),
        ) if !float.is_finite() => Some("is not a finite number"),
        (Aggregate::Min | Aggregate::Max, Cell::Json(_)) => Some("is a list or an object"),
        _ => None,
    };
    // A number that was read is always finite.
    let safe = matches!(aggregate, Aggregate::Count | Aggregate::Extent)
        || matches!(arg, Expr::Call(Op::Number, _) if matches!(arg.unconverted(), Expr::Input(..)))
        || matches!(aggregate, Aggregate::Min | Aggregate::Max) && evaluator.is_numeric(values);
    let cells = if safe { &[] } else { values.cells() }.iter().enumerate();
    cells
        .filter(|(_, cell)| !matches!(cell, Cell::Exact(..)))
        .filter_map(|(row, cell)| Some((row, why(cell)?)))
        .collect()
}

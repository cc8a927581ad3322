//! A query as one worker runs it: its plan on each chunk, and its outputs on each closed window.

use std::sync::Arc;

use parking_lot::Mutex;
use tidemill_core::plan::{NodeError, RunOptions};
use tidemill_core::value::{Cell, Column, Scalar};
use tidemill_core::{Batch, Executor, Opaque, Plan, Registry, Value};

use super::best::Best;
use super::eval::{Evaluator, Tools};
use super::expr::{Aggregate, Folded, Program};
use super::grouping::BOUNDS;
use super::key::RankedRow;
use super::render::Plain;
use super::saws::Saws;
use super::steps::{self, ALL_TIME, Desk};
use super::{Query, is_filename, key};
use crate::JobError;
use crate::format::{Chunk, Decoder};
use crate::job::{Fold, MissingName, Notes};
use crate::time::{Panes, TimeReader, Windowing};
use crate::window::{Aggregation, Extent, Groups, Lines, Selection};

/// One worker's part of a [`Query`].
pub struct QueryLogic {
    program: Arc<Program>,
    plan: Plan,
    registry: Registry,
    /// Only this worker's nodes lock it, one after another.
    desk: Arc<Mutex<Desk>>,
}

fn saws(program: &Program) -> Saws {
    // Rows that wait to be ranked are counted, in case two cannot be told apart.
    let count = [Folded { aggregate: Aggregate::Count, args: Vec::new(), export: None }];
    Saws::new(program.grouping.as_ref().map_or(&count[..], |grouping| &grouping.aggregates).iter())
}

impl QueryLogic {
    pub(super) fn new(query: &Query) -> QueryLogic {
        let Query { options, zone, .. } = query;
        // Workers that shared a regular expression would contend for its cache.
        let program = &Arc::new(Program::clone(&query.program));
        let mut table_commas = vec![None; program.fields.len()];
        for (join, lookup) in program.joins.iter().zip(&*query.lookups) {
            join.fills.iter().for_each(|(field, _)| table_commas[*field] = Some(lookup.has_commas));
        }
        let tools = Tools {
            table_commas,
            times: TimeReader::new(zone.clone(), options.time_format.clone()),
            panes: program.window.as_ref().and_then(|(_, it)| Panes::new(*it, zone.clone()).ok()),
            zone: zone.clone(),
            plain: Plain::new(zone.clone()),
            nulls_known: !options.read.nulls.is_empty(),
            functions: query.functions.clone(),
            failure: None,
        };
        let desk = Arc::new(Mutex::new(Desk {
            program: program.clone(),
            decoder: Decoder::new(program.fields.clone(), options.read.nulls.clone())
                .with_numbers(program.are_numbers.iter().copied()),
            tools,
            renderer: query.renderer(),
            lookups: query.lookups.clone(),
            groups: Groups::new(saws(program)),
            notes: Notes::default(),
            set_aside: Vec::new(),
            best: Best::new(program.ranking.selection),
        }));
        let mut registry = Registry::new();
        for (id, step) in steps::of(program) {
            let desk = desk.clone();
            registry.insert(id, move |input: Value| -> Result<Value, NodeError> {
                let (chunk, rows) = unpack(input).ok_or("the input is not a chunk and its rows")?;
                let rows = step(
                    &mut desk.lock(),
                    chunk.downcast_ref().ok_or("the input is not a chunk")?,
                    rows,
                )?;
                Ok(pack(chunk, rows))
            });
        }
        QueryLogic { program: program.clone(), plan: query.plan(), registry, desk }
    }
}

fn pack(chunk: Opaque, rows: Batch) -> Value {
    Value::List([chunk.into(), rows.into()].into())
}

/// With `value` gone, a step can change its columns in place.
fn unpack(value: Value) -> Option<(Opaque, Batch)> {
    let Value::List(parts) = value else { return None };
    let [Value::Opaque(chunk), Value::Batch(rows)] = &parts[..] else { return None };
    Some((chunk.clone(), rows.clone()))
}

impl Fold<Chunk> for QueryLogic {
    fn fold(
        &mut self,
        chunk: Chunk,
        groups: &mut Groups<Saws>,
        notes: &mut Notes,
    ) -> Result<(), JobError> {
        let mut lend = |desk: &mut Desk| {
            std::mem::swap(&mut desk.groups, groups);
            std::mem::swap(&mut desk.notes, notes);
        };
        lend(&mut self.desk.lock());
        let input = pack(Opaque::new(chunk.clone()), Batch::default());
        let ran = Executor::inline().run(&self.plan, &self.registry, input, RunOptions::default());
        let mut desk = self.desk.lock();
        lend(&mut desk);
        notes.set_aside_records(&chunk, std::mem::take(&mut desk.set_aside));
        desk.tools.failure.take().map_or(Ok(()), Err)?;
        ran.map(drop).map_err(|error| JobError::Failed(error.to_string()))
    }

    fn seed(&self, groups: &mut Groups<Saws>) {
        if self.program.window.is_none()
            && self.program.grouping.as_ref().is_some_and(|g| g.keys.is_empty())
        {
            groups.slot(ALL_TIME, &[]);
        }
    }

    fn missing_names(&self) -> Vec<MissingName> {
        let decoder = &self.desk.lock().decoder;
        let missing = self.program.fields.iter().zip(decoder.found()).enumerate().filter(
            |(index, (field, found))| {
                !**found && !is_filename(field) && !self.program.is_joined(*index)
            },
        );
        missing
            .map(|(_, (field, _))| {
                MissingName::among(&field.to_string(), decoder.offered().iter().map(String::as_str))
            })
            .collect()
    }
}

impl Aggregation for QueryLogic {
    type Saws = Saws;

    fn saws(&self) -> Saws {
        saws(&self.program)
    }

    fn panes(&self) -> Option<Panes> {
        self.desk.lock().tools.panes.clone()
    }

    fn extent(&self, saws: &Saws, slot: usize) -> Extent {
        saws.extent(slot)
    }

    fn selection(&self) -> Selection {
        self.program.ranking.selection
    }

    fn sort_key(&self, key: &[u8], out: &mut Vec<u8>) {
        match &self.program.grouping {
            Some(grouping) => {
                let count = grouping.keys.len();
                for (place, value) in (1..).zip(key::values(key, count)) {
                    key::put_sortable(value, place == count, out);
                }
            }
            None => match RankedRow::decode(key) {
                Ok(row) => {
                    row.put_order(self.selection(), out);
                    // Only rows that have the same place get so far.
                    out.extend_from_slice(if row.ranks[0].is_empty() { row.line } else { key });
                }
                Err(_) => out.extend_from_slice(key),
            },
        }
    }

    fn write(
        &mut self,
        groups: &mut Groups<Saws>,
        order: &[u32],
        lines: &mut Lines,
    ) -> Result<(), JobError> {
        let Some(grouping) = &self.program.grouping else {
            return write_rows(groups, order, lines);
        };
        let len = groups.len();
        let Desk { tools, renderer, .. } = &mut *self.desk.lock();
        let mut columns = vec![Column::default(); BOUNDS + grouping.keys.len()];
        for slot in 0..len {
            let (end, key) = groups.group(slot);
            columns[0].push(
                tools.panes.as_mut().map_or(Scalar::Null, |it| Scalar::Timestamp(it.start(end))),
            );
            columns[1].push(Scalar::Timestamp(end));
            for (column, value) in
                columns[BOUNDS..].iter_mut().zip(key::values(key, grouping.keys.len()))
            {
                column.push(value);
            }
        }
        for saws in groups.saws().columns() {
            columns.push(saws.finish(len)?);
        }
        if let Some((_, Windowing::Session(_))) = self.program.window {
            columns.swap(0, BOUNDS + grouping.keys.len());
        }
        let batch = Batch::new(len, columns).map_err(|e| JobError::Failed(e.to_string()))?;
        let mut evaluator = Evaluator::new(&batch, None, tools);
        let having = grouping.having.as_ref().map(|test| evaluator.eval(test));
        let outputs: Vec<_> =
            self.program.outputs.iter().map(|(_, expr)| evaluator.eval(expr)).collect();
        let ranking = &self.program.ranking;
        let ranked_by = Vec::from_iter(ranking.keys.iter().map(|key| evaluator.eval(key)));
        tools.failure.take().map_or(Ok(()), Err)?;
        let kept = |row: usize| {
            having
                .as_ref()
                .is_none_or(|test| !matches!(test.cells()[row], Cell::Bool(false) | Cell::Null))
        };
        if let Some((.., reason)) = having
            .iter()
            .chain(&outputs)
            .chain(&ranked_by)
            .flat_map(|c| steps::faults(c))
            .find(|(row, ..)| kept(*row))
        {
            return Err(JobError::Failed(format!("a result cannot be computed: {reason}")));
        }
        let mut order = Vec::from_iter(order.iter().copied().filter(|&slot| kept(slot as usize)));
        let ranks = (!ranking.is_empty()).then(|| ranking.ranks(&ranked_by, 0..len));
        if let Some(ranks) = &ranks {
            ranking.selection.narrow(
                &mut order,
                |slot| groups.group(slot as usize).0,
                |slot| ranks.of(slot),
            );
        }
        // Loads that do not wait for each other miss the cache together.
        let outputs = Vec::from_iter(outputs.iter().map(|column| Arc::new(column.take(&order))));
        for (row, slot) in order.into_iter().enumerate() {
            lines.push(slot, |out| renderer.line(&outputs, row, out));
            ranks.iter().for_each(|ranks| lines.rank(ranks.of(slot)));
        }
        Ok(())
    }
}

fn write_rows(groups: &mut Groups<Saws>, order: &[u32], lines: &mut Lines) -> Result<(), JobError> {
    let len = groups.len();
    let counts = groups.saws().columns()[0].finish(len)?;
    for &slot in order {
        let row = RankedRow::decode(groups.group(slot as usize).1)?;
        let count =
            if let Cell::Exact(_, count) = counts.cells()[slot as usize] { count } else { 0 };
        for _ in 0..count {
            lines.push(slot, |out| out.extend_from_slice(row.line));
            lines.rank(row.ranks);
        }
    }
    Ok(())
}

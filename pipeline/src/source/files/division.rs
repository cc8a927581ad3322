//! Divides a tick's files among processes, so that they make the chunks that one process would.
//!
//! A file is split only after a trial. Each process guesses that its part starts after a line feed, and
//! cuts it without folding it. The end of each part then proves the next one's guess, and gives it its
//! line. Where a guess was wrong, as inside a quoted cell, that part takes all the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use memchr::memrchr;

use super::lot::{Account, Lot};
use super::reader::{Around, BLOCK_BYTES, Cursor, Cutter, Reader, Stretch};
use super::shares::{self, Freedom, Load};
use super::tracked::Tracked;
use crate::JobError;

/// How far back a part looks for the start of its first row.
const LOOK_BACK_BYTES: usize = 16 << 10;

struct Part {
    process: usize,
    turns: Range<usize>,
    from: Cutter,
}

struct Divided {
    reader: Arc<Reader>,
    parts: Vec<Part>,
}

/// Who reads what in this tick.
#[derive(Default)]
pub(super) struct Division {
    files: Vec<Divided>,
    pub(super) is_on_trial: bool,
    /// The files that another process could not open, which the first reads from then on.
    withheld: BTreeSet<u64>,
}

/// A process that could not read a file, and why.
pub(super) type Refusal = (usize, Arc<str>, String);

impl Division {
    /// Whether the first process reads it all, as it would if it were alone.
    pub(super) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Decides who reads the `blocks` of a tick.
    pub(super) fn plan(
        &mut self,
        blocks: &[(Arc<Reader>, usize)],
        processes: usize,
    ) -> io::Result<()> {
        let mut counts = BTreeMap::new();
        for (reader, turn) in blocks {
            counts.insert(reader.stretch.partition, (reader, turn + 1));
        }
        let loads = Vec::from_iter(
            counts.values().map(|&(reader, blocks)| self.load(reader, blocks, processes)),
        );
        let shares = shares::cut(&loads, processes);
        if shares.iter().flatten().all(|(process, _)| *process == 0) {
            return Ok(());
        }
        for ((reader, _), shares) in counts.into_values().zip(shares) {
            let mut parts = Vec::<Part>::new();
            for (process, turns) in shares {
                match (guess(reader, turns.start)?, parts.last_mut()) {
                    (Some(from), _) => parts.push(Part { process, turns, from }),
                    (None, before) => before.into_iter().for_each(|it| it.turns.end = turns.end),
                }
            }
            self.is_on_trial |= parts.len() > 1;
            self.files.push(Divided { reader: reader.clone(), parts });
        }
        Ok(())
    }

    fn load(&self, reader: &Reader, blocks: usize, processes: usize) -> Load {
        let Stretch { partition, extent, .. } = &reader.stretch;
        let bytes = extent.end.saturating_sub(extent.start).min((blocks * BLOCK_BYTES) as u64);
        let freedom = if reader.content.is_pipe() || self.withheld.contains(partition) {
            Freedom::Only(0)
        } else if !reader.content.is_plain() {
            Freedom::Only((partition % processes as u64) as usize)
        } else if reader.cutter.lock().marks.gain_one_at_most(extent.start + bytes) {
            Freedom::Parts
        } else {
            Freedom::Whole
        };
        Load { blocks, bytes, freedom }
    }

    /// Each process's lots for the next round. In a trial, a file's last part is only opened.
    pub(super) fn lots(&self, files: &BTreeMap<u64, Tracked>) -> BTreeMap<usize, Vec<Lot>> {
        let (mut lots, is_trial) = (BTreeMap::<_, Vec<_>>::new(), self.is_on_trial);
        for Divided { reader, parts } in
            self.files.iter().filter(|it| !is_trial || it.parts.len() > 1)
        {
            for (index, Part { process, turns, from }) in parts.iter().enumerate() {
                let mut stretch = reader.stretch.clone();
                stretch.extent.start += (turns.start * BLOCK_BYTES) as u64;
                let blocks = if is_trial && index + 1 == parts.len() { 0 } else { turns.len() };
                let (file, from) = (&files[&stretch.partition], from.clone().into());
                let (home, is_small) = (file.home.clone(), file.is_small());
                lots.entry(*process).or_default().push(Lot {
                    home,
                    is_small,
                    stretch,
                    from,
                    blocks,
                    is_trial,
                });
            }
        }
        lots
    }

    /// Ends a round. After the real one, each file's own reader stands where its last part has ended.
    pub(super) fn reconcile(
        &mut self,
        mut accounts: BTreeMap<usize, Account>,
    ) -> Result<Vec<Refusal>, JobError> {
        let (is_trial, mut refusals) = (std::mem::take(&mut self.is_on_trial), Vec::new());
        for file in self.files.iter_mut().filter(|it| !is_trial || it.parts.len() > 1) {
            let Stretch { partition, name, .. } = &file.reader.stretch;
            let mut end = |part: &Part| {
                let end = accounts.get_mut(&part.process).and_then(|it| it.remove(partition));
                let end = end.unwrap_or(Err("it has given no account".to_owned()));
                end.map(Cutter::from).map_err(|why| (part.process, name.clone(), why))
            };
            match file.parts.iter().map(&mut end).collect() {
                Ok(ends) if is_trial => file.prove(ends),
                Ok(ends) => file.join(ends)?,
                Err(_) if !is_trial && file.parts.len() > 1 => return Err(file.torn()),
                Err(refusal) => {
                    self.withheld.insert(*partition);
                    refusals.push(refusal);
                    file.parts[0].process = 0;
                    file.end_with(0);
                }
            }
        }
        self.files.retain(|_| is_trial);
        Ok(refusals)
    }
}

/// The cutter at the start of a block, if a row starts after the last line feed. Lines count from there.
fn guess(reader: &Reader, turn: usize) -> io::Result<Option<Cutter>> {
    let first = reader.cutter.lock().clone();
    if turn == 0 {
        return Ok(Some(first));
    }
    let start = reader.stretch.extent.start + (turn * BLOCK_BYTES) as u64;
    let (before, short) = reader.content.peek(start - LOOK_BACK_BYTES as u64, LOOK_BACK_BYTES)?;
    Ok(memrchr(b'\n', &before).filter(|_| short.is_none()).map(|last| {
        let carry = before[last + 1..].to_vec();
        let ahead = carry.len() as u64;
        let cursor = Cursor { offset: start - ahead, ahead, line: 0, skipping: false };
        Cutter { cursor, around: Around { recent: Vec::new(), carry }, ..first }
    }))
}

/// Whether one part has ended just where the next was taken to start.
fn meets(end: &Cutter, next: &Cutter) -> bool {
    let place = |it: &Cutter| (it.cursor.offset, it.cursor.skipping);
    end.stop.is_none() && place(end) == place(next) && end.around.carry == next.around.carry
}

impl Divided {
    /// Gives the part at `index` all the blocks after it too.
    fn end_with(&mut self, index: usize) {
        self.parts[index].turns.end = self.parts.last().map_or(0, |last| last.turns.end);
        self.parts.truncate(index + 1);
    }

    /// Replaces the guesses by what the trial has found.
    fn prove(&mut self, ends: Vec<Cutter>) {
        let mut lines = 0;
        for (index, mut end) in (1..self.parts.len()).zip(ends) {
            if end.stop.is_some() {
                return self.end_with(index - 1);
            }
            let next = &mut self.parts[index].from;
            let was_right = meets(&end, next);
            lines += end.cursor.line;
            (end.cursor.line, end.marks) = (lines, next.marks.clone());
            *next = end;
            if !was_right {
                return self.end_with(index);
            }
        }
    }

    fn join(&self, mut ends: Vec<Cutter>) -> Result<(), JobError> {
        if !ends.iter().zip(&self.parts[1..]).all(|(end, next)| meets(end, &next.from)) {
            return Err(self.torn());
        }
        // The parts after the one that has passed a mark's place have each marked their own start.
        let known = self.parts[0].from.marks.all().count();
        let marks = ends.iter().map(|end| &end.marks).find(|it| it.all().count() > known).cloned();
        if let Some(last) = ends.pop() {
            *self.reader.cutter.lock() = Cutter { marks: marks.unwrap_or(last.marks), ..last };
        }
        Ok(())
    }

    /// Rows past a gap have been folded, so the tick cannot be committed.
    fn torn(&self) -> JobError {
        JobError::Disrupted(format!(
            "{} changed while several processes read it",
            self.reader.stretch.name
        ))
    }
}

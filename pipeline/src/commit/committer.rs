//! Commits each tick and then writes its output, on a thread of its own so that workers read on.

use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use tidemill_core::{report_float, report_int};
use tidemill_reclock::{Minted, ReclockError, ReclockOperator, RemapHandle};

use super::log::Log;
use super::operator::Finished;
use super::record::OUTPUTS;
use super::{Decision, Recovered, Restored, State};
use crate::sink::{Mark, Output, Written};
use crate::source::Position;
use crate::time::EventTime;
use crate::window::{Closed, Lines};
use crate::{JobError, Tick};

/// After this long without a tick, output is synced and recorded as written.
const QUIET: Duration = Duration::from_millis(100);

/// The journal is compacted after this many ticks, or bytes beyond the size of a whole commit.
const COMPACT_TICKS: u64 = 64;
const COMPACT_BYTES: usize = 4 << 20;

const SPILL_BYTES: usize = 1 << 20;

type Minter = ReclockOperator<Position, Tick, Log>;

pub(crate) struct Committer {
    outputs: [Option<Output>; OUTPUTS],
    written: [Written; OUTPUTS],
    /// Absent if the job keeps no state.
    minter: Option<Minter>,
    /// Whether the last commit has output, which a restart would write again.
    unconfirmed: bool,
    /// Whether this run has committed a tick.
    active: bool,
    /// Whether this run found its state empty.
    first_run: bool,
    /// How far the results are marked as closed.
    marked: EventTime,
    buffer: Vec<u8>,
}

impl Committer {
    /// A committer that only writes.
    pub(crate) fn new(output: Output, rejects: Option<Output>) -> Committer {
        let (written, minter, buffer) = Default::default();
        Committer {
            outputs: [Some(output), rejects],
            written,
            minter,
            unconfirmed: false,
            active: false,
            first_run: false,
            marked: EventTime::MIN,
            buffer,
        }
    }

    /// Commits to `state` from now on, after finishing the output of its last commit.
    pub(crate) fn resume(
        &mut self,
        state: State,
        recovered: Recovered,
        meaning: String,
    ) -> Result<Restored, JobError> {
        let Recovered { windows, ledger, bindings, mut pending, .. } = recovered;
        self.first_run = ledger.meaning.is_none();
        self.written = ledger.written.clone();
        let log = Log::new(state, ledger, bindings, meaning);
        self.minter = Some(ReclockOperator::new(RemapHandle::new(log))?.0);
        for ((output, written), bytes) in
            self.outputs.iter_mut().zip(&mut self.written).zip(&mut pending)
        {
            let Some(Output { sink, .. }) = output else { continue };
            if !sink.continues(written, bytes.len() as u64)? {
                *written = Written::default();
            } else if !bytes.is_empty() {
                sink.write_at(written.len, bytes)?;
                written.advance(&std::mem::take(bytes));
                self.unconfirmed = true;
            }
        }
        // What is left was meant for a file that has been moved away.
        if pending.iter().any(|bytes| !bytes.is_empty()) {
            self.commit(pending, None)?;
        }
        Ok(windows)
    }

    /// Commits ticks until there are no more.
    pub(crate) fn serve(&mut self, ticks: &Receiver<Finished>) -> Result<(), JobError> {
        loop {
            let patience = if self.unconfirmed { QUIET } else { Duration::MAX };
            match ticks.recv_timeout(patience) {
                Ok(Finished(tick, decision, closed)) => {
                    let started = Instant::now();
                    self.tick(tick, decision, closed).map_err(|error| self.explain(error))?;
                    report_int("tidemill_ticks_total").add(1);
                    report_float("tidemill_commit_seconds_total")
                        .add(started.elapsed().as_secs_f64());
                }
                Err(RecvTimeoutError::Timeout) => self.confirm()?,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
    }

    /// Ends a run. Only if it is `complete` do the outputs exist for sure, and replace old ones.
    pub(crate) fn finish(&mut self, complete: bool) -> Result<(), JobError> {
        let closed = self.minter.as_ref().is_some_and(|minter| minter.remap().upper().is_empty());
        if complete && !closed {
            let header = |index: usize| match &self.outputs[index] {
                Some(output) if self.written[index].len == 0 => output.header.clone(),
                _ => Vec::new(),
            };
            let headers = [header(0), header(1)];
            self.write(headers, None, true)?;
        }
        self.compact()?;
        self.confirm()?;
        self.with_minter(|minter| {
            let ended = minter.handle_mut().journal_mut().ledger.standing.closed == i64::MAX;
            // The empty frontier closes the remap for good.
            let open = minter.remap().upper().first().copied().filter(|_| ended);
            open.map_or(Ok(()), |tick| Ok(minter.mint(tick, &[], &[]).map(drop)?))
        })?;
        self.outputs
            .iter_mut()
            .flatten()
            .filter(|_| complete)
            .try_for_each(|output| output.sink.finish())
    }

    /// Undoes a first run that turned out to be the wrong job before it wrote any result, so that
    /// the right one can use the same state. Without a state, it can `show_rejects`.
    pub(crate) fn abandon(&mut self, show_rejects: bool) -> Result<(), JobError> {
        if self.minter.is_none() && show_rejects {
            return self.outputs[1].iter_mut().try_for_each(|rejects| rejects.sink.finish());
        } else if !(self.first_run && self.active && self.written[0].len == 0) {
            return Ok(());
        }
        self.with_minter(|minter| minter.handle_mut().journal_mut().abandon())?;
        self.outputs[1].iter_mut().try_for_each(|rejects| rejects.sink.discard())
    }

    /// An output that has grown by itself is usually the work of whoever took over.
    fn explain(&mut self, error: JobError) -> JobError {
        match error {
            JobError::ForeignOutput(_) => self
                .with_minter(|minter| minter.handle_mut().journal_mut().write(&[]))
                .err()
                .unwrap_or(error),
            _ => error,
        }
    }

    fn tick(
        &mut self,
        tick: Tick,
        decision: Decision,
        closed: Vec<Closed>,
    ) -> Result<(), JobError> {
        let Decision { standing, source, rows, rejects } = decision;
        let mut results = if rows.is_empty() { std::mem::take(&mut self.buffer) } else { rows };
        let selection = closed.first().map(|closed| closed.selection).unwrap_or_default();
        let (lines, pieces): (Vec<_>, Vec<_>) =
            closed.into_iter().map(|closed| (closed.lines, closed.piece)).unzip();
        let with_marks = self.outputs[0].as_ref().is_some_and(|output| output.sink.wants_marks());
        // With nothing to commit, a large close need not be held a second time.
        let spill_bytes =
            if self.minter.is_none() && !with_marks { SPILL_BYTES } else { usize::MAX };
        let spill = |results: &mut Vec<u8>| {
            if results.len() >= spill_bytes {
                self.commit([std::mem::take(results), Vec::new()], None)?;
                std::mem::swap(results, &mut self.buffer);
            }
            Ok(())
        };
        Lines::merge(
            &Vec::from_iter(lines.into_iter().flatten()),
            selection,
            with_marks,
            &mut results,
            spill,
        )?;
        if with_marks && std::mem::replace(&mut self.marked, standing.closed) != standing.closed {
            Mark::Closed(standing.closed).write(&mut results);
        }
        let mut due = false;
        if let Some(minter) = &mut self.minter {
            let ticks = tick.saturating_sub(minter.remap().since()[0]);
            let log = minter.handle_mut().journal_mut();
            pieces.iter().flatten().try_for_each(|piece| log.stage_piece(piece))?;
            log.stage_partitions(source.changes);
            log.ledger.standing = standing;
            let whole_bytes: usize = log.ledger.partitions.values().map(Vec::len).sum();
            due = log.bytes_since_whole
                > whole_bytes + if ticks < COMPACT_TICKS { COMPACT_BYTES } else { 0 };
        }
        self.active = true;
        self.commit([results, rejects], Some((tick, source.frontier)))?;
        source.on_commit.iter().try_for_each(|on_commit| on_commit.0())?;
        if due { self.compact() } else { Ok(()) }
    }

    /// Commits `bytes` for the outputs and writes them, under a header where a file starts.
    fn commit(
        &mut self,
        mut bytes: [Vec<u8>; OUTPUTS],
        binding: Option<(Tick, Vec<Position>)>,
    ) -> Result<(), JobError> {
        report_int("tidemill_output_bytes_total").add(bytes[0].len() as i64);
        // Before a sink is asked to continue, as it may then let go of a file that was moved.
        if self.minter.is_some() {
            self.sync()?;
        }
        for ((output, written), bytes) in
            self.outputs.iter_mut().zip(&mut self.written).zip(&mut bytes)
        {
            let Some(Output { sink, header }) = output.as_mut().filter(|_| !bytes.is_empty())
            else {
                bytes.clear();
                continue;
            };
            if !sink.continues(written, 0)? {
                *written = Written::default();
            }
            if written.len == 0 {
                bytes.splice(..0, header.iter().copied());
            }
        }
        self.write(bytes, binding, false)
    }

    fn write(
        &mut self,
        bytes: [Vec<u8>; OUTPUTS],
        binding: Option<(Tick, Vec<Position>)>,
        create: bool,
    ) -> Result<(), JobError> {
        let any = bytes.iter().any(|bytes| !bytes.is_empty());
        if self.minter.is_some() && (any || binding.is_some()) {
            self.sync()?;
            self.with_minter(|minter| {
                let log = minter.handle_mut().journal_mut();
                bytes
                    .iter()
                    .enumerate()
                    .try_for_each(|(index, bytes)| log.stage_output(index, bytes))?;
                let Some((tick, frontier)) = binding else { return log.append(None) };
                match minter.mint(tick, &[tick + 1], &frontier)?.0 {
                    Minted::Written => Ok(()),
                    refusal => {
                        Err(ReclockError::Invalid(format!("tick {tick} is {refusal:?}")).into())
                    }
                }
            })?;
            self.unconfirmed = false;
        }
        let mut displaced: [Vec<u8>; OUTPUTS] = Default::default();
        for (index, bytes) in bytes.iter().enumerate() {
            let (Some(output), written) = (&mut self.outputs[index], &mut self.written[index])
            else {
                continue;
            };
            if bytes.is_empty() && !(create && written.len == 0) {
                continue;
            }
            // A commit takes long enough for the file to be truncated meanwhile.
            if output.sink.continues(written, 0)? {
                output.sink.write_at(written.len, bytes)?;
                written.advance(bytes);
            } else {
                displaced[index].clone_from(bytes);
            }
        }
        self.unconfirmed |= any;
        [self.buffer, _] = bytes;
        self.buffer.clear();
        if displaced.iter().all(Vec::is_empty) { Ok(()) } else { self.commit(displaced, None) }
    }

    /// Records that all output is written, so that a restart writes none of it again.
    fn confirm(&mut self) -> Result<(), JobError> {
        if std::mem::take(&mut self.unconfirmed) {
            self.sync()?;
            self.with_minter(|minter| minter.handle_mut().journal_mut().append(None))?;
        }
        Ok(())
    }

    /// Writes a commit that needs no earlier one, and trims what has become garbage.
    fn compact(&mut self) -> Result<(), JobError> {
        if self.minter.is_none() || !self.active {
            return Ok(());
        }
        self.sync()?;
        let mut compacted = false;
        self.with_minter(|minter| {
            let last = minter.remap().upper().first().map_or(0, |next| next.saturating_sub(1));
            minter.handle_mut().journal_mut().whole = true;
            minter.handle_mut().compact(&[last])?;
            compacted = !std::mem::take(&mut minter.handle_mut().journal_mut().whole);
            Ok(())
        })?;
        self.unconfirmed &= !compacted;
        Ok(())
    }

    fn sync(&mut self) -> Result<(), JobError> {
        self.outputs.iter_mut().flatten().try_for_each(|output| output.sink.sync())
    }

    /// Runs `append`, if there is a state, with the log knowing what has been written.
    fn with_minter(
        &mut self,
        append: impl FnOnce(&mut Minter) -> Result<(), JobError>,
    ) -> Result<(), JobError> {
        let Some(minter) = &mut self.minter else { return Ok(()) };
        minter.handle_mut().journal_mut().ledger.written = self.written.clone();
        append(minter)
            .map_err(|error| minter.handle_mut().journal_mut().failure.take().unwrap_or(error))
    }
}

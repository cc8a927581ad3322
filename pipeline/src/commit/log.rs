//! A job's journal, and the view of it through which the remap is minted.
//!
//! Whatever a tick has staged goes into the same append as the remap's entry, so minting a tick's
//! binding *is* its commit.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_bytes::ByteBuf;
use tidemill_core::journal::{AppendError, Appended, Journal, JournalError, MemoryJournal, Page};

use super::record::{COUNT_MAX, Commit, IMPLAUSIBLE, OUTPUTS, Record};
use super::{Standing, State};
use crate::JobError;
use crate::sink::Written;
use crate::time::EventTime;
use crate::window::{self, Piece};

const OUTPUT_RECORD_BYTES_MAX: usize = 4 << 20;

/// What the journal's entries add up to.
#[derive(Default)]
pub(super) struct Ledger {
    pub(super) meaning: Option<String>,
    pub(super) partitions: BTreeMap<u64, Vec<u8>>,
    pub(super) standing: Standing,
    pub(super) written: [Written; OUTPUTS],
    /// For each shard with state, the first entry that holds some.
    pub(super) oldest_piece: BTreeMap<u8, u64>,
    /// Where the append of the last commit that needs no earlier one starts.
    pub(super) last_whole: u64,
    pub(super) end: u64,
}

impl Ledger {
    pub(super) fn note_piece(
        &mut self,
        number: u64,
        replaces: &[u8],
        entries: &[u8],
    ) -> Result<(), String> {
        let mut touched = [false; window::SHARDS];
        for entry in window::entries(entries) {
            let entry = entry.map_err(|why| format!("its groups do not decode: {why:?}"))?;
            if entry.end != EventTime::MAX && entry.end.unsigned_abs() >= COUNT_MAX {
                return Err(IMPLAUSIBLE.to_owned());
            }
            touched[usize::from(entry.shard)] = true;
        }
        for shard in replaces {
            self.oldest_piece.remove(shard);
        }
        for shard in (0..=u8::MAX).filter(|&shard| touched[usize::from(shard)]) {
            self.oldest_piece.entry(shard).or_insert(number);
        }
        Ok(())
    }

    pub(super) fn change_partitions(
        &mut self,
        changes: impl IntoIterator<Item = (u64, Option<Vec<u8>>)>,
    ) {
        for (partition, state) in changes {
            match state {
                Some(state) => self.partitions.insert(partition, state),
                None => self.partitions.remove(&partition),
            };
        }
    }

    fn state_start(&self) -> Option<u64> {
        let open = self.standing.closed != i64::MAX;
        self.oldest_piece.values().copied().min().filter(|_| open)
    }
}

pub(super) struct Log {
    state: State,
    pub(super) ledger: Ledger,
    /// The remap's entries, as the view shows them.
    bindings: MemoryJournal,
    staged: Vec<Vec<u8>>,
    staged_partitions: Vec<(u64, Option<ByteBuf>)>,
    /// Whether the next entry of the remap is all of it.
    pub(super) whole: bool,
    /// What was appended since the last whole commit.
    pub(super) bytes_since_whole: usize,
    /// Why the view last refused an append.
    pub(super) failure: Option<JobError>,
}

impl Log {
    pub(super) fn new(
        state: State,
        mut ledger: Ledger,
        bindings: MemoryJournal,
        meaning: String,
    ) -> Log {
        let whole = ledger.meaning.is_none();
        ledger.meaning.get_or_insert(meaning);
        let (staged, staged_partitions, failure) = Default::default();
        Log {
            state,
            whole,
            ledger,
            bindings,
            staged,
            staged_partitions,
            bytes_since_whole: 0,
            failure,
        }
    }

    pub(super) fn stage_piece(
        &mut self,
        Piece { replaces, entries }: &Piece,
    ) -> Result<(), JobError> {
        self.ledger
            .note_piece(self.ledger.end + self.staged.len() as u64, replaces, entries)
            .map_err(JobError::Failed)?;
        self.staged.push(Record::State { replaces, entries }.encode()?);
        Ok(())
    }

    pub(super) fn stage_output(&mut self, index: usize, bytes: &[u8]) -> Result<(), JobError> {
        for part in bytes.chunks(OUTPUT_RECORD_BYTES_MAX) {
            self.staged.push(Record::Output(index as u8, part).encode()?);
        }
        Ok(())
    }

    pub(super) fn stage_partitions(&mut self, changes: Vec<(u64, Option<Vec<u8>>)>) {
        self.staged_partitions =
            changes.iter().map(|(id, state)| (*id, state.clone().map(Into::into))).collect();
        self.ledger.change_partitions(changes);
    }

    /// Commits what is staged. After an error the job must stop: the ledger is ahead of the journal.
    pub(super) fn append(&mut self, binding: Option<&[u8]>) -> Result<(), JobError> {
        let ledger = &mut self.ledger;
        let whole = binding.is_some() && std::mem::take(&mut self.whole);
        let mut partitions = std::mem::take(&mut self.staged_partitions);
        if whole {
            partitions = ledger
                .partitions
                .iter()
                .map(|(&id, state)| (id, Some(state.clone().into())))
                .collect();
            (ledger.last_whole, self.bytes_since_whole) = (ledger.end, 0);
        }
        let number = ledger.end + self.staged.len() as u64;
        let commit = Commit {
            binding: binding.map(|binding| binding.to_vec().into()),
            meaning: ledger.meaning.clone().filter(|_| whole),
            partitions,
            standing: ledger.standing.clone(),
            state: ledger.state_start().unwrap_or(number)..number,
            output: ledger.end..number,
            written: ledger.written.clone(),
        };
        let mut records = std::mem::take(&mut self.staged);
        records.push(Record::Commit(Box::new(commit)).encode()?);
        self.bytes_since_whole += if whole { 0 } else { records.iter().map(Vec::len).sum() };
        self.write(&records)
    }

    /// Leaves the journal as good as new.
    pub(super) fn abandon(&mut self) -> Result<(), JobError> {
        self.write(&[Record::Abandoned.encode()?])?;
        Ok(self.state.journal.trim(self.ledger.end - 1)?)
    }

    /// Appends `records`, unless another has appended since this log did.
    pub(super) fn write(&mut self, records: &[Vec<u8>]) -> Result<(), JobError> {
        let entries: Vec<&[u8]> = records.iter().map(Vec::as_slice).collect();
        if self.state.journal.compare_and_append(self.ledger.end, &entries)? != Appended::Done {
            return Err(JobError::Fenced(self.state.journal.location()));
        }
        self.ledger.end += entries.len() as u64;
        Ok(())
    }
}

impl Journal for Log {
    fn location(&self) -> String {
        self.state.journal.location()
    }

    fn bounds(&mut self) -> Result<Range<u64>, JournalError> {
        self.bindings.bounds()
    }

    fn read(&mut self, from: u64, bytes_max: usize) -> Result<Page, JournalError> {
        self.bindings.read(from, bytes_max)
    }

    /// A minter would try again after a lost race, but a job must stop: so every failure is final.
    fn compare_and_append(
        &mut self,
        expected: u64,
        entries: &[&[u8]],
    ) -> Result<Appended, AppendError> {
        for binding in entries {
            if let Err(failure) = self.append(Some(binding)) {
                let error = JournalError::unavailable(self.location(), &failure);
                self.failure = Some(failure);
                return Err(AppendError::NotWritten(error));
            }
        }
        self.bindings.compare_and_append(expected, entries)
    }

    fn trim(&mut self, below: u64) -> Result<(), JournalError> {
        self.bindings.trim(below)?;
        let needed = self.ledger.state_start().unwrap_or(u64::MAX).min(self.ledger.last_whole);
        self.state.journal.trim(needed)
    }
}

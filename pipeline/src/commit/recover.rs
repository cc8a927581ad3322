//! Reads a job's journal back into the state of its last commit. Writes nothing.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tidemill_core::journal::{Journal, JournalError, MemoryJournal};
use tidemill_reclock::{Remap, RemapHandle};

use super::Standing;
use super::log::Ledger;
use super::record::{Commit, OUTPUTS, Record};
use crate::source::{Position, Saved};
use crate::time::EventTime;
use crate::window::{self, Groups, SHARDS, SawColumn};
use crate::{JobError, Tick};

const PAGE_BYTES: usize = 4 << 20;

/// The open windows of the last commit, for their owners to take.
#[derive(Debug)]
pub struct Restored {
    shards: Vec<Mutex<Vec<u8>>>,
    oldest_piece: BTreeMap<u8, u64>,
    pub(crate) closed: EventTime,
}

impl Restored {
    /// The end of each window and its number of groups, given a column of their kind of saws.
    pub fn count_groups(
        &self,
        saws: impl SawColumn,
    ) -> Result<BTreeMap<EventTime, usize>, JobError> {
        let (mut groups, mut counts) = (Groups::new(saws), BTreeMap::new());
        for shard in &self.shards {
            for entry in window::entries(&shard.lock()).flatten() {
                groups.merge(entry.end, entry.groups)?;
            }
            (0..groups.len())
                .for_each(|slot| *counts.entry(groups.group(slot).0).or_default() += 1);
            groups.clear();
        }
        Ok(counts)
    }

    pub(crate) fn take(&self, shard: u8) -> Vec<u8> {
        std::mem::take(&mut self.shards[usize::from(shard)].lock())
    }

    /// The number of the oldest entry that `shard` keeps from being trimmed.
    pub(crate) fn oldest_piece(&self, shard: u8) -> u64 {
        self.oldest_piece.get(&shard).copied().unwrap_or(u64::MAX)
    }
}

/// The shards that one process owns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    pub(crate) process: usize,
    pub(crate) processes: usize,
}

impl Share {
    pub(crate) const ALL: Share = Share { process: 0, processes: 1 };
}

/// What a journal says of its job.
pub struct Recovered {
    /// Which positions each tick read, as far back as that is kept.
    pub remap: Remap<Position, Tick>,
    /// The open windows.
    pub windows: Restored,
    pub(super) ledger: Ledger,
    /// The remap's entries.
    pub(super) bindings: MemoryJournal,
    /// Output that was committed, and may not have been written.
    pub(super) pending: [Vec<u8>; OUTPUTS],
    /// The numbers of those who have taken it over.
    #[cfg_attr(not(feature = "catalog"), expect(dead_code))]
    pub(super) claims: Vec<u64>,
}

impl Recovered {
    /// Reads all of `journal`, and keeps the windows of `share`.
    pub(super) fn read(journal: &mut dyn Journal, share: Share) -> Result<Recovered, JobError> {
        let location = journal.location();
        let damaged =
            |number, why: &str| JournalError::damaged(&location, format!("entry {number}: {why}"));
        let mut scan = Scan::new(0);
        let mut first = None;
        loop {
            let page = journal.read(scan.ledger.end, PAGE_BYTES)?;
            // The job is running, and has trimmed what this scan had yet to read.
            if first.is_some() && page.first != scan.ledger.end {
                return Recovered::read(journal, share);
            }
            first.get_or_insert(page.first);
            scan.ledger.end = page.end();
            for (number, bytes) in (page.first..).zip(&page.entries) {
                scan.take_in(number, bytes, share).map_err(|why| damaged(number, &why))?;
            }
            if page.entries.is_empty() {
                break;
            }
        }
        let Scan { ledger, mut shards, bindings, pending, needs, settled_end, claims, .. } = scan;
        let complete = needs.is_none_or(|oldest| ledger.meaning.is_some() && Some(oldest) >= first);
        if !complete || settled_end != ledger.end {
            Err(damaged(ledger.end - 1, "it is not the end of a complete commit"))?;
        }
        for entries in &mut shards {
            let mut open = Vec::with_capacity(entries.len());
            let all = window::entries(entries).flatten();
            all.filter(|entry| entry.end > ledger.standing.closed)
                .for_each(|entry| entry.put(&mut open));
            *entries = open;
        }
        let mut journal = MemoryJournal::default();
        let _ = journal
            .compare_and_append(0, &bindings.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
        let mut handle = RemapHandle::new(journal.clone());
        handle.read().map_err(|error| JournalError::damaged(&location, error))?;
        let windows = Restored {
            shards: shards.into_iter().map(Mutex::new).collect(),
            oldest_piece: ledger.oldest_piece.clone(),
            closed: ledger.standing.closed,
        };
        Ok(Recovered {
            remap: handle.remap().clone(),
            windows,
            ledger,
            bindings: journal,
            pending,
            claims,
        })
    }

    /// What the job computes, unless nothing was ever committed.
    pub fn meaning(&self) -> Option<&str> {
        self.ledger.meaning.as_deref()
    }

    /// Where the job stood.
    pub fn standing(&self) -> &Standing {
        &self.ledger.standing
    }

    /// The source's partitions, unless nothing was ever committed.
    pub fn partitions(&self) -> Option<Vec<Saved>> {
        // The binding that closes the log has no positions, and those before it have them all.
        let frontier = self.remap.bindings().iter().rev().map(|b| &b.1).find(|f| !f.is_empty());
        let offsets: BTreeMap<u64, u64> = frontier
            .into_iter()
            .flatten()
            .filter_map(|at| Some((*at.partition()?, *at.offset())))
            .collect();
        let saved = |(&partition, state): (&u64, &Vec<u8>)| Saved {
            partition,
            offset: offsets.get(&partition).copied().unwrap_or(0),
            state: state.clone(),
        };
        self.meaning().map(|_| self.ledger.partitions.iter().map(saved).collect())
    }
}

#[derive(Default)]
struct Scan {
    ledger: Ledger,
    shards: Vec<Vec<u8>>,
    bindings: Vec<Vec<u8>>,
    /// The output of the append being read, and of the last complete one.
    output: [Vec<u8>; OUTPUTS],
    pending: [Vec<u8>; OUTPUTS],
    /// The oldest entry that the last commit names.
    needs: Option<u64>,
    /// Where the last whole append ends.
    settled_end: u64,
    claims: Vec<u64>,
}

impl Scan {
    fn new(end: u64) -> Scan {
        let mut scan = Scan { shards: vec![Vec::new(); SHARDS], ..Scan::default() };
        scan.ledger.end = end;
        scan
    }

    fn take_in(&mut self, number: u64, bytes: &[u8], share: Share) -> Result<(), String> {
        match Record::decode(bytes)? {
            Record::State { replaces, entries } => {
                self.ledger.note_piece(number, replaces, entries)?;
                replaces.iter().for_each(|&shard| self.shards[usize::from(shard)].clear());
                let is_own = |shard| window::owner(shard, share.processes) == share.process;
                for entry in window::entries(entries).flatten().filter(|it| is_own(it.shard)) {
                    entry.put(&mut self.shards[usize::from(entry.shard)]);
                }
            }
            Record::Output(index, bytes) => {
                self.output
                    .get_mut(usize::from(index))
                    .ok_or("there is no such output")?
                    .extend(bytes);
            }
            Record::Claimed(claim) => {
                self.claims.push(claim);
                self.settled_end = number + 1;
            }
            Record::Abandoned => {
                *self = Scan { settled_end: number + 1, ..Scan::new(self.ledger.end) }
            }
            Record::Commit(commit) => {
                let Commit { binding, meaning, partitions, standing, state, output, written } =
                    *commit;
                if meaning.is_some() {
                    self.bindings.clear();
                    self.ledger.partitions.clear();
                    (self.ledger.meaning, self.ledger.last_whole) = (meaning, output.start);
                }
                self.bindings.extend(binding.map(|binding| binding.into_vec()));
                self.ledger.change_partitions(
                    partitions.into_iter().map(|(id, state)| (id, state.map(|s| s.into_vec()))),
                );
                (self.ledger.standing, self.ledger.written) = (standing, written);
                self.settled_end = number + 1;
                self.pending = std::mem::take(&mut self.output);
                self.needs = Some(state.start.min(output.start));
            }
        }
        Ok(())
    }
}

//! A journal that does everything that its contract allows.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use tidemill_core::journal::{AppendError, Appended, Journal, JournalError, Page};

#[derive(Clone)]
pub(super) struct Disk(pub(super) Arc<Mutex<State>>);

pub(super) struct State {
    pub(super) fault_rate: u32,
    pub(super) reads: u64,
    random: Rng,
    first: u64,
    entries: VecDeque<Vec<u8>>,
    /// Entries from here on can be read, and are lost if the power fails.
    unsynced_from: u64,
    /// An append that was given up on, and may yet land.
    delayed: Option<(u64, Vec<Vec<u8>>)>,
}

impl Disk {
    pub(super) fn new(random: Rng) -> Disk {
        let (fault_rate, reads, first, entries, unsynced_from, delayed) = Default::default();
        let state = State { fault_rate, reads, random, first, entries, unsynced_from, delayed };
        Disk(Arc::new(Mutex::new(state)))
    }

    pub(super) fn lose_power(&self) {
        let state = &mut *self.0.lock();
        state.entries.truncate((state.unsynced_from - state.first) as usize);
        state.delayed = None;
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.lock().entries.iter().map(Vec::len).sum()
    }
}

impl State {
    fn end(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    fn fault(&mut self) -> Result<(), JournalError> {
        let end = self.end();
        let landed = self.delayed.take_if(|_| self.random.bool()).filter(|(at, _)| *at == end);
        self.entries.extend(landed.into_iter().flat_map(|(_, entries)| entries));
        match self.random.u32(..1000) < self.fault_rate {
            true => Err(JournalError::unavailable("the disk", "a fault")),
            false => Ok(()),
        }
    }
}

impl Journal for Disk {
    fn location(&self) -> String {
        "the disk".to_owned()
    }

    fn bounds(&mut self) -> Result<Range<u64>, JournalError> {
        let mut state = self.0.lock();
        state.fault().map(|()| state.first..state.end())
    }

    fn read(&mut self, from: u64, _: usize) -> Result<Page, JournalError> {
        let mut state = self.0.lock();
        state.fault()?;
        state.reads += 1;
        let first = from.clamp(state.first, state.end());
        let entries = state.entries.get((first - state.first) as usize).cloned();
        Ok(Page { first, entries: Vec::from_iter(entries) })
    }

    fn compare_and_append(&mut self, at: u64, entries: &[&[u8]]) -> Result<Appended, AppendError> {
        let (mut state, entries) = (self.0.lock(), entries.iter().map(|entry| entry.to_vec()));
        state.fault().map_err(AppendError::NotWritten)?;
        if let Err(error) = state.fault() {
            state.delayed = Some((at, entries.collect()));
            return Err(AppendError::Unknown(error));
        } else if at != state.end() {
            return Ok(Appended::Lost { end: state.end() });
        }
        state.entries.extend(entries);
        state.fault().map_err(AppendError::Unknown)?;
        state.unsynced_from = state.end();
        state.fault().map_err(AppendError::Unknown).map(|()| Appended::Done)
    }

    fn trim(&mut self, below: u64) -> Result<(), JournalError> {
        let state = &mut *self.0.lock();
        state.fault()?;
        let first = below.clamp(state.first, state.end());
        state.entries.drain(..(first - std::mem::replace(&mut state.first, first)) as usize);
        state.fault()
    }
}

//! A journal that lasts as long as the process.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::{AppendError, Appended, Journal, JournalError, Page};
use crate::lock;

/// A [`Journal`] in memory. Clones are handles on the same log.
#[derive(Clone, Debug, Default)]
pub struct MemoryJournal(Arc<Mutex<Log>>);

#[derive(Debug, Default)]
struct Log {
    first: u64,
    entries: VecDeque<Vec<u8>>,
}

impl Log {
    fn end(&self) -> u64 {
        self.first + self.entries.len() as u64
    }
}

impl Journal for MemoryJournal {
    fn location(&self) -> String {
        "the journal in memory".to_owned()
    }

    fn bounds(&mut self) -> Result<Range<u64>, JournalError> {
        let log = lock(&self.0);
        Ok(log.first..log.end())
    }

    fn read(&mut self, from: u64, bytes_max: usize) -> Result<Page, JournalError> {
        let log = lock(&self.0);
        let mut page = Page { first: from.clamp(log.first, log.end()), entries: Vec::new() };
        let mut bytes = 0;
        for entry in log.entries.range((page.first - log.first) as usize..) {
            page.entries.push(entry.clone());
            bytes += entry.len();
            if bytes >= bytes_max {
                break;
            }
        }
        Ok(page)
    }

    fn compare_and_append(
        &mut self,
        expected: u64,
        entries: &[&[u8]],
    ) -> Result<Appended, AppendError> {
        let mut log = lock(&self.0);
        if log.end() != expected {
            return Ok(Appended::Lost { end: log.end() });
        }
        log.entries.extend(entries.iter().map(|entry| entry.to_vec()));
        Ok(Appended::Done)
    }

    fn trim(&mut self, below: u64) -> Result<(), JournalError> {
        let mut log = lock(&self.0);
        let dropped = below.clamp(log.first, log.end()) - log.first;
        log.entries.drain(..dropped as usize);
        log.first += dropped;
        Ok(())
    }
}

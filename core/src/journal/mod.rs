//! The one durable primitive: a log of byte entries with compare-and-append, read and trim.
//!
//! Entries are numbered from 0 without gaps, and never change. Every implementation passes
//! [`laws::check_journal`](crate::laws::check_journal).

mod memory;

use std::fmt;
use std::ops::Range;

pub use memory::MemoryJournal;

/// A handle on one named log. Several handles, in several processes, may share the log.
pub trait Journal: Send {
    /// Where the log is kept, for messages. It never includes a secret.
    fn location(&self) -> String;

    /// The numbers of the entries that are held. `end` is the number that the next one gets.
    fn bounds(&mut self) -> Result<Range<u64>, JournalError>;

    /// Reads from entry `from`, or from the oldest held if that is later, and stops after the
    /// entry that reaches `bytes_max`. The page is empty only at the end of the log.
    fn read(&mut self, from: u64, bytes_max: usize) -> Result<Page, JournalError>;

    /// Appends all of `entries` or none, if the next entry's number is `expected`. Returns once
    /// they are synced.
    fn compare_and_append(
        &mut self,
        expected: u64,
        entries: &[&[u8]],
    ) -> Result<Appended, AppendError>;

    /// Drops the entries numbered below `below`. The numbering goes on as before.
    fn trim(&mut self, below: u64) -> Result<(), JournalError>;
}

impl<J: Journal + ?Sized> Journal for Box<J> {
    fn location(&self) -> String {
        (**self).location()
    }

    fn bounds(&mut self) -> Result<Range<u64>, JournalError> {
        (**self).bounds()
    }

    fn read(&mut self, from: u64, bytes_max: usize) -> Result<Page, JournalError> {
        (**self).read(from, bytes_max)
    }

    fn compare_and_append(
        &mut self,
        expected: u64,
        entries: &[&[u8]],
    ) -> Result<Appended, AppendError> {
        (**self).compare_and_append(expected, entries)
    }

    fn trim(&mut self, below: u64) -> Result<(), JournalError> {
        (**self).trim(below)
    }
}

/// Consecutive entries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Page {
    /// The number of the first.
    pub first: u64,
    /// Their bytes.
    pub entries: Vec<Vec<u8>>,
}

impl Page {
    /// The number to read from next.
    pub fn end(&self) -> u64 {
        self.first + self.entries.len() as u64
    }
}

/// How an append ended. Losing a race is not an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Appended {
    /// The entries are synced.
    Done,
    /// Nothing was written, because the log does not end where the caller expected.
    Lost {
        /// The number that the next entry gets.
        end: u64,
    },
}

/// A failure of the store behind a journal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JournalError {
    /// As [`Journal::location`].
    pub location: String,
    /// True if what is stored is not what was written, so that trying again cannot help.
    pub damaged: bool,
    /// What went wrong.
    pub cause: String,
}

impl JournalError {
    /// The store could not be reached or written.
    pub fn unavailable(location: impl fmt::Display, cause: impl fmt::Display) -> Self {
        JournalError { location: location.to_string(), damaged: false, cause: cause.to_string() }
    }

    /// The store holds something other than what was written.
    pub fn damaged(location: impl fmt::Display, cause: impl fmt::Display) -> Self {
        JournalError { damaged: true, ..JournalError::unavailable(location, cause) }
    }
}

impl fmt::Display for JournalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.damaged { " is damaged" } else { "" };
        write!(f, "{}{verdict}: {}", self.location, self.cause)
    }
}

impl std::error::Error for JournalError {}

/// An append that failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AppendError {
    /// It did not happen, and never will.
    NotWritten(JournalError),
    /// It may have happened: read the log to find out.
    Unknown(JournalError),
}

impl From<AppendError> for JournalError {
    fn from(error: AppendError) -> Self {
        let (AppendError::NotWritten(cause) | AppendError::Unknown(cause)) = error;
        cause
    }
}

impl fmt::Display for AppendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            AppendError::NotWritten(cause) => write!(f, "{cause} (nothing was appended)"),
            AppendError::Unknown(cause) => write!(f, "{cause} (the append may have happened)"),
        }
    }
}

impl std::error::Error for AppendError {}

//! Where a job commits.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use tidemill_core::Journal;
use tidemill_store::SqliteJournal;

use super::Recovered;
use crate::JobError;

const JOURNAL_FILE: &str = "journal.sqlite";
const JOURNAL_NAME: &str = "job";

/// A journal that one job owns.
pub struct State {
    pub(super) journal: Box<dyn Journal>,
    /// Held until the job ends, however it ends.
    pub(super) _lock: Option<File>,
}

impl State {
    /// The state in `folder`, which is made on first use, for its owner's eyes only.
    pub fn open(folder: impl AsRef<Path>) -> Result<State, JobError> {
        let folder = folder.as_ref();
        let prepare = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            File::open(folder.join(".."))?.sync_all()?;
            File::options().append(true).create(true).open(folder.join("lock"))
        };
        let lock = prepare().map_err(JobError::io(folder.display()))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => JobError::StateInUse(folder.display().to_string()),
            TryLockError::Error(cause) => JobError::io(folder.display())(cause),
        })?;
        let journal = SqliteJournal::open(folder.join(JOURNAL_FILE), JOURNAL_NAME)?;
        Ok(State { journal: Box::new(journal), _lock: Some(lock) })
    }

    /// A state in any journal. Of two jobs that run on it at once, one loses a commit and stops.
    pub fn new(journal: impl Journal + 'static) -> State {
        State { journal: Box::new(journal), _lock: None }
    }

    /// Reads the last commit.
    pub fn recover(&mut self) -> Result<Recovered, JobError> {
        Recovered::read(&mut self.journal)
    }

    pub(crate) fn location(&self) -> String {
        self.journal.location()
    }
}

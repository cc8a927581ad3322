//! Where a job commits, and the right to do so.

use std::fmt;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tidemill_core::journal::{Appended, Journal, JournalError};
use tidemill_store::SqliteJournal;
#[cfg(feature = "postgres")]
use tidemill_store::{PostgresConfig, PostgresJournal, PostgresLease};

use super::record::Record;
use super::{Recovered, Share};
use crate::JobError;
use crate::job::Control;

const JOURNAL_FILE: &str = "journal.sqlite";
const TOPIC_FILE: &str = "topic.sqlite";
const LOCK_FILE: &str = "lock";
const JOURNAL_NAME: &str = "job";
const IDENTITY_BYTES_MAX: usize = 200;
const STANDBY_INTERVAL: Duration = Duration::from_millis(100);

/// Where a state is kept. It prints without any password.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Location {
    /// In a folder, which is made on first use, for its owner's eyes only.
    Folder(PathBuf),
    /// In PostgreSQL.
    #[cfg(feature = "postgres")]
    Postgres(Box<PostgresConfig>),
}

impl Location {
    /// A `postgres://` URL, or else a folder.
    pub fn parse(text: impl AsRef<Path>) -> Result<Location, JobError> {
        let path = text.as_ref();
        match &*path.to_string_lossy() {
            #[cfg(feature = "postgres")]
            url if url.starts_with("postgres://") || url.starts_with("postgresql://") => {
                Ok(Location::Postgres(Box::new(url.parse()?)))
            }
            // Taken for a folder, it would put its password on the disk and in messages.
            url if url.contains(":/") || url.contains("password=") => Err(JobError::Failed(
                "a state is a folder, or a URL that starts with postgres://".to_owned(),
            )),
            _ => Ok(Location::Folder(path.to_owned())),
        }
    }

    /// The folder, if it is one.
    pub fn folder(&self) -> Option<&Path> {
        match self {
            Location::Folder(folder) => Some(folder),
            #[cfg(feature = "postgres")]
            Location::Postgres(_) => None,
        }
    }

    /// The files that a state there consists of.
    pub fn files(&self) -> Vec<PathBuf> {
        let names =
            [JOURNAL_FILE, "journal.sqlite-journal", TOPIC_FILE, "topic.sqlite-journal", LOCK_FILE];
        self.folder().into_iter().flat_map(|folder| names.map(|name| folder.join(name))).collect()
    }

    /// Reads the last commit without owning the state, so its job may be running. Creates nothing.
    pub fn inspect(&self) -> Result<Recovered, JobError> {
        Recovered::read(&mut self.existing_journal()?, Share::ALL)
    }

    /// The windows of `share`, if this is the state that process 0 has put `claim` in.
    #[cfg(feature = "catalog")]
    pub(crate) fn join(&self, share: Share, claim: u64) -> Result<super::Restored, JobError> {
        let other = |why| {
            JobError::Failed(format!(
                "all processes must see one state, and {self} is not that of process 0{why}"
            ))
        };
        let mut journal = self.existing_journal().map_err(|why| other(format!(": {why}")))?;
        let recovered = Recovered::read(&mut journal, share)?;
        recovered
            .claims
            .contains(&claim)
            .then_some(recovered.windows)
            .ok_or_else(|| other(String::new()))
    }

    /// Whether the last commit can be read, and has closed every window.
    #[cfg(feature = "catalog")]
    pub(crate) fn has_finished(&self) -> bool {
        let last = || {
            let mut journal = self.existing_journal().ok()?;
            journal.bounds().ok()?.rev().find_map(|number| {
                let entry =
                    journal.read(number, 0).ok().and_then(|page| page.entries.into_iter().next());
                match entry.as_deref().map(Record::decode) {
                    Some(Ok(Record::Claimed(_))) => None,
                    Some(Ok(Record::Commit(commit))) => Some(commit.standing.closed == i64::MAX),
                    _ => Some(false),
                }
            })
        };
        last() == Some(true)
    }

    fn existing_journal(&self) -> Result<Box<dyn Journal>, JobError> {
        if let Some(file) = self.folder().map(|folder| folder.join(JOURNAL_FILE)) {
            fs::metadata(&file).map_err(JobError::io(file.display()))?;
        }
        self.journal()
    }

    /// What tells this state from all others, on any machine.
    pub fn identity(&self) -> String {
        let place = match self.folder() {
            Some(folder) => {
                let path = folder.canonicalize().unwrap_or(folder.to_owned());
                format!("{}:{}", gethostname::gethostname().display(), path.display())
            }
            None => self.to_string(),
        };
        let tail =
            &place[place.ceil_char_boundary(place.len().saturating_sub(IDENTITY_BYTES_MAX))..];
        if tail == place {
            place
        } else {
            format!("{:.8}…{tail}", blake3::hash(place.as_bytes()).to_hex())
        }
    }

    /// Where the job's topic is kept. Its file is its own, so that neither waits for the other's lock.
    pub fn topic_journal(&self) -> Result<Box<dyn Journal>, JournalError> {
        Ok(match self {
            Location::Folder(folder) => {
                Box::new(SqliteJournal::open(folder.join(TOPIC_FILE), "topic")?)
            }
            #[cfg(feature = "postgres")]
            Location::Postgres(config) => Box::new(PostgresJournal::open(
                &config.with_journal(&format!("{}/topic", config.journal())),
            )?),
        })
    }

    fn journal(&self) -> Result<Box<dyn Journal>, JobError> {
        Ok(match self {
            Location::Folder(folder) => {
                Box::new(SqliteJournal::open(folder.join(JOURNAL_FILE), JOURNAL_NAME)?)
            }
            #[cfg(feature = "postgres")]
            Location::Postgres(config) => Box::new(PostgresJournal::open(config)?),
        })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Location::Folder(folder) => folder.display().fmt(f),
            #[cfg(feature = "postgres")]
            Location::Postgres(config) => config.fmt(f),
        }
    }
}

/// A way to keep other instances out. Each ends with its process, so none is ever stale.
enum Lock {
    File(File, PathBuf),
    #[cfg(feature = "postgres")]
    Lease(Box<PostgresLease>),
}

impl Lock {
    fn on(location: &Location) -> Result<Lock, JobError> {
        let prepare = |folder: &Path| {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            File::open(folder.join(".."))?.sync_all()?;
            File::options().append(true).create(true).open(folder.join(LOCK_FILE))
        };
        Ok(match location {
            Location::Folder(folder) => {
                Lock::File(prepare(folder).map_err(JobError::io(location))?, folder.clone())
            }
            #[cfg(feature = "postgres")]
            Location::Postgres(config) => Lock::Lease(Box::new(PostgresLease::new(config))),
        })
    }

    fn try_take(&mut self) -> Result<bool, JobError> {
        match self {
            Lock::File(file, folder) => match file.try_lock() {
                Err(TryLockError::Error(cause)) => Err(JobError::io(folder.display())(cause)),
                taken => Ok(taken.is_ok()),
            },
            #[cfg(feature = "postgres")]
            Lock::Lease(lease) => Ok(lease.try_take()?),
        }
    }
}

/// A journal that one job owns.
pub struct State {
    pub(super) journal: Box<dyn Journal>,
    lock: Option<Lock>,
    /// What keeps the lock, once the job runs.
    keeper: Option<Box<dyn Send>>,
}

impl State {
    /// Takes the state at `location`, unless it is in use.
    pub fn open(location: &Location) -> Result<State, JobError> {
        let mut lock = Lock::on(location)?;
        if !lock.try_take()? {
            return Err(JobError::StateInUse(location.to_string()));
        }
        Ok(State { journal: location.journal()?, lock: Some(lock), keeper: None })
    }

    /// Waits until the state's owner dies or, on PostgreSQL, falls silent, and takes it. `None`
    /// if `control` stops the job first. A server that goes away is waited for too.
    pub fn stand_by(location: &Location, control: &Control) -> Result<Option<State>, JobError> {
        let mut lock = Lock::on(location)?;
        let mut taken = lock.try_take()?;
        while !taken {
            std::thread::sleep(STANDBY_INTERVAL);
            if control.is_ending() {
                return Ok(None);
            }
            taken = lock.try_take().unwrap_or(false);
        }
        Ok(Some(State { journal: location.journal()?, lock: Some(lock), keeper: None }))
    }

    /// A state in any journal. Of two jobs that run on it at once, one loses a commit and stops.
    pub fn new(journal: impl Journal + 'static) -> State {
        State { journal: Box::new(journal), lock: None, keeper: None }
    }

    /// Reads the last commit, after leaving any `claim` for the job's other processes. From now on,
    /// losing the lock fails the job.
    #[cfg_attr(not(feature = "postgres"), expect(unused_variables, unused_mut))]
    pub(crate) fn recover(
        &mut self,
        share: Share,
        mut claim: Option<u64>,
        control: &Control,
    ) -> Result<Recovered, JobError> {
        self.keeper = match self.lock.take() {
            #[cfg(feature = "postgres")]
            Some(Lock::Lease(lease)) => {
                let (control, location) = (control.clone(), self.location());
                let keeper = lease.keep(move || control.fail(JobError::Fenced(location)));
                // The last owner may be only frozen.
                claim.get_or_insert(0);
                Some(Box::new(keeper.map_err(JobError::io(self.location()))?))
            }
            lock => Some(Box::new(lock)),
        };
        claim.map_or(Ok(()), |claim| self.fence(claim))?;
        Recovered::read(&mut self.journal, share)
    }

    /// Once this has appended, any earlier owner's next commit loses.
    fn fence(&mut self, claim: u64) -> Result<(), JobError> {
        let (claim, mut end) = (Record::Claimed(claim).encode()?, self.journal.bounds()?.end);
        while let Appended::Lost { end: later } = self.journal.compare_and_append(end, &[&claim])? {
            end = later;
        }
        Ok(())
    }

    pub(crate) fn location(&self) -> String {
        self.journal.location()
    }
}

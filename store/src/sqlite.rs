//! Journals in an embedded SQLite file.
//!
//! The file uses a rollback journal, not a write-ahead log: SQLite reads a damaged log as a shorter
//! one, which would take back synced entries in silence.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, TransactionBehavior};
use tidemill_core::journal::{AppendError, Appended, Journal, JournalError, Page};

use crate::seal::{Damage, PageBuilder, bounds_checksum, checked_bounds, seal};

/// "Tide", in the file's header.
const APPLICATION_ID: i64 = 0x5469_6465;
const FORMAT_VERSION: i64 = 1;
const PAGE_BYTES: i64 = 16 << 10;
/// Free space beyond what is in use that a file may keep, for a busy journal to use again.
const SPARE_BYTES_MAX: i64 = 256 << 20;
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

const SCHEMA: &str = "
    CREATE TABLE journals (
        name TEXT PRIMARY KEY, first INTEGER NOT NULL, next INTEGER NOT NULL,
        checksum INTEGER NOT NULL
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE entries (
        name TEXT NOT NULL, number INTEGER NOT NULL, checksum INTEGER NOT NULL, bytes BLOB NOT NULL,
        PRIMARY KEY (name, number)
    ) STRICT;";

/// A [`Journal`] in an SQLite file, which any number of journals and processes may share.
#[derive(Debug)]
pub struct SqliteJournal {
    connection: Connection,
    path: PathBuf,
    name: String,
}

impl SqliteJournal {
    /// Opens the journal called `name` in the file at `path`, making both on first use.
    ///
    /// A file appears only once it is complete, so an empty one is reported as damaged.
    pub fn open(path: impl AsRef<Path>, name: &str) -> Result<SqliteJournal, JournalError> {
        let path = path.as_ref();
        let connection = connect(path).map_err(|failure| failure.at(path))?;
        Ok(SqliteJournal { connection, path: path.to_owned(), name: name.to_owned() })
    }

    /// Runs `work` on the journal's bounds in one transaction.
    fn transact<R>(
        &mut self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Connection, &str, Range<u64>) -> Result<R, Failure>,
    ) -> Result<R, AppendError> {
        let (path, name) = (&self.path, &self.name);
        let undone = |failure: Failure| AppendError::NotWritten(failure.at(path));
        let transaction =
            self.connection.transaction_with_behavior(behavior).map_err(|e| undone(e.into()))?;
        let bounds = read_bounds(&transaction, name).map_err(undone)?;
        let result = work(&transaction, name, bounds).map_err(undone)?;
        transaction.commit().map_err(|e| AppendError::Unknown(Failure::from(e).at(path)))?;
        Ok(result)
    }
}

impl Journal for SqliteJournal {
    fn location(&self) -> String {
        self.path.display().to_string()
    }

    fn bounds(&mut self) -> Result<Range<u64>, JournalError> {
        Ok(self.transact(TransactionBehavior::Deferred, |_, _, bounds| Ok(bounds))?)
    }

    fn read(&mut self, from: u64, bytes_max: usize) -> Result<Page, JournalError> {
        Ok(self.transact(TransactionBehavior::Deferred, |connection, name, bounds| {
            let mut select = connection.prepare_cached(
                "SELECT bytes, checksum FROM entries WHERE name = ? AND number = ?",
            )?;
            let mut page = PageBuilder::new(name, bounds, from, bytes_max);
            while let Some(number) = page.wanted() {
                page.add(
                    select.query_row((name, number as i64), |row| row.try_into()).optional()?,
                )?;
            }
            Ok(page.finish())
        })?)
    }

    fn compare_and_append(
        &mut self,
        expected: u64,
        entries: &[&[u8]],
    ) -> Result<Appended, AppendError> {
        self.transact(TransactionBehavior::Immediate, |connection, name, bounds| {
            if bounds.end != expected {
                return Ok(Appended::Lost { end: bounds.end });
            }
            let mut insert =
                connection.prepare_cached("INSERT INTO entries VALUES (?, ?, ?, ?)")?;
            for ((number, &bytes), checksum) in
                (expected..).zip(entries).zip(seal(name, expected, entries))
            {
                insert.execute((name, number as i64, checksum, bytes))?;
            }
            write_bounds(connection, name, bounds.start..expected + entries.len() as u64)?;
            Ok(Appended::Done)
        })
    }

    fn trim(&mut self, below: u64) -> Result<(), JournalError> {
        Ok(self.transact(TransactionBehavior::Immediate, |connection, name, bounds| {
            let first = below.min(bounds.end);
            if first > bounds.start {
                let delete = "DELETE FROM entries WHERE name = ? AND number < ?";
                connection.prepare_cached(delete)?.execute((name, first as i64))?;
                write_bounds(connection, name, first..bounds.end)?;
                shrink(connection)?;
            }
            Ok(())
        })?)
    }
}

/// Gives free pages back to the system once they are most of the file. Doing that at every trim
/// would take twice as long as writing them.
fn shrink(connection: &Connection) -> rusqlite::Result<()> {
    let pages = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
    let free = pages("freelist_count")?;
    let used = pages("page_count")? - free;
    if free > (32 * used).min(used + SPARE_BYTES_MAX / PAGE_BYTES) {
        connection.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
    }
    Ok(())
}

fn read_bounds(connection: &Connection, name: &str) -> Result<Range<u64>, Failure> {
    let mut select =
        connection.prepare_cached("SELECT first, next, checksum FROM journals WHERE name = ?")?;
    let row: Option<(i64, i64, i64)> = select.query_row([name], |row| row.try_into()).optional()?;
    Ok(row.map_or(Ok(0..0), |row| checked_bounds(name, row.into()))?)
}

fn write_bounds(connection: &Connection, name: &str, bounds: Range<u64>) -> Result<(), Failure> {
    let row = (name, bounds.start as i64, bounds.end as i64, bounds_checksum(name, &bounds));
    connection.prepare_cached("REPLACE INTO journals VALUES (?, ?, ?, ?)")?.execute(row)?;
    Ok(())
}

fn connect(path: &Path) -> Result<Connection, Failure> {
    // An absolute path cannot be taken for a URI or for SQLite's name for memory.
    let path = &std::path::absolute(path)?;
    if !path.try_exists()? {
        create(path)?;
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
    if pragma("application_id")? != APPLICATION_ID {
        return Err(Damage("it is empty, or not a file of journals".to_owned()).into());
    }
    let version = pragma("user_version")?;
    if version != FORMAT_VERSION {
        let cause = format!("it has format {version}, and this version reads {FORMAT_VERSION}");
        return Err(io::Error::other(cause).into());
    }
    connection.execute_batch(
        "PRAGMA journal_mode = PERSIST; PRAGMA journal_size_limit = 4194304;
         PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = OFF;",
    )?;
    check_catalog(&connection)?;
    Ok(connection)
}

/// Finds the damage that would make a journal look as if it had never been written.
fn check_catalog(connection: &Connection) -> Result<(), Failure> {
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        return Err(Damage(verdict.replace('\n', " ")).into());
    }
    let mut select = connection.prepare("SELECT name, first, next, checksum FROM journals")?;
    for row in select.query_map([], |row| <(String, i64, i64, i64)>::try_from(row))? {
        let (name, first, end, checksum) = row?;
        checked_bounds(&name, [first, end, checksum])?;
    }
    Ok(())
}

/// Builds the file under another name, so that no crash leaves an empty one at `path`.
fn create(path: &Path) -> Result<(), Failure> {
    let folder = path.parent().unwrap_or(path);
    let draft = tempfile::Builder::new().prefix(".new-").tempfile_in(folder)?;
    Connection::open(draft.path())?.execute_batch(&format!(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
         PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL;
         PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};
         {SCHEMA}"
    ))?;
    draft.as_file().sync_all()?;
    // Closing any descriptor of a file drops the locks that SQLite holds on it in this process.
    match draft.into_temp_path().persist_noclobber(path) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error)?,
        _ => Ok(File::open(folder)?.sync_all()?),
    }
}

/// A [`JournalError`] that has yet to learn its location.
enum Failure {
    Damaged(String),
    Unavailable(String),
}

impl Failure {
    fn at(self, path: &Path) -> JournalError {
        match self {
            Failure::Damaged(cause) => JournalError::damaged(path.display(), cause),
            Failure::Unavailable(cause) => JournalError::unavailable(path.display(), cause),
        }
    }
}

impl From<Damage> for Failure {
    fn from(Damage(cause): Damage) -> Self {
        Failure::Damaged(cause)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Failure::Unavailable(error.to_string())
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            // Our statements and types are fixed, so only a changed file can fail to fit them.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown)
            | None => Failure::Damaged(error.to_string()),
            Some(_) => Failure::Unavailable(error.to_string()),
        }
    }
}

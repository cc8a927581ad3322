//! A cache of node outputs on disk, which any number of processes may share.
//!
//! It is one SQLite file. A damaged entry is a miss, and what was used longest ago goes first.

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use tidemill_core::Value;
use tidemill_core::plan::{Keeper, KeeperError, Key};

/// The `1` is the version of its format.
const FILE: &str = "kept1.sqlite";
/// What an entry takes besides its value, in its row and its indexes.
const OVERHEAD_BYTES: i64 = 160;
/// Recalling an entry writes only if it was last used longer ago than this.
const TOUCH_MICROS: u64 = 1_000_000;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS entries (
        key BLOB PRIMARY KEY, used INTEGER NOT NULL, size INTEGER NOT NULL,
        checksum INTEGER NOT NULL, value BLOB NOT NULL) STRICT;
    CREATE INDEX IF NOT EXISTS by_use ON entries (used);
    CREATE TABLE IF NOT EXISTS total (bytes INTEGER NOT NULL) STRICT;
    INSERT INTO total SELECT 0 WHERE NOT EXISTS (SELECT 1 FROM total);
    CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON entries
        BEGIN UPDATE total SET bytes = bytes + new.size; END;
    CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON entries
        BEGIN UPDATE total SET bytes = bytes - old.size; END;";

/// A [`Keeper`] in a folder, hashing with BLAKE3.
#[derive(Debug)]
pub struct DiskKeeper {
    connection: Mutex<Connection>,
    bytes_max: i64,
}

impl DiskKeeper {
    /// The cache in `folder`, which is made on first use for its owner's eyes only. It keeps about
    /// `bytes_max` at most, and no value that is larger than that or than 1 GB.
    pub fn open(folder: impl AsRef<Path>, bytes_max: u64) -> Result<DiskKeeper, KeeperError> {
        let folder = std::path::absolute(folder)?;
        let open = || -> Result<Connection, KeeperError> {
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            // SQLite does not wait its turn to change the journal mode, so openers take turns here.
            let turn = std::fs::File::open(&folder)?;
            turn.lock()?;
            let connection = Connection::open(folder.join(FILE))?;
            connection.busy_timeout(Duration::from_secs(30))?;
            // A power failure may lose the latest entries, which a cache can afford.
            connection.execute_batch(&format!(
                "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
                 PRAGMA journal_size_limit = 4194304; BEGIN IMMEDIATE; {SCHEMA} COMMIT;"
            ))?;
            Ok(connection)
        };
        let connection =
            open().map_err(|error| format!("the cache in {}: {error}", folder.display()))?;
        Ok(DiskKeeper {
            connection: Mutex::new(connection),
            bytes_max: bytes_max.try_into().unwrap_or(i64::MAX),
        })
    }

    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
}

fn checksum(key: &Key, value: &[u8]) -> i64 {
    crate::seal::checksum([&key.0, value])
}

impl Keeper for DiskKeeper {
    fn hash(&self, bytes: &[u8]) -> Key {
        Key(blake3::hash(bytes).into())
    }

    fn recall(&self, key: &Key) -> Result<Option<Value>, KeeperError> {
        let connection = self.connection();
        let mut select =
            connection.prepare_cached("SELECT used, checksum, value FROM entries WHERE key = ?")?;
        let row: Option<(i64, i64, Vec<u8>)> =
            select.query_row([key.0], |row| row.try_into()).optional()?;
        let Some((used, _, bytes)) =
            row.filter(|(_, stored, bytes)| *stored == checksum(key, bytes))
        else {
            return Ok(None);
        };
        if now().abs_diff(used) > TOUCH_MICROS {
            connection
                .prepare_cached("UPDATE entries SET used = ? WHERE key = ?")?
                .execute((now(), key.0))?;
        }
        Ok(Value::decode(&bytes).ok())
    }

    fn keep(&self, key: &Key, value: &Value) -> Result<(), KeeperError> {
        let mut bytes = Vec::new();
        value.encode(&mut bytes)?;
        let size = bytes.len() as i64 + OVERHEAD_BYTES;
        if size > self.bytes_max {
            return Err(
                format!("a value of {} bytes is larger than the whole cache", bytes.len()).into()
            );
        }
        let mut connection = self.connection();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        transaction.prepare_cached("DELETE FROM entries WHERE key = ?")?.execute([key.0])?;
        let evict = "DELETE FROM entries WHERE (SELECT bytes FROM total) > ?
                     AND rowid = (SELECT rowid FROM entries ORDER BY used LIMIT 1)";
        while transaction.prepare_cached(evict)?.execute([self.bytes_max - size])? > 0 {}
        let row = (key.0, now(), size, checksum(key, &bytes), &bytes);
        transaction.prepare_cached("INSERT INTO entries VALUES (?, ?, ?, ?, ?)")?.execute(row)?;
        Ok(transaction.commit()?)
    }
}

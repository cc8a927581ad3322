//! [`Journal`](tidemill_core::Journal)s on real storage: an SQLite file or, with the feature
//! `postgres`, a PostgreSQL database.
//!
//! [`DiskKeeper`] is a [`Keeper`](tidemill_core::Keeper) on disk.
//!
//! Everything in a journal carries a checksum that is checked on every read, so damage is an error that
//! names its place, never a shorter or an emptier log.
//!
//! ```
//! use tidemill_core::journal::{Appended, Journal};
//! use tidemill_store::SqliteJournal;
//!
//! let folder = tempfile::tempdir()?;
//! let mut journal = SqliteJournal::open(folder.path().join("logs.sqlite"), "orders")?;
//! assert_eq!(journal.compare_and_append(0, &[b"first"])?, Appended::Done);
//! assert_eq!(journal.compare_and_append(0, &[b"rival"])?, Appended::Lost { end: 1 });
//! assert_eq!(journal.read(0, 1024)?.entries, [b"first"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod keeper;
#[cfg(feature = "postgres")]
mod postgres;
mod seal;
mod sqlite;

#[cfg(feature = "postgres")]
pub use self::postgres::{PostgresConfig, PostgresJournal, PostgresLease, PostgresLeaseholder};
pub use keeper::DiskKeeper;
pub use sqlite::SqliteJournal;

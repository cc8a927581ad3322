#![doc = include_str!("../README.md")]
//!
//! [`SqliteJournal`] is a [`Journal`](tidemill_core::Journal), and [`DiskKeeper`] a
//! [`Keeper`](tidemill_core::Keeper).

mod keeper;
#[cfg(feature = "postgres")]
mod postgres;
mod seal;
mod sqlite;

#[cfg(feature = "postgres")]
pub use self::postgres::{PostgresConfig, PostgresJournal, PostgresLease, PostgresLeaseholder};
pub use keeper::DiskKeeper;
pub use sqlite::SqliteJournal;
pub use tidemill_core;

//! Journals and leases in PostgreSQL 14 or later.
//!
//! Every operation is one statement, so a client that freezes holds no lock that a rival needs.

mod config;
mod journal;
mod lease;
mod tls;

pub use config::PostgresConfig;
pub use journal::PostgresJournal;
pub use lease::{PostgresLease, PostgresLeaseholder};

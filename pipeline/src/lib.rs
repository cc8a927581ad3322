#![doc = include_str!("../README.md")]
//!
//! A [`Job`] joins a [`Source`](source::Source), [windows](window) of mergeable saws, [commits](commit)
//! and [sinks](sink). [`Keyed`] is its logic for rows of your own type, and a [`Query`] compiles SQL to
//! the same parts.

pub mod codec;
pub mod commit;
mod error;
pub mod format;
pub mod job;
mod keyed;
pub mod query;
pub mod sink;
pub mod sketch;
pub mod source;
pub mod time;
#[cfg(feature = "catalog")]
pub mod topic;
pub mod window;

pub use error::JobError;
pub use job::Job;
pub use keyed::Keyed;
pub use query::Query;
#[cfg(feature = "catalog")]
pub use tidemill_catalog;
pub use tidemill_core;
pub use timely;

/// Timely's timestamp in a job. It says what has been read, and nothing about event time.
pub type Tick = u64;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, ..Default::default() }
}

//! Recoverable stream jobs on Timely Dataflow.
//!
//! A [`Job`] reads a [`Source`](source::Source) in ticks, folds its rows into event-time
//! [windows](window) of mergeable saws, [commits](commit) each tick, and only then writes to its
//! [sinks](sink). The same input gives the same bytes, on any number of workers and through any
//! crashes.
//!
//! A [`Query`] compiles SQL to those same parts:
//!
//! ```
//! use tidemill_pipeline::query::{Format, Query, QueryOptions};
//! use tidemill_pipeline::sink::ReplacedFile;
//! use tidemill_pipeline::source::Timing;
//! use tidemill_pipeline::Job;
//!
//! let folder = tempfile::tempdir()?;
//! let (input, output) = (folder.path().join("in.csv"), folder.path().join("out.csv"));
//! std::fs::write(&input, "t,bytes\n1,10\n2,20\n61,5\n")?;
//! let sql = format!(
//!     "SELECT window_start, sum(bytes) AS bytes
//!      FROM tumble('{}', t, INTERVAL '1 minute') GROUP BY ALL",
//!     input.display(),
//! );
//! let query = Query::compile(&sql, QueryOptions { format: Format::Csv, ..Default::default() })?;
//! Job::new(query.source(Timing::default()), query.output(Box::new(ReplacedFile::new(&output)?)))
//!     .run(move || query.logic())?;
//! assert_eq!(
//!     std::fs::read_to_string(&output)?,
//!     "window_start,bytes\n1970-01-01T00:00:00Z,30\n1970-01-01T00:01:00Z,5\n",
//! );
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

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

/// Timely's timestamp in a job. It says what has been read, and nothing about event time.
pub type Tick = u64;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, ..Default::default() }
}

//! Durable translation of source positions into dataflow time.
//!
//! Offsets are not timestamps. The *remap* is a small durable collection of (source position,
//! target time, ±1) that, at every target time, sums to an antichain of source positions which
//! never moves back. **A record at position `s` gets the first target time whose antichain has
//! passed `s`**, and keeps it through any crash or race.
//!
//! [`ReclockOperator`] mints bindings, and [`Remap`] answers from them. In a dataflow, a [`Ticker`]
//! mints on a schedule and a [`Bridge`] reclocks a stream: the example `partitions` shows both.
//!
//! ```
//! use tidemill_core::journal::MemoryJournal;
//! use tidemill_reclock::{ReclockOperator, RemapHandle};
//!
//! let (mut minter, _) = ReclockOperator::<u64, u64, _>::new(RemapHandle::new(MemoryJournal::default()))?;
//! minter.mint(50, &[51], &[3])?;
//! minter.mint(70, &[71], &[7])?;
//! assert_eq!(minter.remap().reclock(&2), Some(&0)); // The first binding is at the minimum time.
//! assert_eq!(minter.remap().reclock(&6), Some(&70));
//! assert_eq!(minter.remap().reclock(&7), None); // Not bound yet.
//! # Ok::<(), tidemill_reclock::ReclockError>(())
//! ```

mod bridge;
mod error;
mod frontier;
mod handle;
mod minter;
mod partitioned;
mod remap;
mod ticker;

pub use bridge::Bridge;
pub use error::ReclockError;
pub use handle::{RemapHandle, UpperMismatch};
pub use minter::{Minted, ReclockOperator};
pub use partitioned::Partitioned;
pub use remap::{ReclockBatch, Remap, Target};
pub use ticker::{Bindings, Health, Ticker};

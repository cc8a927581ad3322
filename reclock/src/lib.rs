#![doc = include_str!("../README.md")]
//!
//! [`ReclockOperator`] mints bindings, and [`Remap`] answers from them. In a dataflow, a [`Ticker`]
//! mints on a schedule and a [`Bridge`] reclocks a stream: the example `partitions` shows both.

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
pub use tidemill_core;
pub use timely;

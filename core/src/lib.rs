#![doc = include_str!("../README.md")]
//!
//! - [`value`]: what flows between functions, one at a time or in columns.
//! - [`plan`]: graphs of functions, where they run, and what is cached.
//! - [`saw`]: aggregators, and tables, windows and hubs of them.
//! - [`journal`]: the one durable primitive, for other crates to implement.
//! - [`wait`]: handles that can be blocked on or awaited, deadlines and cancellation.
//! - [`metrics`]: named counters and gauges.

pub mod journal;
pub mod laws;
pub mod metrics;
pub mod plan;
pub mod saw;
pub mod value;
pub mod wait;

pub use journal::Journal;
pub use metrics::{report_float, report_int};
pub use plan::{
    Cargo, Executor, Fact, Graph, Host, Keeper, Keys, Memory, Node, Outcome, Placement, Plan,
    Registry, Transport, Watcher,
};
pub use saw::{Datum, Export, Finish, Merge, Saw};
pub use value::{Batch, Number, Opaque, Value};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No lock of this crate is held across a caller's code, so poison says nothing about its data.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

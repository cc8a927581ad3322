//! Tidemill's vocabulary and pure logic. No dependencies, no I/O.
//!
//! - [`value`]: what flows between functions, one at a time or in columns.
//! - [`plan`]: graphs of functions, where they run, and what is cached.
//! - [`saw`]: aggregators whose states merge to the same bits in any order.
//! - [`journal`]: the one durable primitive, for other crates to implement.
//! - [`wait`]: handles that can be blocked on or awaited, deadlines and cancellation.
//! - [`metrics`]: named counters and gauges.
//!
//! ```
//! use tidemill_core::saw::{Datum, Export, Finish, Merge, Saw, Sum};
//!
//! let (mut here, mut there) = (Sum::default(), Sum::default());
//! here.emit(Datum::of(1e16))?;
//! here.emit(Datum::of(1.0))?;
//! there.emit(Datum::of(-1e16))?;
//! here.merge(there.export())?;
//! assert_eq!(here.result()?, Some(1.0.into()));
//! # Ok::<(), tidemill_core::saw::SawError>(())
//! ```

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

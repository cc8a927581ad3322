//! Saws: aggregators as state machines.
//!
//! [`Saw::emit`] feeds one a [`Datum`], and [`Finish::result`] finishes it. [`Export`] snapshots
//! it, and [`Merge`] folds a snapshot into another.
//!
//! **Law:** split any input anywhere, export, and merge in any order: the result has the same bits
//! as one saw's. [`laws::check_saw`](crate::laws::check_saw) tests that.

mod codec;
mod count;
mod distinct;
mod extreme;
mod float_sum;
mod hub;
mod mean;
mod ordered;
mod queue;
mod sharded;
mod slots;
mod sum;
mod table;
mod top;
mod variance;
mod window;

use std::fmt;

pub use codec::{CodingError, ValueDecoder, ValueEncoder};
pub use count::Count;
pub use distinct::Distinct;
pub use extreme::{Extreme, Max, Min};
pub use hub::{Hub, TopicId, Transform, TransformFn, TransformSpec};
pub use mean::Mean;
pub use ordered::{First, Last, Outermost};
pub use queue::{Par, Queue};
pub use sharded::ShardedTable;
pub use slots::Slots;
pub use sum::Sum;
pub use table::Table;
pub use top::TopK;
pub use variance::Variance;
pub use window::{SeqId, Window, WindowSpec};

/// What a saw is fed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datum<K, V> {
    /// What containers route by.
    pub key: K,
    /// What aggregates fold.
    pub value: V,
    /// The datum's place in a sequence, for saws that care.
    pub order: Option<i64>,
}

impl<K, V> Datum<K, V> {
    /// A datum without an order.
    #[inline]
    pub fn new(key: K, value: V) -> Self {
        Datum { key, value, order: None }
    }

    /// The same datum, at `order`.
    #[inline]
    pub fn at(self, order: i64) -> Self {
        Datum { order: Some(order), ..self }
    }
}

impl<V> Datum<(), V> {
    /// A datum with neither key nor order.
    #[inline]
    pub fn of(value: V) -> Self {
        Datum::new((), value)
    }
}

/// A saw that takes keys `K` and values `V`. One saw may take several kinds.
pub trait Saw<K, V>: Finish + Sized {
    /// Folds one datum in. After an error the saw is as it was.
    fn emit(&mut self, datum: Datum<K, V>) -> Result<(), SawError>;

    /// Folds a whole column in, each datum into the saw at its slot.
    #[inline]
    fn emit_column(
        saws: &mut [Self],
        column: impl Iterator<Item = (usize, Datum<K, V>)>,
    ) -> Result<(), SawError> {
        for (slot, datum) in column {
            let Some(saw) = saws.get_mut(slot) else { return Err(SawError::NoSuchSlot(slot)) };
            saw.emit(datum)?;
        }
        Ok(())
    }
}

/// The end of a [`Saw`], which is the same whatever it was fed.
pub trait Finish {
    /// What the saw computes.
    type Output;

    /// Finishes the saw. Only here does it round or report overflow.
    fn result(self) -> Result<Self::Output, SawError>;
}

/// A saw whose state can be copied out.
pub trait Export {
    /// The state: what workers exchange and checkpoints hold.
    type Snapshot;

    /// The state now.
    fn export(&self) -> Self::Snapshot;
}

/// A saw that can take in another's state.
pub trait Merge: Export {
    /// Becomes the saw that was also fed everything behind `snapshot`.
    fn merge(&mut self, snapshot: Self::Snapshot) -> Result<(), SawError>;
}

/// Implements [`Export`] for saws that are their own snapshot.
macro_rules! export_self {
    ($saw:ty) => {
        impl $crate::saw::Export for $saw {
            type Snapshot = Self;

            #[inline]
            fn export(&self) -> Self {
                self.clone()
            }
        }
    };
}
use export_self;

/// Why a saw refused a datum or has no result.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SawError {
    /// The result is too large for its type.
    Overflow,
    /// An infinity or a NaN was given to a sum.
    NotFinite,
    /// A snapshot is none that a saw could have exported.
    Malformed,
    /// A column named a slot that holds no saw.
    NoSuchSlot(usize),
    /// The saw goes by order, and the datum has none.
    Unordered,
    /// The datum's frame has slid out of a window.
    TooOld {
        /// The window's name.
        window: String,
        /// The frame.
        id: SeqId,
    },
    /// The datum is further past a window's newest frame than that allows.
    TooNew {
        /// The window's name.
        window: String,
        /// The frame.
        id: SeqId,
    },
    /// The transform with this name would close a cycle.
    Cycle(String),
    /// A saw has panicked on its thread.
    Panicked,
    /// A reason of the saw's own.
    Other(String),
}

impl fmt::Display for SawError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            SawError::Overflow => f.write_str("the result is too large to represent"),
            SawError::NotFinite => f.write_str("an infinity or a NaN cannot be summed"),
            SawError::Malformed => f.write_str("a saw's snapshot is damaged"),
            SawError::NoSuchSlot(slot) => write!(f, "there is no saw at slot {slot}"),
            SawError::Unordered => f.write_str("the datum has no order"),
            SawError::TooOld { window, id } => {
                write!(f, "the frame {id} has left the window {window:?}")
            }
            SawError::TooNew { window, id } => {
                write!(f, "the frame {id} is too far ahead of the window {window:?}")
            }
            SawError::Cycle(name) => write!(f, "the transform {name:?} would close a cycle"),
            SawError::Panicked => f.write_str("the saw has panicked"),
            SawError::Other(reason) => f.write_str(reason),
        }
    }
}

impl std::error::Error for SawError {}

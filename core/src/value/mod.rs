//! What flows between functions: a [`Value`], or many rows of them in a [`Batch`].
//!
//! Cloning never copies a payload. All values lie in one total order, so that ties break the same
//! way everywhere.

mod batch;
mod codec;
mod column;
mod number;
mod scalar;

use std::any::Any;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub use batch::{Batch, LengthMismatch};
pub use codec::{CodecError, DEPTH_MAX, PARTS_MAX};
pub use column::{Buffers, Cell, Column, Span};
pub use number::Number;
pub use scalar::{Fault, Scalar};

/// Any datum that a node can take or give.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    /// No value.
    #[default]
    Null,
    /// True or false.
    Bool(bool),
    /// An exact integer, an exact decimal or a float.
    Number(Number),
    /// Microseconds since 1970-01-01T00:00:00Z.
    Timestamp(i64),
    /// Unicode text.
    Text(Arc<str>),
    /// Raw bytes.
    Bytes(Arc<[u8]>),
    /// A list.
    List(Arc<[Value]>),
    /// A map, ordered by key.
    Map(Arc<BTreeMap<Arc<str>, Value>>),
    /// Rows, stored by column.
    Batch(Batch),
    /// Something that lives only in this process.
    Opaque(Opaque),
}

impl Value {
    /// Whether the value can leave this process: false if an [`Opaque`] is anywhere inside.
    pub fn travels(&self) -> bool {
        let mut unseen = vec![self];
        while let Some(value) = unseen.pop() {
            match value {
                Value::Opaque(_) => return false,
                Value::List(items) => unseen.extend(items.iter()),
                Value::Map(entries) => unseen.extend(entries.values()),
                _ => {}
            }
        }
        true
    }

    /// The entry called `key`, if this is a map that has one.
    pub fn get(&self, key: &str) -> Option<&Value> {
        match self {
            Value::Map(entries) => entries.get(key),
            _ => None,
        }
    }

    /// The value as a cell of a column, if it is not a container.
    #[inline]
    pub fn as_scalar(&self) -> Option<Scalar<'_>> {
        Some(match self {
            Value::Null => Scalar::Null,
            Value::Bool(flag) => Scalar::Bool(*flag),
            Value::Number(number) => Scalar::Number(*number),
            Value::Timestamp(micros) => Scalar::Timestamp(*micros),
            Value::Text(text) => Scalar::Text(text.as_bytes()),
            _ => return None,
        })
    }
}

impl From<Scalar<'_>> for Value {
    /// JSON becomes its text, and a fault becomes null.
    fn from(scalar: Scalar<'_>) -> Self {
        match scalar {
            Scalar::Null | Scalar::Fault(..) => Value::Null,
            Scalar::Bool(flag) => Value::Bool(flag),
            Scalar::Number(number) => Value::Number(number),
            Scalar::Timestamp(micros) => Value::Timestamp(micros),
            Scalar::Text(text) | Scalar::Json(text) => {
                Value::Text(String::from_utf8_lossy(text).into())
            }
        }
    }
}

macro_rules! value_from {
    ($($from:ty => $variant:ident),*) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Value::$variant(value.into())
            }
        }
    )*};
}

value_from!(
    bool => Bool, i32 => Number, i64 => Number, u64 => Number, f64 => Number, Number => Number,
    &str => Text, String => Text, Vec<Value> => List, Batch => Batch, Opaque => Opaque
);

impl<K: Into<Arc<str>>> FromIterator<(K, Value)> for Value {
    fn from_iter<I: IntoIterator<Item = (K, Value)>>(entries: I) -> Self {
        Value::Map(Arc::new(entries.into_iter().map(|(key, value)| (key.into(), value)).collect()))
    }
}

/// Any Rust value, shared. Two are equal only if they are the same allocation.
#[derive(Clone)]
pub struct Opaque(Arc<dyn Any + Send + Sync>);

impl Opaque {
    /// Wraps `value`.
    pub fn new(value: impl Any + Send + Sync) -> Self {
        Opaque(Arc::new(value))
    }

    /// The wrapped value, if it is a `T`.
    pub fn downcast_ref<T: Any>(&self) -> Option<&T> {
        self.0.downcast_ref()
    }
}

impl fmt::Debug for Opaque {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Opaque")
    }
}

impl Ord for Opaque {
    fn cmp(&self, other: &Self) -> Ordering {
        Arc::as_ptr(&self.0).addr().cmp(&Arc::as_ptr(&other.0).addr())
    }
}

/// Derives the rest of the comparison traits from `Ord`.
macro_rules! compare_by_ord {
    ($type:ty) => {
        impl PartialOrd for $type {
            #[inline]
            fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
                Some(self.cmp(other))
            }
        }
        impl PartialEq for $type {
            #[inline]
            fn eq(&self, other: &Self) -> bool {
                self.cmp(other).is_eq()
            }
        }
        impl Eq for $type {}
    };
}
use compare_by_ord;

compare_by_ord!(Opaque);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_opaque_anywhere_inside_stays_home() {
        let nest = |leaf: Value| Value::from_iter([("list", Value::from(vec![1.into(), leaf]))]);
        assert!(nest("text".into()).travels());
        assert!(!nest(Opaque::new(7).into()).travels());
    }
}

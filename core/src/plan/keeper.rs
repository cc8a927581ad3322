//! What hashes values and keeps them.

use std::fmt;

use crate::Value;

/// The hash under which a value is kept. It prints as hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Key(pub [u8; 32]);

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The key of a node's output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Keys {
    /// One for all of it.
    One(Key),
    /// One for each item of a mapped node's list.
    PerItem(Vec<Key>),
}

/// Why a keeper could not read or write.
pub type KeeperError = Box<dyn std::error::Error + Send + Sync>;

/// A cache of outputs. It may forget any of them at any time. All keepers that meet in one run
/// must hash alike.
pub trait Keeper: Send + Sync {
    /// A hash of `bytes` for which nobody can find a collision.
    fn hash(&self, bytes: &[u8]) -> Key;

    /// The value that was kept under `key`.
    fn recall(&self, key: &Key) -> Result<Option<Value>, KeeperError>;

    /// Keeps `value` under `key`.
    fn keep(&self, key: &Key, value: &Value) -> Result<(), KeeperError>;
}

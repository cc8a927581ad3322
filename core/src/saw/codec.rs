//! How values become bytes. The formats themselves live above this crate.

use std::error::Error;

/// Why a value has no bytes, or bytes are no value.
pub type CodingError = Box<dyn Error + Send + Sync>;

/// Writes values of type `T`.
pub trait ValueEncoder<T> {
    /// Appends `value`. After an error, `out` may hold a part of it.
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodingError>;
}

/// Reads values of type `T`.
pub trait ValueDecoder<T> {
    /// The value that all of `bytes` hold.
    fn decode(&self, bytes: &[u8]) -> Result<T, CodingError>;
}

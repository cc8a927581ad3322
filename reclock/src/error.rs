//! What can go wrong.

use tidemill_core::journal::{AppendError, JournalError};

/// Why the remap could not be read, written or asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReclockError {
    /// The journal could not be read, or holds something other than a remap of these types.
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// An append failed, or its outcome stayed unknown.
    #[error(transparent)]
    Append(#[from] AppendError),
    /// Other writers won every attempt.
    #[error("the remap changed under each of {0} attempts to write it")]
    Contended(usize),
    /// The write would break the remap's invariant. Nothing was written.
    #[error("invalid binding: {0}")]
    Invalid(String),
    /// The answer lies in history that was compacted away.
    #[error("time {time} lies in history that was compacted to {since}")]
    Compacted {
        /// What was asked for.
        time: String,
        /// How far the remap is compacted.
        since: String,
    },
    /// The answer depends on bindings that may still be minted.
    #[error("time {time} lies beyond the remap's upper, {upper}")]
    NotMinted {
        /// What was asked for.
        time: String,
        /// How far the remap is complete.
        upper: String,
    },
}

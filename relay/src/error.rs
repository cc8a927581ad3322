//! One error for each operation. None of them leaves a queue changed.

use serde::{Deserialize, Serialize};
use tidemill_core::journal::JournalError;

use crate::{Epoch, Gap, Position, ReaderId};

/// Why an outbox takes no more calls.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Closed {
    /// Its last handle was dropped.
    #[error("the outbox was dropped")]
    Dropped,
    /// Its journal failed, and went on failing. What was synced is still there.
    #[error("the outbox's journal failed: {0}")]
    Journal(#[from] JournalError),
    /// Another outbox has opened the journal at this location.
    #[error("another outbox has taken over {0}")]
    Superseded(String),
}

/// Why a message was not queued. It is only borrowed, so the caller still has it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// There is no room until the slowest reader acknowledges more.
    #[error("the queue {queue:?} is full: its reader {reader:?} is behind")]
    Full {
        /// The queue's name.
        queue: String,
        /// The name of its slowest reader.
        reader: String,
    },
    /// The message is over [`Limits::message_bytes_max`](crate::Limits::message_bytes_max).
    #[error("a message of {bytes} bytes is over the limit of {bytes_max}")]
    TooLarge {
        /// Its size.
        bytes: usize,
        /// The limit.
        bytes_max: usize,
    },
    /// A numbered message is of another epoch than its queue.
    #[error("the queue was reset, and now has epoch {0}")]
    WrongEpoch(Epoch),
    /// A numbered message would leave a hole.
    #[error("messages before this one are missing: the queue expects number {0}")]
    OutOfOrder(u64),
    /// The outbox has closed.
    #[error(transparent)]
    Closed(#[from] Closed),
}

/// Why a request for messages was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum GetError {
    /// The watermark goes back.
    #[error("the watermark goes back: all below {0} is already acknowledged")]
    Behind(u64),
    /// The watermark is past what was delivered.
    #[error("the watermark is too far ahead: nothing from {0} on was delivered")]
    Ahead(u64),
    /// A later reader has taken the name.
    #[error("another reader has taken over this name")]
    Fenced,
    /// The queue has no such reader.
    #[error("there is no {0}: it was never added, or it was removed")]
    UnknownReader(ReaderId),
    /// No message came in time.
    #[error("no message came in time")]
    TimedOut,
    /// The outbox cannot be reached for now. Relays and inboxes try again by themselves.
    #[error("the outbox cannot be reached: {0}")]
    Unreachable(String),
    /// The outbox has closed, for this reason.
    #[error("{0}")]
    Closed(String),
    /// The other end cannot be talked to, and trying again cannot help.
    #[error("{0}")]
    Refused(String),
}

impl GetError {
    pub(crate) fn misfit() -> GetError {
        GetError::Refused("the answer does not fit the request".to_owned())
    }
}

/// Why waiting on a [`Receipt`](crate::Receipt), or for the journal, ended without success.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WaitError {
    /// The time is up. It can be waited for again.
    #[error("the time is up")]
    TimedOut,
    /// The message's queue was reset, a reader of it was removed, or an outbox without a journal
    /// was dropped.
    #[error("the message was cancelled, and {}", if *.may_have_been_handled { "may have been handled" } else { "was not handled" })]
    Cancelled {
        /// False only if no reader has had the message, or will.
        may_have_been_handled: bool,
    },
    /// The outbox has closed. What it had synced is delivered when its journal is opened again.
    #[error(transparent)]
    Closed(#[from] Closed),
    /// The outbox has no journal, so nothing becomes durable.
    #[error("the outbox has no journal")]
    NoJournal,
}

/// Why a [`Listener`](crate::Listener) failed.
pub type ListenerError = Box<dyn std::error::Error + Send + Sync>;

/// Why a relay stopped. What it had not handled stays in the queue.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RelayError {
    /// The outbox refused it.
    #[error(transparent)]
    Refused(#[from] GetError),
    /// The listener failed on a message.
    #[error("the listener failed on {0}: {1}")]
    Message(Position, #[source] ListenerError),
    /// The listener would not go on past a gap.
    #[error("the listener stopped because {0}: {1}")]
    Gap(Gap, #[source] ListenerError),
    /// The listener could not load or store its watermark.
    #[error("the listener's watermark: {0}")]
    Watermark(#[source] ListenerError),
    /// The listener panicked, in a [`RelaySet`](crate::RelaySet).
    #[error("the listener panicked")]
    Panicked,
}

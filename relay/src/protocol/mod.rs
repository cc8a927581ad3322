//! The protocol, as values that a test can drive. Nothing here reads a clock or does I/O.
//!
//! A reader's [`Session`](session::Session) asks, and an outbox's [`Queues`](queues::Queues) answer.
//! Any request may be lost, delayed or repeated: none means more the second time.

pub(crate) mod cursor;
pub(crate) mod handover;
pub(crate) mod log;
pub(crate) mod queue;
pub(crate) mod queues;
pub(crate) mod session;

use serde::{Deserialize, Serialize};

use crate::{Epoch, GetError, MessageBatch};

/// The right to read under a name. Using one fences every earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Ticket {
    /// It starts from the wall clock, so that it also rises across restarts that keep no state.
    pub(crate) order: u64,
    pub(crate) nonce: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Ask {
    Ticket,
    /// Stays open for as long as the reader is there, and is answered only by a refusal.
    Stay(Ticket),
    Get(Get),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Get {
    pub(crate) ticket: Option<Ticket>,
    pub(crate) epoch: Epoch,
    pub(crate) acknowledged: Option<u64>,
    /// Where to send from. Without it, the answer is at once and has no messages.
    pub(crate) from: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Ticket(Ticket),
    Batch {
        batch: MessageBatch,
        /// Whether further messages are waiting.
        more: bool,
    },
}

pub(crate) type Reply = Result<Answer, GetError>;

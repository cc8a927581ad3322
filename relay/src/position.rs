//! How readers and messages are named.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One life of a queue. A reset, or the restart of an outbox without a journal, begins another.
/// Epochs are random, and have no order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Epoch(pub u64);

impl Epoch {
    /// What a caller passes before it knows the epoch. No queue has it.
    pub const INIT: Epoch = Epoch(0);
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A message's place in its queue. As a watermark, it is the place of the next message wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Position {
    /// The life of the queue.
    pub epoch: Epoch,
    /// Each epoch numbers its messages from 0.
    pub number: u64,
}

impl Position {
    /// The place after this one: the watermark, once this message is handled.
    pub fn next(self) -> Position {
        Position { number: self.number + 1, ..self }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "message {} of epoch {}", self.number, self.epoch)
    }
}

/// Who reads. A client's name, `"billing"`, is the reader of its own queue. A pair,
/// `("orders", "audit")`, is a reader that was [added](crate::Outbox::add_reader) to a queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ReaderId {
    /// The queue's name.
    pub queue: String,
    /// The reader's name within it.
    pub name: String,
}

impl ReaderId {
    pub(crate) fn is_owner(&self) -> bool {
        self.queue == self.name
    }
}

impl From<&str> for ReaderId {
    fn from(client: &str) -> Self {
        (client, client).into()
    }
}

impl From<(&str, &str)> for ReaderId {
    fn from((queue, name): (&str, &str)) -> Self {
        ReaderId { queue: queue.to_owned(), name: name.to_owned() }
    }
}

impl fmt::Display for ReaderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_owner() {
            true => write!(f, "client {:?}", self.name),
            false => write!(f, "reader {:?} of {:?}", self.name, self.queue),
        }
    }
}

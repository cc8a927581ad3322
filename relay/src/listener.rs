//! What a relay hands its messages to.

use std::time::Duration;

use crate::{Gap, ListenerError, Position};

/// One thing that a [`Listener`] is told.
#[derive(Clone, Copy, Debug)]
pub enum Delivery<'a> {
    /// The next message.
    Message(Position, &'a [u8]),
    /// Messages may be missing. An error stops the relay.
    Gap(Gap),
    /// A message that kept failing is being passed over, by [`OnFailure::SetAside`]. This is the
    /// last chance to keep it. An error stops the relay.
    SetAside(Position, &'a [u8], &'a ListenerError),
}

/// Handles a queue's messages, one at a time and in order. Closures of a [`Delivery`] are listeners.
///
/// After a crash, a listener gets again whatever it had handled and not yet acknowledged. To handle
/// each message once, it stores its watermark in one transaction with its effects, and gives that
/// back from [`resume`](Self::resume).
pub trait Listener {
    /// Handles one delivery. After an error, nothing of it should remain.
    fn hear(&mut self, delivery: Delivery<'_>) -> Result<(), ListenerError>;

    /// The stored watermark, if there is one. It is asked for at the start of each run, so this is
    /// the place to drop whatever was heard and not committed.
    fn resume(&mut self) -> Result<Option<Position>, ListenerError> {
        Ok(None)
    }

    /// Makes everything heard so far last, together with `watermark`. It is called after each
    /// batch, or every few milliseconds within one, and nothing is acknowledged before it succeeds.
    /// An error stops the relay.
    fn commit(&mut self, watermark: Position) -> Result<(), ListenerError> {
        let _ = watermark;
        Ok(())
    }
}

impl<F: FnMut(Delivery<'_>) -> Result<(), ListenerError>> Listener for F {
    #[inline]
    fn hear(&mut self, delivery: Delivery<'_>) -> Result<(), ListenerError> {
        self(delivery)
    }
}

/// What a relay does when its listener fails on a message. It never goes on to the next before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFailure {
    /// Stop, and leave the message in the queue. This is the default.
    #[default]
    Stop,
    /// Try again after each `pause`, until it succeeds.
    Retry {
        /// The time between attempts.
        pause: Duration,
    },
    /// Try so many times, and then deliver it as [`Delivery::SetAside`] and go on.
    SetAside {
        /// How often a message is tried.
        attempts: u32,
        /// The time between attempts.
        pause: Duration,
    },
}

//! Keeps all of an outbox's queues in one journal.
//!
//! The [`Ledger`] decides what each round writes, reads back and trims, and does no I/O. The
//! [`Writer`] carries a round out. A round is one append, so whatever was sent during the last one
//! shares one sync. No reader learns of a message, an epoch or a fence before it is synced.

mod ledger;
mod record;
mod recover;
mod writer;

pub(crate) use ledger::{Books, Ledger};
pub(crate) use recover::recover;
pub(crate) use writer::Writer;
#[cfg(test)]
pub(crate) use {ledger::Round, writer::Done};

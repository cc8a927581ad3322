//! What a queue knows of one reader.

use std::task::Waker;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Ticket;
use super::log::Segment;
use crate::GetError;

/// How a reader joins a queue.
#[derive(Clone, Debug, Default)]
pub struct NewReader {
    /// Whether it starts at the oldest message that is kept. Otherwise it starts at the next.
    pub from_oldest: bool,
    /// Whether it is waited for beyond the [grace](crate::Limits::grace) period.
    pub permanent: bool,
    /// Bytes of the caller's own, kept with the reader.
    pub note: Vec<u8>,
}

/// One reader, as its outbox sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReaderStatus {
    /// Its name.
    pub name: String,
    /// Its watermark.
    pub acknowledged: u64,
    /// How many messages it has yet to acknowledge.
    pub lag: u64,
    /// For how long it has been gone, unless it is connected.
    pub gone_for: Option<Duration>,
    /// As [`NewReader::permanent`].
    pub permanent: bool,
    /// As [`NewReader::note`].
    pub note: Vec<u8>,
}

/// The part of a cursor that a journal keeps.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Bookmark {
    pub(crate) acknowledged: u64,
    pub(crate) ticket: Ticket,
    pub(crate) permanent: bool,
    pub(crate) note: Vec<u8>,
}

/// A request that waits.
pub(crate) struct Parked {
    pub(crate) id: u64,
    pub(crate) waker: Waker,
    pub(crate) wants_messages: bool,
}

pub(crate) struct Cursor {
    pub(crate) bookmark: Bookmark,
    /// No message from this number on has been handed out.
    pub(crate) delivered: u64,
    pub(crate) parked: Vec<Parked>,
    pub(crate) seen: Instant,
    /// The number that it waits to have read from the journal, and what was read.
    pub(crate) to_load: Option<u64>,
    pub(crate) loaded: Vec<Segment>,
}

impl Cursor {
    pub(crate) fn new(bookmark: Bookmark, delivered: u64, now: Instant) -> Cursor {
        let (parked, to_load, loaded) = Default::default();
        Cursor { bookmark, delivered, parked, seen: now, to_load, loaded }
    }

    /// Whether `watermark` lies between what is acknowledged and what was delivered.
    pub(crate) fn check(&self, watermark: u64) -> Result<(), GetError> {
        if watermark < self.bookmark.acknowledged {
            return Err(GetError::Behind(self.bookmark.acknowledged));
        } else if watermark > self.delivered {
            return Err(GetError::Ahead(self.delivered));
        }
        Ok(())
    }

    pub(crate) fn wakers(&self) -> impl Iterator<Item = Waker> {
        self.parked.iter().map(|parked| parked.waker.clone())
    }

    pub(crate) fn gone_for(&self, now: Instant) -> Option<Duration> {
        self.parked.is_empty().then(|| now.saturating_duration_since(self.seen))
    }

    pub(crate) fn status(&self, name: &str, end: u64, now: Instant) -> ReaderStatus {
        let Bookmark { acknowledged, permanent, note, .. } = self.bookmark.clone();
        let (name, lag, gone_for) = (name.to_owned(), end - acknowledged, self.gone_for(now));
        ReaderStatus { name, acknowledged, lag, gone_for, permanent, note }
    }
}

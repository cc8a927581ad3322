//! Carries out the ledger's rounds on a journal.

use std::time::Duration;

use bytes::Bytes;
use tidemill_core::journal::{AppendError, Appended, Journal, JournalError};

use super::ledger::Round;
use super::record::{Record, Standing};
use crate::protocol::log::{Place, Segment};
use crate::protocol::queue::Queue;
use crate::{Closed, Epoch, ReaderId};

/// The pauses before a failed call is tried again. After the last, the outbox closes.
const PAUSES_MILLIS: [u64; 6] = [1, 10, 50, 200, 500, 1000];

pub(super) struct Write {
    record: Record,
    messages: Vec<Segment>,
}

impl Write {
    pub(super) fn queue(
        name: &str,
        Queue { epoch, head, readers, progress, note, .. }: &Queue,
    ) -> Write {
        let readers = readers.iter().map(|(name, c)| (name.clone(), c.bookmark.clone())).collect();
        let (forfeits, note) = (progress.forfeits.lock().clone(), note.clone());
        let standing = Standing { head: *head, readers, forfeits, note };
        let record = Record::Queue { name: name.to_owned(), epoch: *epoch, standing };
        Write { record, messages: Vec::new() }
    }

    pub(super) fn removed(name: String) -> Write {
        Write { record: Record::Removed { name }, messages: Vec::new() }
    }

    /// One entry for consecutive segments, of which there is at least one.
    pub(super) fn messages(name: &str, epoch: Epoch, messages: Vec<Segment>) -> Write {
        let numbers = messages[0].numbers.start..messages[messages.len() - 1].numbers.end;
        Write { record: Record::Messages { name: name.to_owned(), epoch, numbers }, messages }
    }
}

/// Segments to bring back into memory for one reader.
pub(super) struct Load {
    pub(super) reader: ReaderId,
    pub(super) epoch: Epoch,
    pub(super) segments: Vec<Segment>,
}

/// What a round has done.
pub(crate) struct Done {
    pub(super) loads: Vec<Load>,
    /// Each record, where it went, and the segment that its messages now make.
    pub(super) placed: Vec<(Record, Place, Option<Segment>)>,
    pub(super) end: Place,
}

pub(crate) struct Writer<J> {
    pub(super) journal: J,
    pub(super) end: Place,
    pub(super) nonce: u64,
    /// How it waits: a simulation does not.
    pub(super) sleep: fn(Duration),
}

impl<J: Journal> Writer<J> {
    pub(crate) fn write(&mut self, round: &mut Round) -> Result<Done, Closed> {
        let (mut loads, mut writes) =
            (std::mem::take(&mut round.loads), std::mem::take(&mut round.writes));
        for segment in loads.iter_mut().flat_map(|load| &mut load.segments) {
            segment.bytes = Some(self.load(segment)?);
        }
        let mut entries = Vec::new();
        for Write { record, messages } in &writes {
            let pieces: Result<Vec<_>, _> = messages.iter().map(|s| self.load(s)).collect();
            entries.push(record.encode(&pieces?));
        }
        let places = self.append(&entries)?;
        let placed = writes.drain(..).zip(entries).zip(places).map(|((write, entry), place)| {
            let size = write.messages.iter().map(|segment| segment.size).sum();
            let bytes = match &write.messages[..] {
                [only] => only.bytes.clone(),
                _ => Some(entry.slice(entry.len() - size..)),
            };
            let segment = match &write.record {
                Record::Messages { numbers, .. } => {
                    Some(Segment { numbers: numbers.clone(), size, bytes, place: Some(place) })
                }
                _ => None,
            };
            (write.record, place, segment)
        });
        Ok(Done { loads, placed: placed.collect(), end: self.end })
    }

    /// Comes after [`write`](Self::write), and after readers were told of that.
    pub(crate) fn trim(&mut self, round: &Round) -> Result<(), Closed> {
        Ok(round.trim_below.map_or(Ok(()), |below| self.retry(|journal| journal.trim(below)))?)
    }

    fn load(&mut self, segment: &Segment) -> Result<Bytes, Closed> {
        let (None, Some(Place { entry, .. })) = (&segment.bytes, segment.place) else {
            return Ok(segment.bytes.clone().unwrap_or_default());
        };
        let page = self.retry(|journal| journal.read(entry, 0))?;
        let location = self.journal.location();
        let Some(stored) = page.entries.into_iter().next().filter(|_| page.first == entry) else {
            return Err(Closed::Superseded(location));
        };
        let damaged = |why| JournalError::damaged(&location, format!("entry {entry}: {why}"));
        match Record::decode(stored.into()).map_err(damaged)? {
            (Record::Messages { numbers, .. }, bytes) if numbers == segment.numbers => Ok(bytes),
            _ => Err(damaged("it has changed".to_owned()).into()),
        }
    }

    pub(super) fn append_marker(&mut self) -> Result<(), Closed> {
        self.append(&[Record::Marker { nonce: self.nonce }.encode(&[])]).map(drop)
    }

    /// Returns once the entries are there and synced, exactly once.
    fn append(&mut self, entries: &[Bytes]) -> Result<Vec<Place>, Closed> {
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        let (expected, slices) = (self.end.entry, Vec::from_iter(entries.iter().map(|e| &e[..])));
        let mut is_in_doubt = false;
        let appended = self.retry(|journal| {
            let appended = journal.compare_and_append(expected, &slices);
            is_in_doubt |= matches!(appended, Err(AppendError::Unknown(_)));
            Ok(appended?)
        })?;
        let is_lost = appended != Appended::Done;
        if is_lost && !(is_in_doubt && self.holds(expected, entries)?) {
            return Err(Closed::Superseded(self.journal.location()));
        }
        let place = |entry: &Bytes| {
            let Place { entry: number, offset } = self.end;
            let next = Place { entry: number + 1, offset: offset + entry.len() as u64 };
            std::mem::replace(&mut self.end, next)
        };
        let places = entries.iter().map(place).collect();
        // That they can be read does not show that they are synced.
        if is_lost {
            self.append_marker()?;
        }
        Ok(places)
    }

    /// A rival's entries never pass for ours: its first is a marker with a nonce of its own.
    fn holds(&mut self, first: u64, entries: &[Bytes]) -> Result<bool, JournalError> {
        let page = self.retry(|journal| journal.read(first, 0))?;
        Ok(page.first == first && page.entries.first().is_some_and(|found| *found == entries[0]))
    }

    pub(super) fn retry<T>(
        &mut self,
        mut call: impl FnMut(&mut J) -> Result<T, JournalError>,
    ) -> Result<T, JournalError> {
        for pause in PAUSES_MILLIS.map(Duration::from_millis) {
            match call(&mut self.journal) {
                Err(error) if !error.damaged => {
                    tracing::warn!("trying again in {pause:?}: {error}")
                }
                outcome => return outcome,
            }
            (self.sleep)(pause);
        }
        call(&mut self.journal)
    }
}

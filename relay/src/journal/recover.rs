//! Rebuilds the queues from a journal. Messages stay there until a reader wants them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tidemill_core::journal::{Journal, JournalError};

use super::record::{Record, Standing};
use super::{Books, Ledger, Writer};
use crate::protocol::cursor::Cursor;
use crate::protocol::log::{Log, Place, Segment};
use crate::protocol::queue::Queue;
use crate::protocol::queues::Queues;
use crate::{Closed, Epoch};

const PAGE_BYTES: usize = 1 << 20;
/// How often to catch up with an outbox that is still writing, before giving way to it.
const RACES_MAX: usize = 100;

/// A queue so far. Its record may come after its messages, if that was written again.
#[derive(Default)]
struct Draft {
    epoch: Epoch,
    log: Log,
    record: Option<(Place, Standing)>,
}

/// Fills the empty `queues`, and fences any other outbox on the journal.
pub(crate) fn recover<J: Journal>(
    journal: J,
    queues: &mut Queues,
    nonce: u64,
    sleep: fn(Duration),
    now: Instant,
) -> Result<Writer<J>, Closed> {
    let mut writer = Writer { journal, end: Place { entry: 0, offset: 0 }, nonce, sleep };
    let mut drafts = BTreeMap::new();
    let mut races = 0;
    loop {
        while read_page(&mut writer, &mut drafts)? {}
        // A damaged journal is left as it is.
        drafts.iter().try_for_each(|(name, draft)| {
            let why = format!("the queue {name:?} lacks some of its entries");
            let damaged = || JournalError::damaged(writer.journal.location(), why);
            draft.is_whole().ok_or_else(damaged)
        })?;
        match writer.append_marker() {
            Err(Closed::Superseded(_)) if races < RACES_MAX => races += 1,
            marked => break marked?,
        }
    }
    for (name, Draft { epoch, log, record }) in drafts {
        let Some((place, Standing { head, readers: bookmarks, forfeits, note })) = record else {
            continue;
        };
        let end = log.end();
        let mut queue = Queue::new(epoch, log, head, Some(Books::recovered(end, place)));
        // Whatever is synced may have been delivered.
        queue.readers = bookmarks.into_iter().map(|(n, b)| (n, Cursor::new(b, end, now))).collect();
        (*queue.progress.forfeits.lock(), queue.note) = (forfeits, note);
        queues.queues.insert(name, queue);
    }
    queues.ledger = Some(Ledger::new(writer.end));
    Ok(writer)
}

/// False at the end of the journal.
fn read_page<J: Journal>(
    writer: &mut Writer<J>,
    drafts: &mut BTreeMap<String, Draft>,
) -> Result<bool, JournalError> {
    let from = writer.end.entry;
    let page = writer.retry(|journal| journal.read(from, PAGE_BYTES))?;
    // What an outbox has trimmed meanwhile, it has written again or no longer needs.
    if page.first > from {
        drafts.clear();
    }
    writer.end.entry = page.first;
    let has_entries = !page.entries.is_empty();
    for entry in page.entries {
        let (place, len) = (writer.end, entry.len() as u64);
        writer.end = Place { entry: place.entry + 1, offset: place.offset + len };
        let (record, messages) = Record::decode(entry.into()).map_err(|why| {
            JournalError::damaged(
                writer.journal.location(),
                format!("entry {}: {why}", place.entry),
            )
        })?;
        match record {
            Record::Marker { .. } => {}
            Record::Removed { name } => drop(drafts.remove(&name)),
            Record::Queue { name, epoch, standing } => {
                let draft = Draft::of(drafts, name, epoch);
                draft.log.release(standing.head);
                draft.record = Some((place, standing));
            }
            Record::Messages { name, epoch, numbers } => {
                let segment =
                    Segment { numbers, size: messages.len(), bytes: None, place: Some(place) };
                let draft = Draft::of(drafts, name, epoch);
                if draft.record.as_ref().is_none_or(|(_, it)| segment.numbers.end > it.head) {
                    draft.log.place(segment);
                }
            }
        }
    }
    Ok(has_entries)
}

impl Draft {
    fn of(drafts: &mut BTreeMap<String, Draft>, name: String, epoch: Epoch) -> &mut Draft {
        let draft = drafts.entry(name).or_default();
        if draft.epoch != epoch {
            *draft = Draft { epoch, ..Draft::default() };
        }
        draft
    }

    fn is_whole(&self) -> bool {
        let Some((_, Standing { head, readers: bookmarks, .. })) = &self.record else {
            return false;
        };
        let follow = |next, s: &Segment| s.numbers.contains(&next).then_some(s.numbers.end);
        self.log.segments().iter().try_fold(*head, follow) == Some(self.log.end())
            && bookmarks.values().all(|b| (*head..=self.log.end()).contains(&b.acknowledged))
    }
}

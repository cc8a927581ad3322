//! Decides what the journal does next. Reads no clock, does no I/O.
//!
//! A journal is trimmed only from its start, so a stalled reader would keep everything after its
//! oldest message. Once garbage outweighs what is live, the oldest live entries are written again at
//! the end. Runs of small entries are written again as one, which keeps a backlog's index small.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::record::Record;
use super::writer::{Done, Load, Write};
use crate::Closed;
use crate::protocol::log::{Place, Segment, one_batch};
use crate::protocol::queue::{Effects, Queue};
use crate::protocol::queues::Queues;
use crate::receipt::{Ending, Progress};

/// How long acknowledgements and trimming wait for a round to share.
const TIDY_DELAY: Duration = Duration::from_millis(250);

/// Sizes that a simulation scales down.
#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    /// The journal is trimmed after this much was written, at the latest.
    pub(crate) tidy_bytes: u64,
    /// Garbage that is left alone, however little is live.
    pub(crate) slack_bytes: u64,
    /// So many segments in a row, each smaller than this, are merged.
    pub(crate) merge_count: usize,
    pub(crate) small_bytes: usize,
}

/// How far the journal has got with one queue.
#[derive(Default)]
pub(crate) struct Books {
    /// Messages below these numbers are in a round, and synced.
    pub(crate) written: u64,
    pub(crate) synced: u64,
    pub(crate) unwritten_bytes: usize,
    /// Counts the changes that must be synced before any reader is answered.
    pub(crate) revision: u64,
    written_revision: u64,
    synced_revision: u64,
    /// Whether there are acknowledgements that the journal lacks.
    pub(crate) is_stale: bool,
    pub(crate) has_loads: bool,
    /// Whether the ledger knows that it needs a round at once.
    pub(crate) is_urgent: bool,
    /// Where its latest record is.
    pub(super) place: Option<Place>,
}

impl Books {
    pub(super) fn recovered(end: u64, place: Place) -> Books {
        Books { written: end, synced: end, place: Some(place), ..Books::default() }
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.place.is_some() && self.synced_revision == self.revision
    }
}

/// One turn of the writer: first the loads, then one append, then the trim.
#[derive(Default)]
pub(crate) struct Round {
    pub(super) loads: Vec<Load>,
    pub(super) writes: Vec<Write>,
    pub(super) trim_below: Option<u64>,
}

pub(crate) struct Ledger {
    pub(crate) tuning: Tuning,
    /// The queues that have changed since the last round began, or were removed.
    changed: BTreeSet<String>,
    removed: Vec<String>,
    is_urgent: bool,
    /// Whether there is anything to tidy, and when that is due.
    is_untidy: bool,
    tidy_at: Option<Instant>,
    /// Where the next entry goes, and where that was at the last tidying.
    end: Place,
    tidied: Place,
    /// Receipts to cancel when the next round ends, and when this one does.
    cancelling: [Vec<(Arc<Progress>, u64)>; 2],
    rounds_begun: u64,
    rounds_ended: u64,
    writer: Option<Waker>,
    syncing: Vec<Waker>,
}

impl Ledger {
    pub(super) fn new(end: Place) -> Ledger {
        Ledger {
            tuning: Tuning {
                tidy_bytes: 32 << 20,
                slack_bytes: 1 << 20,
                merge_count: 32,
                small_bytes: 32 << 10,
            },
            changed: BTreeSet::new(),
            removed: Vec::new(),
            is_urgent: false,
            is_untidy: true,
            tidy_at: None,
            end,
            tidied: end,
            cancelling: Default::default(),
            rounds_begun: 0,
            rounds_ended: 0,
            writer: None,
            syncing: Vec::new(),
        }
    }

    /// Looks at a queue that may have changed, or is gone.
    pub(crate) fn notice(
        &mut self,
        name: &str,
        queue: Option<&mut Queue>,
        cancelled: &mut Vec<(Arc<Progress>, u64)>,
        woken: &mut Vec<Waker>,
    ) {
        let before = (self.is_urgent, self.is_untidy);
        self.is_urgent |= !cancelled.is_empty();
        self.cancelling[0].append(cancelled);
        if let Some(Queue { books: Some(books), .. }) = queue {
            books.is_urgent = books.unwritten_bytes > 0
                || books.has_loads
                || books.written_revision != books.revision;
            self.is_urgent |= books.is_urgent;
            self.is_untidy |= books.is_stale;
            if (books.is_urgent || books.is_stale) && !self.changed.contains(name) {
                self.changed.insert(name.to_owned());
            }
        }
        if before != (self.is_urgent, self.is_untidy) {
            woken.extend(self.writer.take());
        }
    }

    pub(crate) fn notice_removal(&mut self, name: &str, woken: &mut Vec<Waker>) {
        self.removed.push(name.to_owned());
        self.hurry(woken);
    }

    fn hurry(&mut self, woken: &mut Vec<Waker>) {
        self.is_urgent = true;
        woken.extend(self.writer.take());
    }

    /// The number of the round after which all that has happened so far is synced.
    pub(crate) fn request_sync(&mut self, woken: &mut Vec<Waker>) -> u64 {
        self.hurry(woken);
        self.rounds_begun + 1
    }

    pub(crate) fn poll_synced(&mut self, round: u64, waker: &Waker) -> Poll<()> {
        if self.rounds_ended >= round {
            return Poll::Ready(());
        }
        self.syncing.push(waker.clone());
        Poll::Pending
    }

    pub(crate) fn close(&mut self, why: &Closed, woken: &mut Vec<Waker>) {
        for (progress, _) in self.cancelling.iter_mut().flat_map(std::mem::take) {
            progress.end(Ending::Closed(why.clone()), woken);
        }
        woken.extend(self.syncing.drain(..).chain(self.writer.take()));
    }

    /// Chooses the old entries to write again, and how far the journal can then be trimmed.
    fn tidy<'a>(
        &mut self,
        queues: impl Iterator<Item = (&'a String, &'a Queue)>,
        round: &mut Round,
    ) {
        let (mut held, mut live_bytes) = (Vec::new(), 0);
        for (name, queue) in queues {
            let record = queue.books.as_ref().and_then(|books| books.place);
            let record = record.filter(|_| !self.changed.contains(name));
            held.extend(record.map(|place| (place, name, queue, None)));
            let segments = queue.log.segments();
            held.extend(segments.iter().filter_map(|s| Some((s.place?, name, queue, Some(s)))));
            live_bytes +=
                queue.note.len() as u64 + 20 * queue.progress.forfeits.lock().len() as u64;
            live_bytes += queue.log.bytes() + cost(name) * (segments.len() as u64 + 1);
            let bookmarks = queue.readers.iter();
            live_bytes +=
                bookmarks.map(|(n, c)| cost(n) + c.bookmark.note.len() as u64).sum::<u64>();
        }
        let allowed = 2 * live_bytes + self.tuning.slack_bytes;
        let is_too_old = |place: Place| self.end.offset - place.offset > allowed;
        let mut old: Vec<_> = held.extract_if(.., |(place, ..)| is_too_old(*place)).collect();
        old.sort_unstable_by_key(|(place, ..)| *place);
        let (mut budget, mut is_unfinished) = (self.tuning.tidy_bytes, false);
        for (place, name, queue, segment) in old {
            if budget == 0 {
                is_unfinished = true;
                held.push((place, name, queue, segment));
                break;
            }
            budget = budget.saturating_sub(cost(name) + segment.map_or(0, |s| s.size as u64));
            round.writes.push(match segment {
                Some(segment) => Write::messages(name, queue.epoch, vec![segment.clone()]),
                None => Write::queue(name, queue),
            });
        }
        let oldest = held.iter().map(|(place, ..)| *place).min().unwrap_or(self.end);
        round.trim_below = Some(oldest.entry);
        (self.is_untidy, self.tidy_at, self.tidied) = (is_unfinished, None, self.end);
    }

    fn plan(&self, name: &str, queue: &mut Queue, round: &mut Round, effects: &mut Effects) {
        let Some(books) = &mut queue.books else { return };
        let written = std::mem::replace(&mut books.written, queue.log.end());
        let is_changed = books.is_stale || books.written_revision != books.revision;
        (books.written_revision, books.unwritten_bytes) = (books.revision, 0);
        (books.is_stale, books.is_urgent, books.has_loads) = (false, false, false);
        // Tidying counts on a changed queue's record being written.
        if is_changed || books.place.is_none() || round.trim_below.is_some() {
            round.writes.push(Write::queue(name, queue));
        }

        queue.log.seal();
        let is_small = |s: &&Segment| s.size < self.tuning.small_bytes && s.bytes.is_some();
        let segments = queue.log.segments();
        let fresh = queue.log.segments_from(written).count();
        let small = segments.iter().rev().take_while(is_small).count();
        let merged = if fresh > 0 && small >= self.tuning.merge_count { small } else { 0 };
        let (single, merged) = (segments.len() - fresh.max(merged), segments.len() - merged);
        let write = |segments| Write::messages(name, queue.epoch, segments);
        round.writes.extend(segments.range(single..merged).map(|s| write(vec![s.clone()])));
        let run: Vec<Segment> = segments.range(merged..).cloned().collect();
        round.writes.extend(run.chunks(self.tuning.merge_count).map(|run| write(run.to_vec())));

        for (reader, cursor) in &mut queue.readers {
            if let Some(from) = cursor.to_load.take() {
                let spilled = queue.log.segments_from(from).take_while(|s| s.bytes.is_none());
                let (reader, segments) = ((name, &**reader).into(), one_batch(spilled).cloned());
                round.loads.push(Load { reader, epoch: queue.epoch, segments: segments.collect() });
            }
        }
        queue.wake_senders(effects);
    }
}

/// Roughly what a record takes besides its messages.
fn cost(name: &str) -> u64 {
    48 + name.len() as u64
}

impl Queues {
    /// The next round, if one is due. Otherwise, when to ask again unless `waker` is woken before.
    pub(crate) fn poll_round(
        &mut self,
        waker: &Waker,
        now: Instant,
    ) -> Result<Round, Option<Instant>> {
        let ledger = self.ledger.as_mut().ok_or(None)?;
        if ledger.is_untidy {
            ledger.tidy_at.get_or_insert(now + TIDY_DELAY);
        }
        let tidies = ledger.tidy_at.is_some_and(|at| at <= now)
            || ledger.end.offset - ledger.tidied.offset >= ledger.tuning.tidy_bytes;
        if !ledger.is_urgent && !tidies {
            ledger.writer = Some(waker.clone());
            return Err(ledger.tidy_at);
        }
        let mut round = Round::default();
        round.writes.extend(ledger.removed.drain(..).map(Write::removed));
        if tidies {
            ledger.tidy(self.queues.iter(), &mut round);
        }
        for name in std::mem::take(&mut ledger.changed) {
            if let Some(queue) = self.queues.get_mut(&name) {
                ledger.plan(&name, queue, &mut round, &mut self.effects);
            }
        }
        ledger.cancelling.swap(0, 1);
        (ledger.is_urgent, ledger.rounds_begun) = (false, ledger.rounds_begun + 1);
        Ok(round)
    }

    pub(crate) fn handle_done(&mut self, Done { loads, placed, end }: Done) {
        let (Some(ledger), effects) = (&mut self.ledger, &mut self.effects) else { return };
        for Load { reader, epoch, segments } in loads {
            let queue = self.queues.get_mut(&reader.queue).filter(|queue| queue.epoch == epoch);
            if let Some(cursor) = queue.and_then(|queue| queue.readers.get_mut(&reader.name)) {
                cursor.loaded = segments;
                effects.woken.extend(cursor.wakers());
            }
        }
        for (record, place, segment) in placed {
            let (Record::Queue { name, epoch, .. } | Record::Messages { name, epoch, .. }) =
                &record
            else {
                continue;
            };
            let queue = self.queues.get_mut(name).filter(|queue| queue.epoch == *epoch);
            let Some(queue) = queue else { continue };
            ledger.is_untidy |= segment.is_some();
            match segment {
                Some(segment) if segment.numbers.end > queue.head => queue.log.place(segment),
                Some(_) => {}
                None => queue.books.iter_mut().for_each(|books| books.place = Some(place)),
            }
            queue.settle(effects);
        }
        for (progress, unseen_from) in ledger.cancelling[1].drain(..) {
            progress.end(Ending::Cancelled { unseen_from }, &mut effects.woken);
        }
        (ledger.end, ledger.rounds_ended) = (end, ledger.rounds_ended + 1);
        effects.woken.append(&mut ledger.syncing);
    }
}

impl Queue {
    /// All that was written is synced.
    fn settle(&mut self, effects: &mut Effects) {
        let Some(books) = &mut self.books else { return };
        let was_settled = books.is_settled();
        (books.synced, books.synced_revision) = (books.written, books.written_revision);
        self.progress.durable.iter().for_each(|mark| mark.raise(books.synced, &mut effects.woken));
        if !was_settled {
            self.wake_all(effects);
        }
        self.wake_hungry(effects);
        self.wake_senders(effects);
    }
}

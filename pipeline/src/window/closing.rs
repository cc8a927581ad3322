//! Puts the windows that close together from their panes.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tidemill_core::saw::{Datum, Export, Finish, Merge, Saw, SawError};

use super::shards::{CLOSE_BYTES_MAX, Shards};
use super::{Aggregation, Groups, Lines, Selection, wire};
use crate::JobError;
use crate::time::{EventTime, Panes, Windowing};

/// Closed runs are merged and written in batches of about this size, which fit in cache.
const BATCH_BYTES: usize = 256 << 10;
/// A session that is far from its end is looked at again in so many steps of a gap.
const SESSION_STEPS: i64 = 32;

/// The times of a group's first and last rows. A session needs this beside its own saws.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Extent(pub Option<(EventTime, EventTime)>);

impl<K> Saw<K, EventTime> for Extent {
    #[inline]
    fn emit(&mut self, Datum { value, .. }: Datum<K, EventTime>) -> Result<(), SawError> {
        self.merge(Extent(Some((value, value))))
    }
}

impl Finish for Extent {
    type Output = Option<(EventTime, EventTime)>;

    fn result(self) -> Result<Self::Output, SawError> {
        Ok(self.0)
    }
}

impl Export for Extent {
    type Snapshot = Extent;

    fn export(&self) -> Extent {
        *self
    }
}

impl Merge for Extent {
    #[inline]
    fn merge(&mut self, Extent(other): Extent) -> Result<(), SawError> {
        let both =
            self.0.zip(other).map(|(ours, theirs)| (ours.0.min(theirs.0), ours.1.max(theirs.1)));
        self.0 = both.or(self.0).or(other);
        Ok(())
    }
}

/// One worker's open windows.
pub(super) struct Owner<A: Aggregation> {
    pub(super) shards: Shards,
    pub(super) scratch: Groups<A::Saws>,
    pub(super) selection: Selection,
    /// The windows that end at or before this have closed.
    pub(super) closed: EventTime,
    aggregation: A,
    panes: Option<Panes>,
}

impl<A: Aggregation> Owner<A> {
    pub(super) fn new(aggregation: A, shards: Shards) -> Owner<A> {
        let (scratch, selection, panes) =
            (Groups::new(aggregation.saws()), aggregation.selection(), aggregation.panes());
        Owner { shards, scratch, selection, closed: EventTime::MIN, aggregation, panes }
    }

    fn windowing(&self) -> Option<Windowing> {
        self.panes.as_ref().map(Panes::windowing)
    }

    /// The next times at which something closes, as many as one tick can take, and whether there are
    /// more.
    pub(super) fn closable(&mut self) -> (Vec<EventTime>, bool) {
        let (mut ends, mut bytes, mut after) = (Vec::new(), 0, self.closed);
        // Each tick looks a gap ahead, so it must get on by as much.
        let stride = if let Some(Windowing::Session(gap)) = self.windowing() { gap } else { 0 };
        while let Some((end, panes)) = self.next(after, ends.is_empty()) {
            let has_enough = bytes >= CLOSE_BYTES_MAX
                && ends.first().is_some_and(|&first: &i64| end.saturating_sub(first) > stride);
            if has_enough && !self.selection.needs_all() {
                return (ends, true);
            }
            bytes += self.shards.bytes(panes) + 64;
            ends.push(end);
            after = end;
        }
        (ends, false)
    }

    /// The first end after `after` of a window with rows, and the ids of its panes. A session's pane
    /// may have come with an id that has passed, and is then the `first`.
    fn next(&mut self, after: EventTime, first: bool) -> Option<(EventTime, Range<EventTime>)> {
        let Some(panes) =
            self.panes.as_mut().filter(|it| matches!(it.windowing(), Windowing::Hop { .. }))
        else {
            let id = self.shards.ids_after(if first { EventTime::MIN } else { after }).next()?;
            return Some((id, id..id.saturating_add(1)));
        };
        let end = self.shards.ids_after(after).find_map(|id| {
            let from = after.max(panes.shift(id, -1));
            Some(panes.next_end(from)).filter(|&end| end <= id)
        })?;
        Some((end, panes.within(end)))
    }

    /// Closes the windows that end at or before `through`.
    pub(super) fn close(&mut self, through: EventTime) -> Result<Vec<Lines>, JobError> {
        let lines = match self.windowing() {
            Some(Windowing::Hop { .. }) => self.close_hops(through),
            Some(Windowing::Session(gap)) => self.close_sessions(through, gap),
            _ => self.close_tumbles(through),
        };
        self.closed = through;
        lines
    }

    fn close_tumbles(&mut self, through: EventTime) -> Result<Vec<Lines>, JobError> {
        let (mut lines, mut bytes) = (Vec::new(), 0);
        let mut runs = self.shards.close(through).into_iter().peekable();
        while let Some((end, _, groups)) = runs.next() {
            self.scratch.merge(end, &groups)?;
            self.scratch.seal();
            bytes += groups.len();
            // Batches that end with a window do not overlap, which makes merging them cheap.
            let limit = |next| if next == end { 4 * BATCH_BYTES } else { BATCH_BYTES };
            if runs.peek().is_none_or(|(next, ..)| bytes >= limit(*next)) {
                lines.push(Lines::of(&mut self.aggregation, &mut self.scratch)?);
                bytes = 0;
            }
        }
        Ok(lines)
    }

    fn close_hops(&mut self, through: EventTime) -> Result<Vec<Lines>, JobError> {
        let (mut lines, mut after) = (Vec::new(), self.closed);
        while let Some((end, panes)) = self.next(after, false).filter(|(end, _)| *end <= through) {
            self.shards.runs(panes).try_for_each(|groups| self.scratch.merge(end, groups))?;
            if self.scratch.len() > BATCH_BYTES / 64 {
                lines.push(Lines::of(&mut self.aggregation, &mut self.scratch)?);
            }
            after = end;
        }
        lines.push(Lines::of(&mut self.aggregation, &mut self.scratch)?);
        self.shards.close(through);
        Ok(lines)
    }

    /// A group's id is never later than its session's end. Those that are due are joined with the
    /// groups up to a gap ahead. If their session goes on, they are kept under a later id.
    fn close_sessions(&mut self, through: EventTime, gap: i64) -> Result<Vec<Lines>, JobError> {
        let (mut due, horizon) = (self.shards.close(through), through.saturating_add(gap));
        due.sort_by_key(|(_, shard, _)| *shard);
        let (mut ended, mut going_on, mut export) = (Vec::new(), Vec::new(), Vec::new());
        for runs in due.chunk_by(|a, b| a.1 == b.1) {
            let (shard, groups) = (runs[0].1, &mut self.scratch);
            runs.iter().try_for_each(|(id, _, run)| groups.merge(*id, run))?;
            let due_slots = groups.len();
            self.shards.runs_of(shard, horizon).try_for_each(|(id, run)| groups.merge(id, run))?;
            let slots = 0..groups.len();
            let extent =
                |slot| self.aggregation.extent(groups.saws(), slot).0.map(|times| (slot, times));
            let mut parts = Vec::from_iter(slots.filter_map(extent));
            parts.sort_unstable_by(|a, b| {
                groups.group(a.0).1.cmp(groups.group(b.0).1).then(a.1.cmp(&b.1))
            });
            let mut rest = &parts[..];
            while let [(first, (_, last)), ..] = rest {
                let mut end = last.saturating_add(gap);
                let joins = |(slot, (start, last)): &&(usize, (EventTime, EventTime))| {
                    let joins = *start < end && groups.group(*slot).1 == groups.group(*first).1;
                    end = if joins { end.max(last.saturating_add(gap)) } else { end };
                    joins
                };
                let session;
                (session, rest) = rest.split_at(rest.iter().take_while(joins).count());
                let step =
                    end.min(horizon) - end.min(horizon).rem_euclid((gap / SESSION_STEPS).max(1));
                for (slot, _) in session.iter().filter(|(slot, _)| *slot < due_slots) {
                    export.clear();
                    groups.export(*slot, &mut export)?;
                    let id =
                        if end <= through || step <= through { end.min(horizon) } else { step };
                    let entry = wire::Entry { shard, end: id, groups: &export };
                    entry.put(if end <= through { &mut ended } else { &mut going_on });
                }
            }
            groups.clear();
        }
        self.shards.absorb(going_on, &mut self.scratch)?;
        let mut ended = wire::entries(&ended).collect::<Result<Vec<_>, _>>()?;
        ended.sort_by_key(|entry| entry.end);
        let mut lines = Vec::new();
        for same_end in ended.chunk_by(|a, b| a.end == b.end) {
            same_end.iter().try_for_each(|entry| self.scratch.merge(entry.end, entry.groups))?;
            if self.scratch.len() > BATCH_BYTES / 64 {
                lines.push(Lines::of(&mut self.aggregation, &mut self.scratch)?);
            }
        }
        lines.push(Lines::of(&mut self.aggregation, &mut self.scratch)?);
        Ok(lines)
    }
}

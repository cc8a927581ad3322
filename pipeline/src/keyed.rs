//! Windows of any mergeable saw over rows of the caller's own type.

use std::marker::PhantomData;
use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tidemill_core::saw::{Datum, Merge, Saw, ValueDecoder, ValueEncoder};
use tidemill_core::value::Fault;

use crate::JobError;
use crate::codec::Json;
use crate::format::Chunk;
use crate::job::{Fold, Notes};
use crate::time::{EventTime, Panes, TimeZone, Windowing};
use crate::window::{Aggregation, Extent, Groups, Lines, SawColumn};

/// A job's logic: it reads each line as an `R`, folds it into the saw `S` of its key and window, and
/// writes a line for each when the window closes. Lines that are no `R`, and late ones, are set aside.
pub struct Keyed<R, S, P, W, C = Json> {
    panes: Panes,
    pick: P,
    report: W,
    codec: C,
    types: PhantomData<fn(R) -> S>,
}

impl<R, S, P, W> Keyed<R, S, P, W> {
    /// `pick` gives a row's time, key and value, or nothing to filter it out. `report` makes what is
    /// written, from a window, a key and its saw's result. Lines are JSON.
    pub fn new<V, O>(
        windowing: Windowing,
        zone: TimeZone,
        pick: P,
        report: W,
    ) -> Result<Self, JobError>
    where
        S: Saw<(), V>,
        P: Fn(R) -> Option<(EventTime, String, V)>,
        W: Fn(Range<EventTime>, &str, S::Output) -> O,
    {
        let panes = Panes::new(windowing, zone).map_err(|why| JobError::Failed(why.to_owned()))?;
        Ok(Keyed { panes, pick, report, codec: Json, types: PhantomData })
    }

    /// Reads and writes lines with `codec`, which must keep line feeds out of them.
    pub fn codec<C>(self, codec: C) -> Keyed<R, S, P, W, C> {
        let Keyed { panes, pick, report, types, .. } = self;
        Keyed { panes, pick, report, codec, types }
    }
}

impl<R, S, P: Clone, W: Clone, C: Clone> Clone for Keyed<R, S, P, W, C> {
    fn clone(&self) -> Self {
        let Keyed { panes, pick, report, codec, types } = self;
        Keyed {
            panes: panes.clone(),
            pick: pick.clone(),
            report: report.clone(),
            codec: codec.clone(),
            types: *types,
        }
    }
}

impl<R, S, P, W, C, V, O> Fold<Chunk> for Keyed<R, S, P, W, C>
where
    Self: Aggregation<Saws = (Vec<Extent>, Vec<S>)>,
    (Vec<Extent>, Vec<S>): SawColumn,
    S: Saw<(), V>,
    P: Fn(R) -> Option<(EventTime, String, V)>,
    W: Fn(Range<EventTime>, &str, S::Output) -> O,
    C: ValueDecoder<R>,
{
    fn fold(
        &mut self,
        chunk: Chunk,
        groups: &mut Groups<Self::Saws>,
        notes: &mut Notes,
    ) -> Result<(), JobError> {
        let (mut times, mut bad) = (Vec::new(), Vec::new());
        for record in
            chunk.records().filter(|it| !chunk.bytes()[it.clone()].trim_ascii().is_empty())
        {
            match self.codec.decode(&chunk.bytes()[record.clone()]).map(&self.pick) {
                Err(why) => bad.push((record, Fault::Invalid, why.to_string())),
                Ok(None) => notes.tally.filtered += 1,
                Ok(Some((time, ..))) if !crate::time::RANGE.contains(&time) => {
                    bad.push((
                        record,
                        Fault::Invalid,
                        "its time is beyond the calendar".to_owned(),
                    ));
                }
                Ok(Some((time, key, value))) => {
                    let pane = self.panes.of(time);
                    times.push(time);
                    if pane.late_from <= notes.watermark {
                        bad.push((
                            record,
                            Fault::Invalid,
                            "late: its window has closed".to_owned(),
                        ));
                        continue;
                    }
                    let slot = groups.slot(pane.id, key.as_bytes());
                    let (extents, saws) = groups.saws();
                    extents[slot].emit(Datum::of(time))?;
                    saws[slot].emit(Datum::of(value).at(time))?;
                    notes.tally.counted += 1;
                }
            }
        }
        notes.clock = times.into_iter().collect();
        notes.set_aside_records(&chunk, bad);
        Ok(())
    }
}

impl<R: 'static, S, P: 'static, W, C, O> Aggregation for Keyed<R, S, P, W, C>
where
    S: tidemill_core::Finish + Merge<Snapshot: Serialize + DeserializeOwned> + Default + 'static,
    W: Fn(Range<EventTime>, &str, S::Output) -> O + 'static,
    C: ValueEncoder<O> + 'static,
{
    type Saws = (Vec<Extent>, Vec<S>);

    fn saws(&self) -> Self::Saws {
        Default::default()
    }

    fn panes(&self) -> Option<Panes> {
        Some(self.panes.clone())
    }

    fn extent(&self, (extents, _): &Self::Saws, slot: usize) -> Extent {
        extents[slot]
    }

    fn write(
        &mut self,
        groups: &mut Groups<Self::Saws>,
        order: &[u32],
        lines: &mut Lines,
    ) -> Result<(), JobError> {
        for &slot in order {
            let (extents, saws) = groups.saws();
            let (Extent(times), result) =
                (extents[slot as usize], std::mem::take(&mut saws[slot as usize]).result()?);
            let (end, key) = groups.group(slot as usize);
            let start = match (self.panes.windowing(), times) {
                (Windowing::Session(_), Some((first, _))) => first,
                _ => self.panes.start(end),
            };
            let (report, mut written) =
                ((self.report)(start..end, &String::from_utf8_lossy(key), result), Ok(()));
            lines.push(slot, |out| {
                written = self.codec.encode(&report, out);
                out.push(b'\n');
            });
            written
                .map_err(|why| JobError::Failed(format!("a result cannot be written: {why}")))?;
        }
        Ok(())
    }
}

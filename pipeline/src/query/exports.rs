//! `export(aggregate)` and `merge(column)`: a saw's state as text, for another job to finish.
//!
//! **The text is a stored format**: `saw1:`, and in base64 the kind of aggregate, its export and four
//! bytes of their hash.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tidemill_core::value::{Column, Scalar};
use xxhash_rust::xxh3::xxh3_64;

use super::eval::RANK_BYTES;
use super::expr::Aggregate;
use super::saws::{self, Aggregating};
use crate::JobError;
use crate::window::SawColumn;

const PREFIX: &str = "saw1:";

/// An aggregate, and whether its text has a prefix to sort by.
type Kind = (Aggregate, bool);

fn checksum(state: &[u8]) -> [u8; 4] {
    (xxh3_64(state) as u32).to_le_bytes()
}

/// The kind and the export in `text`, if it is intact.
pub(super) fn state(text: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = STANDARD.decode(text.strip_prefix(PREFIX.as_bytes())?).ok()?;
    let sum = bytes.split_off(bytes.len().checked_sub(4)?);
    (sum == checksum(&bytes)).then_some(bytes)
}

pub(super) struct Exporting(Kind, Box<dyn Aggregating>);

impl Exporting {
    pub(super) fn new(aggregate: Aggregate, is_ranked: bool) -> Exporting {
        Exporting((aggregate, is_ranked), saws::column(aggregate))
    }
}

impl SawColumn for Exporting {
    fn resize(&mut self, len: usize) {
        self.1.resize(len);
    }

    fn export(&self, slot: usize, out: &mut Vec<u8>) -> Result<(), JobError> {
        self.1.export(slot, out)
    }

    fn merge(&mut self, slot: usize, bytes: &mut &[u8]) -> Result<(), JobError> {
        self.1.merge(slot, bytes)
    }
}

impl Aggregating for Exporting {
    fn fold(&mut self, slots: &[u32], arguments: &[Arc<Column>]) -> Result<(), JobError> {
        self.1.fold(slots, arguments)
    }

    fn finish(&mut self, len: usize) -> Result<Column, JobError> {
        let mut column = Column::default();
        for slot in 0..len {
            // A merge's export begins with the kind that it has met.
            let mut state = if self.0.0 == Aggregate::Merge {
                Vec::new()
            } else {
                postcard::to_vec(&Some(self.0))?
            };
            self.export(slot, &mut state)?;
            state.extend(checksum(&state));
            column.push(Scalar::Text(format!("{PREFIX}{}", STANDARD.encode(state)).as_bytes()));
        }
        Ok(column)
    }
}

/// For each slot, a column of one saw, of whichever kind it was first given.
#[derive(Default)]
pub(super) struct Merging(Vec<Option<(Kind, Box<dyn Aggregating>)>>);

impl SawColumn for Merging {
    fn resize(&mut self, len: usize) {
        self.0.resize_with(len, || None);
    }

    fn export(&self, slot: usize, out: &mut Vec<u8>) -> Result<(), JobError> {
        postcard::serialize_with_flavor(&self.0[slot].as_ref().map(|(kind, _)| kind), &mut *out)?;
        self.0[slot].iter().try_for_each(|(_, saw)| saw.export(0, out))
    }

    fn merge(&mut self, slot: usize, bytes: &mut &[u8]) -> Result<(), JobError> {
        let kind: Option<Kind>;
        (kind, *bytes) = postcard::take_from_bytes(bytes)?;
        let Some(kind) = kind.filter(|(aggregate, _)| *aggregate != Aggregate::Merge) else {
            return Ok(());
        };
        let (known, saw) = self.0[slot].get_or_insert_with(|| {
            let mut saw = saws::column(kind.0);
            saw.resize(1);
            (kind, saw)
        });
        if *known != kind {
            return Err(JobError::Failed(format!(
                "merge has met exports of both {} and {}",
                known.0, kind.0
            )));
        }
        saw.merge(0, bytes)
    }
}

impl Aggregating for Merging {
    fn fold(&mut self, slots: &[u32], arguments: &[Arc<Column>]) -> Result<(), JobError> {
        for (&slot, value) in slots.iter().zip(arguments[0].iter()) {
            if let Scalar::Text(text) = value
                && let Some(state) = state(text)
            {
                self.merge(slot as usize, &mut &state[..])?;
            }
        }
        Ok(())
    }

    fn finish(&mut self, len: usize) -> Result<Column, JobError> {
        let mut column = Column::default();
        for merged in &mut self.0[..len] {
            let result = merged
                .take()
                .map(|((_, is_ranked), mut saw)| saw.finish(1).map(|it| (it, is_ranked)))
                .transpose()?;
            column.push(
                match result.as_ref().map(|(result, is_ranked)| (result.get(0), is_ranked)) {
                    Some((Scalar::Text(text), true)) => {
                        Scalar::Text(text.get(RANK_BYTES..).unwrap_or_default())
                    }
                    result => result.map_or(Scalar::Null, |(result, _)| result),
                },
            );
        }
        Ok(column)
    }
}

//! Assigns source positions to target times.
//!
//! A binding is durable before it is returned, and never changes afterwards, so any number of
//! minters may race on one journal and all see the same times. Reads no clock.

use tidemill_core::journal::{AppendError, Journal};
use timely::progress::Timestamp;

use crate::frontier::{has_passed, less_equal};
use crate::remap::changes;
use crate::{ReclockBatch, ReclockError, Remap, RemapHandle, Target};

/// How often a write is tried, against rivals and lost replies.
pub(crate) const ATTEMPTS_MAX: usize = 64;

/// Mints bindings from source positions `F` to target times `T`.
#[derive(Debug)]
pub struct ReclockOperator<F, T, J> {
    handle: RemapHandle<F, T, J>,
}

/// What a call of [`ReclockOperator::mint`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Minted {
    /// It wrote the binding.
    Written,
    /// The log had already passed the binding's time, through a rival or a write whose reply was
    /// lost.
    Overtaken,
    /// The source frontier is behind the log's, or not comparable with it. Nothing was written.
    StaleSource,
}

impl<F: Timestamp, T: Target, J: Journal> ReclockOperator<F, T, J> {
    /// Returns the operator and the log so far.
    pub fn new(
        mut handle: RemapHandle<F, T, J>,
    ) -> Result<(Self, ReclockBatch<F, T>), ReclockError> {
        handle.read()?;
        let so_far = handle.remap().to_batch();
        Ok((ReclockOperator { handle }, so_far))
    }

    /// The remap as this operator last saw it.
    pub fn remap(&self) -> &Remap<F, T> {
        self.handle.remap()
    }

    /// The handle beneath, for reading without minting, holds and compaction.
    pub fn handle_mut(&mut self) -> &mut RemapHandle<F, T, J> {
        &mut self.handle
    }

    /// Binds the positions that `new_from_upper` has passed to `binding_ts`, and completes the
    /// times that `new_into_upper` has passed. Returns what is new in the log, whoever wrote it.
    ///
    /// The first binding goes at the minimum time, so that the initial snapshot never looks empty.
    /// A later one goes at the join of `binding_ts` and the binding before it. An empty
    /// `new_from_upper` says that the source has ended, and **closes the log for good**.
    pub fn mint(
        &mut self,
        binding_ts: T,
        new_into_upper: &[T],
        new_from_upper: &[F],
    ) -> Result<(Minted, ReclockBatch<F, T>), ReclockError> {
        let mut from_upper = new_from_upper.to_vec();
        from_upper.sort();
        from_upper.dedup();
        let into_upper = if from_upper.is_empty() { &[] } else { new_into_upper };
        if !has_passed(into_upper, &binding_ts) || into_upper.is_empty() != from_upper.is_empty() {
            let reason =
                format!("{into_upper:?} must pass {binding_ts:?}, and end with the source");
            return Err(ReclockError::Invalid(reason));
        }
        let mut failure = ReclockError::Contended(ATTEMPTS_MAX);
        for _ in 0..ATTEMPTS_MAX {
            match self.attempt(&binding_ts, into_upper, &from_upper) {
                Ok(Some(Minted::Written)) => {
                    return Ok((Minted::Written, self.handle.take_unread()));
                }
                Ok(Some(refusal)) => return Ok((refusal, self.handle.read()?)),
                Ok(None) => {}
                Err(unknown @ ReclockError::Append(AppendError::Unknown(_))) => {
                    self.handle.sync()?;
                    failure = unknown;
                }
                Err(error) => return Err(error),
            }
        }
        Err(failure)
    }

    /// `None` after a lost race.
    fn attempt(
        &mut self,
        binding_ts: &T,
        into_upper: &[T],
        from_upper: &[F],
    ) -> Result<Option<Minted>, ReclockError> {
        let remap = self.handle.remap();
        if has_passed(remap.upper(), binding_ts) {
            return Ok(Some(Minted::Overtaken));
        } else if !less_equal(remap.source_upper(), from_upper) {
            return Ok(Some(Minted::StaleSource));
        }
        let updates: Vec<_> = match remap.bindings().last() {
            Some((time, before)) => changes(before, from_upper, &time.join(binding_ts)).collect(),
            None => changes(&[], from_upper, &T::minimum()).collect(),
        };
        // Times that a rival has completed stay complete.
        let upper = remap.upper().to_vec();
        let joined: Vec<T> =
            upper.iter().flat_map(|old| into_upper.iter().map(move |new| old.join(new))).collect();
        let appended = self.handle.compare_and_append(&updates, &upper, &joined)?;
        Ok(appended.ok().map(|()| Minted::Written))
    }
}

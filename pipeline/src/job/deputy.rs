//! A process's own copy of the source, which takes its share of each tick from the leader's.

use parking_lot::Mutex;
use serde_bytes::ByteBuf;

use crate::JobError;
use crate::source::Source;

pub(super) struct Deputy<S> {
    threads: usize,
    /// With the number of workers that are still reading its share.
    source: Mutex<(S, usize)>,
}

impl<S: Source> Deputy<S> {
    pub(super) fn new(source: S, threads: usize) -> Deputy<S> {
        Deputy { threads, source: Mutex::new((source, 0)) }
    }

    pub(super) fn accept(&self, share: &[u8]) -> Result<(), JobError> {
        let (source, reading) = &mut *self.source.lock();
        *reading = self.threads;
        source.accept(share)
    }

    /// One worker's feed has run dry. The last gets the account of the share, if there was one.
    pub(super) fn release(&self) -> Result<Option<ByteBuf>, JobError> {
        let (source, reading) = &mut *self.source.lock();
        let is_last = *reading == 1;
        *reading = reading.saturating_sub(1);
        is_last.then(|| source.account().map(ByteBuf::from)).transpose()
    }
}

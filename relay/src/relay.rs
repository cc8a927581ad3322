//! The reader's end, for a listener.

use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use tidemill_core::wait::{Cancel, block_on, deadline, timeout_at, yield_now};

use crate::protocol::handover::{Handover, Step};
use crate::{Arrival, GetError, Inbox, Listener, OnFailure, ReaderId, RelayError, Upstream};

/// How long a relay that stops tries to get its last acknowledgement through.
const FAREWELL: Duration = Duration::from_secs(1);

/// Hands a queue's messages to a [`Listener`] in order, and acknowledges them after it has succeeded.
/// It fetches the next batch meanwhile, and reconnects for as long as it runs.
///
/// A later relay of the same name fences it for good. It may still be handling a batch then, so
/// listeners that share a store should compare the watermark there as they commit.
pub struct MessageRelay<L> {
    upstream: Upstream,
    reader: ReaderId,
    listener: L,
    on_failure: OnFailure,
    is_fenced: bool,
}

impl<L: Listener> MessageRelay<L> {
    /// A relay that reads as `client`. It does nothing until it is run.
    pub fn new(upstream: impl Into<Upstream>, client: impl Into<ReaderId>, listener: L) -> Self {
        let (upstream, reader) = (upstream.into(), client.into());
        MessageRelay { upstream, reader, listener, on_failure: OnFailure::Stop, is_fenced: false }
    }

    /// Sets what happens when the listener fails on a message.
    pub fn on_failure(self, on_failure: OnFailure) -> Self {
        MessageRelay { on_failure, ..self }
    }

    /// Runs the listener on this thread, until `stop` is cancelled or there is an error.
    pub fn run(&mut self, stop: &Cancel) -> Result<(), RelayError> {
        block_on(self.run_async(stop), None).unwrap_or(Ok(()))
    }

    /// The async form of [`run`](Self::run). The listener is called from within the task.
    pub async fn run_async(&mut self, stop: &Cancel) -> Result<(), RelayError> {
        if self.is_fenced {
            return Err(GetError::Fenced.into());
        }
        let watermark = self.listener.resume().map_err(RelayError::Watermark)?;
        let mut inbox = Inbox::new(self.upstream.clone(), self.reader.clone(), watermark);
        let stop = stop.child();
        let outcome = stop.unless_cancelled(self.deliver(&mut inbox, &stop)).await;
        let farewell = timeout_at(inbox.flush_async(), deadline(FAREWELL)).await;
        self.is_fenced = farewell == Some(Err(GetError::Fenced));
        outcome.unwrap_or(Ok(()))
    }

    async fn deliver(&mut self, inbox: &mut Inbox, stop: &Cancel) -> Result<(), RelayError> {
        let (mut handover, mut is_reachable) = (Handover::new(self.on_failure), true);
        while !stop.is_cancelled() {
            let arrival = match handover.stuck_at() {
                Some(position) => inbox.session.probe(position).map(Arrival::Gap),
                None if handover.is_idle() => Some(inbox.receive_async().await?),
                None => None,
            };
            match &arrival {
                Some(Arrival::Unreachable(why)) if is_reachable => {
                    tracing::warn!(
                        "{} cannot reach its outbox, and keeps trying: {why}",
                        self.reader
                    );
                    is_reachable = false;
                }
                Some(Arrival::Unreachable(_)) | None => {}
                Some(_) => is_reachable = true,
            }
            let Step { committed, pause, stop: error } =
                handover.step(arrival, &mut self.listener, Instant::now);
            committed.into_iter().try_for_each(|watermark| inbox.acknowledge(watermark))?;
            error.map_or(Ok(()), Err)?;
            if !handover.is_idle() {
                let refusal = poll_fn(|context| {
                    inbox.exchange(context).err().map_or(Poll::Pending, Poll::Ready)
                });
                let pause = deadline(pause.unwrap_or_default());
                timeout_at(refusal, pause).await.map_or(Ok(()), Err)?;
            }
            yield_now().await;
        }
        Ok(())
    }
}

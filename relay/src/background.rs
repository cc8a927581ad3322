//! What an outbox does unasked: it writes its journal, and drops readers that have left.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::{Duration, Instant};

use tidemill_core::Journal;
use tidemill_core::journal::JournalError;
use tidemill_core::wait::{block_on, deadline, sleep_until};

use crate::Closed;
use crate::journal::Writer;
use crate::shared::Shared;

/// Runs rounds until the outbox closes, and closes it if the journal fails.
pub(crate) fn write_journal<J: Journal>(
    shared: &Arc<Shared>,
    mut writer: Writer<J>,
    location: &str,
) {
    let panicked = |_| Err(JournalError::unavailable(location, "it panicked").into());
    let ended = catch_unwind(AssertUnwindSafe(|| run_rounds(shared, &mut writer)));
    if let Err(why) = ended.unwrap_or_else(panicked) {
        tracing::error!("{why}");
        shared.with(|queues| queues.close(why));
    }
}

fn run_rounds<J: Journal>(shared: &Shared, writer: &mut Writer<J>) -> Result<(), Closed> {
    let mut due = None;
    loop {
        let waited_for = due;
        let next = poll_fn(|context| {
            shared.with(|queues| match queues.poll_round(context.waker(), Instant::now()) {
                _ if queues.closed.is_some() => Poll::Ready(None),
                Err(at) if at == waited_for => Poll::Pending,
                polled => Poll::Ready(Some(polled)),
            })
        });
        match block_on(next, due) {
            Some(Some(Ok(mut round))) => {
                let done = writer.write(&mut round)?;
                shared.with(|queues| queues.handle_done(done));
                writer.trim(&round)?;
            }
            Some(Some(Err(at))) => due = at,
            Some(None) => return Ok(()),
            None => due = None,
        }
    }
}

/// Looks four times in each grace period, for as long as the outbox lives.
pub(crate) async fn expire_readers(shared: Weak<Shared>, grace: Duration) {
    while let Some(next) = deadline((grace / 4).max(Duration::from_millis(1))) {
        sleep_until(next).await;
        let Some(shared) = shared.upgrade() else { return };
        for reader in shared.with(|queues| queues.expire(Instant::now())) {
            tracing::warn!("dropped {reader}, which was gone for over {grace:?}");
        }
    }
}

//! Relays from many servers, on a few threads.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures_executor::ThreadPool;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tidemill_core::wait::{self, Cancel, Pending, block_on};

use crate::{Listener, MessageRelay, RelayError};

type Start = dyn FnMut(&str, Cancel) -> BoxFuture<'static, Result<(), RelayError>> + Send;
type Report = dyn Fn(&str, RelayError) + Send + Sync;

/// Runs one relay for each server, as servers come and go. Listeners share a thread for each core.
/// Dropping the set stops them all.
pub struct RelaySet {
    pool: ThreadPool,
    start: Box<Start>,
    report: Arc<Report>,
    running: BTreeMap<String, (Cancel, Pending<()>)>,
}

impl RelaySet {
    /// `relay` makes the relay for a server's name. `on_error` hears of each that stops with an
    /// error, which is not started again until its server has gone and come back.
    pub fn new<L: Listener + Send + 'static>(
        mut relay: impl FnMut(&str) -> MessageRelay<L> + Send + 'static,
        on_error: impl Fn(&str, RelayError) + Send + Sync + 'static,
    ) -> io::Result<RelaySet> {
        let start = move |server: &str, stop: Cancel| {
            let mut relay = relay(server);
            async move { relay.run_async(&stop).await }.boxed()
        };
        Ok(RelaySet {
            pool: ThreadPool::builder().name_prefix("tidemill-relay").create()?,
            start: Box::new(start),
            report: Arc::new(on_error),
            running: BTreeMap::new(),
        })
    }

    /// Starts a relay for each of `servers` that has none, and stops those of all others. It blocks
    /// until these have ended: for the rest of a listener's call, and at most a second more.
    pub fn follow(&mut self, servers: impl IntoIterator<Item: Into<String>>) {
        block_on(self.follow_async(servers), None);
    }

    /// The async form of [`follow`](Self::follow).
    pub async fn follow_async(&mut self, servers: impl IntoIterator<Item: Into<String>>) {
        let servers: BTreeSet<String> = servers.into_iter().map(Into::into).collect();
        let gone =
            Vec::from_iter(self.running.extract_if(.., |server, _| !servers.contains(server)));
        gone.iter().for_each(|(_, (stop, _))| stop.cancel());
        for server in servers {
            self.running.entry(server).or_insert_with_key(|server| {
                let (stop, (ending, ended)) = (Cancel::default(), wait::promise());
                let run = AssertUnwindSafe((self.start)(server, stop.clone())).catch_unwind();
                let (server, report) = (server.clone(), self.report.clone());
                self.pool.spawn_ok(async move {
                    let outcome = run.await.unwrap_or(Err(RelayError::Panicked));
                    // The report may call `follow`, which waits for this end.
                    ending.keep(());
                    let report = || outcome.unwrap_or_else(|error| report(&server, error));
                    let _ = catch_unwind(AssertUnwindSafe(report));
                });
                (stop, ended)
            });
        }
        for (_, (_, ended)) in gone {
            ended.await;
        }
    }
}

impl Drop for RelaySet {
    fn drop(&mut self) {
        self.follow(None::<String>);
    }
}

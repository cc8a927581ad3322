//! The right to be a journal's only writer, for as long as its holder keeps speaking.
//!
//! The lease is an advisory lock in a session that the server ends when it falls silent. So a
//! holder that dies loses it at once, and one that freezes after the lease's length, by the
//! server's clock alone. It only keeps rivals from wasting work: compare-and-append is what stops
//! a holder that has not noticed its loss.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};

use postgres::Client;
use postgres::types::Type;
use tidemill_core::journal::JournalError;

use super::PostgresConfig;

/// One contender for the lease on a journal.
pub struct PostgresLease {
    config: PostgresConfig,
    client: Option<Client>,
}

/// Renews a lease on a thread of its own. Dropping it gives the lease up.
pub struct PostgresLeaseholder(Option<(Sender<()>, JoinHandle<()>)>);

impl PostgresLease {
    /// A contender that holds nothing yet.
    pub fn new(config: &PostgresConfig) -> PostgresLease {
        PostgresLease { config: config.clone(), client: None }
    }

    /// Takes or renews the lease. False if another has it.
    pub fn try_take(&mut self) -> Result<bool, JournalError> {
        let take = |client: &mut Client| {
            let lock = "SELECT pg_try_advisory_lock(hashtextextended(concat('tidemill.', current_schema(), '.', $1), 0))";
            let rows = client.query_typed(lock, &[(&self.config.name, Type::TEXT)])?;
            Ok::<_, postgres::Error>(rows.iter().any(|row| row.get(0)))
        };
        if let Some(Ok(taken)) = self.client.as_mut().map(take) {
            return Ok(taken);
        }
        let client = self.client.insert(self.config.connect()?);
        let expire = format!("SET idle_session_timeout = {}", self.config.lease.as_millis());
        client
            .batch_execute(&expire)
            .and_then(|()| take(client))
            .map_err(|error| self.config.error(&error))
    }

    /// Keeps renewing a lease that was taken, and calls `lost` once another has it. While the
    /// server cannot be reached, nobody else can take it either, so that is no loss.
    pub fn keep(
        mut self,
        lost: impl FnOnce() + Send + 'static,
    ) -> std::io::Result<PostgresLeaseholder> {
        let (held, dropped) = mpsc::channel();
        let renew = move || {
            while dropped.recv_timeout(self.config.lease / 4) == Err(RecvTimeoutError::Timeout) {
                if self.try_take() == Ok(false) {
                    return lost();
                }
            }
            // Closing the connection would release it too, but not by the time that this returns.
            let _ = self
                .client
                .map(|mut client| client.batch_execute("SELECT pg_advisory_unlock_all()"));
        };
        Ok(PostgresLeaseholder(Some((
            held,
            thread::Builder::new().name("tidemill-lease".to_owned()).spawn(renew)?,
        ))))
    }
}

impl Drop for PostgresLeaseholder {
    fn drop(&mut self) {
        if let Some((held, thread)) = self.0.take() {
            drop(held);
            let _ = thread.join();
        }
    }
}

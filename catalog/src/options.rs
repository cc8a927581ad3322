//! How a job connects, and how long it waits for a name.

use std::time::Duration;

use tidemill_transport_tcp::{ClusterKey, Config};

use crate::{CoordinatorError, Seat};

/// Where a coordinator listens unless it is told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:9189";

/// How a job joins the catalog.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobOptions {
    /// What it is listed as.
    pub name: String,
    /// The coordinator's `host:port`.
    pub coordinator: String,
    /// The cluster key, and the limits of links.
    pub config: Config,
    /// Where it listens, once it offers something. The default is a free port, at the address by
    /// which it reaches the coordinator.
    pub listen: Option<String>,
    /// Where others reach it, if that is not where it listens.
    pub advertise: Option<String>,
    /// A job takes its names over from an earlier one with the same identity, such as the place of
    /// its state. A durable topic needs none: its journal is its identity.
    pub identity: Option<String>,
    pub(crate) seat: Option<Seat>,
}

impl JobOptions {
    /// A job with the default cluster key, and the coordinator that `TIDEMILL_COORDINATOR` names or
    /// else the one at [`DEFAULT_ADDRESS`].
    pub fn new(name: &str) -> Result<JobOptions, CoordinatorError> {
        let key =
            ClusterKey::load_default().map_err(|why| CoordinatorError::NoKey(why.to_string()))?;
        let address = std::env::var("TIDEMILL_COORDINATOR").ok().filter(|it| !it.is_empty());
        Ok(JobOptions::with(name, address.as_deref().unwrap_or(DEFAULT_ADDRESS), Config::new(key)))
    }

    /// A job that takes nothing from its environment.
    pub fn with(name: &str, coordinator: impl ToString, config: Config) -> JobOptions {
        let (name, coordinator) = (name.to_owned(), coordinator.to_string());
        JobOptions {
            name,
            coordinator,
            config,
            listen: None,
            advertise: None,
            identity: None,
            seat: None,
        }
    }

    /// Has [`execute`](crate::execute) run as one `process` of so many, which find each other by the
    /// job's name. Those whose `terms` differ from process 0's are refused: see [`Seat::terms`].
    pub fn process(self, process: usize, processes: usize, terms: &str) -> JobOptions {
        let seat = Seat { job: self.name.clone(), processes, process, terms: terms.to_owned() };
        JobOptions { seat: Some(seat), ..self }
    }
}

/// Whether to wait for a name that is not there: `false`, `true` for ever, or a `Duration`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Blocking(pub(crate) Option<Duration>);

impl From<bool> for Blocking {
    fn from(waits: bool) -> Self {
        Blocking(waits.then_some(Duration::MAX))
    }
}

impl From<Duration> for Blocking {
    fn from(timeout: Duration) -> Self {
        Blocking(Some(timeout))
    }
}

//! Which topics a reader of a group still waits for, so that it can name them.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tidemill_catalog::{Catalog, Coordinator, CoordinatorError, Kind};

const INTERVAL: Duration = Duration::from_millis(400);

type Asking = Pin<Box<dyn Future<Output = Result<Catalog, CoordinatorError>> + Send>>;

pub(super) struct Absent {
    wanted: Vec<String>,
    absent: Vec<String>,
    asking: Option<Asking>,
    asked: Instant,
}

impl Absent {
    pub(super) fn new(wanted: &[String]) -> Absent {
        Absent {
            wanted: wanted.to_vec(),
            absent: wanted.to_vec(),
            asking: None,
            asked: Instant::now(),
        }
    }

    pub(super) fn names(&self) -> &[String] {
        &self.absent
    }

    /// Asks the coordinator now and then, without waiting for it.
    pub(super) fn look(&mut self, coordinator: &Coordinator, context: &mut Context<'_>) {
        if self.asking.is_none() && self.asked.elapsed() >= INTERVAL {
            let coordinator = coordinator.clone();
            self.asking = Some(Box::pin(async move { coordinator.catalog_async().await }));
        }
        if let Some(Poll::Ready(catalog)) = self.asking.as_mut().map(|it| it.as_mut().poll(context))
        {
            let catalog = catalog.unwrap_or_default();
            self.absent.clone_from(&self.wanted);
            self.absent.retain(|name| catalog.names(Kind::Topic).all(|listed| listed != name));
            (self.asking, self.asked) = (None, Instant::now());
        }
    }
}

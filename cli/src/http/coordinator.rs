//! The coordinator's page.

use serde_json::{Value, json};
use tidemill_catalog::{CoordinatorServer, Kind};

use super::{Metrics, Subject};

impl Subject for CoordinatorServer {
    const SCRIPT: &'static str = include_str!("page/coordinator.js");

    fn status(&self) -> Value {
        let catalog = self.catalog();
        json!({
            "address": self.address(),
            "jobs": catalog.jobs,
            "publications": catalog.publications,
            "subscriptions": catalog.subscriptions,
        })
    }

    fn measure(&self, metrics: &mut Metrics) -> prometheus::Result<()> {
        let catalog = self.catalog();
        metrics.gauge(
            "catalog_jobs",
            "Processes that are registered.",
            Some(catalog.jobs.len() as f64),
        )?;
        let kinds = [Kind::Topic, Kind::Service, Kind::Host, Kind::Process];
        let kinds = kinds.map(|kind| (kind.to_string(), catalog.names(kind).count() as f64));
        let names = kinds.iter().map(|(kind, count)| ([&**kind], *count));
        metrics.gauges("catalog_names", "Names that are taken.", ["kind"], names)?;
        let topics = catalog.subscriptions.iter().filter(|it| it.kind == Kind::Topic);
        let help = "Subscribers that read a topic or wait for it.";
        metrics.gauges("catalog_subscribers", help, ["topic"], topics.map(|it| ([&*it.name], 1.0)))
    }
}

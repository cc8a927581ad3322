//! `tidemill status`. Names come from the coordinator, and each topic's lag from its publisher.

use std::io::{self, Write};

use comfy_table::{Table, presets};
use serde_json::{Value, json};
use tidemill_catalog::{Binding, Catalog, Coordinator, Kind, Publication, Subscriber};
use tidemill_pipeline::query::printable;

use crate::args::{Cluster, Reach};
use crate::catalog::connect;

const JOB: &str = "status";

/// Each list of the report, and its columns.
const LISTS: [(&str, &[&str]); 6] = [
    ("jobs", &["name"]),
    ("processes", &["name", "of", "address"]),
    ("topics", &["name", "type", "job", "address"]),
    ("services", &["name", "methods", "job", "address"]),
    ("hosts", &["name", "job", "address"]),
    ("subscribers", &["name", "kind", "reader", "job", "state", "lag"]),
];

pub(crate) fn status(as_json: bool, cluster: &Cluster) -> anyhow::Result<()> {
    let coordinator = connect(JOB, cluster, &Reach::default(), None)?;
    let (report, mut out) = (report(&coordinator, coordinator.catalog()?), io::stdout().lock());
    if as_json {
        return Ok(writeln!(out, "{report}")?);
    }
    for (list, columns) in LISTS {
        let rows = report[list].as_array().map_or(&[][..], Vec::as_slice);
        writeln!(out, "{list} ({})", rows.len())?;
        if !rows.is_empty() {
            let mut table = Table::new();
            table.load_style(presets::NOTHING).set_header(columns);
            table.add_rows(
                rows.iter()
                    .map(|row| Vec::from_iter(columns.iter().map(|&column| cell(&row[column])))),
            );
            writeln!(out, "{}", table.trim_fmt())?;
        }
    }
    Ok(())
}

fn cell(value: &Value) -> String {
    match value {
        Value::String(text) => printable(text).into_owned(),
        Value::Array(items) => Vec::from_iter(items.iter().map(cell)).join(", "),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

fn report(coordinator: &Coordinator, catalog: Catalog) -> Value {
    let Catalog { mut jobs, publications, mut subscriptions, .. } = catalog;
    subscriptions.retain(|it| it.kind != Kind::Process);
    jobs.iter().rposition(|job| job == JOB).map(|own| jobs.remove(own));
    let (mut topics, mut services, mut hosts, mut processes, mut subscribers) =
        <(Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>)>::default();
    for Publication { kind, name, job, address, offers, .. } in &publications {
        match kind {
            Kind::Service => services
                .push(json!({ "name": name, "methods": offers, "job": job, "address": address })),
            Kind::Host => hosts.push(json!({ "name": name, "job": job, "address": address })),
Kind::Process => processes.push(json!({ "name": name, "of": offers.concat().parse::<u64>().ok(), "address": address })),
 Kind::Topic => {
                topics.push(json!({ "name": name, "type": offers.concat(), "job": job, "address": address }));
                for Subscriber { reader, is_connected, lag, .. } in
                    coordinator.subscribers(name).unwrap_or_default()
                {
                    let binding = subscriptions
                        .extract_if(.., |it| (&it.name, &it.reader) == (name, &reader))
                        .last();
                    let (job, state) =
                        (binding.map(|it| it.job), if is_connected { "connected" } else { "away" });
                    subscribers.push(json!({ "name": name, "kind": kind, "reader": reader, "job": job, "state": state, "lag": lag }));
                }
            }
        }
    }
    subscribers.extend(subscriptions.into_iter().map(|Binding { kind, name, job, reader, .. }| {
        let is_bound = kind != Kind::Topic && publications.iter().any(|it| (it.kind, &it.name) == (kind, &name));
        let state = if is_bound { "bound" } else { "waiting" };
        json!({ "name": name, "kind": kind, "reader": reader, "job": job, "state": state, "lag": null })
    }));
    let jobs = Value::from_iter(jobs.into_iter().map(|name| json!({ "name": name })));
    json!({ "jobs": jobs, "processes": processes, "topics": topics, "services": services, "hosts": hosts, "subscribers": subscribers })
}

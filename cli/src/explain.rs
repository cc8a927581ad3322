//! `tidemill explain`.

use std::io::{self, Write};

use tidemill_pipeline::Query;
use tidemill_pipeline::query::{QueryOptions, printable};

use crate::args::ExplainArgs;

pub(crate) fn explain(args: &ExplainArgs) -> anyhow::Result<()> {
    let query = args.query.compile(QueryOptions {
        functions: args.place.iter().map(|(name, _)| name.clone()).collect(),
        ..QueryOptions::default()
    })?;
    let mut out = io::stdout().lock();
    if args.dot {
        return Ok(out.write_all(query.plan().to_dot().as_bytes())?);
    }
    for (place, steps) in stages(&query, &args.place) {
        writeln!(out, "{place}")?;
        steps.iter().try_for_each(|step| writeln!(out, "  {}", printable(step)))?;
    }
    Ok(())
}

/// Where each part of `query` runs, and its steps there.
pub(crate) fn stages(
    query: &Query,
    places: &[(String, String)],
) -> Vec<(&'static str, Vec<String>)> {
    let columns = query.columns().collect::<Vec<_>>().join(", ");
    let when = match query.window() {
        Some(size) => format!(
            "windows of {:#} as the watermark passes them",
            jiff::SignedDuration::try_from(size).unwrap_or_default()
        ),
        None => "the groups when the input ends".to_owned(),
    };
    let admit = vec![format!("admit the next bytes of {}", query.input())];
    let steps = query.plan().steps().iter().map(|step| step.node.to_string()).collect();
    let close = vec![
        "merge the workers' partial saws".to_owned(),
        format!("close {when}"),
        format!("write {columns}"),
    ];
    let commit = vec![
        "commit the tick, if there is a state".to_owned(),
        "write its output in order".to_owned(),
    ];
    let placed =
        Vec::from_iter(places.iter().map(|(function, host)| format!("call {function} on {host}")));
    let parts = [
        Some(("On the first worker, for each tick", admit)),
        Some(("On every worker, for each chunk", steps)),
        (!placed.is_empty()).then_some(("On other hosts, for each chunk", placed)),
        query.is_grouped().then_some(("On the worker that owns each key's shard", close)),
        Some(("On the committing thread, for each tick", commit)),
    ];
    parts.into_iter().flatten().collect()
}

//! `tidemill explain`.

use std::io::{self, Write};

use tidemill_pipeline::query::{QueryOptions, printable};

use crate::args::ExplainArgs;

pub(crate) fn explain(args: &ExplainArgs) -> anyhow::Result<()> {
    let query = args.query.compile(QueryOptions {
        functions: args.place.iter().map(|(name, _)| name.clone()).collect(),
        ..QueryOptions::default()
    })?;
    let (plan, mut out) = (query.plan(), io::stdout().lock());
    if args.dot {
        return Ok(out.write_all(plan.to_dot().as_bytes())?);
    }
    let columns = query.columns().collect::<Vec<_>>().join(", ");
    let when = match query.window() {
        Some(size) => format!(
            "windows of {:#} as the watermark passes them",
            jiff::SignedDuration::try_from(size)?
        ),
        None => "the groups when the input ends".to_owned(),
    };
    let admit = vec![format!("admit the next bytes of {}", query.input())];
    let steps = plan.steps().iter().map(|step| step.node.to_string()).collect();
    let close = vec![
        "merge the workers' partial saws".to_owned(),
        format!("close {when}"),
        format!("write {columns}"),
    ];
    let commit = vec![
        "commit the tick, if there is a state".to_owned(),
        "write its output in order".to_owned(),
    ];
    let placed = Vec::from_iter(
        args.place.iter().map(|(function, host)| format!("call {function} on {host}")),
    );
    let parts = [
        Some(("On the first worker, for each tick", admit)),
        Some(("On every worker, for each chunk", steps)),
        (!placed.is_empty()).then_some(("On other hosts, for each chunk", placed)),
        query.is_grouped().then_some(("On the worker that owns each key's shard", close)),
        Some(("On the committing thread, for each tick", commit)),
    ];
    for (place, steps) in parts.into_iter().flatten() {
        writeln!(out, "{place}")?;
        steps.iter().try_for_each(|step| writeln!(out, "  {}", printable(step)))?;
    }
    Ok(())
}

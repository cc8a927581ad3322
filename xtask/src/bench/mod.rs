//! Benchmarks. Each side runs in turn, the results are checked to be equal, and the medians are
//! compared. A peer that cannot be installed is reported as missing.

mod queries;

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Map, Value, json};

const ROUNDS: usize = 5;

/// One line of the report.
struct Measured {
    ours: Duration,
    peer: String,
    theirs: Option<Duration>,
    /// Further figures, by name.
    also: Map<String, Value>,
}

pub(crate) fn run(names: &[String], as_json: bool) -> Result<()> {
    let all: Vec<&str> = queries::BENCHMARKS.iter().map(|benchmark| benchmark.name).collect();
    if let Some(unknown) = names.iter().find(|name| !all.contains(&name.as_str())) {
        bail!("there is no benchmark {unknown:?}; there are {}", all.join(", "));
    }
    let bench = queries::Bench::prepare()?;
    for benchmark in queries::BENCHMARKS
        .iter()
        .filter(|b| names.is_empty() || names.iter().any(|name| name == b.name))
    {
        report(benchmark.name, bench.measure(benchmark)?, as_json);
    }
    Ok(())
}

fn report(name: &str, Measured { ours, peer, theirs, mut also }: Measured, as_json: bool) {
    let (ours, theirs) = (ours.as_secs_f64(), theirs.map(|theirs| theirs.as_secs_f64()));
    if as_json {
        let ratio = theirs.map(|theirs| theirs / ours);
        let line = json!({ "name": name, "peer": peer, "ratio": ratio, "seconds": ours, "peer_seconds": theirs });
        also.extend(line.as_object().cloned().unwrap_or_default());
        return println!("{}", Value::from(also));
    }
    let beside = theirs
        .map_or("missing".to_owned(), |theirs| format!("{theirs:.3} s  {:.2}×", theirs / ours));
    let also: String = also.iter().map(|(name, value)| format!("  {name} {value}")).collect();
    println!("{name:<10} {ours:.3} s  {peer} {beside}{also}");
}

fn median(mut times: Vec<Duration>) -> Option<Duration> {
    times.sort();
    times.get(times.len() / 2).copied()
}

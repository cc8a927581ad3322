//! Benchmarks. Each side runs in turn, the results are checked to be equal, and the medians are
//! compared. A peer that cannot be installed is reported as missing.

pub(crate) mod catalog;
mod follow;
pub(crate) mod plans;
mod queries;
mod reclock;
mod record;
pub(crate) mod relay;
mod turns;

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Map, Value, json};

const ROUNDS: usize = 5;
const ANY_PORT: &str = "127.0.0.1:0";

/// One line of the report.
struct Measured {
    ours: Duration,
    peer: String,
    theirs: Option<Duration>,
    /// Further figures, by name.
    also: Map<String, Value>,
}

impl Measured {
    /// For a figure that has a limit to stay under, and no peer.
    fn against(limit: Duration, ours: Duration, also: Value) -> Measured {
        Measured {
            ours,
            peer: "limit".to_owned(),
            theirs: Some(limit),
            also: also.as_object().cloned().unwrap_or_default(),
        }
    }
}

type Benchmark = Box<dyn Fn() -> Result<Measured>>;

pub(crate) fn run(names: &[String], as_json: bool) -> Result<()> {
    let query = |query: &'static queries::Benchmark| {
        (query.name, Box::new(|| queries::Bench::prepare()?.measure(query)) as Benchmark)
    };
    let mut all: Vec<_> = queries::BENCHMARKS.iter().map(query).collect();
    all.push(("reclock", Box::new(reclock::measure)));
    all.push(("latency", Box::new(follow::latency)));
    all.push(("idle", Box::new(follow::idle)));
    all.push(("plan-chain", Box::new(|| plans::at_home(plans::Shape::Chain))));
    all.push(("plan-fan", Box::new(|| plans::at_home(plans::Shape::Fan))));
    all.push(("dispatch", Box::new(plans::dispatch)));
    all.push(("relay", Box::new(|| relay::rate(false, 1))));
    all.push(("relay-batched", Box::new(|| relay::rate(false, 1000))));
    all.push(("relay-durable", Box::new(|| relay::rate(true, 1))));
    all.push(("relay-durable-batched", Box::new(|| relay::rate(true, 1000))));
    all.push(("relay-latency", Box::new(relay::latency)));
    for (name, work, peer) in [
        ("topic-columns", catalog::Work::Columns, "capture"),
        ("topic-rows", catalog::Work::Rows, "ZeroMQ"),
        ("topic-rows-batched", catalog::Work::Rows, "capture"),
        ("topic-large", catalog::Work::Large, "capture"),
        ("service-latency", catalog::Work::Latency, "tarpc"),
        ("service-rate", catalog::Work::Rate, "ZeroMQ"),
    ] {
        all.push((name, Box::new(move || catalog::measure(work, peer))));
    }
    let known: Vec<&str> = all.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        bail!("there is no benchmark {unknown:?}; there are {}", known.join(", "));
    }
    let is_wanted = |name: &str| {
        names.iter().any(|wanted| [name, name.trim_end_matches("-batched")].contains(&&**wanted))
    };
    for (name, measure) in all.iter().filter(|(name, _)| names.is_empty() || is_wanted(name)) {
        report(name, measure()?, as_json);
    }
    Ok(())
}

fn report(name: &str, Measured { ours, peer, theirs, mut also }: Measured, as_json: bool) {
    let ratio = theirs.map(|theirs| theirs.div_duration_f64(ours.max(Duration::from_nanos(1))));
    if as_json {
        let (seconds, peer_seconds) =
            (ours.as_secs_f64(), theirs.map(|theirs| theirs.as_secs_f64()));
        let line = json!({ "name": name, "peer": peer, "ratio": ratio, "seconds": seconds, "peer_seconds": peer_seconds });
        also.extend(line.as_object().cloned().unwrap_or_default());
        return println!("{}", Value::from(also));
    }
    let beside = theirs
        .zip(ratio)
        .map_or("missing".to_owned(), |(theirs, ratio)| format!("{theirs:.2?}  {ratio:.2}×"));
    let also: String = also.iter().map(|(name, value)| format!("  {name} {value}")).collect();
    println!("{name:<21} {ours:>9.2?}  {peer} {beside}{also}");
}

fn median(mut times: Vec<Duration>) -> Option<Duration> {
    times.sort();
    times.get(times.len() / 2).copied()
}

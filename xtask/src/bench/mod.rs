//! Benchmarks. Each side runs in turn, the results are checked to be equal, and the medians are
//! compared. A peer that cannot be installed is reported as missing.

pub(crate) mod catalog;
mod follow;
mod forms;
pub(crate) mod plans;
mod process;
mod queries;
mod reclock;
mod record;
pub(crate) mod relay;
mod scaling;
mod shapes;
mod sweep;
mod turns;

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Map, Value, json};

use self::catalog::Work;
use self::forms::Form;
use self::shapes::{A, B};

const ROUNDS: usize = 5;
const ANY_PORT: &str = "127.0.0.1:0";
const WORK_HERE: [&str; 6] = ["reclock", "plan", "dispatch", "relay", "topic", "service"];
/// It runs only when it is named.
const OPTIONAL: &str = "stream-processors";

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
        Measured { ours, peer: "limit".to_owned(), theirs: Some(limit), also: object(also) }
    }

    fn ratio(&self) -> Option<f64> {
        self.theirs.map(|theirs| theirs.div_duration_f64(self.ours.max(Duration::from_nanos(1))))
    }
}

struct Benchmark {
    name: String,
    /// The ratio to reach.
    target: Option<f64>,
    measure: Box<dyn Fn() -> Result<Measured>>,
}

impl Benchmark {
    fn new(
        name: &str,
        target: Option<f64>,
        measure: impl Fn() -> Result<Measured> + 'static,
    ) -> Benchmark {
        Benchmark { name: name.to_owned(), target, measure: Box::new(measure) }
    }

    /// `sweep` stands for all of the sweep, and a name for its line beside a batched peer too.
    fn is_called(&self, name: &str) -> bool {
        let is_in_sweep = name == "sweep" && self.name.starts_with("sweep-");
        is_in_sweep || name == self.name || name == self.name.trim_end_matches("-batched")
    }
}

type Measure = fn() -> Result<Measured>;

const TARGETS: [(&str, f64, Measure); 30] = [
    ("json", 4.0, || queries::measure(A, Form::Jsonl, false)),
    ("csv", 3.0, || queries::measure(A, Form::Csv, false)),
    ("json-wide", 3.0, || queries::measure(B, Form::Jsonl, false)),
    ("csv-wide", 3.0, || queries::measure(B, Form::Csv, false)),
    ("json-ragged", 2.0, || queries::measure(A, Form::Ragged, false)),
    ("durable", 3.0, || queries::measure(A, Form::Jsonl, true)),
    ("workers", 1.8, || scaling::workers(Form::Jsonl)),
    ("workers-one-file", 1.8, || scaling::workers(Form::OneFile)),
    ("processes", 1.6, || scaling::processes(Form::Jsonl)),
    ("processes-one-file", 1.0, || scaling::processes(Form::OneFile)),
    ("open-keys", 1.0, scaling::open_keys),
    ("ten-rows", 1.0, scaling::ten_rows),
    ("reclock", 1.0, reclock::measure),
    ("latency", 1.0, follow::latency),
    ("idle", 1.0, follow::idle),
    ("plan-chain", 2.0, || plans::at_home(plans::Shape::Chain)),
    ("plan-fan", 2.0, || plans::at_home(plans::Shape::Fan)),
    ("dispatch", 4.0, plans::dispatch),
    ("relay", 10.0, || relay::rate(false, 1)),
    ("relay-batched", 1.0, || relay::rate(false, 1000)),
    ("relay-durable", 10.0, || relay::rate(true, 1)),
    ("relay-durable-batched", 1.0, || relay::rate(true, 1000)),
    ("relay-latency", 1.0, relay::latency),
    ("topic-columns", 2.0, || catalog::measure(Work::Columns, "capture")),
    ("topic-rows", 3.0, || catalog::measure(Work::Rows, "ZeroMQ")),
    ("topic-rows-batched", 1.0, || catalog::measure(Work::Rows, "capture")),
    ("topic-large", 0.9, || catalog::measure(Work::Large, "capture")),
    ("service-latency", 2.0, || catalog::measure(Work::Latency, "tarpc")),
    ("service-rate", 3.0, || catalog::measure(Work::Rate, "ZeroMQ")),
    (OPTIONAL, 2.0, queries::beside_stream_processors),
];

pub(crate) fn run(names: &[String], as_json: bool) -> Result<()> {
    let targets =
        TARGETS.map(|(name, target, measure)| Benchmark::new(name, Some(target), measure));
    let mut all = Vec::from_iter(targets.into_iter().chain(sweep::benchmarks()));
    if let Some(unknown) = names.iter().find(|name| !all.iter().any(|it| it.is_called(name))) {
        let known = Vec::from_iter(all.iter().map(|it| &*it.name));
        bail!("there is no benchmark {unknown:?}; there are {}", known.join(", "));
    }
    all.retain(|it| {
        names.iter().any(|name| it.is_called(name)) || (names.is_empty() && it.name != OPTIONAL)
    });
    // A child's peak memory is never reported below this process's own, which work in here raises.
    all.sort_by_key(|it| WORK_HERE.iter().any(|start| it.name.starts_with(start)));
    let mut swept = Vec::new();
    for benchmark in &all {
        let measured = (benchmark.measure)()?;
        swept.extend(measured.ratio().filter(|_| benchmark.is_called("sweep")));
        report(&benchmark.name, benchmark.target, measured, as_json);
    }
    if swept.len() > 1 {
        let mean = (swept.iter().map(|ratio| ratio.ln()).sum::<f64>() / swept.len() as f64).exp();
        let line = json!({ "name": "sweep", "peer": crate::duckdb::DuckDb::name(), "ratio": mean, "target": 2.5 });
        match as_json {
            true => println!("{line}"),
            false => println!("The geometric mean of {} shapes is {mean:.2}×.", swept.len()),
        }
    }
    Ok(())
}

fn report(name: &str, target: Option<f64>, measured: Measured, as_json: bool) {
    let (ratio, Measured { ours, peer, theirs, mut also }) = (measured.ratio(), measured);
    if as_json {
        let (seconds, peer_seconds) =
            (ours.as_secs_f64(), theirs.map(|theirs| theirs.as_secs_f64()));
        also.extend(object(json!({
            "name": name, "peer": peer, "ratio": ratio, "target": target, "seconds": seconds, "peer_seconds": peer_seconds,
        })));
        return println!("{}", Value::from(also));
    }
    let beside = match (theirs.zip(ratio), target) {
        (Some((theirs, ratio)), Some(target)) if ratio < target => {
            format!("  {peer} {theirs:.2?}  {ratio:.2}×, short of {target}×")
        }
        (Some((theirs, ratio)), _) => format!("  {peer} {theirs:.2?}  {ratio:.2}×"),
        (None, Some(_)) => format!("  {peer} missing"),
        (None, None) => String::new(),
    };
    let also: String = also.iter().map(|(name, value)| format!("  {name} {value}")).collect();
    println!("{name:<22} {ours:>9.2?}{beside}{also}");
}

fn object(value: Value) -> Map<String, Value> {
    value.as_object().cloned().unwrap_or_default()
}

fn rounded(ratio: f64) -> f64 {
    (100.0 * ratio).round() / 100.0
}

fn median(mut times: Vec<Duration>) -> Option<Duration> {
    times.sort();
    times.get(times.len() / 2).copied()
}

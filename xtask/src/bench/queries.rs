//! Queries over generated web traffic, beside DuckDB.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Map;
use wait4::Wait4;

use super::{Measured, ROUNDS, median};
use crate::compare::{NINE_DIGITS, rows_within};
use crate::duckdb::DuckDb;
use crate::project;
use crate::traffic::{self, Spelling};
use crate::windows::{Window, numbered_sessions};

const ROWS: u64 = 10_000_000;

/// Told the types, DuckDB need not sample the files.
const COLUMNS: &str = "columns = {ts: 'TIMESTAMP', host: 'VARCHAR', path: 'VARCHAR', status: 'INTEGER', \
    bytes: 'BIGINT', latency_ms: 'DOUBLE', user: 'VARCHAR', agent: 'VARCHAR'}";

/// A query, in the parts that both sides share.
#[derive(Clone, Copy)]
struct Shape {
    window: Window,
    key: &'static str,
    aggregates: &'static str,
    /// What follows the source, up to `GROUP BY`, and what follows that.
    clauses: (&'static str, &'static str),
    /// For a sketch: DuckDB's own, the exact answer, and the error allowed in any one group.
    sketch: Option<(&'static str, &'static str, f64)>,
}

const fn by_host(aggregates: &'static str) -> Shape {
    Shape {
        window: Window::Calendar("minute"),
        key: "host",
        aggregates,
        clauses: ("", ""),
        sketch: None,
    }
}

const TOTALS: Shape = by_host("count(*) AS requests, sum(bytes) AS bytes");
const BY_HOST: Shape = Shape {
    clauses: ("WHERE status < 500", ""),
    ..by_host(
        "count(*) AS requests, sum(bytes) AS bytes, avg(latency_ms) AS mean, max(latency_ms) AS worst",
    )
};
const BY_PATH: Shape = Shape { key: "path", ..TOTALS };
const TOP: &str =
    "QUALIFY row_number() OVER (PARTITION BY window_start ORDER BY requests DESC, path) <= 10";
const QUANTILE: Shape = Shape {
    sketch: Some((
        "approx_quantile(latency_ms, 0.99) AS x",
        "quantile_disc(latency_ms, 0.99) AS x",
        0.01,
    )),
    ..by_host("quantile(latency_ms, 0.99) AS x")
};
const USERS: &str = "count(DISTINCT user) AS x";
const ROUGH_USERS: &str = "approx_count_distinct(user) AS x";

pub(super) struct Benchmark {
    pub(super) name: &'static str,
    spelling: Spelling,
    shape: Shape,
    durable: bool,
}

const fn json(name: &'static str, shape: Shape) -> Benchmark {
    Benchmark { name, spelling: Spelling::Jsonl, shape, durable: false }
}

pub(super) const BENCHMARKS: [Benchmark; 15] = [
    json("json", BY_HOST),
    Benchmark { spelling: Spelling::Csv, ..json("csv", BY_HOST) },
    json("json-wide", BY_PATH),
    Benchmark { spelling: Spelling::Csv, ..json("csv-wide", BY_PATH) },
    Benchmark { durable: true, ..json("durable", BY_HOST) },
    json("hop", Shape { window: Window::Hop { slide: 60, size: 300 }, ..TOTALS }),
    json("session", Shape { window: Window::Session(60), ..BY_PATH }),
    json("calendar", Shape { window: Window::Calendar("month"), ..TOTALS }),
    json("join", Shape { key: "zone", clauses: ("JOIN 'zones.txt' USING (host)", ""), ..TOTALS }),
    json("top", Shape { clauses: ("", TOP), ..BY_PATH }),
    json("stddev", by_host("stddev(latency_ms) AS x")),
    json("arg-max", by_host("arg_max(status, latency_ms * 1000000 + status) AS x")),
    json("quantile", QUANTILE),
    json("distinct", by_host(USERS)),
    json(
        "approx-distinct",
        Shape { sketch: Some((ROUGH_USERS, USERS, 0.05)), ..by_host(ROUGH_USERS) },
    ),
];

pub(super) struct Bench {
    binary: PathBuf,
    duckdb: Option<DuckDb>,
    folder: PathBuf,
}

impl Bench {
    pub(super) fn prepare() -> Result<Bench> {
        let duckdb = DuckDb::install()
            .inspect_err(|error| eprintln!("cannot install DuckDB: {error:#}"))
            .ok();
        Ok(Bench { binary: project::binary()?, duckdb, folder: project::target()?.join("bench") })
    }

    pub(super) fn measure(&self, benchmark: &Benchmark) -> Result<Measured> {
        let data = self.folder.join(format!("traffic-{}", benchmark.spelling.extension()));
        if !data.exists() {
            // A folder that has its name is complete.
            let draft = self.generate(ROWS, benchmark.spelling)?;
            fs::rename(draft.keep(), &data)?;
        }
        let zones = (0..50).map(|host| format!("web-{host:02},zone-{}\n", host % 5));
        fs::write(data.join("zones.txt"), format!("host,zone\n{}", String::from_iter(zones)))?;
        let Shape { aggregates, sketch, .. } = benchmark.shape;
        let (timed, exact, error) = sketch.unwrap_or((aggregates, aggregates, NINE_DIGITS));
        let (mut ours, mut theirs, mut peak, mut also) = (Vec::new(), Vec::new(), 0, Map::new());
        // The first round only fills the page cache, and is the one that is checked.
        for round in 0..=ROUNDS {
            let scratch = tempfile::tempdir_in(&self.folder)?;
            let (time, bytes) = self.tidemill(benchmark, &data, scratch.path())?;
            let peer_output = scratch.path().join("theirs.jsonl");
            let peer = self
                .duckdb
                .as_ref()
                .map(|duckdb| {
                    duckdb.run(
                        &data,
                        &peer_query(benchmark, if round > 0 { timed } else { exact }),
                        &peer_output,
                    )
                })
                .transpose()?;
            if round > 0 {
                ours.push(time);
                theirs.extend(peer);
            } else if peer.is_some() {
                let groups = rows_within(error, &scratch.path().join("ours.jsonl"), &peer_output)?;
                ensure!(groups > 0, "there are no rows to compare");
                also.insert("groups".into(), groups.into());
            }
            peak = peak.max(bytes);
        }
        also.insert("peak_mib".into(), peak.div_ceil(1 << 20).into());
        for rows in [ROWS / 2, ROWS * 5].into_iter().filter(|_| benchmark.durable) {
            let (data, scratch) =
                (self.generate(rows, benchmark.spelling)?, tempfile::tempdir_in(&self.folder)?);
            let (_, bytes) = self.tidemill(benchmark, data.path(), scratch.path())?;
            also.insert(
                format!("peak_mib_{}m_rows", rows / 1_000_000),
                bytes.div_ceil(1 << 20).into(),
            );
        }
        Ok(Measured {
            ours: median(ours).context("no rounds")?,
            peer: DuckDb::name(),
            theirs: median(theirs),
            also,
        })
    }

    fn generate(&self, rows: u64, spelling: Spelling) -> Result<tempfile::TempDir> {
        eprintln!("generating {rows} rows of {}", spelling.extension());
        fs::create_dir_all(&self.folder)?;
        let folder = tempfile::tempdir_in(&self.folder)?;
        traffic::generate(folder.path(), rows, spelling, |_| {})?;
        Ok(folder)
    }

    /// The time of the whole process, and its peak resident memory.
    fn tidemill(
        &self,
        benchmark: &Benchmark,
        data: &Path,
        scratch: &Path,
    ) -> Result<(Duration, u64)> {
        let Shape { window, key, aggregates, clauses: (before, after), .. } = benchmark.shape;
        let source = window.ours(&format!("'*.{}'", benchmark.spelling.extension()));
        let query = format!(
            "SELECT window_start, {key}, {aggregates} FROM {source} {before} GROUP BY ALL {after}"
        );
        let mut command = Command::new(&self.binary);
        command.current_dir(data).args(["run", &query, "--output"]).arg(scratch.join("ours.jsonl"));
        if benchmark.durable {
            command.args(["--disorder", "5s", "--state"]).arg(scratch.join("state"));
        }
        // Away from a terminal, it shows no bar.
        let log = scratch.join("stderr");
        let started = Instant::now();
        let ended = command.stderr(fs::File::create(&log)?).spawn()?.wait4()?;
        let elapsed = started.elapsed();
        ensure!(
            ended.status.success(),
            "tidemill ended with {}: {}",
            ended.status,
            fs::read_to_string(log)?
        );
        Ok((elapsed, ended.rusage.maxrss))
    }
}

fn peer_query(benchmark: &Benchmark, aggregates: &str) -> String {
    let Shape { window, key, clauses: (before, after), .. } = benchmark.shape;
    let source = match benchmark.spelling {
        Spelling::Jsonl => format!("read_json('*.jsonl', format = 'newline_delimited', {COLUMNS})"),
        Spelling::Csv => {
            format!("read_csv('*.csv', header = true, auto_detect = false, {COLUMNS})")
        }
    };
    let rows = format!("(FROM {source} {before})").replace("'zones.txt'", "read_csv('zones.txt')");
    match window {
        // Grouping by the session's number saves it a pass.
        Window::Session(gap) => format!(
            "SELECT min(ts) AS window_start, {key}, {aggregates} FROM {} GROUP BY nth, 2 ORDER BY max(ts), 2",
            numbered_sessions(&rows, key, gap)
        ),
        _ => format!(
            "SELECT window_start, {key}, {aggregates} FROM {} GROUP BY 1, 2 {after} ORDER BY 1, 2",
            window.theirs(&rows, key)
        ),
    }
}

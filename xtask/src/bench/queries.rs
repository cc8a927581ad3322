//! Queries over generated web traffic, beside DuckDB.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Map;
use wait4::Wait4;

use super::{Measured, ROUNDS, median};
use crate::compare::same_rows;
use crate::duckdb::DuckDb;
use crate::project;
use crate::traffic::{self, Spelling};

const ROWS: u64 = 10_000_000;

/// Told the types, DuckDB need not sample the files.
const COLUMNS: &str = "columns = {ts: 'TIMESTAMP', host: 'VARCHAR', path: 'VARCHAR', status: 'INTEGER', \
    bytes: 'BIGINT', latency_ms: 'DOUBLE', user: 'VARCHAR', agent: 'VARCHAR'}";

/// What follows the window in `SELECT`, and what follows the source.
type Shape = (&'static str, &'static str);

const BY_HOST: Shape = (
    "host, count(*) AS requests, sum(bytes) AS bytes, avg(latency_ms) AS mean, max(latency_ms) AS worst",
    "WHERE status < 500 GROUP BY ALL",
);
const BY_PATH: Shape = ("path, count(*) AS requests, sum(bytes) AS bytes", "GROUP BY ALL");

pub(super) struct Benchmark {
    pub(super) name: &'static str,
    spelling: Spelling,
    shape: Shape,
    durable: bool,
}

pub(super) const BENCHMARKS: [Benchmark; 5] = [
    Benchmark { name: "json", spelling: Spelling::Jsonl, shape: BY_HOST, durable: false },
    Benchmark { name: "csv", spelling: Spelling::Csv, shape: BY_HOST, durable: false },
    Benchmark { name: "json-wide", spelling: Spelling::Jsonl, shape: BY_PATH, durable: false },
    Benchmark { name: "csv-wide", spelling: Spelling::Csv, shape: BY_PATH, durable: false },
    Benchmark { name: "durable", spelling: Spelling::Jsonl, shape: BY_HOST, durable: true },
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
        let (mut ours, mut theirs, mut peak, mut also) = (Vec::new(), Vec::new(), 0, Map::new());
        // The first round only fills the page cache, and is the one that is checked.
        for round in 0..=ROUNDS {
            let scratch = tempfile::tempdir_in(&self.folder)?;
            let (time, bytes) = self.tidemill(benchmark, &data, scratch.path())?;
            let peer_output = scratch.path().join("theirs.jsonl");
            let peer = self
                .duckdb
                .as_ref()
                .map(|duckdb| duckdb.run(&data, &peer_query(benchmark), &peer_output))
                .transpose()?;
            if round > 0 {
                ours.push(time);
                theirs.extend(peer);
            } else if peer.is_some() {
                also.insert(
                    "groups".into(),
                    same_rows(&scratch.path().join("ours.jsonl"), &peer_output)?.into(),
                );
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
        let ((columns, rest), extension) = (benchmark.shape, benchmark.spelling.extension());
        let query = format!(
            "SELECT window_start, {columns} FROM tumble('*.{extension}', ts, INTERVAL '1 minute') {rest}"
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

fn peer_query(benchmark: &Benchmark) -> String {
    let (columns, rest) = benchmark.shape;
    let source = match benchmark.spelling {
        Spelling::Jsonl => format!("read_json('*.jsonl', format = 'newline_delimited', {COLUMNS})"),
        Spelling::Csv => {
            format!("read_csv('*.csv', header = true, auto_detect = false, {COLUMNS})")
        }
    };
    format!(
        "SELECT date_trunc('minute', ts) AS window_start, {columns} FROM {source} {rest} ORDER BY 1, 2"
    )
}

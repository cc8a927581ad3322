//! A job is killed midway, resumes on another number of workers, and writes each window once.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::project;
use crate::traffic::{self, Request, Spelling};

const ROWS: u64 = 2_000_000;

pub(super) const QUERY: &str = "
    SELECT window_start, host, count(*) AS requests, sum(bytes) AS bytes
    FROM tumble('logs/*', ts, INTERVAL '1 minute')
    WHERE status < 500
    GROUP BY window_start, host";

/// What [`QUERY`] must give, counted without any of Tidemill's code.
#[derive(Default)]
pub(super) struct Expected(BTreeMap<(u64, u32), (u64, u64)>);

impl Expected {
    pub(super) fn count(&mut self, request: &Request) {
        if request.status < 500 {
            let (requests, bytes) =
                self.0.entry((request.time_ms / 60_000, request.host)).or_default();
            (*requests, *bytes) = (*requests + 1, *bytes + request.bytes);
        }
    }

    pub(super) fn csv(&self) -> Result<String> {
        let mut csv = String::from("window_start,host,requests,bytes\n");
        for ((minute, host), (requests, bytes)) in &self.0 {
            csv += &format!(
                "{},web-{host:02},{requests},{bytes}\n",
                Timestamp::from_second(*minute as i64 * 60)?
            );
        }
        Ok(csv)
    }
}

pub(super) fn run() -> Result<()> {
    let (binary, folder) = (project::binary()?, tempfile::tempdir_in(project::target()?)?);
    println!("Writing {ROWS} requests to four log files.");
    let mut expected = Expected::default();
    traffic::generate(&folder.path().join("logs"), ROWS, Spelling::Jsonl, |request| {
        expected.count(request)
    })?;
    let expected = expected.csv()?;

    let options = ["--output", "traffic.csv", "--state", "state", "--disorder", "5s"];
    println!("\n$ tidemill run \"{QUERY}\" \\\n    {}\n", options.join(" "));
    let job = |workers: &str| {
        let mut job = Command::new(&binary);
        job.current_dir(&folder).args(["run", QUERY, "--workers", workers]).args(options);
        job
    };
    let output = folder.path().join("traffic.csv");
    let mut first = job("1").spawn()?;
    while fs::metadata(&output).map_or(0, |file| file.len()) < expected.len() as u64 / 3 {
        ensure!(first.try_wait()?.is_none(), "the job ended before it could be killed");
        std::thread::yield_now();
    }
    first.kill()?;
    ensure!(!first.wait()?.success(), "the job ended before it could be killed");
    let before = fs::read_to_string(&output)?;
    println!(
        "Killed it with SIGKILL after {} of {} lines.",
        before.lines().count(),
        expected.lines().count()
    );

    let started = Instant::now();
    project::succeed(&mut job("2"))?;
    println!("Ran it again on two workers, and it finished in {:.2?}.\n", started.elapsed());
    let after = fs::read_to_string(&output)?;
    let lines: Vec<&str> = after.lines().collect();
    ensure!(after.starts_with(&before), "lines written before the crash have changed");
    ensure!(after == expected, "the result differs from an independent count");
    println!("{}\n…\n{}\n", lines[..6].join("\n"), lines[lines.len() - 3..].join("\n"));
    println!(
        "All {} rows equal an independent count: none lost, none written twice.",
        lines.len() - 1
    );
    Ok(())
}

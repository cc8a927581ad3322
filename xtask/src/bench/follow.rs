//! A job that follows a file, with a state: how soon it writes, and what it costs while idle.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tempfile::TempDir;

use super::Measured;
use crate::project::{self, Background};

const WINDOWS: usize = 1000;
const QUERY: &str =
    "SELECT window_start, count(*) FROM tumble('app.log*', t, INTERVAL '1 second') GROUP BY ALL";

struct Follower {
    job: Background,
    log: File,
    folder: TempDir,
    second: u64,
}

impl Follower {
    fn start() -> Result<Follower> {
        let folder = tempfile::tempdir_in(project::target()?)?;
        let mut log = File::create(folder.path().join("app.log"))?;
        log.write_all(b"{\"t\":0}\n")?;
        let mut job = Command::new(project::binary()?);
        job.current_dir(&folder).args([
            "run",
            QUERY,
            "--follow",
            "--lateness",
            "0s",
            "--output",
            "out.jsonl",
        ]);
        let mut follower = Follower {
            job: Background(job.stderr(Stdio::null()).spawn()?),
            log,
            folder,
            second: 0,
        };
        follower.close_window().map(|_| follower)
    }

    /// Appends the row that closes a window, and times how long its result takes to appear.
    fn close_window(&mut self) -> Result<Duration> {
        let written =
            || fs::metadata(self.folder.path().join("out.jsonl")).map_or(0, |file| file.len());
        self.second += 1;
        let (before, row, started) =
            (written(), format!("{{\"t\":{}}}\n", self.second), Instant::now());
        self.log.write_all(row.as_bytes())?;
        while written() == before {
            ensure!(started.elapsed().as_secs() < 10, "the window was not written");
            thread::sleep(Duration::from_micros(100));
        }
        Ok(started.elapsed())
    }

    /// The time that all its threads have run, which Linux keeps in nanoseconds.
    fn cpu_time(&self) -> Result<Duration> {
        let mut nanos = 0;
        for task in fs::read_dir(format!("/proc/{}/task", self.job.0.id()))? {
            nanos += fs::read_to_string(task?.path().join("schedstat"))?
                .split(' ')
                .next()
                .unwrap_or_default()
                .parse::<u64>()?;
        }
        Ok(Duration::from_nanos(nanos))
    }
}

pub(super) fn latency() -> Result<Measured> {
    let (mut follower, mut random) = (Follower::start()?, fastrand::Rng::with_seed(1));
    let mut times = Vec::new();
    for _ in 0..WINDOWS {
        thread::sleep(Duration::from_micros(random.u64(..20_000)));
        times.push(follower.close_window()?);
    }
    times.sort();
    let also = json!({ "p50_micros": times[WINDOWS / 2].as_micros() as u64, "max_micros": times[WINDOWS - 1].as_micros() as u64 });
    Ok(Measured::against(Duration::from_millis(20), times[WINDOWS * 99 / 100], also))
}

pub(super) fn idle() -> Result<Measured> {
    let (follower, span) = (Follower::start()?, Duration::from_secs(60));
    let state = || fs::read(follower.folder.path().join("out.jsonl.state/journal.sqlite"));
    thread::sleep(Duration::from_secs(1));
    let before = (follower.cpu_time()?, state()?);
    thread::sleep(span);
    let used = follower.cpu_time()? - before.0;
    ensure!(state()? == before.1, "an idle job changed its state");
    Ok(Measured::against(span / 100, used, json!({ "over_seconds": span.as_secs() })))
}

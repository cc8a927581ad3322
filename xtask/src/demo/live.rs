//! A job follows a log through rotations and a crash, and its standby takes over.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::Command;

use anyhow::{Result, ensure};

use super::crash::{Expected, QUERY};
use crate::project::{self, Background, wait_until};
use crate::traffic::{Request, START_MS, Spelling};

const MINUTES: u64 = 6;

pub(super) fn run() -> Result<()> {
    let (binary, folder) = (project::binary()?, tempfile::tempdir_in(project::target()?)?);
    let log = |suffix: &str| folder.path().join(format!("logs/app.log{suffix}"));
    fs::create_dir(folder.path().join("logs"))?;
    let options = ["--follow", "--standby", "--idle", "200ms", "--output", "traffic.csv"];
    println!("$ tidemill run \"{QUERY}\" \\\n    {}\n", options.join(" "));
    let start = || {
        Command::new(&binary)
            .current_dir(&folder)
            .args(["run", QUERY])
            .args(options)
            .stderr(std::process::Stdio::null())
            .spawn()
            .map(Background)
    };
    let output = || fs::read_to_string(folder.path().join("traffic.csv")).unwrap_or_default();

    let (mut jobs, mut random, mut expected) =
        (vec![start()?], fastrand::Rng::with_seed(1), Expected::default());
    for minute in 0..=MINUTES {
        let before = expected.csv()?;
        let mut out = BufWriter::new(File::options().append(true).create(true).open(log(""))?);
        for millis in (0..60_000).step_by(10) {
            let request = Request::random(START_MS + minute * 60_000 + millis, &mut random);
            request.write(Spelling::Jsonl, &mut out)?;
            expected.count(&request);
        }
        out.flush()?;
        if minute > 0 {
            wait_until("the minute before is written", || Ok(output().len() >= before.len()))?;
            ensure!(output() == before, "the result differs from an independent count");
            println!(
                "Minute {minute} is logged, and {} rows are written.",
                before.lines().count() - 1
            );
        }
        match minute {
            1 => {
                println!("  A second instance starts, and stands by.");
                jobs.push(start()?);
            }
            2 => {
                println!("  The log is renamed to app.log.1.");
                fs::rename(log(""), log(".1"))?;
            }
            3 => {
                println!("  The log is copied to app.log.2 and truncated.");
                fs::copy(log(""), log(".2"))?;
                File::create(log(""))?;
            }
            4 => {
                println!("  The first instance is killed with SIGKILL.");
                jobs.remove(0);
            }
            _ => {}
        }
    }
    println!("\n$ tidemill inspect traffic.csv.state");
    project::succeed(
        Command::new(&binary).current_dir(&folder).args(["inspect", "traffic.csv.state"]),
    )?;
    println!("\nEach of the {MINUTES} closed minutes equals an independent count.");
    Ok(())
}

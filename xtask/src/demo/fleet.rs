//! Each of three machines reads its own logs and publishes exported saws. One job merges them.

use std::fs::{self, File};

use anyhow::{Result, ensure};

use crate::cluster::Cluster;
use crate::project::{self, Background, wait_until};
use crate::traffic::{Request, START_MS, Spelling};

const MACHINES: usize = 3;
const ROWS_A_MINUTE: u64 = 5000;

const EDGE: &str = "
    SELECT window_start AS minute, count(*) AS requests, export(quantile(latency_ms, 0.99)) AS p99,
           export(count(DISTINCT path)) AS paths, export(approx_count_distinct(user)) AS users
    FROM tumble('logs-N.jsonl', ts, INTERVAL '1 minute') GROUP BY ALL";
const FLEET: &str = "
    SELECT window_start, sum(requests) AS requests, merge(p99) AS p99, merge(paths) AS paths, merge(users) AS users
    FROM tumble(topic('edge', 3), minute, INTERVAL '5 minutes') GROUP BY ALL";
const ALL_IN_ONE: &str = "
    SELECT window_start, count(*) AS requests, quantile(latency_ms, 0.99) AS p99,
           count(DISTINCT path) AS paths, approx_count_distinct(user) AS users
    FROM tumble('logs-*.jsonl', ts, INTERVAL '5 minutes') GROUP BY ALL";

pub(super) fn run() -> Result<()> {
    let (tidemill, cluster, mut random) =
        (project::binary()?, Cluster::start()?, fastrand::Rng::with_seed(1));
    let mut log = |minutes: std::ops::Range<u64>| {
        for machine in 0..MACHINES {
            let path = cluster.path(&format!("logs-{machine}.jsonl"));
            let mut file =
                std::io::BufWriter::new(File::options().append(true).create(true).open(path)?);
            for row in minutes.start * ROWS_A_MINUTE..minutes.end * ROWS_A_MINUTE {
                Request::random(START_MS + row * 60_000 / ROWS_A_MINUTE, &mut random)
                    .write(Spelling::Jsonl, &mut file)?;
            }
            file.into_inner()?;
        }
        anyhow::Ok(())
    };
    let start = |query: &str, output: [&str; 2]| {
        let mut job = cluster.command(&tidemill, &["run", query, "--follow", output[0], output[1]]);
        let log = File::options().append(true).create(true).open(cluster.path("stderr"))?;
        anyhow::Ok(Background(job.stderr(log).spawn()?))
    };
    let edge = |machine: usize| {
        start(
            &EDGE.replace("-N", &format!("-{machine}")),
            ["--publish", &format!("edge.{machine}")],
        )
    };
    let read = |name: &str| fs::read_to_string(cluster.path(name)).unwrap_or_default();
    let wait_for_windows = |count: usize| {
        wait_until("windows are merged", || Ok(read("fleet.csv").lines().count() > count))
    };

    println!("On machine N:\n$ tidemill run \"{EDGE}\" --follow --publish edge.N\n");
    println!("And once:\n$ tidemill run \"{FLEET}\" --follow --output fleet.csv\n");
    log(0..11)?;
    let mut edges = (0..MACHINES).map(edge).collect::<Result<Vec<_>>>()?;
    let _fleet = start(FLEET, ["--output", "fleet.csv"])?;
    wait_for_windows(2)?;
    println!("{}\nMachine 2 is killed, and ten more minutes are logged.", read("fleet.csv"));
    edges.pop();
    log(11..21)?;
    let said = || {
        read("stderr")
            .lines()
            .find(|line| line.contains("waiting for the topic edge.2 to reach"))
            .map(String::from)
    };
    wait_until("the member that is down is named", || Ok(said().is_some()))?;
    println!("{}", said().unwrap_or_default());
    ensure!(read("fleet.csv").lines().count() == 3, "a window was closed without a member");

    edges.push(edge(2)?);
    wait_for_windows(4)?;
    println!("\nIt is back:\n{}", read("fleet.csv"));
    let expected =
        project::output(&mut cluster.command(&tidemill, &["run", ALL_IN_ONE, "--format", "csv"]))?;
    ensure!(
        expected.starts_with(&read("fleet.csv")),
        "one job over all the logs gives another result:\n{expected}"
    );
    println!("These are the very bytes that one job over all the logs writes.");
    Ok(())
}

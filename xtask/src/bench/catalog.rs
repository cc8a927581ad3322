//! Topics and services between two processes. Times are for a million records or calls, but for the
//! latency, which is one call's.

use std::collections::VecDeque;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use columnar::{Borrow, Clear, Columnar, Index, Len, Push};
use serde::{Deserialize, Serialize};
use tidemill_catalog::{
    Batch, ClusterKey, Columns, Config, Coordinator, CoordinatorServer, Event, JobOptions, Method,
    Methods, Payload, PublishOptions, Publisher,
};

use super::turns::{Peer, in_turn};
use super::{ANY_PORT, Measured};
use crate::peers;
use crate::project::Background;

const PATIENCE: Duration = Duration::from_secs(60);
const ECHO: Method<Small, Small, ()> = Method::new("echo");
const PEERS: &str = r#"
    futures-util = "0.3"
    serde = { version = "1", features = ["derive"] }
    tarpc = { version = "0.38", features = ["serde-transport", "serde-transport-bincode", "serde1", "tcp", "tokio1"] }
    timely = "0.32"
    tokio = { version = "1", features = ["macros", "rt"] }
    zmq = "0.10""#;

#[derive(Clone, PartialEq, Serialize, Deserialize, Columnar)]
struct Small {
    a: u64,
    b: u64,
    c: u64,
    text: String,
}

#[derive(Serialize, Deserialize)]
struct Borrowed<'a> {
    a: u64,
    b: u64,
    c: u64,
    text: &'a str,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Work {
    Columns,
    Rows,
    Large,
    Latency,
    Rate,
}

impl Work {
    /// How many records or calls there are, and how long each one's text is.
    fn size(self) -> (u64, usize) {
        match self {
            Work::Columns | Work::Rows => (20_000_000, 16),
            Work::Large => (1_000_000, 1000),
            Work::Latency => (20_000, 16),
            Work::Rate => (500_000, 16),
        }
    }

    fn per(self, time: Duration, count: u64) -> Duration {
        time.mul_f64(if matches!(self, Work::Latency) { 1.0 } else { 1e6 } / count as f64)
    }
}

/// What a reader adds up of each record.
#[inline(always)]
fn digest(a: u64, b: u64, c: u64, text: &[u8]) -> u64 {
    a + b + c + text.len() as u64 + u64::from(text[text.len() - 1])
}

fn job(key: &Path, address: &str, is_encrypted: bool) -> Result<Coordinator> {
    let mut config = Config::new(ClusterKey::load(key)?);
    config.encrypt_loopback = is_encrypted;
    Ok(Coordinator::connect(JobOptions::with("bench", address, config))?)
}

/// The other process. It fails if its sum is wrong.
pub(crate) fn far_end(work: Work, count: u64, key: &Path, address: &str) -> Result<()> {
    fn read<D: Payload>(
        job: &Coordinator,
        mut add: impl FnMut(&Batch<u64, D>) -> Result<u64>,
    ) -> Result<u64> {
        let (mut subscription, mut sum) = (job.subscribe::<u64, D>("topic", true)?, 0);
        while let Some(event) = subscription.receive(PATIENCE)? {
            sum += if let Event::Batch(batch) = event { add(&batch)? } else { 0 };
        }
        Ok(sum)
    }
    let (job, (_, len)) = (job(key, address, false)?, work.size());
    let sum = match work {
        Work::Columns => read::<Columns<Small>>(&job, |batch| {
            let rows = batch.columns()?.into_index_iter();
            Ok(rows.map(|row| digest(*row.a, *row.b, *row.c, row.text)).sum())
        })?,
        Work::Rows | Work::Large => read::<Borrowed<'static>>(&job, |batch| {
            let mut sum = 0;
            batch.for_each(|row: Borrowed| {
                sum += digest(row.a, row.b, row.c, row.text.as_bytes())
            })?;
            Ok(sum)
        })?,
        Work::Latency | Work::Rate => {
            let _service = job.announce_service("echo", Methods::new().with(ECHO, Ok))?;
            return Ok(std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).map(drop)?);
        }
    };
    ensure!(
        sum == 3 * count * (count - 1) + count * digest(0, 0, 0, "x".repeat(len).as_bytes()),
        "the sum is wrong"
    );
    Ok(())
}

fn publish<D: Payload>(
    job: &Coordinator,
    send: impl FnOnce(&mut Publisher<u64, D>) -> Result<()>,
) -> Result<Duration> {
    let mut publisher = job.publisher("topic", PublishOptions::default())?;
    publisher.wait_for_subscribers(1, PATIENCE)?;
    let started = Instant::now();
    send(&mut publisher)?;
    publisher.finish(PATIENCE)?;
    Ok(started.elapsed())
}

/// A link is encrypted if either end wants that.
pub(super) fn encrypted(work: Work, count: u64) -> Result<Duration> {
    ours(work, count, true)
}

fn ours(work: Work, count: u64, is_encrypted: bool) -> Result<Duration> {
    let (folder, (_, len)) = (tempfile::tempdir()?, work.size());
    let (key, text) = (folder.path().join("key"), &*"x".repeat(len));
    let coordinator = CoordinatorServer::bind(ANY_PORT, &Config::new(ClusterKey::load(&key)?))?;
    let (address, mut far) =
        (coordinator.address().to_string(), Command::new(std::env::current_exe()?));
    far.arg("far-end")
        .arg(format!("{work:?}").to_lowercase())
        .arg(count.to_string())
        .arg(&key)
        .arg(&address);
    let (mut far, job) = (
        Background(far.stdin(std::process::Stdio::piped()).spawn()?),
        job(&key, &address, is_encrypted)?,
    );
    let time = match work {
        Work::Columns => publish::<Columns<Small>>(&job, |publisher| {
            let mut columns = <Small as Columnar>::Container::default();
            for a in 0..count {
                columns.push(SmallReference { a, b: 2 * a, c: 3 * a, text });
                if columns.len() == 4096 || a + 1 == count {
                    publisher.send_columns(&0, columns.borrow())?;
                    columns.clear();
                }
            }
            Ok(())
        })?,
        Work::Rows | Work::Large => publish::<Borrowed<'static>>(&job, |publisher| {
            Ok((0..count).try_for_each(|a| {
                publisher.send_borrowed(&0, &Borrowed { a, b: 2 * a, c: 3 * a, text })
            })?)
        })?,
        Work::Latency | Work::Rate => {
            let (client, in_flight) = (
                job.bind_service("echo", PATIENCE)?,
                if matches!(work, Work::Rate) { 64 } else { 1 },
            );
            let (mut request, mut open) =
                (Small { a: 0, b: 2, c: 3, text: text.to_owned() }, VecDeque::new());
            client.call(ECHO, &request, PATIENCE)?;
            let started = Instant::now();
            for answered in 0..count {
                while open.len() < in_flight && request.a < count {
                    open.push_back(client.start(ECHO, &request, PATIENCE)?);
                    request.a += 1;
                }
                ensure!(
                    open.pop_front()
                        .map(|call| call.wait())
                        .transpose()?
                        .is_some_and(|it| it.a == answered),
                    "a reply is wrong"
                );
            }
            started.elapsed()
        }
    };
    ensure!(far.0.wait()?.success(), "the other process has failed");
    Ok(time)
}

/// `peer` is one of those in `peers/streams.rs`.
pub(super) fn measure(work: Work, peer: &'static str) -> Result<Measured> {
    let (count, len) = work.size();
    let ours = move || Ok(work.per(ours(work, count, false)?, count));
    let count = if peer == "ZeroMQ" && matches!(work, Work::Rows) { count / 4 } else { count };
    let run = peers::rust("streams", PEERS).map(|program| {
        let mut command = Command::new(program);
        command.args([peer, &format!("{work:?}"), &count.to_string(), &len.to_string()]);
        move || Ok(work.per(super::turns::seconds(&mut command)?, count))
    });
    in_turn(ours, vec![Peer::new(peer, run)])
}

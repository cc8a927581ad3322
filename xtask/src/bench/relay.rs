//! One `send_message` for each small record, up to the last acknowledgement from another process,
//! which reads every field. Times are for a million records.

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tidemill_relay::{
    Cancel, ClusterKey, Config, Delivery, Limits, MessageRelay, Outbox, Server, Upstream,
};
use tidemill_store::SqliteJournal;

use super::record::{check, record};
use super::turns::{Peer, in_turn, seconds};
use super::{ANY_PORT, Measured, median};
use crate::peers;
use crate::project::{self, Background};

const MILLIONS: u32 = 10;
const PATIENCE: Duration = Duration::from_secs(60);
const CLIENTS: &str = r#"
    async-nats = "0.53"
    futures-util = "0.3"
    tokio = { version = "1", features = ["macros", "rt"] }"#;

/// An outbox, and a process that reads from it.
struct Pair {
    _reader: Background,
    _server: Server,
    outbox: Outbox,
    _folder: tempfile::TempDir,
}

impl Pair {
    fn start(is_durable: bool) -> Result<Pair> {
        let folder = tempfile::tempdir_in(project::target()?)?;
        let outbox = match is_durable {
            true => Outbox::open(
                SqliteJournal::open(folder.path().join("outbox"), "outbox")?,
                Limits::default(),
            )?,
            false => Outbox::default(),
        };
        let key = folder.path().join("key");
        let server = outbox.serve(ANY_PORT, &Config::new(ClusterKey::load(&key)?))?;
        let mut reader = Command::new(std::env::current_exe()?);
        let reader =
            Background(reader.arg("reader").arg(key).arg(server.address().to_string()).spawn()?);
        outbox.send_message("reader", &record(0))?.wait(PATIENCE)?;
        Ok(Pair { _reader: reader, _server: server, outbox, _folder: folder })
    }
}

/// The reading process. A record that is wrong or out of order stops it, and so fails the benchmark.
pub(crate) fn read(key: &Path, address: &str) -> Result<()> {
    MessageRelay::new(
        Upstream::tcp(address, &Config::new(ClusterKey::load(key)?)),
        "reader",
        checker(),
    )
    .run(&Cancel::default())
    .map_err(Into::into)
}

fn checker() -> impl tidemill_relay::Listener {
    let mut numbers = 0..;
    move |delivery: Delivery<'_>| match (delivery, numbers.next()) {
        (Delivery::Message(_, bytes), Some(number)) if check(bytes, number) => Ok(()),
        _ => Err("a record is wrong".into()),
    }
}

fn flood(is_durable: bool) -> Result<Duration> {
    let (Pair { outbox, .. }, started) = &(Pair::start(is_durable)?, Instant::now());
    let last = u64::from(MILLIONS) * 1_000_000;
    for number in 1..last {
        outbox.send_message("reader", &record(number))?;
    }
    outbox.send_message("reader", &record(last))?.wait(PATIENCE)?;
    Ok(started.elapsed() / MILLIONS)
}

/// The peers get `batch` records in each of their messages.
pub(super) fn rate(is_durable: bool, batch: u32) -> Result<Measured> {
    let broker = |broker: Broker, program: Result<PathBuf>| {
        let both = program.and_then(|program| Ok((program, peers::rust("brokers", CLIENTS)?)));
        let run =
            both.map(|(program, client)| move || broker.time(&program, &client, is_durable, batch));
        Peer::new(format!("{broker:?}"), run)
    };
    let peers = vec![
        broker(Broker::Redis, peers::conda("redis-server")),
        broker(Broker::Nats, peers::debian("nats-server", "usr/sbin/nats-server")),
    ];
    in_turn(|| flood(is_durable), peers)
}

#[derive(Clone, Copy, Debug)]
enum Broker {
    Redis,
    Nats,
}

impl Broker {
    fn time(self, program: &Path, client: &Path, is_durable: bool, batch: u32) -> Result<Duration> {
        let (folder, address) =
            (tempfile::tempdir_in(project::target()?)?, TcpListener::bind(ANY_PORT)?.local_addr()?);
        let (mut server, ip, port) =
            (Command::new(program), address.ip().to_string(), address.port().to_string());
        match self {
            Broker::Redis => server
                .args(["--bind", &ip, "--port", &port, "--save", "", "--appendfsync", "always"])
                .args([
                    "--appendonly",
                    if is_durable { "yes" } else { "no" },
                    "--auto-aof-rewrite-percentage",
                    "0",
                ]),
            Broker::Nats => {
                server.args(["--addr", &ip, "--port", &port, "--jetstream", "--store_dir", "."])
            }
        };
        let mut server = Background(
            server.current_dir(&folder).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?,
        );
        project::wait_until("the broker listens", || {
            ensure!(server.0.try_wait()?.is_none(), "{self:?} ended at its start");
            Ok(TcpStream::connect(address).is_ok())
        })?;
        let records = if batch == 1 { 200_000 } else { 5_000_000 };
        let args = [
            format!("{self:?}"),
            address.to_string(),
            is_durable.to_string(),
            records.to_string(),
            batch.to_string(),
        ];
        Ok(seconds(Command::new(client).args(args))?.mul_f64(1e6 / f64::from(records)))
    }
}

/// From a lone `send_message` to its acknowledgement, with a pause before each.
pub(super) fn latency() -> Result<Measured> {
    let typical = |outbox: &Outbox, first: u64, pause: Duration| {
        let time = |number| {
            std::thread::sleep(pause);
            let started = Instant::now();
            outbox.send_message("reader", &record(number))?.wait(PATIENCE)?;
            Ok(started.elapsed())
        };
        median((first..first + 2000).map(time).collect::<Result<_>>()?).context("nothing was timed")
    };
    let pause = Duration::from_millis(1);
    let (outbox, stop) = (Outbox::default(), Cancel::default());
    let in_process = std::thread::scope(|scope| {
        scope.spawn(|| MessageRelay::new(&outbox, "reader", checker()).run(&stop));
        (typical(&outbox, 0, pause), stop.cancel()).0
    })?;
    let back_to_back = typical(&Pair::start(false)?.outbox, 1, Duration::ZERO)?;
    let durable = typical(&Pair::start(true)?.outbox, 1, pause)?;
    let micros = [in_process, back_to_back, durable].map(|time| time.as_micros() as u64);
    let also = json!({ "micros_in_process": micros[0], "micros_back_to_back": micros[1], "micros_durable": micros[2] });
    Ok(Measured::against(
        Duration::from_micros(100),
        typical(&Pair::start(false)?.outbox, 1, pause)?,
        also,
    ))
}

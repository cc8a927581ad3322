//! The relay through its public API, within a process and over sockets.

mod durable;
mod listeners;
mod queues;
mod scale;

use std::time::{Duration, Instant};

use tidemill_relay::{ClusterKey, Config, Limits, MessageBatch, Outbox, Receipt, Upstream};

const LONG: Duration = Duration::from_secs(60);

fn config() -> Config {
    Config::new(ClusterKey::generate().unwrap())
}

fn limits(change: impl FnOnce(&mut Limits)) -> Limits {
    let mut limits = Limits::default();
    change(&mut limits);
    limits
}

/// Runs `case` on a new outbox, within the process and then over TCP.
fn both_ways(limits: Limits, case: impl Fn(&Outbox, Upstream)) {
    let outbox = Outbox::new(limits.clone());
    case(&outbox, (&outbox).into());
    let (outbox, config) = (Outbox::new(limits), config());
    let server = outbox.serve("127.0.0.1:0", &config).unwrap();
    case(&outbox, Upstream::tcp(server.address(), &config));
}

/// Sends `m0`, `m1` and so on to the client `c`.
fn send(outbox: &Outbox, numbers: std::ops::Range<u64>) -> Vec<Receipt> {
    numbers
        .map(|number| outbox.send_message("c", format!("m{number}").as_bytes()).unwrap())
        .collect()
}

fn text(batch: &MessageBatch) -> String {
    Vec::from_iter(batch.messages().map(String::from_utf8_lossy)).join(" ")
}

fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < LONG, "gave up waiting");
        std::thread::park_timeout(Duration::from_millis(1));
    }
}

fn is_connected(outbox: &Outbox, queue: &str) -> bool {
    outbox.readers(queue).iter().any(|reader| reader.gone_for.is_none())
}

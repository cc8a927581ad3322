//! Memory and threads, each measured in a process of its own.
#![cfg(target_os = "linux")]

use std::assert_matches;
use std::process::Command;

use tidemill_relay::{
    Delivery, Inbox, Limits, MessageRelay, Outbox, RelaySet, SendError, Upstream,
};
use tidemill_store::SqliteJournal;

use crate::{LONG, config, limits};

/// False after it has run the calling test alone in a new process.
fn is_alone() -> bool {
    let is_alone = std::env::var_os("ALONE").is_some();
    if !is_alone {
        let mut test = Command::new("sh");
        test.args(["-c", r#"ulimit -n 4096 && exec "$@""#, "sh"])
            .arg(std::env::current_exe().unwrap());
        let ended =
            test.args(["--exact", std::thread::current().name().unwrap()]).env("ALONE", "1");
        let printed = String::from_utf8(ended.output().unwrap().stdout).unwrap();
        assert!(printed.contains("1 passed"), "{printed}");
    }
    is_alone
}

fn status(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

/// How many KiB it adds to the peak to offer 200 MB to a client that stalls after one batch.
fn flood(outbox: &Outbox, send: impl Fn(&[u8])) -> usize {
    let config = config();
    let server = outbox.serve("127.0.0.1:0", &config).unwrap();
    let mut inbox = Inbox::new(Upstream::tcp(server.address(), &config), "c", None);
    send(b"first");
    (0..2).for_each(|_| _ = inbox.receive(LONG).unwrap());
    let (before, message) = (status("VmHWM:"), [7; 40_000]);
    (0..40_000).for_each(|turn| send(&message[..[10, 40_000, 10, 10, 0, 10, 10, 10][turn % 8]]));
    status("VmHWM:") - before
}

#[test]
fn a_stalled_client_costs_no_more_than_the_bound() {
    if is_alone() {
        let outbox = Outbox::new(limits(|limits| limits.memory_bytes_max = 8 << 20));
        let grown_kib = flood(&outbox, |message| {
            let sent = outbox.try_send_message("c", message);
            assert_matches!(sent, Ok(_) | Err(SendError::Full { .. }));
        });
        assert!((4 << 10..10 << 10).contains(&grown_kib), "{grown_kib} KiB");
    }
}

#[test]
fn a_backlog_costs_no_more_than_the_bound_and_the_journals_buffers() {
    if is_alone() {
        let folder = tempfile::tempdir().unwrap();
        let journal = SqliteJournal::open(folder.path().join("outbox"), "outbox").unwrap();
        let outbox = Outbox::open(journal, limits(|it| it.memory_bytes_max = 8 << 20)).unwrap();
        let grown_kib = flood(&outbox, |message| _ = outbox.send_message("c", message).unwrap());
        assert!(grown_kib < 20 << 10 && outbox.readers("c")[0].lag == 40_001, "{grown_kib} KiB");
    }
}

#[test]
fn a_thousand_clients_need_few_threads() {
    if is_alone() {
        let (outbox, config) = (Outbox::new(Limits::default()), config());
        let server = outbox.serve("127.0.0.1:0", &config).unwrap();
        let (address, clients) =
            (server.address(), Vec::from_iter((0..1000).map(|n| n.to_string())));
        let relay = move |client: &str| {
            MessageRelay::new(Upstream::tcp(address, &config), client, |_: Delivery<'_>| Ok(()))
        };
        let mut set = RelaySet::new(relay, |client, error| panic!("{client}: {error}")).unwrap();
        set.follow(&clients);
        for _ in 0..3 {
            let sent =
                Vec::from_iter(clients.iter().map(|it| outbox.send_message(it, b"x").unwrap()));
            sent.iter().for_each(|receipt| receipt.wait(LONG).unwrap());
        }
        let cores = std::thread::available_parallelism().unwrap().get();
        assert!(status("Threads:") < cores + 20, "{} threads", status("Threads:"));
    }
}

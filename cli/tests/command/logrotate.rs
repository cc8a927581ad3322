//! The real logrotate, a writer and random kills, all at once.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use crate::sandbox::{Sandbox, wait_until};

const ROTATIONS: usize = 40;

fn numbers(text: &str) -> impl Iterator<Item = u64> {
    text.lines().filter_map(|line| {
        line.trim_start_matches('\0').parse::<serde_json::Value>().ok()?["n"].as_u64()
    })
}

/// Each row passes through the job with its number, so the output says which counted and how often.
fn survives(directives: &str) {
    let sandbox = Sandbox::with("app.log", "");
    let log = sandbox.path("app.log");
    sandbox.write(
        "rotate.conf",
        format!("{} {{\nrotate 1000\n{}\n}}\n", log.display(), directives.replace(' ', "\n")),
    );
    let start = |workers: u32| {
        sandbox.start(
            "SELECT n FROM 'app.log*'",
            &format!("--follow --output out.jsonl --workers {workers}"),
        )
    };
    let mut job = start(1);
    sandbox.wait_for_rows(0);

    let (written, done) = (AtomicU64::new(0), AtomicBool::new(false));
    let wait_for_writer = |rows: u64| {
        let goal = written.load(Ordering::SeqCst) + rows;
        wait_until("more is written", || {
            written.load(Ordering::SeqCst) >= goal || done.load(Ordering::SeqCst)
        });
    };
    let kills = thread::scope(|scope| {
        scope.spawn(|| {
            let open = || File::options().append(true).create(true).open(&log).unwrap();
            let mut file = open();
            for n in (0..).take_while(|_| !done.load(Ordering::SeqCst)) {
                file.write_all(format!("{{\"n\":{n},\"pad\":\"{:60}\"}}\n", "").as_bytes())
                    .unwrap();
                written.store(n, Ordering::SeqCst);
                // Like a daemon, it goes on with the old file for a while after a rotation.
                if n % 20 == 0 {
                    thread::park_timeout(std::time::Duration::from_micros(500));
                    file = open();
                }
            }
        });
        let rotator = scope.spawn(|| {
            let rotate = |_| {
                wait_for_writer(fastrand::u64(1..3000));
                let mut logrotate = Command::new("/usr/sbin/logrotate");
                logrotate
                    .current_dir(sandbox.path(""))
                    .args(["--force", "--state", "rotate.state", "rotate.conf"])
                    .output()
            };
            let rotations: Result<Vec<_>, _> = (0..ROTATIONS).map(rotate).collect();
            done.store(true, Ordering::SeqCst);
            rotations.unwrap()
        });
        let mut kills = 0;
        while !done.load(Ordering::SeqCst) {
            wait_for_writer(fastrand::u64(1..5000));
            job.0.kill().unwrap();
            kills += usize::from(job.0.wait().unwrap().code().is_none());
            job = start(fastrand::u32(1..4));
        }
        rotator.join().unwrap();
        kills
    });

    let (mut survivors, mut files) = (BTreeSet::new(), 0);
    for path in fs::read_dir(sandbox.path("")).unwrap().map(|entry| entry.unwrap().path()) {
        if path.file_name().unwrap().to_str().unwrap().starts_with("app.log") {
            let (mut file, mut text) = (File::open(&path).unwrap(), String::new());
            match path.extension().is_some_and(|extension| extension == "gz") {
                true => flate2::read::GzDecoder::new(file).read_to_string(&mut text).unwrap(),
                false => file.read_to_string(&mut text).unwrap(),
            };
            survivors.extend(numbers(&text));
            files += 1;
        }
    }
    assert!(
        files > ROTATIONS / 2 && kills > 5 && !sandbox.read("stderr").contains("error"),
        "{files} files, {kills} kills: {}",
        sandbox.read("stderr")
    );
    wait_until("every row that survives has counted", || {
        survivors.is_subset(&numbers(&sandbox.read("out.jsonl")).collect())
    });
    drop(job);
    sandbox.run("SELECT n FROM 'app.log*'", "--catch-up --output out.jsonl");
    let mut once = BTreeSet::new();
    let twice: Vec<u64> =
        numbers(&sandbox.read("out.jsonl")).filter(|&n| !once.insert(n)).take(9).collect();
    assert!(twice.is_empty(), "{twice:?} counted twice:\n{}", sandbox.read("stderr"));
}

#[test]
#[ignore = "needs logrotate"]
fn create() {
    survives("create");
}

#[test]
#[ignore = "needs logrotate"]
fn create_and_compress() {
    survives("create compress");
}

#[test]
#[ignore = "needs logrotate"]
fn copytruncate() {
    survives("copytruncate");
}

#[test]
#[ignore = "needs logrotate"]
fn copytruncate_and_compress() {
    survives("copytruncate compress");
}

#[test]
#[ignore = "needs logrotate"]
fn copytruncate_and_compress_later() {
    survives("copytruncate compress delaycompress");
}

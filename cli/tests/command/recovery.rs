//! Crashes, damage and rivals, on input that ends.

use std::fs;
use std::time::Instant;

use crate::sandbox::{Sandbox, counts, gzip, json_rows, parse_counts, wait_until};

const QUERY: &str = "SELECT window_start, k, count(*) AS n, sum(v) AS s, avg(v) AS a, max(v) AS m
                     FROM tumble('in-*', t, INTERVAL '10 s') GROUP BY ALL";

/// Files in three forms that cover the same time, with some rows bad and some late.
fn traffic() -> Sandbox {
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(1));
    let mut rows = |write: fn(u32, u32, String, &str) -> String| {
        let row = |n: u32| {
            let t = if random.u32(..500) == 0 { n / 40 } else { n / 10 + random.u32(..3) };
            let v = if random.u32(..500) == 0 {
                "\"bad\"".to_owned()
            } else {
                format!("{:e}", random.f64())
            };
            write(t, random.u32(..30), v, &"-".repeat(180))
        };
        (0..6000).map(row).collect::<String>()
    };
    let json =
        |t, k, v, pad: &str| format!("{{\"t\":{t},\"k\":\"{k}\",\"v\":{v},\"pad\":\"{pad}\"}}\n");
    sandbox.write("in-a.jsonl", rows(json));
    sandbox.write("in-b.jsonl.gz", gzip(rows(json)));
    sandbox.write(
        "in-c.csv",
        format!("t,k,v,pad\n{}", rows(|t, k, v, pad| format!("{t},{k},{v},\"{pad}\n\"\n"))),
    );
    sandbox
}

fn options(name: &str) -> String {
    format!("--disorder 3s --state {name} --output {name}.csv --rejects {name}.rejects")
}

fn results(sandbox: &Sandbox, name: &str) -> [String; 2] {
    ["csv", "rejects"].map(|extension| sandbox.read(&format!("{name}.{extension}")))
}

/// Leaves the job `name` with some of its output written and some of its input unread.
fn interrupt(sandbox: &Sandbox, name: &str) {
    for blocks in (60..).step_by(20).take_while(|_| results(sandbox, name)[0].is_empty()) {
        let full_disk = format!("trap '' XFSZ; ulimit -f {blocks}; \"$@\"");
        sandbox.shell(&full_disk, QUERY, &options(name)).ends(1, name);
    }
}

#[test]
fn a_hundred_kills_change_no_byte() {
    let (sandbox, mut random) = (traffic(), fastrand::Rng::with_seed(2));
    let started = Instant::now();
    sandbox.run(QUERY, &options("calm")).ok();
    let (duration, expected) = (started.elapsed(), results(&sandbox, "calm"));
    assert!(expected[1].contains("late") && expected[1].contains("not a number"));

    let (mut kills, mut midway) = (0, 0);
    for round in 0.. {
        let name = format!("job{round}");
        let mut seen = [String::new(), String::new()];
        loop {
            let mut job =
                sandbox.start(QUERY, &format!("{} --workers {}", options(&name), random.u32(1..5)));
            let moment = Instant::now() + duration.mul_f64(random.f64() / 2.0);
            wait_until("the moment comes", || Instant::now() >= moment || job.has_ended());
            job.0.kill().unwrap();
            let status = job.status();
            let now = results(&sandbox, &name);
            assert!(
                now.iter().zip(&seen).all(|(now, seen)| now.starts_with(seen)),
                "output was taken back"
            );
            assert!(
                expected.iter().zip(&now).all(|(all, now)| all.starts_with(now)),
                "output differs"
            );
            midway += usize::from(!now[0].is_empty() && now != expected);
            seen = now;
            match status {
                None => kills += 1,
                Some(status) => break assert_eq!(status, 0, "{}", sandbox.read("stderr")),
            }
        }
        assert!(seen == expected);
        if kills >= 100 && midway >= 30 {
            break;
        }
    }
}

#[test]
fn a_full_disk_stops_it_and_it_resumes_with_room() {
    let sandbox = traffic();
    sandbox.run(QUERY, &options("calm")).ok();
    interrupt(&sandbox, "job");
    // Archives and renames between runs change nothing either.
    sandbox.write("in-a.jsonl.1.gz", gzip(sandbox.read("in-a.jsonl")));
    fs::remove_file(sandbox.path("in-a.jsonl")).unwrap();
    sandbox.rename("in-c.csv", "in-0.csv");
    sandbox.run(QUERY, &options("job")).ok();
    assert!(results(&sandbox, "job")[0] == results(&sandbox, "calm")[0]);
}

#[test]
fn damaged_state_gives_the_right_result_or_names_its_file() {
    let sandbox = traffic();
    sandbox.run(QUERY, &options("calm")).ok();
    interrupt(&sandbox, "job");
    // A stop that is not a crash, so that the file holds no half-done transaction.
    sandbox.run("SELECT 1 FROM 'in-*'", &options("job")).ends(1, "different query");
    let (file, written) = ("job/journal.sqlite", results(&sandbox, "job"));
    let (whole, mut random) = (fs::read(sandbox.path(file)).unwrap(), fastrand::Rng::with_seed(3));
    let flipped = (0..12).map(|_| {
        let mut bytes = whole.clone();
        bytes[random.usize(..whole.len())] ^= 1 << random.u8(..8);
        bytes
    });
    let mut refused = 0;
    for damaged in [Vec::new(), whole[..whole.len() / 2].to_vec()].into_iter().chain(flipped) {
        sandbox.write(file, &damaged);
        sandbox.write("job.csv", &written[0]);
        sandbox.write("job.rejects", &written[1]);
        let ran = sandbox.run(QUERY, &options("job"));
        if ran.status == Some(0) {
            assert!(results(&sandbox, "job") == results(&sandbox, "calm"));
        } else {
            ran.ends(1, file);
            assert!(
                fs::read(sandbox.path(file)).unwrap() == damaged
                    && results(&sandbox, "job") == written
            );
            refused += 1;
        }
    }
    assert!(refused > 2);
}

#[test]
fn a_state_belongs_to_one_meaning_and_one_output() {
    let sandbox = Sandbox::with("a.jsonl", json_rows([1, 11]));
    let (sql, options) = (counts("a.jsonl"), "--state state --output out.jsonl");
    sandbox.write("out.jsonl", "someone else's");
    sandbox.run(&sql, options).ends(1, "out.jsonl is not as this state left it");
    assert_eq!(sandbox.read("out.jsonl"), "someone else's");

    sandbox.write("out.jsonl", "");
    sandbox.run(&sql, options).ok();
    sandbox.run(&sql.replace("10 s", "20 s"), options).ends(1, "different query");
    sandbox.run(&sql, &format!("{options} --timezone Asia/Tokyo")).ends(1, "different query");
    sandbox
        .run(&sql.replace("SELECT", "select\n").replace("'10 s'", "10 SECONDS"), options)
        .ends(0, "already finished");
    sandbox.append("a.jsonl", json_rows([21]));
    sandbox.run(&sql, options).ends(1, "--catch-up");
    assert_eq!(parse_counts(&sandbox.read("out.jsonl")), [(0, 1), (10, 1)]);
    sandbox.run(&counts("-"), "--state other").ends(2, "cannot be read again");
}

#[test]
fn a_misspelt_name_reaches_neither_output_nor_state() {
    let sandbox = traffic();
    sandbox.run(&QUERY.replace("sum(v)", "sum(w)"), &options("job")).ends(2, "no row has \"w\"");
    assert_eq!(results(&sandbox, "job")[0], "");
    sandbox.run(QUERY, &options("job")).ok();
    sandbox.run(QUERY, &options("calm")).ok();
    assert!(results(&sandbox, "job") == results(&sandbox, "calm"));
}

#[test]
fn a_second_instance_is_refused_and_a_killed_one_leaves_no_lock() {
    let sandbox = Sandbox::with("a.jsonl", json_rows((0..40_000).map(|n| n * 10)));
    // Nobody reads its output, so it cannot finish.
    let mut first = sandbox.start(&counts("a.jsonl"), "--state state");
    std::io::Read::read_exact(first.0.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    sandbox.run(&counts("a.jsonl"), "--state state").ends(1, "in use");
    drop(first);
    assert_eq!(parse_counts(&sandbox.run(&counts("a.jsonl"), "--state state").ok()).len(), 40_000);
}

#[test]
fn input_that_ends_must_be_the_same_at_a_resume() {
    let sandbox = traffic();
    sandbox.run(QUERY, &options("calm")).ok();
    interrupt(&sandbox, "job");
    let original = sandbox.read("in-a.jsonl");
    fs::remove_file(sandbox.path("in-a.jsonl")).unwrap();
    sandbox.run(QUERY, &options("job")).ends(1, "in-a.jsonl is gone, with at least");
    sandbox.write("in-a.jsonl", original.replacen("--", "-", 1));
    sandbox.run(QUERY, &options("job")).ends(1, "in-a.jsonl has changed since it was read");
    sandbox.write("in-a.jsonl", original);
    sandbox.run(QUERY, &options("job")).ok();
    assert!(results(&sandbox, "job") == results(&sandbox, "calm"));
}

#[test]
fn a_final_close_is_completed_whatever_happens_to_the_input() {
    let sandbox = Sandbox::with("a.jsonl", json_rows((0..60_000).map(|n| n * 10)));
    let mut job = sandbox.start(&counts("a.jsonl*"), "--state state");
    std::io::Read::read_exact(job.0.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    drop(job);
    sandbox.append("a.jsonl", json_rows([5]));
    let rest = sandbox.run(&counts("a.jsonl*"), "--state state").ends(1, "cannot take more input");
    assert_eq!(parse_counts(&rest).len(), 60_000);

    // Neither a touch nor an archive is growth.
    sandbox.run(&counts("a.jsonl*"), "--state other").ok();
    sandbox.write("a.jsonl", sandbox.read("a.jsonl"));
    sandbox.run(&counts("a.jsonl*"), "--state other").ends(0, "already finished");
    sandbox.write("a.jsonl.gz", gzip(sandbox.read("a.jsonl")));
    fs::remove_file(sandbox.path("a.jsonl")).unwrap();
    sandbox.run(&counts("a.jsonl*"), "--state other").ends(0, "already finished");
}

#[test]
fn many_short_runs_keep_the_state_small() {
    let sandbox = Sandbox::new();
    let rows = |run: u32| {
        (0..4000)
            .filter(|k| run == 0 || k % 10 == run % 10)
            .map(|k| format!("{{\"t\":1,\"k\":{k},\"v\":{run}}}\n"))
            .collect::<String>()
    };
    let sizes: Vec<u64> = (0..60)
        .map(|run| {
            sandbox.append("in-a.jsonl", rows(run));
            sandbox.run(QUERY, "--catch-up --output out.csv").ok();
            fs::metadata(sandbox.path("out.csv.state/journal.sqlite")).unwrap().len()
        })
        .collect();
    assert!(sizes[59] < 4 * sizes[0], "{sizes:?}");
}

//! Jobs that feed each other, as real processes.

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use tidemill_catalog::{
    ClusterKey, Config, Coordinator, JobOptions, Method, Methods, PublishOptions,
};
use tidemill_core::plan::Station;
use tidemill_core::value::{Column, Scalar};
use tidemill_core::{Batch, Registry};

use crate::sandbox::{Running, Sandbox, counts, json_rows, parse_counts, wait_until};

/// Sums the counts of [`counts`] per minute.
fn minutes(source: &str) -> String {
    format!(
        "SELECT window_start AS w, sum(n) AS n FROM tumble({source}, w, INTERVAL '1 minute') GROUP BY ALL"
    )
}

impl Sandbox {
    fn job(&self) -> Coordinator {
        let config = Config::new(ClusterKey::load(self.path("key")).unwrap());
        Coordinator::connect(JobOptions::with("program", self.read("coordinator"), config)).unwrap()
    }
}

fn piped(command: &mut Command) -> Running {
    Running(
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(),
    )
}

fn printed(mut running: Running) -> (Option<i32>, String) {
    let mut text = String::new();
    running.0.stdout.take().unwrap().read_to_string(&mut text).unwrap();
    (running.status(), text)
}

#[test]
fn a_chain_writes_the_same_bytes_whatever_is_killed() {
    let sandbox = Sandbox::with("in.jsonl", json_rows((0..600_000).map(|row| row / 3)));
    let mut coordinator = sandbox.coordinator();
    let start = |job: usize, run: &str| match job {
        0 => sandbox
            .start(&counts("in.jsonl"), &format!("--disorder 0 --publish {run} --state {run}.up")),
        _ => sandbox.start(
            &minutes(&format!("topic('{run}')")),
            &format!("--output {run}.jsonl --state {run}.down"),
        ),
    };
    let began = std::time::Instant::now();
    assert_eq!([start(0, "calm"), start(1, "calm")].map(Running::status), [Some(0); 2]);
    let (expected, took) = (sandbox.read("calm.jsonl"), began.elapsed());
    assert_eq!(
        parse_counts(&expected)[..3333],
        Vec::from_iter((0..3333).map(|minute| (60 * minute, 180)))
    );

    let (mut random, mut kills) = (fastrand::Rng::with_seed(1), 0);
    for run in (0..).map(|run| format!("run{run}")) {
        let mut jobs = [start(0, &run), start(1, &run)];
        for _ in 0..12 {
            // Not a wait: this picks the moment.
            std::thread::sleep(took.mul_f64(random.f64() / 5.0));
            match random.usize(..3) {
                2 => {
                    drop(coordinator);
                    coordinator = sandbox.coordinator();
                }
                job if !jobs[job].has_ended() => {
                    jobs[job].kill();
                    (jobs[job], kills) = (start(job, &run), kills + 1);
                }
                _ => {}
            }
            assert!(expected.starts_with(&sandbox.read(&format!("{run}.jsonl"))));
        }
        assert_eq!(jobs.map(Running::status), [Some(0); 2], "{}", sandbox.read("stderr"));
        assert!(sandbox.read(&format!("{run}.jsonl")) == expected);
        if kills >= 25 {
            break;
        }
    }
}

#[test]
fn a_readers_windows_close_by_the_slowest_publishers_watermark() {
    let sandbox = Sandbox::with("a.jsonl", json_rows([1, 2, 61, 62, 125, 126]));
    sandbox.write("b.jsonl", json_rows([3, 58, 59]));
    let _coordinator = sandbox.coordinator();
    let publish = |file, member| {
        sandbox.start(&counts(file), &format!("--follow --lateness 0 --publish edge.{member}"))
    };
    let _reader = sandbox.start(&minutes("topic('edge', 2)"), "--follow --output out.jsonl");
    let (_a, mut b) = (publish("a.jsonl", 0), publish("b.jsonl", 1));
    sandbox.wait_for_message("waiting for the topic edge.1 to reach 1970-01-01T00:01:00Z");
    b.kill();
    sandbox.wait_for_message("waiting for the topic \"edge.1\", and trying again");
    sandbox.append("b.jsonl", json_rows([60]));
    assert_eq!(sandbox.results(), []);
    let _b = publish("b.jsonl", 1);
    sandbox.wait_for_results(&[(0, 5)]);
    assert!(
        sandbox.path("edge.1.state").is_dir() && sandbox.state()["topics"][1]["name"] == "edge.1"
    );
}

#[test]
fn a_publisher_waits_for_its_readers_and_a_wrong_query_costs_them_nothing() {
    let sandbox = Sandbox::with("in.jsonl", json_rows([1, 2, 61]));
    let _coordinator = sandbox.coordinator();
    let publisher = sandbox.start(&counts("in.jsonl"), "--publish t --state up");
    sandbox.wait_for_message("waiting for a reader that has yet to come to read the rest");
    let options = "--output out.jsonl --state down";
    sandbox.run(&minutes("topic('t')").replace("(n)", "(m)"), options).ends(2, "no row has \"m\"");
    sandbox.run(&minutes("topic('t')"), options).ok();
    assert_eq!((sandbox.results(), publisher.status()), (vec![(0, 2), (60, 1)], Some(0)));
}

#[test]
fn a_full_topic_pauses_its_job_until_the_reader_is_forgotten() {
    let sandbox = Sandbox::with("in.jsonl", json_rows([0]));
    let _coordinator = sandbox.coordinator();
    let _publisher = sandbox.start("SELECT t FROM 'in.jsonl'", "--follow --publish t --retain 1KB");
    sandbox.run("SELECT t FROM topic('t')", "--catch-up --output out.jsonl").ok();
    sandbox.append("in.jsonl", json_rows(1..100_000));
    sandbox.wait_for_message("paused: the topic \"t\" is full, and waits for");
    let reader = sandbox.listed("subscribers").remove(0);
    assert!(
        reader["state"] == "away"
            && reader["lag"] != 0
            && sandbox.ask(&["status"]).ok().contains("out.jsonl.state")
    );
    sandbox.ask(&["forget", "t", "nobody"]).ends(1, "has no reader \"nobody\"");
    sandbox.ask(&["forget", "t", reader["reader"].as_str().unwrap()]).ok();
    wait_until("all is read", || {
        sandbox.ask(&["inspect", "t.state"]).ok().contains("100000 counted")
    });
    sandbox
        .run("SELECT t FROM topic('t')", "--catch-up --output out.jsonl")
        .ends(1, "has dropped this subscriber");
}

#[test]
fn pub_feeds_sub_and_a_query() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "coordinator",
        std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string(),
    );
    sandbox.ask(&["sub", "t"]).ends(1, "start `tidemill coordinator`");
    let _coordinator = sandbox.coordinator();
    let mut publisher = piped(&mut sandbox.tidemill(&["pub", "t", "--readers", "2"]));
    wait_until("the topic is listed", || !sandbox.listed("topics").is_empty());
    sandbox.ask(&["pub", "t"]).ends(1, "belongs to the job \"pub\"");
    let (watcher, query) = (
        piped(&mut sandbox.tidemill(&["sub", "t"])),
        sandbox.start("SELECT sum(t) AS t FROM topic('t')", ""),
    );
    publisher
        .0
        .stdin
        .take()
        .unwrap()
        .write_all(b"\xef\xbb\xbf{\"t\":1}\r\n\n{\"t\"\n{\"t\":2}")
        .unwrap();
    assert_eq!(
        [watcher, query].map(printed),
        [json_rows([1, 2]), json_rows([3])].map(|text| (Some(0), text))
    );
    assert_eq!(publisher.status(), Some(3));
    wait_until("nothing is listed", || sandbox.listed("jobs").is_empty());
}

#[test]
fn sub_and_call_need_no_types() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Order {
        id: u128,
        items: Vec<(String, Option<f32>)>,
    }
    let sandbox = Sandbox::new();
    let _coordinator = sandbox.coordinator();
    let (job, watcher) = (sandbox.job(), piped(&mut sandbox.tidemill(&["sub", "orders"])));
    let mut orders = job.publisher::<(u8, u8), Order>("orders", PublishOptions::default()).unwrap();
    orders.wait_for_subscribers(1, Duration::MAX).unwrap();
    orders.send(&(0, 1), &Order { id: u128::MAX, items: vec![("tea".into(), Some(0.1))] }).unwrap();
    orders.finish(Duration::MAX).unwrap();
    assert_eq!(
        printed(watcher),
        (Some(0), format!("{{\"id\":{},\"items\":[[\"tea\",0.1]]}}\n", u128::MAX))
    );

    let root = Methods::new().with(Method::<f64, f64, String>::new("root"), |x| {
        if x < 0.0 { Err("negative".into()) } else { Ok(x.sqrt()) }
    });
    let _service = job.announce_service("math", root).unwrap();
    assert_eq!(sandbox.ask(&["call", "math", "root", "9"]).ok(), "3.0\n");
    sandbox.ask(&["call", "math", "root", "-1"]).ends(1, "answered with an error: \"negative\"");
    sandbox.ask(&["call", "math", "root", "[]"]).ends(2, "expected f64");
    sandbox.ask(&["call", "math", "cube", "1"]).ends(2, "there are root");
    sandbox.ask(&["call", "music", "root", "1"]).ends(1, "there is no service called \"music\"");
}

#[test]
fn a_placed_function_that_is_away_costs_no_rows() {
    let sandbox = Sandbox::with("in.jsonl", "{\"t\":\"a\"}\n");
    let _coordinator = sandbox.coordinator();
    let announce = || {
        let mut registry = Registry::new();
        registry.insert("size", |input| {
            let tidemill_core::Value::Batch(rows) = input else { return Err("no batch".into()) };
            let size = |cell| {
                if let Scalar::Text(text) = cell {
                    Scalar::Number((text.len() as u64).into())
                } else {
                    Scalar::Null
                }
            };
            Ok(Batch::new(rows.rows(), [Column::from_iter(rows.columns()[0].iter().map(size))])?
                .into())
        });
        sandbox.job().announce_host(Station::new("far", registry)).unwrap()
    };
    let _job = sandbox.start(
        "SELECT SIZE(t) AS t FROM 'in.jsonl'",
        "--follow --output out.jsonl --place size=far",
    );
    sandbox.wait_for_message("waiting for the host \"far\"");
    let host = announce();
    wait_until("the first row is written", || sandbox.read("out.jsonl") == json_rows([1]));
    drop(host);
    sandbox.append("in.jsonl", "{\"t\":\"abc\"}\n");
    sandbox.wait_for_message("waiting for the function size");
    let _host = announce();
    wait_until("the second row is written", || sandbox.read("out.jsonl") == json_rows([1, 3]));
    sandbox
        .run("SELECT nothing(t) FROM 'in.jsonl'", "--place nothing=far")
        .ends(1, "the function nothing");
}

#[test]
#[cfg(target_os = "linux")]
fn a_hundred_subscribers_share_one_copy() {
    let sandbox = Sandbox::new();
    let _coordinator = sandbox.coordinator();
    let mut publisher = piped(&mut sandbox.tidemill(&["pub", "t", "--readers", "100"]));
    let watch = |_| {
        Running(
            sandbox
                .tidemill(&["sub", "t"])
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    };
    let (watchers, stalled) =
        (Vec::from_iter((0..99).map(watch)), piped(&mut sandbox.tidemill(&["sub", "t"])));
    let (mut input, line) =
        (publisher.0.stdin.take().unwrap(), format!("\"{}\"\n", "x".repeat(9997)));
    (0..1400).for_each(|_| input.write_all(line.as_bytes()).unwrap());
    let (status, expected) = (format!("/proc/{}/status", publisher.0.id()), line.repeat(4000));
    let stalled = std::thread::spawn(|| printed(stalled));
    (1400..4000).for_each(|_| input.write_all(line.as_bytes()).unwrap());
    let status = std::fs::read_to_string(status).unwrap();
    let peak_kib: u64 =
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    drop(input);
    assert!(
        stalled.join().unwrap() == (Some(0), expected) && peak_kib < 64 << 10,
        "{peak_kib} KiB"
    );
    assert!(watchers.into_iter().chain([publisher]).all(|running| running.status() == Some(0)));
}

#[test]
fn neither_a_stalled_watcher_nor_a_mistaken_reader_hangs_a_job() {
    let sandbox =
        Sandbox::with("in.jsonl", format!("{{\"t\":\"{}\"}}\n", "x".repeat(1000)).repeat(20_000));
    let _coordinator = sandbox.coordinator();
    let _stalled = piped(&mut sandbox.tidemill(&["sub", "t"]));
    wait_until("it waits", || sandbox.listed("subscribers").len() == 1);
    let publisher =
        sandbox.start("SELECT t FROM 'in.jsonl'", "--publish t --state up --retain 12MB");
    sandbox.run("SELECT count(u) AS n FROM topic('t')", "--state down").ends(2, "no row has \"u\"");
    assert_eq!(
        sandbox.run("SELECT count(t) AS n FROM topic('t')", "--state down").ok(),
        "{\"n\":20000}\n"
    );
    assert_eq!(publisher.status(), Some(0));
}

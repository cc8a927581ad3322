//! `--http`, as Prometheus, a browser and a stranger see it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::Value;

use crate::sandbox::{Ran, Running, Sandbox, counts, json_rows, wait_until};

const HOSTILE: &str = "<img src=x onerror=\"document.title=1\">\\\"}&amp;";

/// The status and the body of the answer to `request`, which is a method and a path.
fn ask(address: &str, request: &str, headers: &str) -> (u16, String) {
    let (mut socket, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(socket, "{request} HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
    socket.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

fn get(address: &str, path: &str) -> (u16, String) {
    ask(address, &format!("GET {path}"), &format!("Host: {address}"))
}

fn status(address: &str) -> Value {
    get(address, "/status.json").1.parse().unwrap()
}

impl Sandbox {
    /// The address of the page that was announced in this place.
    pub(crate) fn page(&self, place: usize) -> String {
        let find = || {
            Some(self.read("stderr").split("http://").nth(place + 1)?.split_once('/')?.0.to_owned())
        };
        wait_until("a page is announced", || find().is_some());
        find().unwrap()
    }

    /// The page as Chromium has built it.
    fn browse(&self, address: &str) -> String {
        let mut chromium = Command::new("chromium");
        chromium.args([
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-sync",
        ]);
        chromium.args(["--disable-background-networking", "--disable-component-update"]);
        chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        chromium.args((fs::metadata(self.path("")).unwrap().uid() == 0).then_some("--no-sandbox"));
        chromium.arg(format!("--user-data-dir={}", self.path("chromium").display()));
        chromium.args(["--virtual-time-budget=1500", "--dump-dom", &format!("http://{address}/")]);
        Ran::from(chromium.output().unwrap()).ok()
    }
}

/// A coordinator, a job whose file, key and topic have hostile names, and its reader. The pages are the
/// coordinator's and the job's.
fn hostile() -> (Sandbox, [Running; 3], [String; 2]) {
    let row = |t| format!("{}\n", serde_json::json!({ "t": t, "k": HOSTILE }));
    let sandbox = Sandbox::with(
        &format!("{HOSTILE}.log"),
        [row(1), row(2), "{\n".to_owned(), row(11)].concat(),
    );
    let coordinator = sandbox.coordinator_with(&["--http", "0"]);
    let (first, sql) =
        (sandbox.page(0), counts("*.log").replace("AS w,", "AS w, k,").replace("BY w", "BY ALL"));
    let mut job = sandbox.command(&sql, "--follow --lateness 0s --http 127.0.0.1:0 --state state");
    let job = sandbox.spawn(job.args(["--publish", HOSTILE]));
    let (second, reader) =
        (sandbox.page(1), sandbox.spawn(&mut sandbox.tidemill(&["sub", HOSTILE])));
    wait_until("the job has a result and two samples", || {
        let status = status(&second);
        status["results"][0].is_string()
            && status["samples"][1].is_object()
            && status["sources"][0]["clock"].is_string()
    });
    wait_until("the reader is listed", || status(&first)["subscriptions"][0].is_object());
    (sandbox, [coordinator, job, reader], [first, second])
}

#[test]
fn a_job_says_where_it_stands() {
    let (_sandbox, _running, [coordinator, job]) = hostile();
    let (status, metrics) = (status(&job), get(&job, "/metrics").1);
    assert_eq!(status["watermark"], "1970-01-01T00:00:11Z");
    assert_eq!(status["why"], format!("waiting for {HOSTILE}.log to reach 1970-01-01T00:00:20Z"));
    assert_eq!(
        (&status["sources"][0]["holds"], &status["rows"]["set_aside"]),
        (&true.into(), &1.into())
    );
    let label = HOSTILE.replace('\\', "\\\\").replace('"', "\\\"");
    for line in [
        "tidemill_rows_counted_total 3",
        "tidemill_watermark_seconds 11",
        &format!("{{source=\"{label}.log\"}} 0"),
    ] {
        assert!(metrics.contains(&format!("{line}\n")), "{line} is not in {metrics}");
    }
    assert!(
        get(&coordinator, "/metrics").1.contains(&format!("subscribers{{topic=\"{label}\"}} 1\n"))
    );
    assert_eq!([&job, &coordinator].map(|it| get(it, "/healthz").0), [200; 2]);
}

#[test]
fn a_job_is_unhealthy_while_it_lacks_a_process_or_a_topic_and_names_it() {
    let sandbox = Sandbox::with("a.log", json_rows([1]));
    let _coordinator = sandbox.coordinator();
    let start = |it| {
        sandbox.start(
            &counts("a.log"),
            &format!("--follow --publish edge.0 --http 0 --job j --processes 2 --process {it}"),
        )
    };
    let (_first, page) = (start(0), sandbox.page(0));
    wait_until("it waits", || status(&page)["lack"] == "waiting for process 1 of the job \"j\"");
    assert_eq!(get(&page, "/healthz").0, 503);
    let _second = start(1);
    wait_until("both are healthy", || {
        [&page, &sandbox.page(1)].map(|it| get(it, "/healthz").0) == [200; 2]
    });

    let (_reader, page) =
        (sandbox.start("SELECT n FROM topic('edge', 2)", "--http 0"), sandbox.page(2));
    wait_until("it names the member", || status(&page)["lack"] == "waiting for the topic edge.1");
    assert_eq!(get(&page, "/healthz").0, 503);
    sandbox.wait_for_message("waiting for the topic edge.1\n");
}

#[test]
fn a_page_answers_only_to_localhost_or_to_its_token() {
    let sandbox = Sandbox::with("a.log", json_rows([1]));
    let (_job, page) = (sandbox.start(&counts("a.log"), "--follow --http 0"), sandbox.page(0));
    assert!(page.starts_with("127.0.0.1:"));
    for (host, expected) in [
        ("localhost:8", 200),
        ("[::1]:8", 200),
        ("example.com", 403),
        ("localhost.example.com", 403),
    ] {
        assert_eq!(ask(&page, "GET /status.json", &format!("Host: {host}")).0, expected, "{host}");
    }
    assert_eq!(ask(&page, "POST /", "Host: localhost").0, 405);
    assert_eq!(get(&page, "/../a.log").0, 404);
    sandbox.run(&counts("a.log"), "--http 0.0.0.0:0").ends(2, "set TIDEMILL_HTTP_TOKEN");

    let mut guarded = sandbox.command(&counts("a.log"), "--follow --http 0");
    let (_job, page) =
        (sandbox.spawn(guarded.env("TIDEMILL_HTTP_TOKEN", "sixteen-letters!")), sandbox.page(1));
    let given = [
        ("Bearer sixteen-letters!", 200),
        ("Basic eDpzaXh0ZWVuLWxldHRlcnMh", 200),
        ("Bearer sixteen", 401),
        ("", 401),
    ];
    for ((authorization, expected), path) in
        given.into_iter().flat_map(|it| ["/", "/metrics", "/status.json"].map(|path| (it, path)))
    {
        let headers = format!("Host: example.com\r\nAuthorization: {authorization}");
        assert_eq!(
            ask(&page, &format!("GET {path}"), &headers).0,
            expected,
            "{authorization} {path}"
        );
    }
    assert_eq!(get(&page, "/healthz"), (200, "ok\n".to_owned()));
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_shows_hostile_names_as_text() {
    let (sandbox, _running, pages) = hostile();
    let text = HOSTILE.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let [coordinator, job] = pages.map(|page| sandbox.browse(&page));
    for part in [
        &*format!("<td>{text}.log</td>"),
        &format!("<td>{text}</td>"),
        "holds the watermark",
        "<polyline points=\"0,",
        "merge the workers",
    ] {
        assert!(job.contains(part), "{part} is not in {job}");
    }
    assert!(coordinator.contains(&format!("<title>{text}</title><rect")), "{coordinator}");
    assert_eq!(coordinator.matches("marker-end").count(), 2);
    assert!(!job.contains("<img") && !coordinator.contains("<img"));
}

#[test]
#[ignore = "needs promtool"]
fn promtool_passes_the_metrics() {
    let (sandbox, _running, pages) = hostile();
    for page in pages {
        sandbox.write("metrics", get(&page, "/metrics").1);
        let mut promtool = Command::new("promtool");
        promtool.args(["check", "metrics"]).stdin(fs::File::open(sandbox.path("metrics")).unwrap());
        Ran::from(promtool.output().unwrap()).ok();
    }
}

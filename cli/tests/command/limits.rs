//! Each limit of the command, tried at its value and just past it, with little memory and time.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::sandbox::{Ran, Sandbox, json_rows, wait_until};

impl Sandbox {
    /// Runs the query in a file, in 400 MB and 30 s of processor time.
    fn capped(&self, sql: &str, options: &str) -> Ran {
        self.write("query.sql", sql);
        let script = r#"ulimit -d 400000; ulimit -t 30; tidemill=$1; shift 3; exec "$tidemill" run -f query.sql "$@""#;
        self.shell(script, "", &format!("--workers 2 --format csv {options}"))
    }
}

#[test]
fn a_record() {
    let row = |len: usize| format!("{{\"t\":\"{}\"}}\n", "x".repeat(len - 8));
    let sandbox = Sandbox::with(
        "a.log",
        [json_rows([1]), row(16 << 20), row((16 << 20) + 1), json_rows([2])].concat(),
    );
    let counted = sandbox.capped("SELECT count(t) AS n FROM 'a.log'", "");
    assert_eq!(counted.ends(3, "a.log:3: the record is over the limit of 16 MiB"), "n\n3\n");
}

#[test]
fn nesting() {
    let row = |depth| format!("{{\"t\":{}{}}}\n", "[".repeat(depth), "]".repeat(depth));
    let sandbox =
        Sandbox::with("a.log", [row(200), row(202), row(1_000_000), json_rows([1])].concat());
    assert_eq!(
        sandbox.capped("SELECT count(t) AS n FROM 'a.log'", "").ends(3, "a.log:2: bad JSON"),
        "n\n2\n"
    );
}

#[test]
fn what_stands_above_the_first_row() {
    let sandbox = Sandbox::with("a.csv", format!("{}a,t\n1,2\n", "title\n".repeat(99)));
    assert_eq!(sandbox.capped("SELECT t FROM 'a.csv'", "").ok(), "t\n2\n");
    sandbox.write("a.csv", format!("{}a,t\n1,2\n", "title\n".repeat(101)));
    sandbox.capped("SELECT t FROM 'a.csv'", "").ends(2, "no row has \"t\"");
    sandbox.write("a.csv", format!("{}a,t\n1,2\n", "\n".repeat(1 << 20)));
    sandbox.capped("SELECT t FROM 'a.csv'", "").ends(1, "no row starts in its first 1 MiB");
}

#[test]
fn a_query() {
    let sandbox = Sandbox::with("a.log", json_rows([1]));
    let long = |len: usize| format!("SELECT t FROM 'a.log'{}", " ".repeat(len - 21));
    let wide = |names: usize| {
        format!("SELECT greatest({}) AS t FROM 'a.log'", vec!["t"; names - 7].join(","))
    };
    let deep = |depth: usize| format!("SELECT t{} AS t FROM 'a.log'", " * 1".repeat(depth));
    let hop = |overlap: usize| {
        format!(
            "SELECT t FROM hop('a.log', t, INTERVAL '1 s', INTERVAL '{overlap} s') GROUP BY window_start, t LIMIT 1"
        )
    };
    for (within, past, message) in [
        (long(256 << 10), long((256 << 10) + 1), "over the limit of 256 KiB"),
        (wide(2000), wide(2001), "over 2000 names and operators"),
        (deep(62), deep(65), "deep"),
        (hop(100_000), hop(100_001), "at most 100,000 windows"),
    ] {
        assert_eq!(sandbox.capped(&within, "").ok(), "t\n1\n");
        sandbox.capped(&past, "").ends(2, message);
    }
    sandbox.capped("SELECT t FROM topic('a', 4001)", "").ends(2, "4000");
    sandbox.capped("SELECT t FROM 'a.log'", "--workers 257").ends(2, "--workers");
}

#[test]
fn names_and_processes() {
    let sandbox = Sandbox::with("a.log", json_rows([1]));
    let (_coordinator, sql) = (sandbox.coordinator(), "SELECT t FROM 'a.log'");
    let publish = |len| sandbox.run(sql, &format!("--readers 0 --publish {}", "n".repeat(len)));
    publish(256).ok();
    publish(257).ends(1, "from 1 to 256 bytes");
    sandbox.run(sql, "--job j --processes 257 --process 0").ends(2, "from 1 to 256 processes");
}

#[test]
fn connections_that_prove_nothing() {
    let sandbox = Sandbox::new();
    let _coordinator = sandbox.coordinator();
    let strangers =
        Vec::from_iter((0..129).map(|_| TcpStream::connect(sandbox.read("coordinator")).unwrap()));
    // The coordinator's hello is all that a stranger gets.
    assert!((&strangers[0]).read_to_end(&mut Vec::new()).is_ok_and(|len| len < 64));
    sandbox.ask(&["status"]).ok();
}

#[test]
fn a_page_s_requests_and_connections() {
    let sandbox = Sandbox::new();
    let (_coordinator, page) = (sandbox.coordinator_with(&["--http", "0"]), sandbox.page(0));
    let status = |padding: usize| {
        let (mut socket, mut line) = (TcpStream::connect(&page).ok()?, [0; 12]);
        write!(
            socket,
            "GET /healthz HTTP/1.1\r\nHost: localhost\r\nX: {}\r\n\r\n",
            "x".repeat(padding)
        )
        .ok()?;
        socket.read_exact(&mut line).ok().map(|()| String::from_utf8_lossy(&line[9..]).into_owned())
    };
    assert_eq!(status(16_000).as_deref(), Some("200"));
    assert_ne!(status(33_000).as_deref(), Some("200"));
    let _idle = Vec::from_iter((0..33).map(|_| TcpStream::connect(&page).unwrap()));
    wait_until("the idle ones are closed, and others get their turn", || status(0).is_some());
}

#[test]
fn a_joined_table() {
    let sandbox = Sandbox::with("a.log", json_rows([1]));
    sandbox.write("names.csv", format!("t,name\n{}", "1,one\n".repeat(2000)));
    let table = std::fs::File::options().append(true).open(sandbox.path("names.csv")).unwrap();
    table.set_len((1 << 30) + 1).unwrap();
    sandbox
        .capped("SELECT name FROM 'a.log' JOIN 'names.csv' USING (t)", "")
        .ends(2, "over the limit of 1 GiB");
}

//! What is written, and where it may not be.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::sandbox::{Sandbox, counts, json_rows, wait_until};

#[test]
fn text_stays_text_in_every_format() {
    let texts = ["=1+1", "-5", "a;@b", "say \\\"hi\\\"\\n", "\\u001b[2J", ""];
    let sandbox =
        Sandbox::with("a.jsonl", texts.map(|text| format!("{{\"k\":\"{text}\"}}\n")).concat());
    let run = |options| sandbox.run("SELECT k AS \"=k\" FROM 'a.jsonl'", options).ok();
    assert_eq!(run(""), sandbox.read("a.jsonl").replace("\"k\"", "\"=k\""));
    let csv = "'=k\n'=1+1\n-5\n\"a;@b\"\n\"say \"\"hi\"\"\n\"\n\"\u{1b}[2J\"\n\"\"\n";
    assert_eq!(run("--format csv"), csv);
    assert_eq!(run("--format raw-csv"), csv.replace('\'', ""));
    let table = run("--format table");
    assert!(
        table.contains("│ say \"hi\"\\n │")
            && table.contains("\\u{1b}[2J")
            && !table.contains('\u{1b}'),
        "{table}"
    );
}

#[test]
fn the_bytes_do_not_depend_on_the_workers() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut row = |t| {
        format!(
            "{t},key {},{:e}\n",
            random.u32(..500),
            random.f64() * 10f64.powi(random.i32(-9..9))
        )
    };
    let sandbox = Sandbox::new();
    for name in ["a.csv", "b.csv"] {
        sandbox.write(
            name,
            format!("t,k,v\n{}", (0..30_000).map(|n| row(n / 100)).collect::<String>()),
        );
    }
    let grouped = "SELECT window_start, k, sum(v), avg(v), max(v) FROM tumble('*.csv', t, INTERVAL '1 minute') GROUP BY ALL";
    for sql in [grouped, "SELECT filename, t, k FROM '*.csv' WHERE v > 1"] {
        let alone = sandbox.run(sql, "--workers 1").ok();
        assert!(alone.lines().count() >= 2500);
        assert!(
            [2, 5]
                .iter()
                .all(|workers| sandbox.run(sql, &format!("--workers {workers}")).ok() == alone)
        );
    }
}

#[test]
fn an_output_is_replaced_whole_through_its_link_and_keeps_its_mode() {
    let sandbox = Sandbox::with("a.jsonl", json_rows([1]));
    sandbox.write("real.csv", "an older and longer result");
    fs::set_permissions(sandbox.path("real.csv"), fs::Permissions::from_mode(0o600)).unwrap();
    symlink("real.csv", sandbox.path("link.csv")).unwrap();
    sandbox.run(&counts("a.jsonl"), "--output link.csv").ok();
    assert_eq!(sandbox.read("real.csv"), "w,n\n1970-01-01T00:00:00Z,1\n");
    assert_eq!(fs::metadata(sandbox.path("real.csv")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 3);
}

#[test]
fn an_input_is_never_overwritten_and_an_output_never_read() {
    let sandbox = Sandbox::with("a.jsonl", json_rows([1]));
    for options in ["--output ./a.jsonl", "--rejects a.jsonl", "--output a.jsonl --state state"] {
        sandbox.run(&counts("*.jsonl"), options).ends(2, "both an input and an output");
    }
    assert_eq!(sandbox.read("a.jsonl"), json_rows([1]));
    for _ in 0..2 {
        sandbox.run(&counts("**/*"), "--output b.jsonl --state state").ok();
    }
    assert_eq!(sandbox.read("b.jsonl").lines().count(), 1);
}

#[test]
fn a_closed_stdout_ends_it_quietly() {
    let sandbox = Sandbox::with("a.jsonl", json_rows(0..200_000));
    let ran = sandbox.shell(
        "{ \"$@\"; echo \"status $?\" >&2; } | head -n 1",
        "SELECT t FROM 'a.jsonl'",
        "",
    );
    assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), ("{\"t\":0}\n", "status 0\n"));
}

#[test]
fn an_interrupted_run_leaves_the_old_output() {
    let sandbox = Sandbox::with("out.jsonl", "precious");
    let mut job = sandbox.start(&counts("-"), "--output out.jsonl");
    job.0
        .stdin
        .as_ref()
        .unwrap()
        .write_all(format!("{{\n{}", json_rows(0..99_000)).as_bytes())
        .unwrap();
    wait_until("it has begun", || sandbox.read("stderr").contains("set aside"));
    job.signal("INT");
    let _still_open = job.0.stdin.take();
    assert_eq!(job.status(), Some(1));
    assert_eq!(sandbox.read("out.jsonl"), "precious");
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 2);
}

#[test]
fn one_file_is_never_used_for_two_things() {
    let sandbox = Sandbox::with("a.jsonl", json_rows([1]));
    fs::create_dir(sandbox.path("d")).unwrap();
    for options in [
        "--output o --rejects d/../o",
        "--output s/rejects.jsonl --state s",
        "--output s/journal.sqlite --state ./s",
    ] {
        sandbox.run(&counts("a.jsonl"), options).ends(2, "are the same file");
    }
    sandbox
        .shell("\"$@\" < a.jsonl", &counts("-"), "--output a.jsonl")
        .ends(2, "are the same file");
    assert_eq!(sandbox.run(&counts("*"), "--state .").ok().lines().count(), 1);
}

#[test]
fn the_draft_of_a_killed_run_is_removed_by_the_next() {
    let sandbox = Sandbox::new();
    let files = || {
        fs::read_dir(sandbox.path(""))
            .unwrap()
            .flatten()
            .filter(|file| file.metadata().is_ok_and(|m| m.len() > 0))
            .count()
    };
    let job = sandbox.start("SELECT t FROM '-'", "--output out.jsonl");
    job.0.stdin.as_ref().unwrap().write_all(json_rows(0..99_000).as_bytes()).unwrap();
    wait_until("it has a draft", || files() == 1);
    sandbox.run("SELECT t FROM '-'", "--output other.jsonl").ok();
    assert_eq!(files(), 1);
    drop(job);
    sandbox.run("SELECT t FROM '-'", "--output out.jsonl").ok();
    assert_eq!(files(), 0);
}

//! When windows close on live input.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};

use crate::sandbox::{Sandbox, counts, json_rows, parse_counts, wait_until};

#[test]
fn a_stray_time_closes_nothing() {
    let sandbox = Sandbox::with("a.log", "");
    let _job = sandbox.follow("a.log", "--lateness 0s --workers 4");
    for (rows, t) in (1..).zip([1, 2, 4_102_444_800, 3, 11]) {
        assert_eq!(sandbox.results(), []);
        sandbox.append("a.log", json_rows([t]));
        sandbox.wait_for_rows(rows);
    }
    sandbox.wait_for_results(&[(0, 3)]);
}

#[test]
fn the_watermark_never_passes_the_wall_clock() {
    let sandbox =
        Sandbox::with("a.log", json_rows([1, 2].into_iter().chain(4_102_444_800..4_102_444_900)));
    sandbox.catch_up("a.log", "--lateness 0s").ok();
    assert_eq!(sandbox.results(), [(0, 2)]);
}

#[test]
fn a_quiet_file_holds_windows_open_by_name_until_it_is_idle() {
    let sandbox = Sandbox::with("busy.log", json_rows([1, 2, 25, 31]));
    sandbox.write("quiet.log", json_rows([3, 4]));
    let job = sandbox.follow("*.log", "");
    sandbox.wait_for_message(
        "watermark 1969-12-31T23:59:54Z · waiting for quiet.log to reach 1970-01-01T00:00:20Z",
    );
    assert_eq!(sandbox.results(), []);
    job.signal("TERM");
    assert_eq!(job.status(), Some(0));

    let _job = sandbox.follow("*.log", "--idle 300ms");
    sandbox.wait_for_results(&[(0, 4)]);
    sandbox.wait_for_message("all files are idle: waiting for rows at 1970-01-01T00:00:40Z");
}

#[test]
fn silence_closes_windows_only_when_asked_to() {
    let sandbox = Sandbox::with("a.log", json_rows([1, 9]));
    sandbox.catch_up("a.log", "--lateness 0s --idle 0s").ok();
    assert_eq!(sandbox.results(), []);
    fs::remove_file(sandbox.path("a.log")).unwrap();
    let _job = sandbox.follow("a.log", "--lateness 0s --flush-after 200ms");
    sandbox.wait_for_results(&[(0, 2)]);
}

#[test]
fn nothing_in_a_backlog_is_late() {
    let sandbox = Sandbox::new();
    for file in 0..4 {
        sandbox.write(&format!("{file}.log"), json_rows((0..60_000).rev().map(|row| row / 600)));
    }
    let _job = sandbox.follow("*.log", "--lateness 0s");
    sandbox.wait_for_results(&(0..9).map(|window| (window * 10, 24_000)).collect::<Vec<_>>());
}

#[test]
fn a_blocked_output_makes_nothing_late() {
    let sandbox = Sandbox::with("fast.log", json_rows((0..60_000).map(|row| row * 10)));
    sandbox.write("slow.log", json_rows((0..120_000).map(|row| row * 5)));
    let mut job =
        sandbox.start(&counts("*.log"), "--follow --disorder 0s --lateness 0s --idle 50ms");
    let mut output = BufReader::new(job.0.stdout.take().unwrap());
    output.fill_buf().unwrap();
    let blocked = std::time::Instant::now();
    wait_until("the files are long idle", || blocked.elapsed().as_millis() > 300);
    let lines = output.lines().take(59_999).map(|line| line.unwrap() + "\n").collect::<String>();
    assert!(parse_counts(&lines).into_iter().eq((0..59_999).map(|window| (window * 10, 3))));
}

#[test]
fn a_row_for_a_written_window_is_late_even_after_a_crash() {
    let sandbox = Sandbox::with("a.log", json_rows([1, 5, 12]));
    let job = sandbox.follow("a.log", "--lateness 0s");
    sandbox.wait_for_results(&[(0, 2)]);
    drop(job);
    sandbox.append("a.log", json_rows([2, 21]));
    sandbox.catch_up("a.log", "--lateness 0s").ends(3, "a.log:4: late");
    sandbox.catch_up("a.log", "--lateness 1h").ok();
    assert_eq!(sandbox.results(), [(0, 2), (10, 1)]);
    assert_eq!(sandbox.read("out.jsonl.state/rejects.jsonl").lines().count(), 1);
}

#[test]
fn a_clock_that_is_set_back_changes_nothing() {
    let sandbox = Sandbox::with("a.log", json_rows([1, 5, 12]));
    sandbox.catch_up("a.log", "--lateness 0s").ok();
    // To the job, the clock has gone back when its files were written in the future.
    sandbox.append("a.log", json_rows([13, 22]));
    sandbox.write("b.log", json_rows([14, 15]));
    let tomorrow = std::time::SystemTime::now() + std::time::Duration::from_secs(86_400);
    for name in ["a.log", "b.log"] {
        fs::File::options()
            .write(true)
            .open(sandbox.path(name))
            .unwrap()
            .set_modified(tomorrow)
            .unwrap();
    }
    let _job = sandbox.follow("a.log", "--lateness 0s --idle 100ms");
    sandbox.wait_for_results(&[(0, 2), (10, 2)]);
}

#[test]
fn catching_up_waits_one_window_by_default() {
    let sandbox = Sandbox::with("a.log", json_rows([1, 3000, 6000, 7199]));
    let sql = counts("a.log").replace("10 s", "1 hour");
    for (row, expected) in [(7199, &[][..]), (7200, &[(0, 2)])] {
        sandbox.append("a.log", json_rows([row]));
        sandbox.run(&sql, "--catch-up --output out.jsonl").ok();
        assert_eq!(sandbox.results(), expected);
    }
    let text = sandbox.inspect(&["out.jsonl.state"]).ok();
    for part in [
        "watermark  1970-01-01T01:00:00Z",
        "a.log  byte 63, line 7",
        "ends 1970-01-01T02:00:00Z  groups: 1",
        "{\"0\":63}",
    ] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn a_live_pipe_closes_windows_as_it_goes_and_all_at_its_end() {
    let sandbox = Sandbox::new();
    let mut job = sandbox.follow("-", "--lateness 0s");
    let mut stdin = job.0.stdin.take().unwrap();
    stdin.write_all(b"t,k\n1,x\n2,x\n11,x\n12,").unwrap();
    sandbox.wait_for_results(&[(0, 2)]);
    sandbox.write("out.jsonl", "");
    stdin.write_all(b"x\n25,x").unwrap();
    drop(stdin);
    assert_eq!(job.status(), Some(0));
    assert_eq!(sandbox.results(), [(10, 2), (20, 1)]);
}

#[test]
fn live_input_sets_ambiguous_rows_aside_and_warns_of_a_missing_name() {
    let sandbox = Sandbox::with("a.csv", "t,k\n01/02/1965,x\n1,x\n");
    let mut job =
        sandbox.start(&counts("a.csv").replace("GROUP", "WHERE key IS NULL GROUP"), "--follow");
    sandbox.wait_for_message("a.csv:2: t: \"01/02/1965\" could have the day or the month first");
    sandbox.wait_for_message("warning: no row has \"key\"");
    assert!(!job.has_ended());
    job.signal("INT");
    job.0.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
    assert_eq!(job.status(), Some(3));
}

#[test]
fn an_output_that_is_moved_away_continues_in_a_new_file() {
    let sandbox = Sandbox::with("a.csv", "t\n1\n2\n11\n");
    let run = || {
        sandbox.start(&counts("*.csv*"), "--follow --lateness 0s --output out.csv --state state")
    };
    let wait_for = |second: u32| {
        let expected =
            format!("w,n\n1970-01-01T00:00:{second:02}Z,{}\n", if second == 0 { 2 } else { 1 });
        wait_until(&expected, || sandbox.read("out.csv") == expected);
    };
    let job = run();
    wait_for(0);
    sandbox.rename("out.csv", "out.csv.1");
    sandbox.append("a.csv", "21\n");
    wait_for(10);
    job.signal("TERM");
    assert_eq!(job.status(), Some(0));
    sandbox.write("out.csv", "");
    sandbox.append("a.csv", "31\n");
    let _job = run();
    wait_for(20);
    assert!(!sandbox.read("stderr").contains("out.csv"), "{}", sandbox.read("stderr"));
}

#[test]
fn an_idle_job_commits_nothing() {
    let sandbox = Sandbox::with("a.log", json_rows([1, 2, 30]));
    let _job = sandbox.follow("a.log", "--flush-after 1h");
    sandbox.wait_for_message("status: ");
    let before = sandbox.state();
    // Its own folder changing wakes it, and gives it nothing to do.
    (0..50).for_each(|n| sandbox.write("other.txt", n.to_string()));
    sandbox.append("a.log", json_rows([31]));
    sandbox.wait_for_rows(4);
    let ticks = |state: &serde_json::Value| {
        state["bindings"].as_array().unwrap().last().unwrap()["tick"].as_u64().unwrap()
    };
    assert_eq!(ticks(&sandbox.state()), ticks(&before) + 1);
}

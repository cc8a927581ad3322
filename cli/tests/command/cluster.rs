//! One job on several processes.

use std::fmt::Write;
use std::io::Read;

use crate::network::{Hosts, Proxy};
use crate::sandbox::{Running, Sandbox, counts, gzip, json_rows, postgres, wait_until};

fn query(pattern: &str) -> String {
    format!(
        "SELECT window_start, k, count(*) AS n, sum(v) AS v, quantile(v, 0.9) AS q
         FROM tumble('{pattern}', t, INTERVAL '100 s') GROUP BY ALL"
    )
}

/// Rows of about 100 bytes, ten to a second. If they are `faulty`, some are late and some are no use.
fn rows(numbers: std::ops::Range<u64>, is_csv: bool, is_faulty: bool) -> String {
    let (mut text, mut random) = (String::new(), fastrand::Rng::with_seed(numbers.start));
    for number in numbers {
        let mut happens = |odds: u32| is_faulty && random.u32(..odds) == 0;
        let t = (number / 10).saturating_sub(if happens(500) { 700 } else { 0 });
        let v = if happens(700) { "\"x\"".to_owned() } else { format!("{}.5", number % 977) };
        let (k, note) = (random.u32(..300), "n".repeat(random.usize(40..100)));
        let _ = match is_csv {
            true => {
                writeln!(text, "{t},k{k},{v},\"{note}{}\"", ["", "\n1,k1,1,"][number as usize % 2])
            }
            false => writeln!(text, r#"{{"t":{t},"k":"k{k}","v":{v},"note":"{note}"}}"#),
        };
    }
    text
}

fn seat(process: usize, processes: usize) -> String {
    format!("--job j --processes {processes} --process {process} --workers {}", 2 + process % 2)
}

impl Sandbox {
    fn team(&self, sql: &str, options: &str, processes: usize) -> Vec<Running> {
        Vec::from_iter(
            (0..processes).map(|it| self.start(sql, &format!("{options} {}", seat(it, processes)))),
        )
    }

    #[track_caller]
    fn assert_same(&self, ours: &str, expected: &str) {
        assert!(
            self.read(expected).len() > 1000 && self.read(ours) == self.read(expected),
            "{}",
            self.read("stderr")
        );
    }
}

fn statuses(team: Vec<Running>) -> Vec<Option<i32>> {
    team.into_iter().map(Running::status).collect()
}

#[test]
fn every_kind_of_input_gives_the_bytes_of_one_process() {
    let sandbox = Sandbox::with("one.jsonl", rows(0..150_000, false, true));
    sandbox.write("quoted.csv", format!("t,k,v,note\n{}", rows(0..150_000, true, true)));
    for part in 0..4 {
        let text = rows(part..part + 15_000, false, true);
        sandbox.write(&format!("mixed-{part}.jsonl.gz"), gzip(&text));
        sandbox.write(&format!("mixed-{part}.jsonl"), text);
    }
    let _coordinator = sandbox.coordinator();
    let passed_on = "SELECT t, k, v + 1 AS v FROM 'one.jsonl' WHERE k < 'k12'".to_owned();
    for sql in ["one.jsonl", "quoted.csv", "mixed-*"].map(query).into_iter().chain([passed_on]) {
        let options =
            |name| format!("--disorder 1s --output {name}.jsonl --rejects {name}.rejects");
        sandbox.run(&sql, &options("alone")).ok();
        assert_eq!(statuses(sandbox.team(&sql, &options("team"), 3)), [Some(0); 3]);
        sandbox.assert_same("team.jsonl", "alone.jsonl");
        sandbox.assert_same("team.rejects", "alone.rejects");
    }
}

#[test]
fn kills_and_a_change_from_three_to_two_leave_no_trace() {
    let (sandbox, sql) =
        (Sandbox::with("in.jsonl", rows(0..300_000, false, true)), query("in.jsonl"));
    let options = |name| {
        format!("--disorder 1s --output {name}.jsonl --rejects {name}.rejects --state {name}")
    };
    sandbox.run(&sql, &options("alone")).ok();
    let (_coordinator, expected) = (sandbox.coordinator(), sandbox.read("alone.jsonl"));
    let mut team = sandbox.team(&sql, &options("team"), 3);
    for (step, victim) in [1, 0, 2, 3, 1, 0].into_iter().enumerate() {
        wait_until("there is more output", || {
            sandbox.read("team.jsonl").len() > step * expected.len() / 20
        });
        if victim == 3 {
            team.clear();
            team = sandbox.team(&sql, &options("team"), 2);
        } else {
            team[victim].kill();
            team[victim] =
                sandbox.start(&sql, &format!("{} {}", options("team"), seat(victim, team.len())));
        }
        assert!(expected.starts_with(&sandbox.read("team.jsonl")));
    }
    assert_eq!(statuses(team), [Some(0); 2]);
    sandbox.assert_same("team.jsonl", "alone.jsonl");
    sandbox.assert_same("team.rejects", "alone.rejects");
    assert!(sandbox.read("stderr").contains("starting again from the last commit"));
    assert!(!sandbox.read("stderr").contains("panicked"));
    // Once it has finished, no process waits for another.
    (0..2).for_each(|it| {
        drop(sandbox.run(&sql, &format!("{} {}", options("team"), seat(it, 2))).ok())
    });
}

/// A live job of three processes, which is fed one batch after another.
struct Live {
    sandbox: Sandbox,
    options: String,
    fed: u64,
}

impl Live {
    fn new(state: &str) -> Live {
        let options = format!("--follow --lateness 0s --output team.jsonl --state {state}");
        Live { sandbox: Sandbox::with("in.jsonl", ""), options, fed: 0 }
    }

    fn feed(&mut self) {
        self.sandbox.append("in.jsonl", rows(self.fed..self.fed + 20_500, false, false));
        self.fed += 20_500;
    }

    fn wait_for_output(&self) {
        self.sandbox.run(&query("in.jsonl"), "--output alone.jsonl").ok();
        let all = self.sandbox.read("alone.jsonl");
        let open = &all.lines().last().unwrap()[..40];
        let closed = &all[..all.find(open).unwrap()];
        wait_until("all closed windows are written", || {
            self.sandbox.read("team.jsonl").len() >= closed.len()
        });
        assert!(self.sandbox.read("team.jsonl") == closed);
    }

    /// Feeds the job while it is `harmed`, until its processes have noticed, and heals it.
    fn survives(&mut self, mut set_harmed: impl FnMut(bool)) {
        let restarts = |live: &Live| live.sandbox.read("stderr").matches("starting again").count();
        let before = restarts(self);
        set_harmed(true);
        self.feed();
        wait_until("two processes start again", || restarts(self) >= before + 2);
        set_harmed(false);
        self.wait_for_output();
    }

    fn survives_freezing(&mut self, process: &Running) {
        self.survives(|is_harmed| process.signal(if is_harmed { "STOP" } else { "CONT" }));
    }
}

fn survives_a_frozen_process(state: &str, victims: &[usize]) {
    let mut live = Live::new(state);
    let _coordinator = live.sandbox.coordinator();
    let team = live.sandbox.team(&query("in.jsonl"), &live.options, 3);
    live.feed();
    live.wait_for_output();
    victims.iter().for_each(|&victim| live.survives_freezing(&team[victim]));
    live.sandbox.wait_for_message(&format!("process {} has gone silent", victims[0]));
    team.iter().rev().for_each(|process| process.signal("TERM"));
    assert_eq!(statuses(team), [Some(0); 3]);
}

#[test]
fn a_frozen_follower_is_waited_for() {
    survives_a_frozen_process("state", &[2]);
}

#[test]
fn a_frozen_first_process_is_waited_for() {
    survives_a_frozen_process("state", &[0]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_state_can_be_in_postgres() {
    survives_a_frozen_process(&postgres("team"), &[1, 0]);
}

#[test]
fn a_cut_link_is_made_again_though_the_coordinator_is_gone() {
    let (mut live, sql) = (Live::new("state"), query("in.jsonl"));
    let (coordinator, proxy) = (live.sandbox.coordinator(), Proxy::start());
    let start = |it, more: &str| {
        live.sandbox.start(&sql, &format!("{} {} {more}", live.options, seat(it, 3)))
    };
    let _team = [start(0, ""), start(1, &proxy.options()), start(2, "")];
    live.feed();
    live.wait_for_output();
    drop(coordinator);
    live.survives(|is_cut| proxy.set_cut(is_cut));
}

#[test]
#[ignore = "needs `unshare`, `nsenter`, `ip`, and root or user namespaces"]
fn across_network_namespaces() {
    let Some(hosts) = Hosts::make("across_network_namespaces", 3) else { return };
    let (mut live, sql) = (Live::new("state"), query("in.jsonl"));
    live.sandbox.write("coordinator", format!("{}:9189", Hosts::GATEWAY));
    let _coordinator = live.sandbox.coordinator();
    let start = |live: &Live, process, processes| {
        let command =
            live.sandbox.command(&sql, &format!("{} {}", live.options, seat(process, processes)));
        live.sandbox.spawn(&mut hosts.enter(process, &command))
    };
    let mut team = Vec::from_iter((0..3).map(|process| start(&live, process, 3)));
    live.feed();
    live.wait_for_output();
    assert!(live.sandbox.ask(&["status"]).ok().contains("192.0.2.12:"));
    live.survives(|is_cut| hosts.set_cut(1, is_cut));
    live.survives_freezing(&team[0]);
    team[2].kill();
    live.feed();
    team[2] = start(&live, 2, 3);
    live.wait_for_output();
    team.clear();
    let _team = [0, 1].map(|process| start(&live, process, 2));
    live.feed();
    live.wait_for_output();
}

#[test]
fn processes_that_disagree_are_refused_and_the_job_goes_on() {
    let sandbox = Sandbox::with("a.log", json_rows([1, 2, 11]));
    let (_coordinator, options) =
        (sandbox.coordinator(), "--follow --lateness 0s --output out.jsonl");
    let _first = sandbox.start(&counts("a.log"), &format!("{options} {}", seat(0, 2)));
    sandbox.wait_for_message("waiting for process 1 of the job \"j\"");
    let second = |sql: &str, more: &str| sandbox.run(sql, &format!("{options} {more}"));
    second(&counts("b.log"), &seat(1, 2)).ends(2, "runs another query");
    second(&counts("a.log"), &format!("--timezone Asia/Tokyo {}", seat(1, 2)))
        .ends(2, "other options");
    second(&counts("a.log"), &seat(1, 3)).ends(2, "is one of 2 processes, not 3");
    second(&counts("a.log"), &seat(2, 2)).ends(2, "must be less than");
    let _second = sandbox
        .start(&counts("a.log").replace("FROM", "\nFROM"), &format!("{options} {}", seat(1, 2)));
    sandbox.wait_for_results(&[(0, 2)]);
    second(&counts("a.log"), &seat(2, 3)).ends(2, "is one of 2 processes");
    second(&counts("a.log"), &seat(1, 2)).ends(1, "process 1 of the job \"j\" is already running");
    sandbox.append("a.log", json_rows([21]));
    sandbox.wait_for_results(&[(0, 2), (10, 1)]);
}

#[test]
fn another_state_or_another_table_is_refused() {
    let sandbox = Sandbox::with("a.log", json_rows([1]));
    let _coordinator = sandbox.coordinator();
    sandbox.run(&counts("a.log"), "--catch-up --state other").ok();
    let first = sandbox.start(&counts("a.log"), &format!("--state own {}", seat(0, 2)));
    sandbox
        .run(&counts("a.log"), &format!("--state other {}", seat(1, 2)))
        .ends(1, "must see one state");
    assert_eq!(first.status(), Some(1));
    sandbox.wait_for_message("process 1 has failed");

    let sql = "SELECT name FROM 'a.log' JOIN 'names.csv' USING (t)";
    sandbox.write("names.csv", "t,name\n1,one\n");
    let _first = sandbox.start(sql, "--job k --processes 2 --process 0");
    sandbox.wait_for_message("of the job \"k\"");
    sandbox.write("names.csv", "t,name\n1,eins\n");
    sandbox.run(sql, "--job k --processes 2 --process 1").ends(2, "joined tables");
}

#[test]
fn an_error_ends_every_process_and_so_does_a_loss_without_a_state() {
    let sandbox = Sandbox::with("a.log", json_rows([1, 11]));
    let _coordinator = sandbox.coordinator();
    assert_eq!(statuses(sandbox.team("SELECT u FROM 'a.log'", "", 3)), [Some(2), Some(1), Some(1)]);
    assert_eq!(statuses(sandbox.team("SELECT t FROM 'b.log'", "", 2)), [Some(1); 2]);
    sandbox.wait_for_message("process 0 has failed: no file matches");

    let mut team = sandbox.team("SELECT t FROM 'a.log'", "--follow", 2);
    let mut first = team.remove(0);
    first.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    drop(team);
    assert_eq!(first.status(), Some(1));
    sandbox.wait_for_message("with --state, a job starts again");
}

#[test]
fn a_team_reads_a_topic_and_publishes_another() {
    let sandbox = Sandbox::with("in.jsonl", rows(0..40_000, false, false));
    let _coordinator = sandbox.coordinator();
    sandbox.run(&query("in.jsonl"), "--output alone.jsonl").ok();
    let mut all =
        sandbox.team(&query("in.jsonl").replace("'in.jsonl'", "topic('raw')"), "--publish sums", 2);
    all.push(sandbox.start("SELECT t, k, v, note FROM 'in.jsonl'", "--publish raw"));
    sandbox.write("team.jsonl", sandbox.ask(&["sub", "sums"]).ok());
    assert_eq!(statuses(all), [Some(0); 3]);
    sandbox.assert_same("team.jsonl", "alone.jsonl");
}

//! A second instance waits, and takes over.

use crate::sandbox::{Sandbox, counts, json_rows, postgres};

fn takes_over_from_an_owner_that_dies(state: &str) {
    let (sandbox, options) =
        (Sandbox::with("a.log", json_rows([1, 2, 11])), format!("--lateness 0s --state {state}"));
    let owner = sandbox.follow("a.log", &format!("{options} --standby"));
    sandbox.wait_for_results(&[(0, 2)]);
    sandbox.run(&counts("a.log"), &format!("{options} --output out.jsonl")).ends(1, "in use");
    let impatient = sandbox.follow("a.log", &format!("{options} --standby"));
    sandbox.wait_for_message("standing by");
    impatient.signal("TERM");
    assert_eq!(impatient.status(), Some(0));

    let _standby = sandbox.follow("a.log", &format!("{options} --standby"));
    sandbox.append("a.log", json_rows([12, 21]));
    drop(owner);
    sandbox.append("a.log", json_rows([31]));
    sandbox.wait_for_results(&[(0, 2), (10, 2), (20, 1)]);
    assert!(sandbox.inspect(&[state]).ok().contains("6 counted"));
}

#[test]
fn in_a_folder() {
    takes_over_from_an_owner_that_dies("state");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn in_postgres() {
    takes_over_from_an_owner_that_dies(&postgres("dies"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_frozen_owner_is_replaced_and_stops_when_it_wakes() {
    let (sandbox, options) = (
        Sandbox::with("a.log", json_rows([1, 2, 11])),
        format!("--lateness 0s --state {}", postgres("freezes")),
    );
    let owner = sandbox.follow("a.log", &options);
    sandbox.wait_for_results(&[(0, 2)]);
    let _standby = sandbox.follow("a.log", &format!("{options} --standby"));
    sandbox.wait_for_message("standing by");
    owner.signal("STOP");
    sandbox.append("a.log", json_rows([12, 21]));
    sandbox.wait_for_results(&[(0, 2), (10, 2)]);
    owner.signal("CONT");
    assert_eq!(owner.status(), Some(1));
    sandbox.wait_for_message("another instance has taken over");
    sandbox.append("a.log", json_rows([31]));
    sandbox.wait_for_results(&[(0, 2), (10, 2), (20, 1)]);
    let password = postgres("").split([':', '@']).nth(2).unwrap().to_owned();
    assert!(!sandbox.read("stderr").contains(&password));
}

#[test]
fn a_password_is_never_shown() {
    let sandbox = Sandbox::with("a.log", json_rows([1]));
    let socket = format!("postgres://user:secret@/db?host={}", sandbox.path("no-server").display());
    for state in [
        &socket,
        "postgress://user:secret@host/db",
        "postgres://user:secret@host:port/db",
        "password=secret",
    ] {
        for ran in
            [sandbox.run(&counts("a.log"), &format!("--state {state}")), sandbox.inspect(&[state])]
        {
            assert!(
                ran.status != Some(0)
                    && ran.stderr.contains("error")
                    && !ran.stderr.contains("secret"),
                "{ran:?}"
            );
        }
    }
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 1);
}

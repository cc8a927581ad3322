//! Proof that the checks can fail: each safeguard is removed in turn, in a copy of the workspace.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::project::{self, succeed};

struct Sabotage {
    what: &'static str,
    file: &'static str,
    /// Some code, and what takes its place.
    change: (&'static str, &'static str),
    /// The arguments of `cargo test` that must then fail.
    tests: &'static str,
}

const COMMITS: &str = "--package tidemill-pipeline --test commits";

const ALL: [Sabotage; 4] = [
    Sabotage {
        what: "the relay's sync before a message is delivered and acknowledged",
        file: "relay/src/protocol/queue.rs",
        change: ("map_or(self.log.end(), |books| books.synced)", "map_or(self.log.end(), |_| self.log.end())"),
        tests: "--package tidemill-relay --lib simulation",
    },
    Sabotage {
        what: "the output's sync before a commit records it as written",
        file: "pipeline/src/commit/committer.rs",
        change: ("try_for_each(|output| output.sink.sync())", "try_for_each(|_| Ok(()))"),
        tests: COMMITS,
    },
    Sabotage {
        what: "the fencing of a job that has lost a commit",
        file: "pipeline/src/commit/log.rs",
        change: (
            "if self.state.journal.compare_and_append(",
            "self.ledger.end = self.state.journal.bounds()?.end; if self.state.journal.compare_and_append(",
        ),
        tests: COMMITS,
    },
    Sabotage {
        what: "the commit before output",
        file: "pipeline/src/commit/committer.rs",
        change: (
            "let any = bytes.iter()",
            "for ((output, written), bytes) in self.outputs.iter_mut().zip(&self.written).zip(&bytes) {
                 output.iter_mut().try_for_each(|it| it.sink.write_at(written.len, bytes))?;
             }
             let any = bytes.iter()",
        ),
        tests: "--package tidemill-pipeline --test commits taken_back",
    },
];

pub(crate) fn run() -> Result<()> {
    let copy = project::target()?.join("sabotage");
    fs::create_dir_all(&copy)?;
    let script = r#"git ls-files -z | xargs -0 cp --parents --target-directory "$0""#;
    succeed(Command::new("sh").args(["-c", script]).arg(&copy).current_dir(project::root()))?;
    for Sabotage { what, file, change: (from, to), tests } in ALL {
        ensure!(failures(&copy, tests)?.is_empty(), "`cargo test {tests}` fails as it is");
        let whole = fs::read_to_string(copy.join(file))?;
        ensure!(whole.matches(from).count() == 1, "{file} no longer has `{from}` once");
        fs::write(copy.join(file), whole.replace(from, to))?;
        let failed = failures(&copy, tests);
        fs::write(copy.join(file), whole)?;
        let failed = failed?;
        ensure!(!failed.is_empty(), "nothing has noticed the removal of {what}");
        println!("Without {what}, these fail: {}", failed.join(", "));
    }
    Ok(())
}

/// The tests that fail. Code that does not build is an error.
fn failures(workspace: &Path, tests: &str) -> Result<Vec<String>> {
    let (target, mut cargo) = (project::target()?, project::cargo());
    let ran = cargo
        .current_dir(workspace)
        .env("CARGO_TARGET_DIR", target)
        .arg("test")
        .args(tests.split(' '))
        .output()?;
    let printed = String::from_utf8(ran.stdout)?;
    ensure!(printed.contains("test result"), "{}", String::from_utf8_lossy(&ran.stderr));
    Ok(printed
        .lines()
        .filter_map(|line| Some(line.strip_circumfix("test ", " ... FAILED")?.to_owned()))
        .collect())
}

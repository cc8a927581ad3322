//! A folder to run the binary in.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_tidemill");

pub(crate) struct Sandbox(tempfile::TempDir);

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// A process that is killed when its test ends, however that ends.
pub(crate) struct Running(pub(crate) Child);

/// Counts per ten seconds of `t`, under columns `w` and `n`.
pub(crate) fn counts(pattern: &str) -> String {
    format!(
        "SELECT window_start AS w, count(*) AS n FROM tumble('{pattern}', t, INTERVAL '10 s') GROUP BY w"
    )
}

/// The results of [`counts`] in JSON Lines, as seconds and counts.
pub(crate) fn parse_counts(lines: &str) -> Vec<(i64, u64)> {
    let pair = |row: serde_json::Value| {
        (
            row["w"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second(),
            row["n"].as_u64().unwrap(),
        )
    };
    lines
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| pair(line.parse().unwrap()))
        .collect()
}

pub(crate) fn json_rows(times: impl IntoIterator<Item = i64>) -> String {
    times.into_iter().map(|t| format!("{{\"t\":{t}}}\n")).collect()
}

pub(crate) fn postgres(journal: &str) -> String {
    let url = std::env::var("TIDEMILL_TEST_POSTGRES").expect("run this under .ci/postgres");
    format!("{url}?journal={journal}&lease=1&sslmode=require")
}

pub(crate) fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::park_timeout(Duration::from_millis(1));
    }
}

impl Sandbox {
    pub(crate) fn new() -> Sandbox {
        Sandbox(tempfile::tempdir().unwrap())
    }

    pub(crate) fn with(name: &str, bytes: impl AsRef<[u8]>) -> Sandbox {
        let sandbox = Sandbox::new();
        sandbox.write(name, bytes);
        sandbox
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub(crate) fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let mut file = File::options().append(true).create(true).open(self.path(name)).unwrap();
        file.write_all(bytes.as_ref()).unwrap();
    }

    pub(crate) fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    /// Empty if there is no such file.
    pub(crate) fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// `tidemill`, with a key of its own and the coordinator that the file `coordinator` names.
    pub(crate) fn tidemill(&self, args: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.current_dir(self.0.path()).args(args).stdin(Stdio::null());
        command.env("TIDEMILL_KEY", "key").env("TIDEMILL_COORDINATOR", self.read("coordinator"));
        command
    }

    /// `tidemill run`, with `options` split at spaces.
    pub(crate) fn command(&self, sql: &str, options: &str) -> Command {
        let mut command = self.tidemill(&["run", sql]);
        command.args(options.split_whitespace());
        command
    }

    pub(crate) fn run(&self, sql: &str, options: &str) -> Ran {
        self.command(sql, options).output().unwrap().into()
    }

    /// As [`run`](Self::run), within a shell `script` that calls it as `"$@"`.
    pub(crate) fn shell(&self, script: &str, sql: &str, options: &str) -> Ran {
        let mut shell = Command::new("sh");
        shell.current_dir(self.0.path()).args(["-c", script, "sh", BINARY]);
        shell.args(self.command(sql, options).get_args()).output().unwrap().into()
    }

    /// Starts a run whose stderr is added to the file `stderr`.
    pub(crate) fn start(&self, sql: &str, options: &str) -> Running {
        self.spawn(&mut self.command(sql, options))
    }

    /// As [`start`](Self::start), for any command.
    pub(crate) fn spawn(&self, command: &mut Command) -> Running {
        let log = File::options().append(true).create(true).open(self.path("stderr")).unwrap();
        Running(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn().unwrap())
    }
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Ran {
        Ran {
            status: status.code(),
            stdout: String::from_utf8(stdout).unwrap(),
            stderr: String::from_utf8(stderr).unwrap(),
        }
    }
}

impl Ran {
    /// The output of a run that ended with 0.
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        self.ends(0, "")
    }

    /// The output of a run that ended with `status` and said `message`.
    #[track_caller]
    pub(crate) fn ends(self, status: i32, message: &str) -> String {
        assert!(
            self.status == Some(status) && self.stderr.contains(message),
            "{:?}, and not {status} with {message:?}:\n{}",
            self.status,
            self.stderr
        );
        self.stdout
    }
}

impl Running {
    pub(crate) fn signal(&self, name: &str) {
        let sent = Command::new("sh")
            .args(["-c", "kill -s \"$0\" \"$1\"", name, &self.0.id().to_string()])
            .status();
        assert!(sent.unwrap().success());
    }

    pub(crate) fn kill(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub(crate) fn status(mut self) -> Option<i32> {
        wait_until("the job ends", || self.has_ended());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Live jobs that run [`counts`] into `out.jsonl`, with its default state.
impl Sandbox {
    pub(crate) fn follow(&self, pattern: &str, options: &str) -> Running {
        self.start(&counts(pattern), &format!("--follow --output out.jsonl {options}"))
    }

    /// Runs with `--catch-up`, and with no window ever closing unless `options` say so.
    pub(crate) fn catch_up(&self, pattern: &str, options: &str) -> Ran {
        let lateness = if options.contains("--lateness") { "" } else { "--lateness 1000d" };
        self.run(&counts(pattern), &format!("--catch-up --output out.jsonl {lateness} {options}"))
    }

    /// Runs to the end, and gives all results.
    #[track_caller]
    pub(crate) fn finish(&self, pattern: &str) -> Vec<(i64, u64)> {
        self.run(&counts(pattern), "--output out.jsonl --state out.jsonl.state").ok();
        self.results()
    }

    pub(crate) fn results(&self) -> Vec<(i64, u64)> {
        parse_counts(&self.read("out.jsonl"))
    }

    /// `tidemill inspect`.
    pub(crate) fn inspect(&self, args: &[&str]) -> Ran {
        self.tidemill(&["inspect"]).args(args).output().unwrap().into()
    }

    /// What `inspect --json` says, or null before the first commit.
    pub(crate) fn state(&self) -> serde_json::Value {
        self.inspect(&["out.jsonl.state", "--json"]).stdout.parse().unwrap_or_default()
    }

    #[track_caller]
    pub(crate) fn wait_for_rows(&self, counted: u64) {
        wait_until(&format!("{counted} rows are committed"), || {
            self.state()["rows"]["counted"].as_u64() >= Some(counted)
        });
        assert_eq!(self.state()["rows"]["counted"], counted);
    }

    #[track_caller]
    pub(crate) fn wait_for_results(&self, expected: &[(i64, u64)]) {
        wait_until(&format!("the output is {expected:?}"), || {
            self.results().len() >= expected.len()
        });
        assert_eq!(self.results(), expected);
    }

    #[track_caller]
    pub(crate) fn wait_for_message(&self, message: &str) {
        wait_until(&format!("it says {message:?}"), || self.read("stderr").contains(message));
    }
}

/// Jobs that find each other.
impl Sandbox {
    /// Starts a coordinator, at the last one's address if there was one.
    pub(crate) fn coordinator(&self) -> Running {
        self.coordinator_with(&[])
    }

    pub(crate) fn coordinator_with(&self, options: &[&str]) -> Running {
        let address = Some(self.read("coordinator")).filter(|it| !it.is_empty());
        loop {
            let mut command = self.tidemill(&[
                "coordinator",
                "--listen",
                address.as_deref().unwrap_or("127.0.0.1:0"),
            ]);
            let mut running = self.spawn(command.args(options));
            // Another test's connection may have the port for a moment.
            if let Some(line) = BufReader::new(running.0.stdout.take().unwrap()).lines().next() {
                self.write("coordinator", line.unwrap());
                return running;
            }
        }
    }

    pub(crate) fn ask(&self, args: &[&str]) -> Ran {
        self.tidemill(args).output().unwrap().into()
    }

    pub(crate) fn listed(&self, list: &str) -> Vec<serde_json::Value> {
        self.ask(&["status", "--json"]).ok().parse::<serde_json::Value>().unwrap()[list]
            .as_array()
            .unwrap()
            .clone()
    }
}

//! The processes, and a supervisor that restarts each when it ends.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use super::proxy::{Proxy, Weather};
use crate::project::{self, Background};

const FIRST: &str = "SELECT window_start AS w, rack(host) AS rack, count(*) AS requests, sum(bytes) AS bytes \
    FROM tumble('logs/*', ts, INTERVAL '10 seconds') GROUP BY ALL";
const SECOND: &str = "SELECT window_start, rack, sum(requests) AS requests, sum(bytes) AS bytes \
    FROM tumble(topic('racks'), w, INTERVAL '1 minute') GROUP BY ALL";

const COORDINATOR: usize = 0;
const HOST: usize = 1;
const READER: usize = 2;
/// The team's processes are the parts from here on.
const TEAM: usize = 3;

struct Part {
    proxy: Proxy,
    process: Option<Background>,
    is_disk_full: bool,
}

pub(super) struct System {
    folder: PathBuf,
    binary: PathBuf,
    parts: Vec<Part>,
    processes: usize,
}

impl System {
    /// The parts that write to a state.
    pub(super) const WRITERS: [usize; 2] = [READER, TEAM];

    pub(super) fn start(folder: &Path) -> Result<System> {
        let part = |_| Ok(Part { proxy: Proxy::start()?, process: None, is_disk_full: false });
        let parts = (0..TEAM + 3).map(part).collect::<Result<_>>()?;
        Ok(System { folder: folder.to_owned(), binary: project::binary()?, parts, processes: 3 })
    }

    pub(super) fn parts(&self) -> usize {
        TEAM + self.processes
    }

    pub(super) fn proxy(&self, part: usize) -> &Proxy {
        &self.parts[part].proxy
    }

    pub(super) fn output(&self) -> String {
        fs::read_to_string(self.folder.join("out.csv")).unwrap_or_default()
    }

    pub(super) fn logs(&self) -> Result<String> {
        Ok(fs::read_to_string(self.folder.join("log"))?)
    }

    /// Faults and the processes' own words share one log.
    fn log(&self) -> Result<File> {
        Ok(File::options().append(true).create(true).open(self.folder.join("log"))?)
    }

    pub(super) fn note(&self, what: &str) -> Result<()> {
        Ok(self.log()?.write_all(format!("== {} {what}\n", jiff::Timestamp::now()).as_bytes())?)
    }

    pub(super) fn supervise(&mut self) -> Result<()> {
        for part in 0..self.parts() {
            let ended = self.parts[part].process.as_mut().map(|it| it.0.try_wait()).transpose()?;
            if ended != Some(None) {
                self.note(&format!(
                    "starting {part}, after {:?}",
                    ended.flatten().map(|it| it.to_string())
                ))?;
                let process = self
                    .command(part)?
                    .stdin(Stdio::piped())
                    .stdout(Stdio::null())
                    .stderr(self.log()?)
                    .spawn()?;
                self.parts[part].process = Some(Background(process));
            }
        }
        Ok(())
    }

    fn command(&self, part: usize) -> Result<Command> {
        let Part { proxy: Proxy { front, back, .. }, is_disk_full, .. } = &self.parts[part];
        // With its signal ignored, a limit on the size of files makes writes fail as a full disk does.
        let limit = if *is_disk_full { "ulimit -S -f 0;" } else { "" };
        let mut command = Command::new("sh");
        command.current_dir(&self.folder).args([
            "-c",
            &format!(r#"trap "" XFSZ; {limit} exec "$@""#),
            "sh",
        ]);
        command
            .env("TIDEMILL_KEY", "key")
            .env("TIDEMILL_COORDINATOR", self.proxy(COORDINATOR).front.to_string());
        let job = format!(
            "--follow --listen {back} --advertise {front} --workers {}",
            1 + fastrand::u8(..3)
        );
        let options = match part {
            COORDINATOR => format!("coordinator --listen {back}"),
            HOST => format!("chaos-host {back} {front}"),
            READER => format!("run {job} --output out.csv --state second"),
            _ => format!(
                "run {job} --lateness 0s --idle 1s --place rack=racks --publish racks --state first \
                 --job first --processes {} --process {}",
                self.processes,
                part - TEAM
            ),
        };
        command.arg(if part == HOST { std::env::current_exe()? } else { self.binary.clone() });
        command
            .args(options.split(' '))
            .args([SECOND, FIRST].get(part.min(TEAM).wrapping_sub(READER)));
        Ok(command)
    }

    /// Runs `script` with the part's process id as `$0`. The process may have just ended.
    fn apply(&mut self, part: usize, script: &str) {
        if let Some(Background(process)) = &mut self.parts[part].process
            && process.try_wait().is_ok_and(|ended| ended.is_none())
        {
            let _ = Command::new("sh").args(["-c", script, &process.id().to_string()]).output();
        }
    }

    pub(super) fn signal(&mut self, part: usize, signal: &str) {
        self.apply(part, &format!("kill -s {signal} $0"));
    }

    pub(super) fn fill_disk(&mut self, part: usize) {
        self.parts[part].is_disk_full = true;
        self.apply(part, "prlimit --pid $0 --fsize=0:");
    }

    pub(super) fn heal(&mut self, part: usize) {
        self.parts[part].is_disk_full = false;
        self.proxy(part).set(Weather::Fair);
        self.apply(part, "kill -s CONT $0; prlimit --pid $0 --fsize=unlimited:");
    }

    fn kill_team(&mut self) {
        self.parts[TEAM..].iter_mut().for_each(|part| part.process = None);
    }

    pub(super) fn resize(&mut self) {
        self.kill_team();
        self.processes = 5 - self.processes;
    }

    /// Damages a stopped job's state, which must then read as before or be refused by name. Then it puts
    /// the good copy back, as an operator would.
    pub(super) fn damage(&mut self, random: &mut fastrand::Rng) -> Result<()> {
        let state = if random.bool() { "first" } else { "second" };
        if state == "first" {
            self.kill_team()
        } else {
            self.parts[READER].process = None
        }
        let inspect = || {
            Command::new(&self.binary)
                .current_dir(&self.folder)
                .args(["inspect", state, "--json"])
                .output()
        };
        let (before, file) = (inspect()?, self.folder.join(state).join("journal.sqlite"));
        if !before.status.success() {
            return Ok(());
        }
        let good = fs::read(&file)?;
        let (mut bad, at) = (good.clone(), random.usize(..good.len()));
        if random.bool() {
            bad[at] ^= 1 << random.u8(..8)
        } else {
            bad.truncate(at)
        }
        fs::write(&file, bad)?;
        let after = inspect()?;
        let is_refused =
            !after.status.success() && String::from_utf8_lossy(&after.stderr).contains(state);
        ensure!(
            is_refused || after.stdout == before.stdout,
            "damage to {state} at byte {at} went unseen"
        );
        Ok(fs::write(file, good)?)
    }
}

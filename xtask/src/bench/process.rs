//! Times whole processes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tempfile::TempDir;
use wait4::Wait4;

use crate::project;

/// A folder for one run's output.
pub(super) struct Scratch(TempDir);

/// What some processes have cost together.
pub(super) struct Cost {
    pub(super) time: Duration,
    /// Each one's peak resident memory.
    pub(super) peaks_mib: Vec<u64>,
}

impl Scratch {
    pub(super) fn new() -> Result<Scratch> {
        Ok(Scratch(tempfile::tempdir_in(project::target()?)?))
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `tidemill run` on the input in `folder`, writing to `ours.jsonl`.
    pub(super) fn query(&self, folder: &Path, sql: &str) -> Result<Command> {
        let mut command = Command::new(project::binary()?);
        command.current_dir(folder).args(["run", sql, "--output"]).arg(self.path("ours.jsonl"));
        command.arg("--rejects").arg(self.path("rejects.jsonl"));
        Ok(command)
    }

    /// Runs `commands` side by side. Away from a terminal, they show no bar.
    pub(super) fn run(&self, commands: impl IntoIterator<Item = Command>) -> Result<Cost> {
        let (log, started) = (File::create(self.path("stderr"))?, Instant::now());
        let start = |mut command: Command| anyhow::Ok(command.stderr(log.try_clone()?).spawn()?);
        let mut peaks_mib = Vec::new();
        for process in commands.into_iter().map(start).collect::<Result<Vec<Child>>>()? {
            let ended = process.wait4()?;
            ensure!(
                ended.status.success(),
                "{}: {}",
                ended.status,
                fs::read_to_string(self.path("stderr"))?
            );
            peaks_mib.push(ended.rusage.maxrss.div_ceil(1 << 20));
        }
        Ok(Cost { time: started.elapsed(), peaks_mib })
    }
}

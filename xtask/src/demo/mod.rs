//! Demos. Each runs real processes, says what it does, and checks its own result.

mod crash;

use anyhow::Result;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Demo {
    /// A job is killed midway, resumes, and writes each window once
    Crash,
}

impl Demo {
    pub(crate) fn run(self) -> Result<()> {
        match self {
            Demo::Crash => crash::run(),
        }
    }
}

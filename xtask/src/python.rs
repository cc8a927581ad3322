//! Peers from PyPI, each in a virtual environment of its own under the target folder.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::peers;
use crate::project::succeed;

pub(crate) struct Python {
    program: PathBuf,
    script: PathBuf,
}

impl Python {
    /// `package` is `NAME==VERSION`, and `peers/run_NAME.py` is its script.
    pub(crate) fn with(package: &str) -> Result<Python> {
        let environment = peers::folder(&package.replace("==", "-"))?;
        let (program, mark) = (environment.join("bin/python"), environment.join("installed"));
        if !mark.exists() {
            succeed(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
            let install =
                ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", package];
            succeed(Command::new(&program).args(install).stdout(std::io::stderr()))?;
            std::fs::write(mark, "")?;
        }
        let name = package.split("==").next().unwrap_or(package).replace('-', "_");
        Ok(Python {
            program,
            script: Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("peers/run_{name}.py")),
        })
    }

    /// Its script, which prints how many seconds the work has taken without the interpreter's start.
    pub(crate) fn script(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.arg("-B").arg(&self.script);
        command
    }
}

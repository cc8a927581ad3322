//! A coordinator on loopback, with a key of its own.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::project::{self, Background};

pub(crate) struct Cluster {
    _coordinator: Background,
    pub(crate) address: String,
    folder: tempfile::TempDir,
}

impl Cluster {
    pub(crate) fn start() -> Result<Cluster> {
        let (folder, mut command) = (tempfile::tempdir()?, Command::new(project::binary()?));
        command
            .args(["coordinator", "--listen", "127.0.0.1:0"])
            .env("TIDEMILL_KEY", folder.path().join("key"));
        let (coordinator, address) = Background::serving(&mut command)?;
        Ok(Cluster { _coordinator: coordinator, address, folder })
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Gives `command` the key and the address.
    pub(crate) fn admit<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("TIDEMILL_KEY", self.path("key")).env("TIDEMILL_COORDINATOR", &self.address)
    }

    /// A member that runs in the cluster's own folder.
    pub(crate) fn command(&self, program: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        self.admit(&mut command).args(args).current_dir(&self.folder);
        command
    }

    /// Shows a command of `tidemill`'s and what it prints.
    pub(crate) fn show(&self, args: &[&str]) -> Result<String> {
        let printed = project::output(&mut self.command(&project::binary()?, args))?;
        println!("$ tidemill {}\n{printed}", args.join(" "));
        Ok(printed)
    }
}

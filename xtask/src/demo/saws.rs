//! Requests flow through a hub into windows of tables, with the core crate alone.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::project;

pub(super) fn run() -> Result<()> {
    let printed = project::output(&mut Command::new(project::example("tidemill-core", "saws")?))?;
    print!("{printed}");
    ensure!(printed.matches("refused: ").count() == 1, "just one request is late");
    let slowest = r#"slowest: [(300, "b"), (150, "a"), (120, "b")]"#;
    ensure!(printed.lines().last() == Some(slowest), "the slowest requests are others");
    Ok(())
}

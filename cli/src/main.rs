//! The `tidemill` command: arguments and terminal output. It holds no stream logic.

mod args;
mod explain;
mod failure;
mod inspect;
mod progress;
mod run;

use std::process::ExitCode;

use clap::Parser;

use crate::args::{Cli, Command};
use crate::failure::Exit;

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(args) => run::run(&args),
        Command::Explain(args) => explain::explain(&args).map(|()| Exit::Done),
        Command::Inspect(args) => inspect::inspect(&args).map(|()| Exit::Done),
    };
    ExitCode::from(outcome.unwrap_or_else(failure::report) as u8)
}

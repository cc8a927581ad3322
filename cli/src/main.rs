//! The `tidemill` command: arguments and terminal output. It holds no stream logic.

mod args;
mod catalog;
mod explain;
mod failure;
mod http;
mod inspect;
mod progress;
mod run;
mod status;
mod topics;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::args::{Cli, Command};
use crate::failure::Exit;

fn main() -> ExitCode {
    let Cli { command, cluster } = Cli::parse();
    let done = |()| Exit::Done;
    let outcome = match command {
        Command::Run(args) => run::run(&args, &cluster),
        Command::Coordinator { listen, http } => {
            catalog::coordinate(&listen, http.as_deref()).map(done)
        }
        Command::Pub { topic, readers, reach } => {
            topics::publish(&topic, readers, &reach, &cluster)
        }
        Command::Sub { topic } => topics::subscribe(&topic, &cluster).map(done),
        Command::Forget { topic, reader } => topics::forget(&topic, &reader, &cluster).map(done),
        Command::Call(args) => catalog::call(&args, &cluster).map(done),
        Command::Status { json } => status::status(json, &cluster).map(done),
        Command::Explain(args) => explain::explain(&args).map(done),
        Command::Inspect(args) => inspect::inspect(&args).map(done),
        Command::Completions { shell } => completions(shell).map(done),
    };
    ExitCode::from(outcome.unwrap_or_else(failure::report) as u8)
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // It would panic at a closed stdout.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tidemill", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

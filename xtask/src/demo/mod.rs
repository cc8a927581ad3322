//! Demos. Each runs real processes, says what it does, and checks its own result.

mod catalog;
mod crash;
mod fleet;
mod live;
mod plan;
mod reclock;
mod relay;
mod saws;

use anyhow::Result;
use clap::ValueEnum;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Demo {
    /// A job is killed midway, resumes, and writes each window once
    Crash,
    /// Two processes race to mint one remap, and agree on every record's time
    Reclock,
    /// A job follows a log through rotations and a crash, and its standby takes over
    Live,
    /// A graph runs on three processes, and then again from the cache
    Plan,
    /// Each end of a relay is killed in turn, and nothing is lost or handled twice
    Relay,
    /// One dataflow publishes, a differential one counts, and `tidemill sub` watches
    Topics,
    /// A program serves a method and a query's function, by name
    Services,
    /// Requests flow through a hub into windows of tables, with the core crate alone
    Saws,
    /// Three machines publish exported saws, and one job merges them into true quantiles
    Fleet,
}

pub(crate) fn list() -> Result<()> {
    for demo in Demo::value_variants().iter().filter_map(Demo::to_possible_value) {
        println!("{:<9} {}", demo.get_name(), demo.get_help().cloned().unwrap_or_default());
    }
    Ok(())
}

impl Demo {
    pub(crate) fn run(self) -> Result<()> {
        match self {
            Demo::Crash => crash::run(),
            Demo::Reclock => reclock::run(),
            Demo::Live => live::run(),
            Demo::Plan => plan::run(),
            Demo::Saws => saws::run(),
            Demo::Fleet => fleet::run(),
            Demo::Relay => relay::run(),
            Demo::Topics => catalog::topics(),
            Demo::Services => catalog::services(),
        }
    }
}

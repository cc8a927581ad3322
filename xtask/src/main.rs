//! `cargo xtask`: demos, benchmarks and checks against peers. Each checks its own result.

mod agree;
mod bench;
mod compare;
mod demo;
mod duckdb;
mod peers;
mod project;
mod traffic;

use std::path::PathBuf;

use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask")]
enum Task {
    /// Run a demo
    Demo {
        #[arg(default_value = "crash")]
        name: demo::Demo,
    },
    /// Time Tidemill beside its peers
    Bench {
        /// [default: all]
        names: Vec<String>,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Check windowed queries against DuckDB on a folder of public data sets
    Agree { folder: PathBuf },
    /// The other process of the benchmark `dispatch`
    #[command(hide = true)]
    Host { key: PathBuf },
    /// The other process of the benchmarks of topics and services
    #[command(hide = true)]
    FarEnd { work: bench::catalog::Work, key: PathBuf, address: String },
    /// The other process of the benchmark `relay`
    #[command(hide = true)]
    Reader { key: PathBuf, address: String },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Demo { name } => name.run(),
        Task::Bench { names, json } => bench::run(&names, json),
        Task::Agree { folder } => agree::run(&folder),
        Task::Reader { key, address } => bench::relay::read(&key, &address),
        Task::FarEnd { work, key, address } => bench::catalog::far_end(work, &key, &address),
        Task::Host { key } => bench::plans::host(&key),
    }
}

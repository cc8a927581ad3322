//! `cargo xtask`: demos, benchmarks and checks against peers. Each checks its own result.

mod agree;
mod bench;
mod compare;
mod demo;
mod duckdb;
mod laws;
mod peers;
mod project;
mod traffic;
mod windows;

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
    /// Check queries against DuckDB: generated ones, and others on a folder of public data sets
    Agree {
        folder: Option<PathBuf>,
        /// How many queries to generate
        #[arg(long, default_value_t = 2000)]
        cases: u64,
    },
    /// Check the laws on many more cases than the tests do
    Laws {
        #[arg(long, default_value_t = 10_000)]
        cases: u32,
    },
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
        Task::Agree { folder, cases } => agree::run(folder.as_deref(), cases),
        Task::Laws { cases } => laws::run(cases),
        Task::Reader { key, address } => bench::relay::read(&key, &address),
        Task::FarEnd { work, key, address } => bench::catalog::far_end(work, &key, &address),
        Task::Host { key } => bench::plans::host(&key),
    }
}

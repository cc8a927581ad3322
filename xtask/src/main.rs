//! `cargo xtask`: demos, benchmarks and checks against peers. Each checks its own result.

mod agree;
mod bench;
mod chaos;
mod cluster;
mod compare;
mod demo;
mod duckdb;
mod fuzz;
mod laws;
mod package;
mod peers;
mod project;
mod python;
mod sabotage;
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
        /// Show every demo
        #[arg(long)]
        list: bool,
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
    /// Kill, freeze, cut and damage a chain of real jobs, and compare its output with a model
    Chaos {
        /// [default: any]
        #[arg(long)]
        seed: Option<u64>,
        #[arg(long, default_value_t = 1.0)]
        minutes: f64,
    },
    /// Feed the decoders bytes that nobody meant
    Fuzz {
        /// [default: all]
        targets: Vec<fuzz::Target>,
        /// For each
        #[arg(long, default_value_t = 10.0)]
        minutes: f64,
    },
    /// Package the crates, and use them from outside the checkout
    Package,
    /// Remove each safeguard in turn, and see a test fail
    Sabotage,
    /// The host of the function that `chaos` places
    #[command(hide = true)]
    ChaosHost { listen: String, advertise: String },
    /// The other process of the benchmark `dispatch`
    #[command(hide = true)]
    Host { key: PathBuf },
    /// The other process of the benchmarks of topics and services
    #[command(hide = true)]
    FarEnd { work: bench::catalog::Work, count: u64, key: PathBuf, address: String },
    /// The other process of the benchmark `relay`
    #[command(hide = true)]
    Reader { key: PathBuf, address: String },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Demo { list: true, .. } => demo::list(),
        Task::Demo { name, .. } => name.run(),
        Task::Bench { names, json } => bench::run(&names, json),
        Task::Agree { folder, cases } => agree::run(folder.as_deref(), cases),
        Task::Chaos { seed, minutes } => chaos::run(seed, minutes),
        Task::Fuzz { targets, minutes } => fuzz::run(&targets, minutes),
        Task::Package => package::run(),
        Task::Sabotage => sabotage::run(),
        Task::ChaosHost { listen, advertise } => chaos::serve(listen, advertise),
        Task::Laws { cases } => laws::run(cases),
        Task::Reader { key, address } => bench::relay::read(&key, &address),
        Task::FarEnd { work, count, key, address } => {
            bench::catalog::far_end(work, count, &key, &address)
        }
        Task::Host { key } => bench::plans::host(&key),
    }
}

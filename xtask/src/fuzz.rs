//! Runs libFuzzer, guided by coverage, on each decoder that is Tidemill's own. It needs a C++ compiler.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::project::{self, succeed};

/// What `cargo fuzz` passes, less the sanitizer: that needs a nightly compiler, and there is no `unsafe`.
const FLAGS: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Target {
    Frames,
    Values,
    Plans,
    State,
    Shapes,
    Csv,
    Times,
    Queries,
}

pub(crate) fn run(targets: &[Target], minutes: f64) -> Result<()> {
    let folder = project::target()?.join("fuzz");
    let program = build(&folder)?;
    for target in if targets.is_empty() { Target::value_variants() } else { targets } {
        let name = format!("{target:?}").to_lowercase();
        let (home, log) = (folder.join(&name), folder.join(format!("{name}.log")));
        fs::create_dir_all(home.join("corpus"))?;
        let mut fuzzer = Command::new(&program);
        fuzzer.current_dir(&home).env("TARGET", &name).env("CORPUS", "corpus");
        fuzzer.args(["corpus", "-max_len=4096", "-timeout=20", "-malloc_limit_mb=1024"]);
        fuzzer.arg(format!("-max_total_time={}", (minutes * 60.0).ceil()));
        let status = fuzzer.stderr(fs::File::create(&log)?).status()?;
        ensure!(
            status.success(),
            "{name} has failed: see {}, and the input in {}",
            log.display(),
            home.display()
        );
        println!(
            "{name}: {}",
            String::from_utf8_lossy(&fs::read(log)?).lines().last().unwrap_or_default()
        );
    }
    Ok(())
}

/// The targets are a package of their own, so that the workspace needs no C++.
fn build(folder: &Path) -> Result<PathBuf> {
    let root = project::root();
    let ours = |name: &str| {
        format!("tidemill-{name} = {{ path = {:?}, default-features = false }}", root.join(name))
    };
    let manifest = format!(
        r#"package = {{ name = "fuzzer", edition = "2024" }}
        bin = [{{ name = "fuzzer", path = {:?} }}]
        profile.dev = {{ opt-level = 1, debug = "line-tables-only" }}
        [workspace]
        [dependencies]
        bytes = "1"
        foldhash = "0.2"
        libfuzzer-sys = "0.4"
        postcard = {{ version = "2", features = ["std"] }}
        {}"#,
        root.join("xtask/fuzz/main.rs"),
        ["core", "pipeline", "transport-tcp"].map(ours).join("\n"),
    );
    fs::create_dir_all(folder)?;
    fs::write(folder.join("Cargo.toml"), manifest)?;
    fs::copy(root.join("Cargo.lock"), folder.join("Cargo.lock"))?;
    // Naming the platform keeps the flags from build scripts.
    let version = project::output(project::cargo().arg("-vV"))?;
    let host = version
        .lines()
        .find_map(|line| line.strip_prefix("host: "))
        .context("cargo names no host")?;
    let build = ["build", "--quiet", "--target-dir", "build", "--target", host];
    succeed(project::cargo().current_dir(folder).env("RUSTFLAGS", FLAGS).args(build))?;
    Ok(folder.join("build").join(host).join("debug/fuzzer"))
}

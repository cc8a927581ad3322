//! Runs the tests of laws on many more cases than usual.

use anyhow::Result;

use crate::project;

const PACKAGES: [&str; 4] = ["core", "reclock", "relay", "catalog"];

pub(crate) fn run(cases: u32) -> Result<()> {
    let mut cargo = project::cargo();
    cargo.env("PROPTEST_CASES", cases.to_string()).env("SEEDS", cases.to_string());
    let packages = PACKAGES.map(|name| format!("--package=tidemill-{name}"));
    project::succeed(cargo.args(["test", "--release", "--tests"]).args(packages))
}

//! Packages the crates, and then uses them as a stranger would: outside the checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::project::{self, succeed};

#[derive(Deserialize)]
struct Workspace {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    features: serde_json::Map<String, serde_json::Value>,
}

pub(crate) fn run() -> Result<()> {
    let metadata =
        project::output(project::cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
    let mut packages = serde_json::from_str::<Workspace>(&metadata)?.packages;
    packages.retain(|package| package.name != env!("CARGO_PKG_NAME"));
    let (outside, builds) = (tempfile::tempdir()?, project::target()?.join("packaging"));
    // Cargo keeps what it has unpacked from one path for good, and would check against an earlier run's crates.
    let target = outside.path().join("target");
    fs::create_dir_all(&builds)?;
    std::os::unix::fs::symlink(builds, &target)?;
    let cargo = |folder: &Path, args: &str| {
        let mut cargo = project::cargo();
        cargo
            .current_dir(folder)
            .env("CARGO_TARGET_DIR", &target)
            .args(args.split(' '))
            .arg("--quiet");
        cargo
    };
    succeed(&mut cargo(project::root(), "package --workspace --exclude xtask"))?;
    let unpacked = |it: &Package| outside.path().join(format!("{}-{}", it.name, it.version));
    let mut patches = String::from("[patch.crates-io]\n");
    for package @ Package { name, version, features } in &packages {
        let archive = target.join(format!("package/{name}-{version}.crate"));
        succeed(Command::new("tar").arg("xzf").arg(archive).current_dir(&outside))?;
        patches += &format!("{name} = {{ path = {:?} }}\n", unpacked(package));
        for feature in features.keys().map(String::as_str).chain([""]).filter(|&it| it != "default")
        {
            let check =
                format!("check --package {name} --no-default-features --features={feature}");
            succeed(&mut cargo(project::root(), &check))?;
        }
        println!("{name} is packaged, and builds with each feature alone.");
    }
    // This stands in for the registry that they would be published to.
    fs::create_dir(outside.path().join(".cargo"))?;
    fs::write(outside.path().join(".cargo/config.toml"), patches)?;

    let (command, libraries): (Vec<_>, Vec<_>) =
        packages.iter().partition(|it| it.name == "tidemill");
    for package in libraries {
        let project = new_project(outside.path(), package, &unpacked(package))?;
        succeed(&mut cargo(&project, "run"))?;
        println!("A new project runs the example of {}.", package.name);
    }
    let from_git = format!("file://{}", project::root().display());
    for (option, source) in
        [("--path", unpacked(command[0]).display().to_string()), ("--git", from_git)]
    {
        let root = tempfile::tempdir()?;
        let mut install = cargo(root.path(), "install --debug --root .");
        succeed(install.args([option, &source]).args((option == "--git").then_some("tidemill")))?;
        run_readme(root.path())?;
        println!("Installed with {option}, the command runs the README's query.");
    }
    Ok(())
}

/// The first block of a README that is in `language`, and has `word` in it.
fn block(readme: &Path, language: &str, word: &str) -> Result<String> {
    let page = fs::read_to_string(readme.join("README.md"))?;
    let mut blocks =
        page.split("```").filter_map(|part| part.strip_prefix(language)?.strip_prefix('\n'));
    Ok(blocks.find(|block| block.contains(word)).context("the README has no example")?.to_owned())
}

fn new_project(
    outside: &Path,
    Package { name, version, .. }: &Package,
    unpacked: &Path,
) -> Result<PathBuf> {
    let folder = outside.join(format!("uses-{name}"));
    fs::create_dir_all(folder.join("src"))?;
    let manifest = format!(
        "package = {{ name = 'user', edition = '2024' }}\ndependencies.{name} = '{version}'"
    );
    fs::write(folder.join("Cargo.toml"), manifest)?;
    fs::write(folder.join("src/main.rs"), block(unpacked, "rust", "fn main")?)?;
    Ok(folder)
}

fn run_readme(root: &Path) -> Result<()> {
    let script = block(project::root(), "sh", "tidemill run")?;
    let mut shell = Command::new("sh");
    let printed = project::output(
        shell.current_dir(root).args(["-ec", &format!("PATH=$PWD/bin:$PATH\n{script}")]),
    )?;
    let shown =
        String::from_iter(script.split_inclusive('\n').filter_map(|line| line.strip_prefix("# ")));
    ensure!(!shown.is_empty() && printed == shown, "it has printed:\n{printed}");
    Ok(())
}

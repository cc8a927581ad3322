//! Installs peers under the target folder, outside the workspace and its dependencies.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::project::{self, succeed};

/// For profiling, `NO_PEERS=1` makes every peer missing.
pub(crate) fn folder(name: &str) -> Result<PathBuf> {
    ensure!(std::env::var_os("NO_PEERS").is_none(), "NO_PEERS is set");
    let folder = project::target()?.join("peers").join(name);
    std::fs::create_dir_all(&folder)?;
    Ok(folder)
}

/// Builds `xtask/peers/NAME.rs` with `dependencies`, which are lines of a manifest.
pub(crate) fn rust(name: &str, dependencies: &str) -> Result<PathBuf> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("peers/{name}.rs"));
    let manifest = format!(
        r#"package = {{ name = "peer", edition = "2024" }}
        bin = [{{ name = "peer", path = {source:?} }}]
        profile.release = {{ lto = true, codegen-units = 1 }}
        [workspace]
        [dependencies]
        {dependencies}"#
    );
    let folder = folder(name)?;
    std::fs::write(folder.join("Cargo.toml"), manifest)?;
    let build = ["build", "--release", "--quiet", "--target-dir", "."];
    succeed(project::cargo().current_dir(&folder).args(build))?;
    Ok(folder.join("release/peer"))
}

/// The program in conda-forge's package of the same name.
pub(crate) fn conda(name: &str) -> Result<PathBuf> {
    let prefix = folder(name)?.join("environment");
    let program = prefix.join("bin").join(name);
    if !program.exists() {
        let mut create = Command::new("micromamba");
        create.args(["create", "--quiet", "--yes", "--channel", "conda-forge", name, "--prefix"]);
        succeed(create.arg(prefix).stdout(std::io::stderr()))?;
    }
    Ok(program)
}

/// The program at `path` in a Debian package that needs no others.
pub(crate) fn debian(package: &str, path: &str) -> Result<PathBuf> {
    let folder = folder(package)?;
    if !folder.join(path).exists() {
        let script = r#"apt-get download "$1" && dpkg --extract ./*.deb ."#;
        let mut unpack = Command::new("sh");
        unpack.args(["-c", script, "sh", package]).current_dir(&folder);
        succeed(unpack.stdout(std::io::stderr()))?;
    }
    Ok(folder.join(path))
}

//! The workspace: where things are built, and how commands are run.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// The target folder, wherever cargo was told to put it.
pub(crate) fn target() -> Result<PathBuf> {
    Ok(env::current_exe()?
        .ancestors()
        .nth(2)
        .context("xtask is not in a target folder")?
        .to_owned())
}

pub(crate) fn root() -> &'static Path {
    let own = Path::new(env!("CARGO_MANIFEST_DIR"));
    own.parent().unwrap_or(own)
}

pub(crate) fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(root());
    cargo
}

/// Builds `what` as `cargo install` would, and gives the folder that it is in. A debug build of this
/// program shares the tests' build instead.
fn build(what: &[&str]) -> Result<PathBuf> {
    if cfg!(debug_assertions) {
        succeed(cargo().args(["build", "--quiet", "--workspace", "--bins", "--examples"]))?;
        return Ok(target()?.join("debug"));
    }
    succeed(cargo().args(["build", "--quiet", "--release", "--package", "tidemill"]).args(what))?;
    Ok(target()?.join("release"))
}

/// Builds the `tidemill` binary.
pub(crate) fn binary() -> Result<PathBuf> {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    let folder = BUILT.get().cloned().map_or_else(|| build(&[]), Ok)?;
    Ok(BUILT.get_or_init(|| folder).join("tidemill"))
}

/// Builds an example, beside the binary's own packages so that the build is shared with it.
pub(crate) fn example(package: &str, name: &str) -> Result<PathBuf> {
    Ok(build(&["--package", package, "--example", name])?.join("examples").join(name))
}

/// What `command` prints, if it succeeds. What it says on stderr is shown only if it fails.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let process = start(command.stderr(Stdio::piped()));
    process.and_then(printed).with_context(|| format!("{:?} failed", command.get_program()))
}

/// Starts `command`, for [`printed`].
pub(crate) fn start(command: &mut Command) -> Result<Child> {
    Ok(command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?)
}

/// What `process` has printed by its end, if it succeeds.
pub(crate) fn printed(process: Child) -> Result<String> {
    let ended = process.wait_with_output()?;
    ensure!(ended.status.success(), "{}: {}", ended.status, String::from_utf8_lossy(&ended.stderr));
    Ok(String::from_utf8(ended.stdout)?)
}

/// The value of a metric on the page at `address`.
pub(crate) fn metric(address: &str, name: &str) -> Result<f64> {
    let mut socket = TcpStream::connect(address)?;
    write!(socket, "GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n")?;
    let page = std::io::read_to_string(socket)?;
    let value =
        page.lines().find_map(|line| line.strip_prefix(name)).context("there is no such metric")?;
    Ok(value.trim().parse()?)
}

pub(crate) fn succeed(command: &mut Command) -> Result<()> {
    let program = command.get_program().to_owned();
    let status = command.status().with_context(|| format!("cannot start {program:?}"))?;
    ensure!(status.success(), "{program:?} ended with {status}");
    Ok(())
}

/// A process that is killed when it is dropped.
pub(crate) struct Background(pub(crate) Child);

impl Background {
    /// Starts a server, and gives the address that it prints first.
    pub(crate) fn serving(command: &mut Command) -> Result<(Background, String)> {
        let mut server = Background(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        let first = server.0.stdout.take().and_then(|out| BufReader::new(out).lines().next());
        Ok((server, first.context("a server ended at its start")??))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds()? {
        ensure!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::park_timeout(Duration::from_millis(1));
    }
    Ok(())
}

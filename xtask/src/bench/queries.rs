//! Queries A and B on ten million rows, beside other engines.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::Measured;
use super::forms::Form;
use super::process::{Cost, Scratch};
use super::shapes::{self, Shape};
use super::turns::{Peer, in_turn, in_turn_for};
use crate::compare::same_rows;
use crate::duckdb::DuckDb;
use crate::python::Python;

pub(super) const ROWS: u64 = 10_000_000;

fn ours(
    shape: Shape,
    form: Form,
    folder: &Path,
    is_durable: bool,
    scratch: &Scratch,
) -> Result<Cost> {
    let (mut command, state) =
        (scratch.query(folder, &shape.ours(&shapes::files(form)))?, Scratch::new()?);
    // Neither side is timed while the file system frees its last output.
    let _ = std::fs::remove_file(scratch.path("ours.jsonl"));
    if is_durable {
        command.args(["--disorder", "5s", "--state"]).arg(state.path("state"));
    }
    scratch.run([command])
}

/// A peer whose first result is compared with ours.
fn checked<'a>(
    name: String,
    scratch: &'a Scratch,
    run: Result<impl Fn(&Path) -> Result<Duration> + 'a>,
) -> Peer<'a> {
    let (output, mut is_checked) = (scratch.path("theirs.jsonl"), false);
    let run = run.map(|run| {
        move || {
            let _ = std::fs::remove_file(&output);
            let time = run(&output)?;
            if !std::mem::replace(&mut is_checked, true) {
                same_rows(&scratch.path("ours.jsonl"), &output)?;
            }
            Ok(time)
        }
    });
    Peer::new(name, run)
}

/// A peer that is the script `peers/NAME.py`, which is given its output and then `args`.
fn scripted<'a>(
    package: &'static str,
    folder: &'a Path,
    args: Vec<String>,
    scratch: &'a Scratch,
) -> Peer<'a> {
    let run = Python::with(package).map(|python| {
        move |output: &Path| {
            super::turns::seconds(python.script().current_dir(folder).arg(output).args(&args))
        }
    });
    checked(package.replace("==", " "), scratch, run)
}

pub(super) fn measure(shape: Shape, form: Form, is_durable: bool) -> Result<Measured> {
    let (data, scratch, mut peak) = (form.data(ROWS)?, Scratch::new()?, 0);
    let (folder, sql) = (&*data.folder, shape.duckdb(form, &shapes::files(form), true));
    let duckdb =
        DuckDb::install().map(|duckdb| move |output: &Path| duckdb.run(folder, &sql, output));
    let chdb = scripted("chdb==4.6.0", folder, vec![shape.clickhouse(form)], &scratch);
    // This fills the page cache.
    ours(shape, form, folder, is_durable, &scratch)?;
    let run = || {
        let cost = ours(shape, form, folder, is_durable, &scratch)?;
        peak = peak.max(cost.peaks_mib[0]);
        Ok(cost.time)
    };
    let mut measured = in_turn(run, vec![checked(DuckDb::name(), &scratch, duckdb), chdb])?;
    measured.also.insert("peak_mib".into(), peak.into());
    if is_durable {
        let peak =
            ours(shape, form, &form.data(5 * ROWS)?.folder, true, &Scratch::new()?)?.peaks_mib[0];
        measured.also.insert("peak_mib_at_5_times".into(), peak.into());
    }
    Ok(measured)
}

/// Query A beside the stream processors, once each: they take minutes.
pub(super) fn beside_stream_processors() -> Result<Measured> {
    let (data, scratch) = (Form::Jsonl.data(ROWS)?, Scratch::new()?);
    let run = || Ok(ours(shapes::A, Form::Jsonl, &data.folder, false, &scratch)?.time);
    let peers = ["apache-flink==2.3.0", "bytewax==0.21.1"]
        .map(|it| scripted(it, &data.folder, Vec::new(), &scratch));
    run()?;
    in_turn_for(1, run, peers.into())
}

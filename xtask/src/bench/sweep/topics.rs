//! Rows between processes: each case times a publisher and its reader together.

use std::fs::{self, File};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Case, ROWS, piped};
use crate::bench::catalog::{self, Work};
use crate::bench::forms::Form;
use crate::bench::process::Scratch;
use crate::bench::shapes::{A, PASS};
use crate::cluster::Cluster;
use crate::project;

pub(super) const CASES: [Case; 4] = [
    ("topic-source", ROWS, |rows| {
        chain(rows, &["pub", "t"], &["run", &A.ours("topic('t')")], A.ours(FILES))
    }),
    ("topic-sink", ROWS, |rows| {
        chain(rows, &["run", &PASS.ours(FILES), "--publish", "t"], &["sub", "t"], PASS.ours(FILES))
    }),
    ("pub-sub", ROWS, |rows| chain(rows, &["pub", "t"], &["sub", "t"], PASS.ours(FILES))),
    ("encrypted", 2_000_000, |rows| catalog::encrypted(Work::Rows, rows)),
];

const FILES: &str = "'*.jsonl'";

/// The reader must print what `query` gives on the files.
fn chain(rows: u64, publisher: &[&str], reader: &[&str], query: String) -> Result<Duration> {
    let (data, cluster, scratch) = (Form::Jsonl.data(rows)?, Cluster::start()?, Scratch::new()?);
    let tidemill = |args: &[&str]| {
        let mut command = Command::new(project::binary()?);
        cluster.admit(&mut command).current_dir(&data.folder).args(args);
        anyhow::Ok(command)
    };
    let (first, mut second) = (tidemill(publisher)?, tidemill(reader)?);
    second.stdout(File::create(scratch.path("printed"))?);
    let cost = scratch
        .run([second, if publisher[0] == "pub" { piped(&first, &data.folder) } else { first }])?;
    scratch.run([scratch.query(&data.folder, &query)?])?;
    ensure!(
        fs::read(scratch.path("printed"))? == fs::read(scratch.path("ours.jsonl"))?,
        "the results differ"
    );
    Ok(cost.time)
}

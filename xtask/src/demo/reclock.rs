//! Two processes race to mint one remap, and agree on every record's time.

use std::collections::BTreeMap;
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};

use crate::project;

const RECORDS: usize = 30;

pub(super) fn run() -> Result<()> {
    let (example, folder) =
        (project::example("tidemill-reclock", "partitions")?, tempfile::tempdir()?);
    let start = || project::start(Command::new(&example).arg(folder.path().join("remap.sqlite")));

    println!("Two processes read the same three partitions, and mint into one SQLite file.");
    let (first, second) = (start()?, start()?);
    let (first, second) = (times(first)?, times(second)?);
    println!("A third starts after both have ended.\n");
    let third = times(start()?)?;

    let mut by_time = BTreeMap::<u64, Vec<&str>>::new();
    first.iter().for_each(|(record, time)| by_time.entry(*time).or_default().push(record));
    by_time.iter().for_each(|(time, records)| println!("time {time:>13}: {}", records.join(" ")));
    ensure!(first.len() == RECORDS, "{} of {RECORDS} records got a time", first.len());
    ensure!(first == second && first == third, "they disagree:\n{first:?}\n{second:?}\n{third:?}");
    println!("\nAll three gave each of the {RECORDS} records the same time.");
    Ok(())
}

fn times(process: Child) -> Result<BTreeMap<String, u64>> {
    let pair = |line: &str| {
        let (record, time) = line.split_once(' ').context("a line has no time")?;
        Ok((record.to_owned(), time.parse()?))
    };
    project::printed(process)?.lines().map(pair).collect()
}

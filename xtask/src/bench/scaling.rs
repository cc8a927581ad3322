//! Tidemill beside itself: more workers, more processes, more keys, and next to no input.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::forms::Form;
use super::process::{Cost, Scratch};
use super::queries::ROWS;
use super::turns::{Peer, in_turn};
use super::{Measured, median, shapes};
use crate::cluster::Cluster;
use crate::project::{self, Background};

/// Two of something beside one, which must write the same bytes.
fn two_beside_one(one: &str, run: impl Fn(usize, &Scratch) -> Result<Cost>) -> Result<Measured> {
    let scratches = [Scratch::new()?, Scratch::new()?];
    let time = |count: usize| Ok(run(count, &scratches[count - 1])?.time);
    time(2)?;
    let measured = in_turn(|| time(2), vec![Peer::new(one, Ok(|| time(1)))])?;
    let [one, two] = scratches.each_ref().map(|it| fs::read(it.path("ours.jsonl")));
    ensure!(one? == two?, "the results differ");
    Ok(measured)
}

pub(super) fn workers(form: Form) -> Result<Measured> {
    let (data, sql) = (form.data(ROWS)?, shapes::A.ours(&shapes::files(form)));
    two_beside_one("one worker", |workers, scratch| {
        let mut command = scratch.query(&data.folder, &sql)?;
        command.args(["--workers", &workers.to_string()]);
        scratch.run([command])
    })
}

/// A job of so many one-worker processes.
fn team(
    cluster: &Cluster,
    folder: &Path,
    sql: &str,
    processes: usize,
    scratch: &Scratch,
) -> Result<Vec<Command>> {
    let process = |process: usize| {
        let mut command = scratch.query(folder, sql)?;
        let seat = format!("--job bench --processes {processes} --process {process}");
        cluster
            .admit(&mut command)
            .args(["--workers", "1"])
            .args(seat.split(' ').filter(|_| processes > 1));
        Ok(command)
    };
    (0..processes).map(process).collect()
}

pub(super) fn processes(form: Form) -> Result<Measured> {
    let (data, sql, cluster) =
        (form.data(ROWS)?, shapes::A.ours(&shapes::files(form)), Cluster::start()?);
    two_beside_one("one process", |count, scratch| {
        scratch.run(team(&cluster, &data.folder, &sql, count, scratch)?)
    })
}

/// Ten million keys stay open in a state: what committing them costs, how soon a restart has counted its
/// first row, and how much of them each of several processes holds.
pub(super) fn open_keys() -> Result<Measured> {
    let (data, cluster) = (Form::ManyKeys.data(ROWS)?, Cluster::start()?);
    let (sql, scratch) = (shapes::BY_USER.ours(&shapes::files(Form::ManyKeys)), Scratch::new()?);
    let live = |mut command: Command, mode: &str| {
        command.args([mode, "--state"]).arg(scratch.path("state"));
        command
    };
    let log = scratch.path("log");
    let mut job = live(scratch.query(&data.folder, &sql)?, "--follow");
    let job = Background(job.args(["--http", "0"]).stderr(fs::File::create(&log)?).spawn()?);
    let address = || {
        Some(fs::read_to_string(&log).ok()?.split_once("http://")?.1.split_once('/')?.0.to_owned())
    };
    project::wait_until("the job has a page", || Ok(address().is_some()))?;
    let (address, started) = (address().context("no page")?, Instant::now());
    let (mut last, mut pause_max) = ((0.0, started), Duration::ZERO);
    while last.0 < ROWS as f64 {
        let rows = project::metric(&address, "tidemill_rows_counted_total")?;
        pause_max = pause_max.max(last.1.elapsed());
        last = if rows > last.0 { (rows, Instant::now()) } else { last };
        ensure!(pause_max.as_secs() < 60, "the job has stalled");
        std::thread::sleep(Duration::from_millis(10));
    }
    let filling = started.elapsed();
    drop(job);

    let catch_up = |processes| {
        let team = team(&cluster, &data.folder, &sql, processes, &scratch)?;
        scratch.run(team.into_iter().map(|process| live(process, "--catch-up")))
    };
    catch_up(1)?;
    let [one, two, three] = [catch_up(1)?, catch_up(2)?, catch_up(3)?];
    let also = json!({
        "fill_millis": filling.as_millis() as u64,
        "longest_pause_millis": pause_max.as_millis() as u64,
        "state_mib": fs::metadata(scratch.path("state/journal.sqlite"))?.len() >> 20,
        "peak_mib_of_each_process": [one.peaks_mib, two.peaks_mib, three.peaks_mib],
    });
    Ok(Measured::against(Duration::from_secs(10), one.time, also))
}

pub(super) fn ten_rows() -> Result<Measured> {
    let (data, scratch) = (Form::OneFile.data(10)?, Scratch::new()?);
    let sql = shapes::A.ours(&shapes::files(Form::OneFile));
    let run = |_| Ok(scratch.run([scratch.query(&data.folder, &sql)?])?.time);
    let time = median((0..51).map(run).collect::<Result<_>>()?).context("no runs")?;
    Ok(Measured::against(Duration::from_millis(20), time, json!({})))
}

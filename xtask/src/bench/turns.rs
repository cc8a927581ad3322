//! Runs both sides in turn, and compares ours with the fastest peer.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use super::{Measured, ROUNDS, median, rounded};
use crate::project;

type Run<'a> = Box<dyn FnMut() -> Result<Duration> + 'a>;

pub(super) struct Peer<'a> {
    name: String,
    /// `None` if it could not be installed.
    run: Option<Run<'a>>,
}

impl<'a> Peer<'a> {
    pub(super) fn new(
        name: impl ToString,
        run: Result<impl FnMut() -> Result<Duration> + 'a>,
    ) -> Peer<'a> {
        let name = name.to_string();
        let run = run.inspect_err(|error| eprintln!("{name} is missing: {error:#}"));
        Peer { run: run.ok().map(|run| Box::new(run) as Run), name }
    }

    /// A peer that times itself, and prints the seconds.
    pub(super) fn command(name: impl ToString, command: Result<Command>) -> Peer<'a> {
        Peer::new(name, command.map(|mut command| move || seconds(&mut command)))
    }
}

pub(super) fn seconds(command: &mut Command) -> Result<Duration> {
    Ok(Duration::from_secs_f64(project::output(command)?.trim().parse()?))
}

/// Waits until the file system has done its writing, which would take a core from whatever is timed next.
pub(super) fn settle() -> Result<()> {
    project::output(&mut Command::new("sync")).map(drop)
}

/// The slower peers are listed too, by their ratios.
pub(super) fn in_turn(
    ours: impl FnMut() -> Result<Duration>,
    peers: Vec<Peer>,
) -> Result<Measured> {
    in_turn_for(ROUNDS, ours, peers)
}

pub(super) fn in_turn_for(
    rounds: usize,
    mut ours: impl FnMut() -> Result<Duration>,
    mut peers: Vec<Peer>,
) -> Result<Measured> {
    // A peer may just have been installed.
    settle()?;
    let (mut our_times, mut their_times) = (Vec::new(), vec![Vec::new(); peers.len()]);
    for _ in 0..rounds {
        our_times.push(ours()?);
        for (peer, times) in peers.iter_mut().zip(&mut their_times) {
            times.extend(peer.run.as_mut().map(|run| run()).transpose()?);
        }
    }
    let ours = median(our_times).context("nothing was timed")?;
    let mut theirs =
        Vec::from_iter(peers.into_iter().map(|p| p.name).zip(their_times.into_iter().map(median)));
    theirs.sort_by_key(|(_, time)| time.unwrap_or(Duration::MAX));
    let (peer, fastest) = theirs.remove(0);
    let ratio = |time: Duration| json!(rounded(time.div_duration_f64(ours)));
    let also = theirs.into_iter().map(|(name, time)| (name, time.map_or(json!("missing"), ratio)));
    Ok(Measured { ours, peer, theirs: fastest, also: also.collect() })
}

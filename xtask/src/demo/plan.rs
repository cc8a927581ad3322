//! One graph runs on three processes, and then again from the cache.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::project::{self, Background};

const TEXT: &str = "The tide turns the MILLSTONE twice a day";

pub(super) fn run() -> Result<()> {
    let (example, folder) =
        (project::example("tidemill-transport-tcp", "words")?, tempfile::tempdir()?);
    let words = || {
        let mut command = Command::new(&example);
        command.current_dir(&folder).env("TIDEMILL_KEY", "key");
        command
    };
    let (_north, north) = Background::serving(words().args(["host", "north"]))?;
    let (_south, south) = Background::serving(words().args(["host", "south"]))?;
    let run = || {
        let timeline = project::output(words().args(["run", "cache", &north, &south, TEXT]))?;
        println!("{timeline}");
        anyhow::Ok(timeline)
    };

    println!("lower >> (count | longest) >> report, with the branches on {north} and {south}:\n");
    let first = run()?;
    for fact in [r#"north  Ran { node: "count""#, r#"south  Ran { node: "longest""#] {
        ensure!(first.contains(fact), "the timeline lacks {fact}");
    }
    let result = first.lines().last().unwrap_or_default();
    ensure!(result.contains("units: 8,") && result.contains("millstone"), "the result is wrong");

    println!("The same again, in a new process:\n");
    let second = run()?;
    ensure!(!second.contains("Ran") && !second.contains("Left"), "the second run did some work");
    ensure!(second.lines().last() == Some(result), "the results differ");
    println!("The second run called no node and no host, and has the same result.");
    Ok(())
}

//! Refuses arguments that cannot work together, before anything is opened.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::bail;
use tidemill_pipeline::Query;
use tidemill_pipeline::query::Format;
use tidemill_pipeline::source::{FileSource, Mode};

use crate::args::RunArgs;
use crate::failure::Usage;

pub(super) fn check(
    args: &RunArgs,
    query: &Query,
    format: Format,
    mode: Mode,
    durable: bool,
) -> anyhow::Result<()> {
    let extension = args.output.as_ref().and_then(|path| path.extension()?.to_str());
    let conflict = if (durable || mode == Mode::CatchUp) && FileSource::is_pipe(query.pattern()) {
        "a pipe cannot be read again, so it can have neither --state nor --catch-up"
    } else if !durable && (mode == Mode::CatchUp || args.standby) {
        "--catch-up and --standby need a state: pass --state"
    } else if args
        .processes
        .zip(args.process)
        .is_some_and(|(processes, process)| process >= processes)
    {
        "processes are numbered from 0, so --process must be less than --processes"
    } else if args.standby && args.processes.is_some() {
        "--standby is for a job of one process: with --processes, have each restarted when it ends"
    } else if mode != Mode::ToEnd && query.needs_all() {
        "ORDER BY, LIMIT and groups without windows need input that ends: on live input, use tumble(…) and QUALIFY"
    } else if durable && args.output.is_some() && format == Format::Table {
        "a table cannot be resumed in a file: pass --format jsonl or csv"
    } else if args.format.is_none()
        && matches!(extension, Some("tsv" | "gz" | "zst" | "parquet" | "xlsx"))
    {
        "results are written as plain jsonl or csv: change the extension, or pass --format"
    } else {
        return Ok(());
    };
    Err(Usage(conflict.to_owned()).into())
}

/// Refuses to use one file for two things, however each spells its path.
pub(super) fn check_distinct<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> anyhow::Result<()> {
    let mut seen = HashMap::new();
    for path in paths
        .filter(|path| fs::metadata(path).map_or(*path != Path::new("-"), |found| found.is_file()))
    {
        // As much of the path as exists is resolved.
        let path = std::path::absolute(path)?;
        let real = path
            .ancestors()
            .find_map(|part| Some(part.canonicalize().ok()?.join(path.strip_prefix(part).ok()?)));
        if let Some(other) = seen.insert(real, path.clone()) {
            bail!(Usage(format!("{} and {} are the same file", other.display(), path.display())));
        }
    }
    Ok(())
}

//! Many shapes of input and query, each at two sizes, through the command and through the Rust API.
//!
//! A line's ratio is the command's at the larger size. `growth` is how much longer ten times the rows take.

mod library;
mod topics;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::forms::Form;
use super::process::Scratch;
use super::shapes::{self, A, Shape};
use super::{Benchmark, Measured, median, rounded};
use crate::compare::rows_within;
use crate::duckdb::DuckDb;
use crate::project;

const ROUNDS: usize = 3;
const ROWS: u64 = 400_000;
/// What each shape that DuckDB can run must reach.
const TARGET: f64 = 1.5;

/// A name, the input, its rows at the smaller size, and the query.
const CASES: [(&str, Form, u64, Shape); 27] = [
    ("200-fields", Form::Fields200, ROWS / 10, A),
    ("200-cells", Form::Cells200, ROWS / 5, A),
    ("5kb-rows", Form::Rows5Kb, ROWS / 20, A),
    ("unicode", Form::Unicode, ROWS, A),
    ("quoted-csv", Form::QuotedCsv, ROWS, A),
    ("epoch-times", Form::Epoch, ROWS, A),
    ("zoned-times", Form::Zoned, ROWS, A),
    ("shuffled", Form::Shuffled, ROWS, A),
    ("many-keys", Form::ManyKeys, 1_000_000, shapes::BY_USER),
    ("hot-key", Form::HotKey, ROWS, A),
    ("one-file", Form::OneFile, 1_000_000, A),
    ("tiny-files", Form::TinyFiles, 100_000, A),
    ("gzip", Form::Gzip, ROWS, A),
    ("zstd", Form::Zstd, ROWS, A),
    ("pipe", Form::Jsonl, ROWS, A),
    ("pass-all", Form::Jsonl, ROWS, shapes::PASS),
    ("bad-rows", Form::BadRows, ROWS, A),
    ("hop", Form::Jsonl, ROWS, shapes::HOP),
    ("session", Form::Jsonl, ROWS, shapes::SESSION),
    ("quantile", Form::Jsonl, ROWS, shapes::QUANTILE),
    ("distinct", Form::Jsonl, ROWS, shapes::DISTINCT),
    ("approx-distinct", Form::Jsonl, ROWS, shapes::ROUGH_DISTINCT),
    ("join", Form::Jsonl, ROWS, shapes::JOIN),
    ("top", Form::Jsonl, ROWS, shapes::TOP),
    ("stddev", Form::Jsonl, ROWS, shapes::STDDEV),
    ("arg-max", Form::Jsonl, ROWS, shapes::ARG_MAX),
    ("wide-csv", Form::Csv, ROWS, shapes::B),
];

pub(super) fn benchmarks() -> Vec<Benchmark> {
    let query = |(name, form, rows, shape): (&'static str, _, _, _)| {
        Benchmark::new(name, Some(TARGET), move || measure(form, rows, shape, name == "pipe"))
    };
    let others = topics::CASES.into_iter().chain(library::CASES);
    let others =
        others.map(|(name, rows, run)| Benchmark::new(name, None, move || alone(rows, run)));
    let all = CASES.into_iter().map(query).chain(others);
    all.map(|it| Benchmark { name: format!("sweep-{}", it.name), ..it }).collect()
}

/// A case that DuckDB cannot run: its name, its smaller size, and what times it and checks its result.
type Case = (&'static str, u64, fn(u64) -> Result<Duration>);

fn alone(rows: u64, run: fn(u64) -> Result<Duration>) -> Result<Measured> {
    let time =
        |rows| median((0..ROUNDS).map(|_| run(rows)).collect::<Result<_>>()?).context("no rounds");
    let (small, large) = (time(rows)?, time(10 * rows)?);
    let rate = 10.0 * rows as f64 / large.as_secs_f64() / 1e6;
    let also = json!({ "growth": rounded(large.div_duration_f64(small)), "million_rows_a_second": rounded(rate) });
    Ok(Measured { ours: large, peer: "none".to_owned(), theirs: None, also: super::object(also) })
}

struct Timed {
    command: Duration,
    library: Duration,
    theirs: Duration,
    peak_mib: u64,
}

fn measure(form: Form, rows: u64, shape: Shape, is_piped: bool) -> Result<Measured> {
    let (small, large) =
        (time(form, rows, shape, is_piped)?, time(form, 10 * rows, shape, is_piped)?);
    let also = json!({
        "ratio_small": rounded(small.theirs.div_duration_f64(small.command)),
        "ratio_rust": rounded(large.theirs.div_duration_f64(large.library)),
        "ratio_rust_small": rounded(small.theirs.div_duration_f64(small.library)),
        "growth": rounded(large.command.div_duration_f64(small.command)),
        "peak_mib": [small.peak_mib, large.peak_mib],
    });
    Ok(Measured {
        ours: large.command,
        peer: DuckDb::name(),
        theirs: Some(large.theirs),
        also: super::object(also),
    })
}

fn time(form: Form, rows: u64, shape: Shape, is_piped: bool) -> Result<Timed> {
    let (data, duckdb) = (form.data(rows)?, DuckDb::install()?);
    let example = project::example("tidemill-pipeline", "sql")?;
    let source = if is_piped { "'/dev/stdin'".to_owned() } else { shapes::files(form) };
    let fed = |command: Command| if is_piped { piped(&command, &data.folder) } else { command };
    let (sql, mut times, mut peak_mib) = (shape.ours(&source), <[Vec<_>; 3]>::default(), 0);
    // The first round only fills the page cache, and is the one that is checked.
    for round in 0..=ROUNDS {
        let scratch = Scratch::new()?;
        let command = scratch.run([fed(scratch.query(&data.folder, &sql)?)])?;
        let mut library = Command::new(&example);
        library.current_dir(&data.folder).arg(&sql).arg(scratch.path("library.jsonl"));
        let library = scratch.run([fed(library)])?;
        let (query, output) =
            (shape.duckdb(form, &source, round == 0), scratch.path("theirs.jsonl"));
        let theirs = super::turns::seconds(&mut fed(
            duckdb.command(&data.folder, &[(query, output.clone())])
        ))?;
        if round == 0 {
            for ours in ["ours.jsonl", "library.jsonl"] {
                ensure!(
                    rows_within(shape.error(), &scratch.path(ours), &output)? > 0,
                    "there are no rows"
                );
            }
            continue;
        }
        times
            .iter_mut()
            .zip([command.time, library.time, theirs])
            .for_each(|(all, time)| all.push(time));
        peak_mib = peak_mib.max(command.peaks_mib[0]);
    }
    let [command, library, theirs] = times.map(|all| median(all).unwrap_or_default());
    Ok(Timed { command, library, theirs, peak_mib })
}

/// `command`, with all the JSON Lines in `folder` on its stdin.
fn piped(command: &Command, folder: &Path) -> Command {
    let mut shell = Command::new("sh");
    shell.current_dir(folder).args(["-c", r#"cat ./*.jsonl | "$@""#, "sh"]);
    shell.arg(command.get_program()).args(command.get_args());
    shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell
}

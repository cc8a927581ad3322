//! `tidemill run`: puts a job together from the arguments.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, bail};
use indicatif::{HumanCount, ProgressBar};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tidemill_catalog::Coordinator;
use tidemill_pipeline::commit::{Location, State};
use tidemill_pipeline::format::Chunk;
use tidemill_pipeline::job::{Control, End, Outcome, Tally};
use tidemill_pipeline::query::{Format, Functions, Input};
use tidemill_pipeline::sink::{GrowingFile, Output, ReplacedFile, Sink, Stream};
use tidemill_pipeline::source::{Feed, FileSource, Mode, Source};
use tidemill_pipeline::topic::{TopicSink, TopicSource, placed};
use tidemill_pipeline::{Job, JobError, Query};

use crate::args::{Cluster, RunArgs, is_stream};
use crate::failure::{Exit, Usage, tell};
use crate::{catalog, progress};

pub(crate) fn run(args: &RunArgs, cluster: &Cluster) -> anyhow::Result<Exit> {
    let options = args.query_options(io::stdout().is_terminal());
    let format = options.format;
    let mut query = args.query.compile(options)?;
    let (timing, location) = (args.timing(&query), args.state(&query)?);
    let folder = location.as_ref().and_then(Location::folder).map(Path::to_owned);
    let rejects =
        args.rejects.clone().or(folder.as_ref().map(|folder| folder.join("rejects.jsonl")));
    check(args, &query, format, timing.mode, location.is_some())?;
    let state_files = location.as_ref().map(Location::files).unwrap_or_default();
    let mut written: Vec<PathBuf> = args.output.iter().chain(&rejects).cloned().collect();
    let stdin = (query.pattern() == "-").then(|| PathBuf::from("/dev/stdin"));
    check_distinct(written.iter().chain(&state_files).chain(&stdin).chain(&args.query.file))?;
    written.extend(args.output.is_none().then(|| PathBuf::from("/dev/stdout")));

    let bar = progress::bar();
    let control = stop_on_signals(&bar)?;
    let state = match location.as_ref().map(|at| own(at, args.standby, &control)).transpose()? {
        Some(None) => return Ok(Exit::Done),
        state => state.flatten(),
    };
    let (durable, location) = (state.is_some(), location.as_ref());
    let coordinator = connect(args, cluster, &query, location)?;
    if let Some(coordinator) = &coordinator {
        let places = args.place.iter().map(|(function, host)| (&**function, &**host));
        query =
            query.with_functions(placed(Functions::new(&control), places, coordinator, &control)?);
    }
    let sink = |path: Option<&Path>| sink(path, durable, timing.mode, &bar);
    let results = match coordinator.as_ref().zip(args.publish.as_ref()) {
        Some((coordinator, topic)) => {
            let keeping = (args.readers, args.retain.as_u64());
            Box::new(TopicSink::new(coordinator, topic, &query, location, keeping, &control)?)
        }
        None => sink(args.output.as_deref())?,
    };
    let parts = Parts {
        output: query.output(results),
        rejects: rejects.as_deref().map(|path| sink(Some(path))).transpose()?,
        state,
        control,
    };
    let outcome = match (query.input(), &coordinator) {
        (Input::Topics(names), Some(coordinator)) => {
            let source =
                TopicSource::new(coordinator, names, query.time_column(), location, timing);
            parts.run(source, &query, args, &bar)
        }
        _ => parts.run(
            query.source(timing).excluding(written).ignoring(state_files),
            &query,
            args,
            &bar,
        ),
    };
    bar.finish_and_clear();
    let tally = match outcome {
        Err(JobError::MissingName(name)) => return Err(query.blame(&name).into()),
        Err(error) => return Err(error.into()),
        Ok(Outcome { end: End::Interrupted, .. }) => {
            bail!(
                "stopped before the end of the input{}",
                if durable { "; the same command resumes" } else { "" }
            )
        }
        Ok(Outcome { end: End::AlreadyFinished, .. }) => {
            tell("note: this job had already finished, so nothing was written");
            return Ok(Exit::Done);
        }
        // A run to the end answers for the runs that crashed before it; a live one for itself.
        Ok(outcome) if timing.mode == Mode::ToEnd => outcome.total,
        Ok(outcome) => outcome.this_run,
    };
    summarize(tally, rejects.as_deref());
    Ok(if tally.set_aside > 0 && args.rejects.is_none() { Exit::RowsSetAside } else { Exit::Done })
}

/// All of a job but its source.
struct Parts {
    output: Output,
    rejects: Option<Box<dyn Sink>>,
    state: Option<State>,
    control: Control,
}

impl Parts {
    fn run(
        self,
        source: impl Source<Feed: Feed<Chunk = Chunk>>,
        query: &Query,
        args: &RunArgs,
        bar: &ProgressBar,
    ) -> Result<Outcome, JobError> {
        let mut job = Job::new(source, self.output).control(self.control);
        if let Some(sink) = self.rejects {
            job = job.rejects(Output { sink, header: Vec::new() });
        }
        if let Some(state) = self.state {
            job = job.state(state, query.clone());
        }
        if let Some(workers) = args.workers {
            job = job.workers(workers);
        }
        let logic = query.clone();
        job.observer(progress::observer(bar.clone(), query.clone())).run(move || logic.logic())
    }
}

/// A query that names no topic and no host needs no coordinator, and opens no port.
fn connect(
    args: &RunArgs,
    cluster: &Cluster,
    query: &Query,
    state: Option<&Location>,
) -> anyhow::Result<Option<Coordinator>> {
    if matches!(query.input(), Input::Files(_)) && args.publish.is_none() && args.place.is_empty() {
        return Ok(None);
    }
    let output = args.output.as_ref().map(|path| path.display().to_string());
    let name = format!("run to {}", args.publish.clone().or(output).unwrap_or("stdout".to_owned()));
    Ok(Some(catalog::connect(&name, cluster, &args.reach, state.map(Location::identity))?))
}

fn check(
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
fn check_distinct<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> anyhow::Result<()> {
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

/// Takes the state. `None` if the job was stopped while it stood by.
fn own(location: &Location, standby: bool, control: &Control) -> Result<Option<State>, JobError> {
    match State::open(location) {
        Err(JobError::StateInUse(_)) if standby => {
            tell(&format!("note: {location} is in use; standing by"));
            Ok(State::stand_by(location, control)?.inspect(|_| tell("note: taking over")))
        }
        state => state.map(Some),
    }
}

fn sink(
    path: Option<&Path>,
    durable: bool,
    mode: Mode,
    bar: &ProgressBar,
) -> anyhow::Result<Box<dyn Sink>> {
    Ok(match path.filter(|path| *path != Path::new("-")) {
        None => Box::new(Stream::new("stdout", AboveBar(bar.clone()))),
        Some(path) if is_stream(path) => {
            let name = path.display().to_string();
            Box::new(Stream::new(
                &name,
                File::options().append(true).open(path).context(name.clone())?,
            ))
        }
        Some(path) if durable => Box::new(GrowingFile::new(path)?),
        Some(path) if mode == Mode::Follow => Box::new(ReplacedFile::new(path)?.live()),
        Some(path) => Box::new(ReplacedFile::new(path)?),
    })
}

/// Standard output, kept from being drawn over when it shares a terminal with the bar.
struct AboveBar(ProgressBar);

impl Write for AboveBar {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let write = || io::stdout().write_all(bytes).map(|()| bytes.len());
        if io::stdout().is_terminal() { self.0.suspend(write) } else { write() }
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

/// The first SIGINT or SIGTERM stops the job at a commit. The second ends the process at once.
fn stop_on_signals(bar: &ProgressBar) -> io::Result<Control> {
    let (bar, mut signals) = (bar.clone(), Signals::new([SIGINT, SIGTERM])?);
    let control =
        Control::with_notices(move |notice| bar.suspend(|| tell(&format!("note: {notice}"))));
    let job = control.clone();
    thread::Builder::new().name("tidemill-signals".to_owned()).spawn(move || {
        for signal in signals.forever() {
            if job.is_ending() {
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
            job.stop();
        }
    })?;
    Ok(control)
}

fn summarize(tally: Tally, rejects: Option<&Path>) {
    let Tally { counted, filtered, set_aside } = tally;
    if set_aside > 0 || io::stderr().is_terminal() {
        let [read, counted, filtered, aside] =
            [tally.read(), counted, filtered, set_aside].map(HumanCount);
        let kept = match rejects {
            _ if set_aside == 0 => String::new(),
            Some(path) => format!(" in {}", path.display()),
            None => " (--rejects FILE keeps them)".to_owned(),
        };
        tell(&format!(
            "{read} rows: {counted} counted, {filtered} filtered out, {aside} set aside{kept}"
        ));
    }
}

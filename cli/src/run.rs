//! `tidemill run`: puts a job together from the arguments.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, bail};
use indicatif::{HumanCount, ProgressBar};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tidemill_pipeline::commit::State;
use tidemill_pipeline::job::{Control, End, Outcome, Tally};
use tidemill_pipeline::query::Format;
use tidemill_pipeline::sink::{GrowingFile, ReplacedFile, Sink, Stream};
use tidemill_pipeline::source::{FileSource, Timing};
use tidemill_pipeline::{Job, JobError, Query};

use crate::args::RunArgs;
use crate::failure::{Exit, Usage, tell};
use crate::progress;

pub(crate) fn run(args: &RunArgs) -> anyhow::Result<Exit> {
    let options = args.query_options(io::stdout().is_terminal());
    let format = options.format;
    let query = args.query.compile(options)?;
    let timing = Timing { disorder: args.disorder, ..Timing::default() };
    let state = args.state.clone();
    let rejects =
        args.rejects.clone().or(state.as_ref().map(|folder| folder.join("rejects.jsonl")));
    check(args, &query, format)?;

    let control = stop_on_signals()?;
    let bar = progress::bar();
    let opened = state.as_ref().map(State::open).transpose()?;
    let sink = |path: Option<&Path>| sink(path, opened.is_some(), &bar);
    let stdout = args.output.is_none().then(|| PathBuf::from("/dev/stdout"));
    let own = [&args.output, &rejects, &state, &stdout].into_iter().flatten().cloned();
    let mut job =
        Job::new(query.source(timing).excluding(own), query.output(sink(args.output.as_deref())?));
    if let Some(path) = &rejects {
        job = job.rejects(tidemill_pipeline::sink::Output {
            sink: sink(Some(path))?,
            header: Vec::new(),
        });
    }
    if let Some(state) = opened {
        job = job.state(state, query.clone());
    }
    if let Some(workers) = args.workers {
        job = job.workers(workers);
    }
    let logic = query.clone();
    let outcome = job
        .control(control)
        .observer(progress::observer(bar.clone(), query.clone()))
        .run(move || logic.logic());
    bar.finish_and_clear();
    match outcome {
        Ok(outcome) => summarize(outcome, args, rejects.as_deref()),
        Err(JobError::MissingName(name)) => Err(query.blame(&name).into()),
        Err(error) => Err(error.into()),
    }
}

fn check(args: &RunArgs, query: &Query, format: Format) -> anyhow::Result<()> {
    let absolute =
        |path: &Option<PathBuf>| path.as_ref().and_then(|path| std::path::absolute(path).ok());
    let conflict = if args.state.is_some() && FileSource::is_pipe(query.pattern()) {
        "a pipe cannot be read again, so it cannot have a --state"
    } else if args.state.is_some() && args.output.is_some() && format == Format::Table {
        "a table cannot be resumed in a file: pass --format jsonl or csv"
    } else if args.output.is_some() && absolute(&args.output) == absolute(&args.rejects) {
        "--output and --rejects must be different files"
    } else {
        return Ok(());
    };
    Err(Usage(conflict.to_owned()).into())
}

fn sink(path: Option<&Path>, durable: bool, bar: &ProgressBar) -> anyhow::Result<Box<dyn Sink>> {
    let Some(path) = path.filter(|path| *path != Path::new("-")) else {
        return Ok(Box::new(Stream::new("stdout", AboveBar(bar.clone()))));
    };
    // Devices and pipes cannot be replaced or read back, and `/dev/stdout` may stand for a file.
    let is_stream = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    Ok(if is_stream || fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        let name = path.display().to_string();
        Box::new(Stream::new(&name, File::options().append(true).open(path).context(name.clone())?))
    } else if durable {
        Box::new(GrowingFile::new(path)?)
    } else {
        Box::new(ReplacedFile::new(path)?)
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
fn stop_on_signals() -> io::Result<Control> {
    let (control, mut signals) = (Control::default(), Signals::new([SIGINT, SIGTERM])?);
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

fn summarize(outcome: Outcome, args: &RunArgs, rejects: Option<&Path>) -> anyhow::Result<Exit> {
    let tally = match outcome.end {
        End::AlreadyFinished => {
            tell("note: this job had already finished");
            return Ok(Exit::Done);
        }
        End::Stopped if args.state.is_some() => {
            bail!("stopped before the end of the input; the same command resumes")
        }
        End::Stopped => bail!("stopped before the end of the input"),
        End::Finished | End::CaughtUp => outcome.total,
    };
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
    Ok(if set_aside > 0 && args.rejects.is_none() { Exit::RowsSetAside } else { Exit::Done })
}

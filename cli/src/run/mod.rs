//! `tidemill run`: puts a job together from the arguments.

mod checks;
mod sinks;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use anyhow::bail;
use indicatif::{HumanCount, ProgressBar};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tidemill_catalog::{Coordinator, Member, Seat};
use tidemill_pipeline::commit::{Location, State};
use tidemill_pipeline::format::Chunk;
use tidemill_pipeline::job::{Control, End, Event, Follower, Outcome, Tally};
use tidemill_pipeline::query::{Functions, Input};
use tidemill_pipeline::sink::Output;
use tidemill_pipeline::source::{Feed, Mode, Source, Timing};
use tidemill_pipeline::topic::{TopicSink, TopicSource, placed};
use tidemill_pipeline::{Job, JobError, Query};

use crate::args::{Cluster, RunArgs};
use crate::failure::{Exit, tell};
use crate::http::{self, Monitor};
use crate::{catalog, progress};

/// What stays the same when a job starts again from its last commit.
struct Run<'a> {
    args: &'a RunArgs,
    query: Query,
    timing: Timing,
    location: Option<Location>,
    rejects: Option<PathBuf>,
    bar: ProgressBar,
    control: Control,
    monitor: Option<Arc<Monitor>>,
    coordinator: Option<Coordinator>,
    member: Option<Arc<Member>>,
}

pub(crate) fn run(args: &RunArgs, cluster: &Cluster) -> anyhow::Result<Exit> {
    let mut run = Run::prepare(args)?;
    let mut state = match run.own() {
        Err(JobError::Stopped(_)) => return Ok(Exit::Done),
        state => state?,
    };
    run.connect(cluster)?;
    let outcome = loop {
        match run.attempt(state)? {
            Err(JobError::Disrupted(why)) if run.location.is_some() => {
                tidemill_core::report_int("tidemill_restarts_total").add(1);
                run.control.notify(&format!("{why}; starting again from the last commit"));
                state = run.own()?;
            }
            outcome => break outcome,
        }
    };
    run.bar.finish_and_clear();
    run.conclude(outcome)
}

impl<'a> Run<'a> {
    fn prepare(args: &'a RunArgs) -> anyhow::Result<Run<'a>> {
        let options = args.query_options(io::stdout().is_terminal());
        let format = options.format;
        let query = args.query.compile(options)?;
        let (timing, location) = (args.timing(&query), args.state(&query)?);
        let folder = location.as_ref().and_then(Location::folder);
        let rejects = args.rejects.clone().or(folder.map(|folder| folder.join("rejects.jsonl")));
        checks::check(args, &query, format, timing.mode, location.is_some())?;
        let state_files = location.iter().flat_map(Location::files);
        let stdin = (query.pattern() == "-").then(|| PathBuf::from("/dev/stdin"));
        let others = Vec::from_iter(state_files.chain(stdin).chain(args.query.file.clone()));
        checks::check_distinct(args.output.iter().chain(&rejects).chain(&others))?;

        let monitor =
            args.http.as_ref().map(|_| Arc::new(Monitor::new(&args.name(), &query, &args.place)));
        let bar = progress::bar();
        let control = stop_on_signals(&bar, monitor.clone())?;
        args.http
            .iter()
            .zip(monitor.clone())
            .try_for_each(|(address, it)| http::serve(address, it))?;
        let (coordinator, member) = (None, None);
        Ok(Run {
            args,
            query,
            timing,
            location,
            rejects,
            bar,
            control,
            monitor,
            coordinator,
            member,
        })
    }

    fn is_follower(&self) -> bool {
        self.args.process.is_some_and(|process| process > 0)
    }

    /// Takes the state, if this process is to own one.
    fn own(&self) -> Result<Option<State>, JobError> {
        let Some(location) = self.location.as_ref().filter(|_| !self.is_follower()) else {
            return Ok(None);
        };
        match State::open(location) {
            Err(JobError::StateInUse(_)) if self.args.standby => {
                tell(&format!("note: {location} is in use; standing by"));
                self.monitor.iter().for_each(|monitor| monitor.stands_by(true));
                let state = State::stand_by(location, &self.control)?;
                let state = state.ok_or(JobError::Stopped("standing by".to_owned()))?;
                self.monitor.iter().for_each(|monitor| monitor.stands_by(false));
                tell("note: taking over");
                Ok(Some(state))
            }
            state => state.map(Some),
        }
    }

    /// A query that names no topic, host or job needs no coordinator, and opens no port.
    fn connect(&mut self, cluster: &Cluster) -> anyhow::Result<()> {
        let RunArgs { job, publish, place, reach, processes, process, .. } = self.args;
        let reads_files = matches!(self.query.input(), Input::Files(_));
        if reads_files && job.is_none() && publish.is_none() && place.is_empty() {
            return Ok(());
        }
        let identity = self.location.as_ref().map(Location::identity);
        let coordinator = catalog::connect(&self.args.name(), cluster, reach, identity)?;
        if let Some((processes, process)) = processes.zip(*process) {
            let terms = format!("{} {}", self.query.fingerprint(), self.location.is_some());
            let seat = Seat { job: self.args.name(), processes, process, terms };
            let waiting = || format!("waiting to be listed as process {process}");
            let member = self.control.wait_for(coordinator.enlist_async(seat), waiting)?;
            let member = Arc::new(member.map_err(JobError::from)?);
            self.monitor.iter().for_each(|monitor| monitor.enlisted(&member));
            self.member = Some(member);
        }
        let places = place.iter().map(|(function, host)| (&**function, &**host));
        let functions = placed(Functions::new(&self.control), places, &coordinator, &self.control)?;
        (self.query, self.coordinator) =
            (self.query.clone().with_functions(functions), Some(coordinator));
        Ok(())
    }

    /// Runs from the last commit. The outer error is one of setting up.
    fn attempt(&self, state: Option<State>) -> anyhow::Result<Result<Outcome, JobError>> {
        let Run { args, query, timing, location, .. } = self;
        if let (Input::Topics(names), Some(coordinator)) = (query.input(), &self.coordinator) {
            let source = TopicSource::new(
                coordinator,
                names,
                query.time_column(),
                location.as_ref(),
                *timing,
            );
            return self.attempt_on(source, state);
        }
        let output = args.output.clone().unwrap_or("/dev/stdout".into());
        let source =
            query.source(*timing).excluding([output].into_iter().chain(self.rejects.clone()));
        self.attempt_on(source.ignoring(location.iter().flat_map(Location::files)), state)
    }

    fn attempt_on(
        &self,
        source: impl Source<Feed: Feed<Chunk = Chunk>>,
        state: Option<State>,
    ) -> anyhow::Result<Result<Outcome, JobError>> {
        let (query, control) = (self.query.clone(), self.control.clone());
        let (workers, logic) = (self.args.workers(), move || query.logic());
        if let Some(member) = self.member.clone().filter(|_| self.is_follower()) {
            let mut follower = Follower::new(source, member).workers(workers).control(control);
            if let Some(location) = self.location.clone() {
                follower = follower.state(location);
            }
            let (this_run, total) = Default::default();
            return Ok(follower.run(logic).map(|end| Outcome { end, this_run, total }));
        }
        let sink =
            |path: Option<&Path>| sinks::sink(path, state.is_some(), self.timing.mode, &self.bar);
        let mut results = match self.coordinator.as_ref().zip(self.args.publish.as_ref()) {
            Some((coordinator, topic)) => {
                let (location, keeping) =
                    (self.location.as_ref(), (self.args.readers, self.args.retain.as_u64()));
                Box::new(TopicSink::new(
                    coordinator,
                    topic,
                    &self.query,
                    location,
                    keeping,
                    &control,
                )?)
            }
            None => sink(self.args.output.as_deref())?,
        };
        if let Some(monitor) = &self.monitor {
            results = monitor.tap(results);
        }
        let mut job =
            Job::new(source, self.query.output(results)).workers(workers).control(control);
        if let Some(path) = &self.rejects {
            job = job.rejects(Output { sink: sink(Some(path))?, header: Vec::new() });
        }
        if let Some(state) = state {
            job = job.state(state, self.query.clone());
        }
        let (mut show, monitor) =
            (progress::observer(self.bar.clone(), self.query.clone()), self.monitor.clone());
        let job = job.observer(move |event: Event<'_>| {
            monitor.iter().for_each(|monitor| monitor.observe(event));
            show(event);
        });
        Ok(match &self.member {
            Some(member) => job.run_with_followers(member, logic),
            None => job.run(logic),
        })
    }

    fn conclude(&self, outcome: Result<Outcome, JobError>) -> anyhow::Result<Exit> {
        let tally = match outcome {
            Err(JobError::MissingName(name)) => return Err(self.query.blame(&name).into()),
            Err(error) => return Err(error.into()),
            Ok(Outcome { end: End::Interrupted, .. }) => {
                let resumes = self.location.as_ref().map_or("", |_| "; the same command resumes");
                bail!("stopped before the end of the input{resumes}")
            }
            Ok(Outcome { end: End::AlreadyFinished, .. }) => {
                tell("note: this job had already finished, so nothing was written");
                return Ok(Exit::Done);
            }
            Ok(_) if self.is_follower() => return Ok(Exit::Done),
            // A run to the end answers for the runs that crashed before it; a live one for itself.
            Ok(outcome) if self.timing.mode == Mode::ToEnd => outcome.total,
            Ok(outcome) => outcome.this_run,
        };
        summarize(tally, self.rejects.as_deref());
        let is_unkept = tally.set_aside > 0 && self.args.rejects.is_none();
        Ok(if is_unkept { Exit::RowsSetAside } else { Exit::Done })
    }
}

/// The first SIGINT or SIGTERM stops the job at a commit. The second ends the process at once.
fn stop_on_signals(bar: &ProgressBar, monitor: Option<Arc<Monitor>>) -> io::Result<Control> {
    let (bar, mut signals) = (bar.clone(), Signals::new([SIGINT, SIGTERM])?);
    let control = Control::with_notices(move |notice| {
        monitor.iter().for_each(|monitor| monitor.notice(notice.to_owned()));
        bar.suspend(|| tell(&format!("note: {notice}")));
    });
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

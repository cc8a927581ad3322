//! The command line. Its doc comments are the help text.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand, ValueEnum};
use tidemill_catalog::DEFAULT_ADDRESS;
use tidemill_pipeline::Query;
use tidemill_pipeline::commit::Location;
use tidemill_pipeline::format::{InputFormat, ReadOptions};
use tidemill_pipeline::query::{Format, QueryOptions};
use tidemill_pipeline::source::{FileSource, Mode, Timing};

use crate::failure::Usage;

const WORKERS_MAX: usize = 256;

const EXAMPLE: &str = "Example:
  tidemill run \"
    SELECT window_start, host, count(*) AS requests, avg(latency_ms) AS latency
    FROM tumble('logs/*.jsonl', ts, INTERVAL '1 minute')
    WHERE status < 500
    GROUP BY window_start, host\"

Exit status: 0 done; 1 failed; 2 wrong arguments or query; 3 done, but rows were set aside and no
--rejects was given.";

/// Exactly-once windowed queries over event files
#[derive(Parser)]
#[command(name = "tidemill", version, after_help = EXAMPLE)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) cluster: Cluster,
}

#[derive(Args)]
pub(crate) struct Cluster {
    /// Where the coordinator is, for commands that name a topic, a service or a host
    #[arg(long, global = true, value_name = "ADDR", env = "TIDEMILL_COORDINATOR", default_value = DEFAULT_ADDRESS, help_heading = "Between jobs")]
    pub(crate) coordinator: String,
}

#[derive(Args, Default)]
pub(crate) struct Reach {
    /// Where to listen for other jobs [default: a free port, where the coordinator is reached from]
    #[arg(long, value_name = "ADDR", help_heading = "Between jobs")]
    pub(crate) listen: Option<String>,
    /// Where other jobs reach this one, if that is not where it listens
    #[arg(long, value_name = "ADDR", help_heading = "Between jobs")]
    pub(crate) advertise: Option<String>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a query
    #[command(after_help = EXAMPLE)]
    Run(Box<RunArgs>),
    /// Print a query's plan, and where each part runs
    Explain(ExplainArgs),
    /// Show a job's positions, bindings, watermark and open windows
    Inspect(InspectArgs),
    /// Serve the catalog, by which jobs find each other
    Coordinator {
        /// Where to listen
        #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
        listen: String,
        /// Serve a page of jobs and topics, /metrics and /healthz; a port alone is on loopback
        #[arg(long, value_name = "ADDR")]
        http: Option<String>,
    },
    /// Send JSON Lines from stdin to a topic
    Pub {
        /// The topic's name
        topic: String,
        /// Wait for this many subscribers first
        #[arg(long, value_name = "N", default_value_t = 1)]
        readers: usize,
        #[command(flatten)]
        reach: Reach,
    },
    /// Print any topic as JSON Lines, until it ends
    Sub {
        /// The topic's name
        topic: String,
    },
    /// Stop keeping a topic's results for a reader that won't return
    Forget {
        /// The topic's name
        topic: String,
        /// The reader, as `tidemill status` shows it
        reader: String,
    },
    /// Call a service
    Call(CallArgs),
    /// List jobs, topics, services, hosts, subscribers and their lag
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print shell completions
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(crate) struct CallArgs {
    /// The service's name
    pub(crate) service: String,
    /// The method's name
    pub(crate) method: String,
    /// The request
    #[arg(allow_hyphen_values = true)]
    pub(crate) json: String,
    /// How long to wait for the reply
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "30s")]
    pub(crate) timeout: Duration,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct QueryText {
    /// The query
    query: Option<String>,
    /// Read the query from a file
    #[arg(short, long)]
    pub(crate) file: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct ExplainArgs {
    #[command(flatten)]
    pub(crate) query: QueryText,
    /// A function that runs on an announced host; may be repeated
    #[arg(long, value_name = "FUNCTION=HOST", value_parser = place)]
    pub(crate) place: Vec<(String, String)>,
    /// Print Graphviz
    #[arg(long)]
    pub(crate) dot: bool,
}

#[derive(Args)]
pub(crate) struct InspectArgs {
    /// The job's state: a folder or a postgres:// URL
    pub(crate) state: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    pub(crate) query: QueryText,
    /// Keep reading as files grow, rotate and appear
    #[arg(long, conflicts_with = "catch_up")]
    follow: bool,
    /// Read what is there, keep unfinished windows in the state, and exit
    #[arg(long)]
    catch_up: bool,
    /// If the state is in use, wait, and take over when its owner dies
    #[arg(long)]
    pub(crate) standby: bool,
    /// Timely workers [default: all cores]
    #[arg(long, value_name = "N", value_parser = workers)]
    workers: Option<NonZeroUsize>,
    /// Serve a status page, /metrics and /healthz; a port alone is on loopback
    #[arg(long, value_name = "ADDR")]
    pub(crate) http: Option<String>,

    /// Write results here, not to stdout
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    pub(crate) output: Option<PathBuf>,
    /// [default: by extension; else a table on a terminal, and jsonl otherwise]
    #[arg(long, help_heading = "Output")]
    pub(crate) format: Option<OutputFormat>,
    /// Write the rows set aside here, as JSON Lines
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub(crate) rejects: Option<PathBuf>,
    /// Commit here, and resume from here [default with --follow or --catch-up: FILE.state or TOPIC.state]
    #[arg(long, value_name = "DIR or URL", help_heading = "Output")]
    state: Option<PathBuf>,

    /// Each file is in order to within this, so write windows while reading
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = "Time")]
    disorder: Option<Duration>,
    /// How long live windows wait for stragglers [default: 10s; with --catch-up, at least a window]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = "Time")]
    lateness: Option<Duration>,
    /// A file that is unchanged for this long stops holding windows open [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = "Time")]
    idle: Option<Duration>,
    /// After this much silence, event time runs on with the wall clock
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = "Time")]
    flush_after: Option<Duration>,
    /// For times without a zone, window boundaries and output [default: UTC]
    #[arg(long, value_name = "ZONE", help_heading = "Time")]
    timezone: Option<String>,
    /// How times are written, as for strftime
    #[arg(long, value_name = "FORMAT", help_heading = "Time")]
    time_format: Option<String>,

    /// [default: by extension, else by the first character]
    #[arg(long, value_name = "FORMAT", help_heading = "Input")]
    input_format: Option<SourceFormat>,
    /// The character between cells [default: the one that the header has]
    #[arg(long, value_name = "CHAR", value_parser = delimiter, help_heading = "Input")]
    delimiter: Option<u8>,
    /// Such as windows-1252 [default: UTF-8, or as a byte-order mark says]
    #[arg(long, value_name = "NAME", help_heading = "Input")]
    encoding: Option<String>,
    /// Text that means null; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Input")]
    null: Vec<String>,

    /// Send the results to a topic
    #[arg(long, value_name = "TOPIC", conflicts_with_all = ["output", "format"], help_heading = "Between jobs")]
    pub(crate) publish: Option<String>,
    /// Keep each result for this many readers with a state; without a state, wait for them first
    #[arg(
        long,
        value_name = "N",
        default_value_t = 1,
        requires = "publish",
        help_heading = "Between jobs"
    )]
    pub(crate) readers: usize,
    /// Pause when this much is kept for readers
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "10GiB",
        requires = "publish",
        help_heading = "Between jobs"
    )]
    pub(crate) retain: ByteSize,
    /// Run a function on an announced host; may be repeated
    #[arg(long, value_name = "FUNCTION=HOST", value_parser = place, help_heading = "Between jobs")]
    pub(crate) place: Vec<(String, String)>,
    #[command(flatten)]
    pub(crate) reach: Reach,

    /// The name by which the coordinator lists the job, and its processes find each other
    #[arg(long, value_name = "NAME", help_heading = "Several machines")]
    pub(crate) job: Option<String>,
    /// How many processes share the job; they must see the same files and state
    #[arg(long, value_name = "N", requires_all = ["job", "process"], help_heading = "Several machines")]
    pub(crate) processes: Option<usize>,
    /// Which of them this is, from 0; process 0 writes the output
    #[arg(long, value_name = "I", requires = "processes", help_heading = "Several machines")]
    pub(crate) process: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum OutputFormat {
    Jsonl,
    Csv,
    RawCsv,
    Table,
}

#[derive(Clone, Copy, ValueEnum)]
enum SourceFormat {
    Jsonl,
    Csv,
    Tsv,
}

impl QueryText {
    pub(crate) fn compile(&self, options: QueryOptions) -> anyhow::Result<Query> {
        let sql = match &self.file {
            Some(path) => {
                std::fs::read_to_string(path).with_context(|| Usage(path.display().to_string()))?
            }
            None => self.query.clone().unwrap_or_default(),
        };
        if sql.ends_with(".sql") && !sql.contains(' ') {
            return Err(Usage(format!("to read the query from a file, pass -f {sql}")).into());
        }
        Ok(Query::compile(sql.trim_start_matches('\u{feff}'), options)?)
    }
}

impl RunArgs {
    pub(crate) fn name(&self) -> String {
        let output = self.output.as_ref().map(|path| path.display().to_string());
        let output = self.publish.clone().or(output).unwrap_or("stdout".to_owned());
        self.job.clone().unwrap_or(format!("run to {output}"))
    }

    pub(crate) fn workers(&self) -> NonZeroUsize {
        self.workers.or(std::thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN)
    }

    pub(crate) fn timing(&self, query: &Query) -> Timing {
        let usual = Timing::default();
        let (mode, lateness) = match (self.follow, self.catch_up) {
            (true, _) => (Mode::Follow, usual.lateness),
            (_, true) => (Mode::CatchUp, usual.lateness.max(query.window().unwrap_or_default())),
            _ => (Mode::ToEnd, Duration::ZERO),
        };
        let (lateness, idle) = (self.lateness.unwrap_or(lateness), self.idle.unwrap_or(usual.idle));
        Timing { mode, lateness, disorder: self.disorder, idle, flush_after: self.flush_after }
    }

    /// Where the job commits, if anywhere.
    pub(crate) fn state(&self, query: &Query) -> anyhow::Result<Option<Location>> {
        let resumable = (self.follow || self.catch_up) && !FileSource::is_pipe(query.pattern());
        let beside = self.output.as_ref().filter(|output| resumable && !is_stream(output));
        let topic = self
            .publish
            .iter()
            .filter(|_| resumable)
            .map(|topic| format!("{}.state", topic.replace('/', "%2F")).into());
        let default = beside
            .map(|output| output.with_added_extension("state"))
            .into_iter()
            .chain(topic)
            .next()
            .map(Location::Folder);
        let given = self.state.as_ref().map(Location::parse).transpose();
        Ok(given.map_err(|error| Usage(error.to_string()))?.or(default))
    }

    pub(crate) fn query_options(&self, to_terminal: bool) -> QueryOptions {
        let extension = self.output.as_ref().map(|path| path.extension().unwrap_or_default());
        let format = match (self.format, extension) {
            (Some(OutputFormat::Jsonl), _) => Format::Jsonl,
            (Some(OutputFormat::Csv), _) => Format::Csv,
            (Some(OutputFormat::RawCsv), _) => Format::RawCsv,
            (Some(OutputFormat::Table), _) => Format::Table,
            (None, Some(extension)) if extension.eq_ignore_ascii_case("csv") => Format::Csv,
            (None, None) if to_terminal && self.publish.is_none() && self.processes.is_none() => {
                Format::Table
            }
            (None, _) => Format::Jsonl,
        };
        let read = ReadOptions {
            format: self.input_format.map(|format| match format {
                SourceFormat::Jsonl => InputFormat::Jsonl,
                SourceFormat::Csv => InputFormat::Csv,
                SourceFormat::Tsv => InputFormat::Tsv,
            }),
            delimiter: self.delimiter,
            encoding: self.encoding.clone(),
            nulls: self.null.clone(),
        };
        QueryOptions {
            read,
            time_format: self.time_format.clone(),
            timezone: self.timezone.clone(),
            format,
            functions: self.place.iter().map(|(function, _)| function.clone()).collect(),
        }
    }
}

/// Whether `path` is something that cannot be replaced or read back.
pub(crate) fn is_stream(path: &Path) -> bool {
    // `/dev/stdout` may stand for a file.
    let device = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    device || path == Path::new("-") || std::fs::metadata(path).is_ok_and(|found| !found.is_file())
}

fn duration(text: &str) -> Result<Duration, String> {
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    let span = if text == "0" { Ok(jiff::Span::new()) } else { text.parse::<jiff::Span>() };
    let duration = span.and_then(|span| span.to_duration(days)).and_then(Duration::try_from);
    duration.map_err(|_| "write it as 500ms, 10s, 2h or 1d".to_owned())
}

fn place(text: &str) -> Result<(String, String), &'static str> {
    let parts =
        text.split_once('=').filter(|(function, host)| !function.is_empty() && !host.is_empty());
    parts
        .map(|(function, host)| (function.to_owned(), host.to_owned()))
        .ok_or("write it as FUNCTION=HOST")
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        br"\t" | b"tab" => Ok(b'\t'),
        &[byte] if !b"\"\r\n\0".contains(&byte) => Ok(byte),
        _ => Err("it must be one ASCII character, and not a quote or a line break"),
    }
}

fn workers(text: &str) -> Result<NonZeroUsize, String> {
    let count = text.parse::<NonZeroUsize>().ok().filter(|count| count.get() <= WORKERS_MAX);
    count.ok_or(format!("it must be from 1 to {WORKERS_MAX}"))
}

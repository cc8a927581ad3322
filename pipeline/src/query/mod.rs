//! A small SQL, compiled to a core [`Plan`] and to the parts of a [`Job`](crate::Job).
//!
//! Where DuckDB has the same feature, it has DuckDB's meaning. Anything else is refused.

mod aggregates;
mod best;
mod bind;
mod builtins;
mod calls;
mod error;
mod eval;
mod exports;
mod expr;
mod functions;
mod grouping;
mod interval;
mod kernels;
mod key;
mod logic;
mod lookup;
mod ranking;
mod readings;
mod render;
mod saws;
mod scalar;
mod select;
mod source;
mod steps;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

pub use error::QueryError;
pub use functions::Functions;
pub use logic::QueryLogic;
pub use render::{Format, printable};
pub use saws::Saws;
use serde::{Deserialize, Serialize};
pub use source::Input;
use sqlparser::dialect::DuckDbDialect;
use sqlparser::tokenizer::{Span, Token, Tokenizer};
use tidemill_core::value::{Column, Scalar};
use tidemill_core::{Graph, Plan};

use self::expr::{Expr, Label, Program};
use self::lookup::Lookup;
use self::render::Renderer;
use crate::format::{Field, ReadOptions};
use crate::job::{Meaning, MissingName};
use crate::sink::{Output, Sink, TableSink};
use crate::source::{FileSource, Timing};
use crate::time::{TimeReader, TimeZone};

/// The parser's trees are walked recursively, so the deepest query allowed must not depend on how
/// much stack the caller has.
const COMPILER_STACK_BYTES: usize = 64 << 20;

/// What decides a query's results besides its text. A state records these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueryOptions {
    /// How the input is written.
    pub read: ReadOptions,
    /// How its times are written, as for strftime.
    pub time_format: Option<String>,
    /// The IANA zone of times that name none, of window boundaries and of output. UTC if `None`.
    pub timezone: Option<String>,
    /// How results are written.
    pub format: Format,
    /// The names of the caller's own functions, which [`Query::with_functions`] defines.
    pub functions: Vec<String>,
}

/// A compiled query.
#[derive(Clone)]
pub struct Query {
    functions: Functions,
    headers: Headers,
    lookups: Arc<[Lookup]>,
    sql: String,
    options: QueryOptions,
    zone: TimeZone,
    program: Arc<Program>,
    /// Where each field is first named.
    spans: Vec<Span>,
}

/// What a state records of its query. It is compiled again to be compared, so a change of layout,
/// or of the compiler, does not make it another query.
#[derive(Serialize, Deserialize)]
struct Recorded {
    sql: String,
    options: QueryOptions,
    headers: Headers,
}

/// The names in each table that is joined.
type Headers = BTreeMap<String, Vec<String>>;

fn is_filename(field: &Field) -> bool {
    matches!(&field.0[..], [name] if name.eq_ignore_ascii_case("filename"))
}

impl Query {
    /// Compiles `sql`. It opens no file but the tables that it joins, which it reads whole.
    pub fn compile(sql: &str, options: QueryOptions) -> Result<Query, QueryError> {
        let query = Query::bind(sql, options, Headers::new())?;
        let lookups = query.program.joins.iter().map(|join| {
            Lookup::load(join, &query.program.are_numbers, &query.options.read, &query.zone)
        });
        let lookups = lookups
            .collect::<Result<_, _>>()
            .map_err(|why| QueryError::new(Span::empty(), why.to_string()))?;
        Ok(Query { lookups, ..query })
    }

    fn bind(sql: &str, options: QueryOptions, mut headers: Headers) -> Result<Query, QueryError> {
        let wrong = |message: String| QueryError::new(Span::empty(), message);
        let zone = match options.timezone.as_deref() {
            Some(name) => TimeZone::get(name)
                .map_err(|_| wrong(format!("there is no time zone called {name:?}")))?,
            None => TimeZone::UTC,
        };
        options.read.encoding().map_err(wrong)?;
        let times = TimeReader::new(zone.clone(), options.time_format.clone());
        let mut header = |path: &str| {
            let names =
                headers.get(path).cloned().map_or_else(|| lookup::header(path, &options.read), Ok);
            names
                .inspect(|names| _ = headers.insert(path.to_owned(), names.clone()))
                .map_err(|why| why.to_string())
        };
        let compiled = thread::scope(|scope| {
            let compiler =
                thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn_scoped(scope, || {
                    select::compile(sql, times, &options.functions, &mut header)
                });
            compiler
                .map_err(|error| wrong(error.to_string()))?
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        let (program, spans) = compiled.map_err(|error| error.within(sql))?;

        Ok(Query {
            functions: Functions::default(),
            headers,
            lookups: Arc::default(),
            sql: sql.to_owned(),
            options,
            zone,
            program: Arc::new(program),
            spans,
        })
    }

    /// The query that a state's [`meaning`](crate::commit::Recovered::meaning) records, if any. It
    /// is for looking at: the tables that it joins are not read.
    pub fn recorded(meaning: &str) -> Option<Query> {
        let Recorded { sql, options, headers } = serde_json::from_str(meaning).ok()?;
        Query::bind(&sql, options, headers).ok()
    }

    /// Its text.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// A digest of its text, its options and the tables that it joins, which the processes of one job
    /// must agree on. White space counts only where it separates.
    pub fn fingerprint(&self) -> String {
        let tokens = Tokenizer::new(&DuckDbDialect, &self.sql).tokenize().unwrap_or_default();
        let words = Vec::from_iter(tokens.iter().filter(|it| !matches!(it, Token::Whitespace(_))));
        let tables = Vec::from_iter(self.lookups.iter().map(|lookup| lookup.digest));
        let all = format!("{words:?} {:?} {:?} {tables:?}", self.options, self.headers);
        blake3::hash(all.as_bytes()).to_string()
    }

    /// Defines the functions that its options have named.
    pub fn with_functions(self, functions: Functions) -> Query {
        Query { functions, ..self }
    }

    /// What it reads.
    pub fn input(&self) -> &Input {
        &self.program.source
    }

    /// The path or glob that it reads. It is empty if it reads topics.
    pub fn pattern(&self) -> &str {
        if let Input::Files(pattern) = self.input() { pattern } else { "" }
    }

    /// The column that is its time, if that is a plain column.
    pub fn time_column(&self) -> Option<&str> {
        match self.program.window.as_ref()?.0.subject() {
            Expr::Input(_, Label(name)) => Some(name),
            _ => None,
        }
    }

    #[cfg(feature = "catalog")]
    pub(crate) fn published_windows(&self) -> Option<crate::topic::Windows> {
        let (_, windowing) =
            self.program.window.as_ref().filter(|_| self.program.grouping.is_some())?;
        let columns = |bound: usize| {
            let outputs = self
                .program
                .outputs
                .iter()
                .filter(|(_, it)| matches!(it, Expr::Input(at, _) if *at == bound));
            outputs.map(|(name, _)| name.clone()).collect()
        };
        let (starts, ends) = (columns(0), columns(1));
        let timezone = self.options.timezone.clone().unwrap_or("UTC".to_owned());
        Some(crate::topic::Windows { starts, ends, windowing: *windowing, timezone })
    }

    /// The zone in which it shows times.
    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    /// The names of its result's columns.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.program.outputs.iter().map(|(name, _)| name.as_str())
    }

    /// Whether it gathers rows into groups, and does not pass them on one by one.
    pub fn is_grouped(&self) -> bool {
        self.program.gathers()
    }

    /// Whether it can write nothing before its input has ended.
    pub fn needs_all(&self) -> bool {
        self.program.ranking.selection.needs_all() || (self.is_grouped() && self.window().is_none())
    }

    /// How long its windows are at most, if it has any.
    pub fn window(&self) -> Option<Duration> {
        self.program.window.as_ref().map(|(_, windowing)| windowing.reach())
    }

    /// The plan that workers run on each chunk. Its nodes are named by what they do.
    pub fn plan(&self) -> Plan {
        let mut graph = Graph::new();
        graph.chain(steps::of(&self.program).into_iter().map(|(id, _)| id));
        Plan::new(&graph).expect("a chain of distinct nodes has a plan")
    }

    /// Its source, if it reads files.
    pub fn source(&self, timing: Timing) -> FileSource {
        let own = self
            .program
            .fields
            .iter()
            .enumerate()
            .filter(|(at, it)| !is_filename(it) && !self.program.is_joined(*at));
        let fields = own.map(|(_, field)| field.clone()).collect();
        let source = FileSource::new(self.pattern(), fields, self.options.read.clone(), timing);
        if self.is_grouped() { source } else { source.one_at_a_time() }
    }

    /// One worker's logic.
    pub fn logic(&self) -> QueryLogic {
        QueryLogic::new(self)
    }

    /// Its results in their format, written to `sink`.
    pub fn output(&self, sink: Box<dyn Sink>) -> Output {
        let mut header = Vec::new();
        match self.options.format {
            Format::Jsonl => {}
            Format::Table => {
                return TableSink::new(
                    self.columns().map(|name| printable(name).into()).collect(),
                    sink,
                )
                .into();
            }
            Format::Csv | Format::RawCsv => {
                let names = self
                    .columns()
                    .map(|name| Arc::new(Column::repeat(Scalar::Text(name.as_bytes()), 1)));
                self.renderer().line(&names.collect::<Vec<_>>(), 0, &mut header);
            }
        }
        Output { sink, header }
    }

    /// Points at the place where the query asks for a name that no row has.
    pub fn blame(&self, missing: &MissingName) -> QueryError {
        let place = self.program.fields.iter().position(|field| field.to_string() == missing.name);
        let error = QueryError::new(
            place.map_or(Span::empty(), |index| self.spans[index]),
            format!("no row has {:?}", missing.name),
        );
        let is_quoted = self.sql.contains(&format!("\"{}\"", missing.name));
        missing.nearest.iter().fold(error.within(&self.sql), |error, nearest| {
            error.help(match *nearest == missing.name {
                true => "only malformed rows have it".to_owned(),
                false if is_quoted => {
                    format!("the nearest name is {nearest:?}; text goes in single quotes")
                }
                false => format!("the nearest name is {nearest:?}"),
            })
        })
    }

    fn renderer(&self) -> Renderer {
        Renderer::new(self.options.format, self.columns(), &self.zone)
    }
}

impl Meaning for Query {
    fn describe(&self) -> String {
        let recorded = Recorded {
            sql: self.sql.clone(),
            options: self.options.clone(),
            headers: self.headers.clone(),
        };
        serde_json::to_string(&recorded).expect("text always serializes")
    }

    fn matches(&self, recorded: &str) -> bool {
        Query::recorded(recorded).is_some_and(|Query { program, options, .. }| {
            program == self.program
                && QueryOptions { functions: self.options.functions.clone(), ..options }
                    == self.options
        })
    }
}

//! The queries that are timed, in Tidemill's SQL and in each peer's.

use super::forms::Form;
use crate::compare::NINE_DIGITS;
use crate::traffic::Spelling;
use crate::windows::{Window, numbered_sessions};

/// A query, in the parts that all sides share.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// Without one, every row is passed on.
    window: Option<Window>,
    key: &'static str,
    aggregates: &'static str,
    /// What follows the source, up to `GROUP BY`, and what follows that.
    clauses: (&'static str, &'static str),
    /// For a sketch: DuckDB's own, the exact answer, and the error allowed in any one group.
    sketch: Option<(&'static str, &'static str, f64)>,
}

const fn by_host(aggregates: &'static str) -> Shape {
    Shape {
        window: Some(Window::Calendar("minute")),
        key: "host",
        aggregates,
        clauses: ("", ""),
        sketch: None,
    }
}

const TOTALS: Shape = by_host("count(*) AS requests, sum(bytes) AS bytes");
pub(super) const A: Shape = Shape {
    clauses: ("WHERE status < 500", ""),
    ..by_host(
        "count(*) AS requests, sum(bytes) AS bytes, avg(latency_ms) AS mean, max(latency_ms) AS worst",
    )
};
pub(super) const B: Shape = Shape { key: "path", ..TOTALS };
pub(super) const BY_USER: Shape =
    Shape { window: Some(Window::Calendar("day")), key: "user", ..TOTALS };
pub(super) const PASS: Shape = Shape {
    window: None,
    clauses: ("WHERE status > 0", ""),
    ..by_host("ts, host, path, status, bytes, latency_ms, user, agent")
};
pub(super) const HOP: Shape =
    Shape { window: Some(Window::Hop { slide: 60, size: 300 }), ..TOTALS };
pub(super) const SESSION: Shape = Shape { window: Some(Window::Session(60)), ..B };
pub(super) const JOIN: Shape =
    Shape { key: "zone", clauses: ("JOIN 'zones.txt' USING (host)", ""), ..TOTALS };
pub(super) const TOP: Shape = Shape {
    clauses: (
        "",
        "QUALIFY row_number() OVER (PARTITION BY window_start ORDER BY requests DESC, path) <= 10",
    ),
    ..B
};
pub(super) const STDDEV: Shape = by_host("stddev(latency_ms) AS x");
pub(super) const ARG_MAX: Shape = by_host("arg_max(status, latency_ms * 1000000 + status) AS x");
pub(super) const QUANTILE: Shape = Shape {
    sketch: Some((
        "approx_quantile(latency_ms, 0.99) AS x",
        "quantile_disc(latency_ms, 0.99) AS x",
        0.01,
    )),
    ..by_host("quantile(latency_ms, 0.99) AS x")
};
pub(super) const DISTINCT: Shape = by_host("count(DISTINCT user) AS x");
const ROUGHLY: &str = "approx_count_distinct(user) AS x";
pub(super) const ROUGH_DISTINCT: Shape =
    Shape { sketch: Some((ROUGHLY, DISTINCT.aggregates, 0.05)), ..by_host(ROUGHLY) };

const NAMES: [&str; 8] = ["ts", "host", "path", "status", "bytes", "latency_ms", "user", "agent"];

pub(super) fn files(form: Form) -> String {
    format!("'*.{}'", form.extension())
}

impl Shape {
    pub(super) fn error(self) -> f64 {
        self.sketch.map_or(NINE_DIGITS, |(.., error)| error)
    }

    pub(super) fn ours(self, source: &str) -> String {
        let Shape { window, key, aggregates, clauses: (before, after), .. } = self;
        let Some(source) = window.map(|window| window.ours(source)) else {
            return format!("SELECT {aggregates} FROM {source} {before}");
        };
        format!(
            "SELECT window_start, {key}, {aggregates} FROM {source} {before} GROUP BY ALL {after}"
        )
    }

    /// Told the types, DuckDB need not sample the files. A sketch is its own unless the answer `is_exact`.
    pub(super) fn duckdb(self, form: Form, source: &str, is_exact: bool) -> String {
        let Shape { window, key, clauses: (before, after), sketch, .. } = self;
        let aggregates = sketch.map_or(self.aggregates, |it| if is_exact { it.1 } else { it.0 });
        let time = match form {
            _ if window.is_none() => "VARCHAR",
            Form::Epoch => "BIGINT",
            Form::Zoned => "TIMESTAMPTZ",
            _ => "TIMESTAMP",
        };
        let types =
            [time, "VARCHAR", "VARCHAR", "INTEGER", "BIGINT", "DOUBLE", "VARCHAR", "VARCHAR"];
        let mut columns =
            Vec::from_iter(NAMES.iter().zip(types).map(|(name, it)| format!("{name}: '{it}'")));
        if form == Form::Cells200 {
            columns.extend((0..192).map(|extra| format!("f{extra}: 'VARCHAR'")));
            columns.rotate_right(96);
        }
        let options = format!(
            "columns = {{{}}}, ignore_errors = {}",
            columns.join(", "),
            form == Form::BadRows
        );
        let source = match form.spelling() {
            Spelling::Jsonl => {
                format!("read_json({source}, format = 'newline_delimited', {options})")
            }
            Spelling::Csv => {
                format!("read_csv({source}, header = true, auto_detect = false, {options})")
            }
        };
        let source = match form {
            Form::Epoch => format!("(SELECT * REPLACE (epoch_ms(ts) AS ts) FROM {source})"),
            Form::Zoned => {
                format!("(SELECT * REPLACE (make_timestamp(epoch_us(ts)) AS ts) FROM {source})")
            }
            _ => source,
        };
        let rows =
            format!("(FROM {source} {before})").replace("'zones.txt'", "read_csv('zones.txt')");
        match window {
            None => format!("SELECT {aggregates} FROM {rows}"),
            // Grouping by the session's number saves it a pass.
            Some(Window::Session(gap)) => format!(
                "SELECT min(ts) AS window_start, {key}, {aggregates} FROM {} GROUP BY nth, 2 ORDER BY max(ts), 2",
                numbered_sessions(&rows, key, gap)
            ),
            Some(window) => format!(
                "SELECT window_start, {key}, {aggregates} FROM {} GROUP BY 1, 2 {after} ORDER BY 1, 2",
                window.theirs(&rows, key)
            ),
        }
    }

    /// For queries A and B. ClickHouse reads a time fastest without its zone, which is UTC throughout.
    pub(super) fn clickhouse(self, form: Form) -> String {
        let Shape { key, aggregates, clauses: (before, _), .. } = self;
        let types = ["String", "String", "String", "Int32", "Int64", "Float64", "String", "String"];
        let columns =
            Vec::from_iter(NAMES.iter().zip(types).map(|(name, it)| format!("{name} {it}")))
                .join(", ");
        let format = if form.spelling() == Spelling::Csv { "CSVWithNames" } else { "JSONEachRow" };
        format!(
            "SELECT toStartOfMinute(toDateTime(substring(ts, 1, 19), 'UTC')) AS window_start, {key}, {aggregates} \
             FROM file({}, {format}, '{columns}') {before} GROUP BY 1, 2 ORDER BY 1, 2",
            files(form)
        )
    }
}

//! Why a query is refused, with the place underlined.

use std::fmt;

use sqlparser::tokenizer::{Location, Span};

/// A query that is wrong, or asks for something that is not supported.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueryError {
    /// What is wrong.
    pub message: String,
    /// The way out, if there is a known one.
    pub help: Option<String>,
    span: Span,
    /// The line that the span starts on.
    line: Option<String>,
}

impl QueryError {
    pub(super) fn new(span: Span, message: impl Into<String>) -> QueryError {
        QueryError { message: message.into(), help: None, span, line: None }
    }

    pub(super) fn unsupported(span: Span, what: impl fmt::Display) -> QueryError {
        QueryError::new(span, format!("{what} is not supported"))
    }

    /// The parser gives its place only as the end of its message.
    pub(super) fn syntax(message: &str, sql: &str) -> QueryError {
        let located = message.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
        });
        let lines = sql.trim_end().lines();
        let last_column = lines.clone().last().map_or(0, |line| line.chars().count());
        let end = Location::new(lines.count() as u64, last_column as u64 + 1);
        let (message, start) = located.unwrap_or((message, end));
        let width = message
            .rsplit_once("found: ")
            .filter(|_| located.is_some())
            .map_or(1, |(_, token)| token.chars().count());
        let message = message.replacen("Expected: ", "expected ", 1).replacen(
            "found: EOF",
            "but the query ends",
            1,
        );
        QueryError::new(
            start.span_to(Location::new(start.line, start.column + width as u64)),
            message.replacen("found: ", "found ", 1),
        )
    }

    pub(super) fn help(self, help: impl Into<String>) -> QueryError {
        QueryError { help: Some(help.into()), ..self }
    }

    pub(super) fn within(self, sql: &str) -> QueryError {
        let line =
            (self.span.start.line as usize).checked_sub(1).and_then(|index| sql.lines().nth(index));
        QueryError { line: line.map(Into::into), ..self }
    }
}

impl fmt::Display for QueryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(line) = &self.line {
            let Span { start, end } = self.span;
            let first = (start.column as usize).saturating_sub(1);
            let last =
                if end.line == start.line { end.column as usize } else { line.chars().count() + 1 };
            // A long line is shown from a little before the place.
            let skipped = if first > 100 { first - 40 } else { 0 };
            let plain = |c: char| if c.is_control() { ' ' } else { c };
            let shown: String = line.chars().skip(skipped).take(160).map(plain).collect();
            let carets = "^".repeat(last.saturating_sub(first + 1).clamp(1, 160 + skipped - first));
            let number = start.line.to_string();
            write!(f, "\n  {number} | {shown}\n  {:1$} | ", "", number.len())?;
            write!(f, "{:1$}{carets}", "", first - skipped)?;
        }
        self.help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

impl std::error::Error for QueryError {}

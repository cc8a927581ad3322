//! What a query reads: `'path or glob'`, `topic('a', 'b')` or `topic('edge', 3)`.

use std::fmt;

use sqlparser::ast::{self, Spanned};
use sqlparser::tokenizer::Span;

use super::QueryError;
use super::bind::constant_text;

const MEMBERS_MAX: usize = 4000;

/// What a query reads.
#[derive(Clone, Debug)]
pub enum Input {
    /// A path or a glob, or `-` for standard input.
    Files(String),
    /// One topic, or a group.
    Topics(Vec<String>),
}

/// A group's members may change between the runs of one job.
impl PartialEq for Input {
    fn eq(&self, other: &Input) -> bool {
        match (self, other) {
            (Input::Files(ours), Input::Files(theirs)) => ours == theirs,
            (ours, theirs) => matches!((ours, theirs), (Input::Topics(_), Input::Topics(_))),
        }
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Input::Files(pattern) => write!(f, "'{pattern}'"),
            Input::Topics(names) => write!(f, "topic('{}')", names.join("', '")),
        }
    }
}

/// The first argument of a window.
pub(super) fn within_window(source: &ast::Expr) -> Result<Input, QueryError> {
    match source {
        ast::Expr::Function(call) if call.name.to_string().eq_ignore_ascii_case("topic") => {
            topics(&super::calls::arguments(call)?, call.name.span())
        }
        _ => constant_text(source).map(|path| Input::Files(path.to_owned())).ok_or_else(|| {
            QueryError::new(
                source.span(),
                "the source must be a quoted path or glob, or topic('name')",
            )
        }),
    }
}

pub(super) fn topics(arguments: &[Option<&ast::Expr>], span: Span) -> Result<Input, QueryError> {
    let count = |count: &ast::Expr| {
        count.to_string().parse().ok().filter(|it| (1..=MEMBERS_MAX).contains(it))
    };
    let names: Option<Vec<String>> = match arguments {
        [Some(prefix), Some(members)] if let Some(members) = count(members) => {
            constant_text(prefix)
                .map(|prefix| (0..members).map(|at| format!("{prefix}.{at}")).collect())
        }
        names => names.iter().map(|name| constant_text((*name)?).map(Into::into)).collect(),
    };
    names.filter(|names| !names.is_empty()).map(Input::Topics).ok_or_else(|| {
        let help = format!(
            "write topic('a'), topic('a', 'b'), or topic('edge', 3) for up to {MEMBERS_MAX} members"
        );
        QueryError::new(span, "these are not names of topics").help(help)
    })
}

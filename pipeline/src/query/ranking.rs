//! `ORDER BY`, `LIMIT` and `QUALIFY row_number() OVER (…) <= n`. Workers give each line the bytes
//! that it ranks by, and the committer picks among all of theirs.

use std::sync::Arc;

use sqlparser::ast::{self, BinaryOperator, Spanned};
use sqlparser::tokenizer::Span;
use tidemill_core::Number;
use tidemill_core::value::{Column, Scalar};

use super::bind::Binder;
use super::expr::{Expr, Label, Op};
use super::{QueryError, key};
use crate::window::Selection;

/// Which way one value sorts.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Direction {
    descends: bool,
    nulls_first: bool,
}

impl Direction {
    /// Appends bytes that sort as `value` should, and that no other value's bytes start with.
    #[inline]
    fn put(self, value: Scalar<'_>, out: &mut Vec<u8>) {
        out.push(u8::from(matches!(value, Scalar::Null) != self.nulls_first));
        let start = out.len();
        // Spellings of one number tie, so that the next key decides.
        let number = match value {
            Scalar::Number(number) => Some(number),
            Scalar::Text(text) => Number::parse(text),
            _ => None,
        };
        key::put_sortable(number.map_or(value, |it| Scalar::Number(it.normalized())), false, out);
        if self.descends {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Ranking {
    /// What rows rank by within their window, and then what they are ordered by.
    pub(super) keys: Vec<Expr>,
    directions: Vec<Direction>,
    within_window: usize,
    pub(super) selection: Selection,
}

/// The two ranks of some rows, side by side in one buffer.
#[derive(Default)]
pub(super) struct Ranks(Vec<u8>, Vec<usize>);

impl Ranks {
    pub(super) fn of(&self, row: u32) -> [&[u8]; 2] {
        let ends = &self.1[2 * row as usize..];
        [&self.0[ends[0]..ends[1]], &self.0[ends[1]..ends[2]]]
    }
}

impl Ranking {
    pub(super) fn is_empty(&self) -> bool {
        self.selection == Selection::default()
    }

    /// The two ranks of each of `rows`. `columns` hold the keys' values.
    pub(super) fn ranks(
        &self,
        columns: &[Arc<Column>],
        rows: impl Iterator<Item = usize>,
    ) -> Ranks {
        let Ranks(mut bytes, mut ends) = Ranks(Vec::new(), vec![0]);
        for row in rows {
            for keys in [0..self.within_window, self.within_window..self.keys.len()] {
                keys.for_each(|key| self.directions[key].put(columns[key].get(row), &mut bytes));
                ends.push(bytes.len());
            }
        }
        Ranks(bytes, ends)
    }

    /// Drops the `rows` that come after `bar` by their first key alone, as nearly all do in a long input.
    pub(super) fn drop_after(&self, bar: &[u8], columns: &[Arc<Column>], rows: &mut Vec<u32>) {
        let (Some(direction), mut bytes) = (self.directions.first(), Vec::new()) else { return };
        rows.retain(|&row| {
            bytes.clear();
            direction.put(columns[0].get(row as usize), &mut bytes);
            *bytes <= *bar
        });
    }

    pub(super) fn bind(
        query: &ast::Query,
        select: &ast::Select,
        binder: &mut Binder,
        outputs: &[(String, Expr)],
        limit: Span,
    ) -> Result<Ranking, QueryError> {
        let mut ranking = Ranking::default();
        let is_read = |name: &str| {
            let mut parts = outputs.iter().flat_map(|(_, expr)| expr.parts());
            parts.any(|part| matches!(part, Expr::Input(_, Label(read)) if read.eq_ignore_ascii_case(name)))
        };
        binder.outputs = outputs
            .iter()
            .filter(|(name, it)| it.has_aggregate() || !is_read(name))
            .cloned()
            .collect();
        if let Some(test) = &select.qualify {
            let (count, window) = top(test)?;
            let partition = window
                .partition_by
                .iter()
                .map(|it| binder.bind(it))
                .collect::<Result<Vec<_>, _>>()?;
            let is_window =
                |it: &Expr| matches!(it, Expr::Call(Op::WindowStart | Op::WindowEnd, _));
            if partition.is_empty() == binder.windowed || !partition.iter().all(is_window) {
                return Err(QueryError::unsupported(test.span(), "this partition")
                    .help("write PARTITION BY window_start, or none without windows"));
            }
            window.order_by.iter().try_for_each(|key| {
                ranking.add(binder.bind(&key.expr)?, &key.options, key.span())
            })?;
            (ranking.within_window, ranking.selection.per_window) =
                (ranking.keys.len(), Some(count));
        }
        match &query.order_by {
            None => {}
            Some(ast::OrderBy { kind: ast::OrderByKind::All(options), interpolate: None }) => {
                outputs
                    .iter()
                    .try_for_each(|(_, expr)| ranking.add(expr.clone(), options, limit))?;
            }
            Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(keys), interpolate: None })
                if keys.iter().all(|it| it.with_fill.is_none()) =>
            {
                for key in keys {
                    let named = |name: &ast::Ident| {
                        outputs.iter().find(|(output, _)| output.eq_ignore_ascii_case(&name.value))
                    };
                    let expr = match (&key.expr, count(&key.expr)) {
                        (ast::Expr::Identifier(name), _) if let Some((_, expr)) = named(name) => {
                            expr.clone()
                        }
                        (_, Some(position)) => outputs
                            .get(position.wrapping_sub(1))
                            .map(|(_, it)| it.clone())
                            .ok_or_else(|| {
                                QueryError::new(
                                    key.span(),
                                    format!("there is no column {position} to order by"),
                                )
                            })?,
                        (expr, None) => binder.bind(expr)?,
                    };
                    ranking.add(expr, &key.options, key.span())?;
                }
            }
            Some(other) => return Err(QueryError::unsupported(other.span(), format!("`{other}`"))),
        }
        binder.outputs.clear();
        ranking.selection.is_sorted = query.order_by.is_some();
        let whole = |expr: &ast::Expr| {
            count(expr).ok_or_else(|| QueryError::new(expr.span(), "this must be a whole number"))
        };
        match &query.limit_clause {
            None => {}
            Some(ast::LimitClause::LimitOffset { limit, offset, limit_by })
                if limit_by.is_empty() =>
            {
                ranking.selection.limit = limit.as_ref().map(whole).transpose()?;
                ranking.selection.offset =
                    offset.as_ref().map_or(Ok(0), |offset| whole(&offset.value))?;
            }
            Some(_) => return Err(QueryError::unsupported(limit, "this form of LIMIT")),
        }
        Ok(ranking)
    }

    fn add(
        &mut self,
        key: Expr,
        options: &ast::OrderByOptions,
        span: Span,
    ) -> Result<(), QueryError> {
        let written = options.to_string();
        if written.contains("USING") {
            return Err(QueryError::unsupported(span, "ORDER BY … USING"));
        }
        self.keys.push(key);
        self.directions.push(Direction {
            descends: written.contains("DESC"),
            nulls_first: options.nulls_first == Some(true),
        });
        Ok(())
    }
}

fn count(expr: &ast::Expr) -> Option<usize> {
    matches!(expr, ast::Expr::Value(_)).then(|| expr.to_string().parse().ok()).flatten()
}

/// How many rows of each window `test` keeps, and how it ranks them.
fn top(test: &ast::Expr) -> Result<(usize, &ast::WindowSpec), QueryError> {
    if let ast::Expr::BinaryOp { left, op, right } = test
        && let (ast::Expr::Function(call), Some(bound)) = (&**left, count(right))
        && let Some(ast::WindowType::WindowSpec(
            window @ ast::WindowSpec { window_name: None, window_frame: None, .. },
        )) = &call.over
        && call.to_string().to_lowercase().starts_with("row_number() over")
    {
        match (op, bound) {
            (BinaryOperator::LtEq, _) | (BinaryOperator::Eq, 1) => return Ok((bound, window)),
            (BinaryOperator::Lt, _) => return Ok((bound.saturating_sub(1), window)),
            _ => {}
        }
    }
    let help = "write QUALIFY row_number() OVER (PARTITION BY window_start ORDER BY …) <= 3";
    Err(QueryError::unsupported(test.span(), "this form of QUALIFY").help(help))
}

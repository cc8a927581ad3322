//! Splits a query's outputs into what is computed for each row and what for each group.

use sqlparser::ast::{self, Spanned};
use sqlparser::tokenizer::Span;
use tidemill_core::{Number, Value};

use super::QueryError;
use super::bind::Binder;
use super::expr::{Aggregate, Expr, Folded, Grouping, Kind, Label, Op};
use super::select::row_level;
use crate::time::Windowing;

/// A group's columns begin with its window's start and end.
pub(super) const BOUNDS: usize = 2;

impl Grouping {
    /// The column of the groups that `call` fills, which is added if it is new.
    pub(super) fn column(&mut self, call: Folded) -> usize {
        let known = self.aggregates.iter().position(|known| *known == call);
        let index = known.unwrap_or(self.aggregates.len());
        self.aggregates.extend(known.is_none().then_some(call));
        BOUNDS + self.keys.len() + index
    }
}

pub(super) struct Grouper(Grouping);

impl Grouper {
    /// The query's grouping, if it has one. `outputs` and `ranked_by` then become expressions over its groups.
    pub(super) fn of(
        select: &ast::Select,
        binder: &mut Binder,
        outputs: &mut [(String, Expr)],
        ranked_by: &mut [Expr],
        windowing: Option<Windowing>,
        group_by: Span,
    ) -> Result<Option<Grouping>, QueryError> {
        // A name that the outputs read as a column, or that a table has, stays that column.
        let is_read = |name: &str| {
            outputs.iter().flat_map(|(_, expr)| expr.parts()).any(|part| matches!(part, Expr::Input(_, Label(read)) if read.eq_ignore_ascii_case(name)))
        };
        let is_column =
            |name: &str| is_read(name) || binder.tables.iter().any(|table| table.has(&name.into()));
        binder.outputs = outputs.iter().filter(|(name, _)| !is_column(name)).cloned().collect();
        let mut keys = match &select.group_by {
            ast::GroupByExpr::All(modifiers) if modifiers.is_empty() => outputs
                .iter()
                .map(|(_, expr)| expr)
                .filter(|expr| !expr.has_aggregate())
                .cloned()
                .collect(),
            ast::GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => keys
                .iter()
                .map(|key| Grouper::key(key, binder, outputs))
                .collect::<Result<Vec<_>, _>>()?,
            other => return Err(QueryError::unsupported(group_by, format!("`{other}`"))),
        };
        if keys.is_empty()
            && select.having.is_none()
            && !outputs.iter().map(|(_, expr)| expr).chain(&*ranked_by).any(Expr::has_aggregate)
        {
            return Ok(None);
        }
        let is_window = |key: &Expr| matches!(key, Expr::Call(Op::WindowStart | Op::WindowEnd, _));
        if binder.windowed && !keys.iter().any(is_window) {
            return Err(QueryError::new(group_by, "a query with windows must group by them")
                .help("add window_start to GROUP BY"));
        }
        keys.retain(|key| !is_window(key));
        // What is computed from the window alone is the same in all of its rows.
        keys.retain(|key| {
            !key.has_window() || key.parts().any(|part| matches!(part, Expr::Input(..)))
        });

        let is_key = |name: &str| {
            keys.iter().any(
                |key| matches!(key, Expr::Input(_, Label(key)) if key.eq_ignore_ascii_case(name)),
            )
        };
        binder.outputs = outputs.iter().filter(|(name, _)| !is_key(name)).cloned().collect();
        let mut grouper = Grouper(Grouping { keys, ..Grouping::default() });
        if let Some(Windowing::Session(_)) = windowing {
            grouper.0.aggregates.push(Folded {
                aggregate: Aggregate::Extent,
                args: vec![Expr::Time],
                export: None,
            });
        }
        for expr in ranked_by {
            *expr = grouper.lift(expr, group_by, false)?;
        }
        for ((_, expr), item) in outputs.iter_mut().zip(&select.projection) {
            *expr = grouper.lift(expr, item.span(), false)?;
        }
        if let Some(test) = &select.having {
            grouper.0.having =
                Some(grouper.lift(&binder.bind_as(Kind::Bool, test)?, test.span(), false)?);
        }
        Ok(Some(grouper.0))
    }

    fn key(
        key: &ast::Expr,
        binder: &mut Binder,
        outputs: &[(String, Expr)],
    ) -> Result<Expr, QueryError> {
        let bound = row_level(binder, Kind::Any, key, "GROUP BY")?;
        let (ast::Expr::Value(_), Expr::Literal(Value::Number(Number::Exact { units, scale: 0 }))) =
            (key, &bound)
        else {
            return Ok(bound);
        };
        let output = usize::try_from(units - 1).ok().and_then(|index| outputs.get(index));
        let output = output.map(|(_, expr)| expr.clone()).filter(|expr| !expr.has_aggregate());
        output.ok_or_else(|| {
            QueryError::new(key.span(), format!("there is no column {units} to group by"))
        })
    }

    /// Rewrites an expression over rows as one over groups. `checked` says that an expression
    /// around it is already tried on each row.
    fn lift(&mut self, expr: &Expr, span: Span, checked: bool) -> Result<Expr, QueryError> {
        let Grouping { keys, checks, .. } = &mut self.0;
        let column = |index| Expr::Input(index, Label(expr.to_string()));
        let exact = keys.iter().position(|key| key == expr);
        if let Some(index) =
            exact.or_else(|| keys.iter().position(|key| same_but_for_case(key, expr)))
        {
            return Ok(column(BOUNDS + index));
        }
        match expr {
            Expr::Time | Expr::Literal(_) => Ok(expr.clone()),
            Expr::Call(Op::WindowStart, _) => Ok(column(0)),
            Expr::Call(Op::WindowEnd, _) => Ok(column(1)),
            Expr::Input(..) => {
                let help = "add it to GROUP BY, or put it in an aggregate such as max(…)";
                Err(QueryError::new(span, format!("{expr} is neither grouped nor aggregated"))
                    .help(help))
            }
            Expr::Call(op @ (Op::Aggregate(aggregate) | Op::Export(aggregate, _)), args) => {
                let export =
                    if let Op::Export(_, is_ranked) = op { Some(*is_ranked) } else { None };
                let call = Folded { aggregate: *aggregate, args: args.clone(), export };
                Ok(column(self.0.column(call)))
            }
            Expr::Call(op, args) => {
                let check = !checked && !expr.has_aggregate() && !expr.has_window();
                checks.extend(check.then(|| expr.clone()));
                // The branch of a choice is not wanted for every row, so a fault in it may be none.
                let checked = checked
                    || check
                    || matches!(op, Op::Case | Op::Coalesce | Op::Try | Op::And | Op::Or);
                let args = args.iter().map(|arg| self.lift(arg, span, checked));
                Ok(Expr::Call(op.clone(), args.collect::<Result<_, _>>()?))
            }
        }
    }
}

fn same_but_for_case(a: &Expr, b: &Expr) -> bool {
    match (a, b) {
        (Expr::Input(_, Label(a)), Expr::Input(_, Label(b))) => a.eq_ignore_ascii_case(b),
        (Expr::Call(f, xs), Expr::Call(g, ys)) => {
            f == g
                && xs.len() == ys.len()
                && xs.iter().zip(ys).all(|(x, y)| same_but_for_case(x, y))
        }
        _ => a == b,
    }
}

//! Binds calls of aggregates.

use sqlparser::ast::{self, Spanned};
use tidemill_core::Value;

use super::QueryError;
use super::bind::{Binder, Bound, numerals, unambiguous};
use super::expr::{Aggregate, Expr, Kind, Op};

pub(super) const NAMES: [(&str, Aggregate); 20] = [
    ("approx_count_distinct", Aggregate::ApproxDistinct),
    ("approx_quantile", Aggregate::Quantile(0)),
    ("arg_max", Aggregate::ArgMax),
    ("arg_min", Aggregate::ArgMin),
    ("argmax", Aggregate::ArgMax),
    ("argmin", Aggregate::ArgMin),
    ("avg", Aggregate::Avg),
    ("count", Aggregate::Count),
    ("max", Aggregate::Max),
    ("max_by", Aggregate::ArgMax),
    ("mean", Aggregate::Avg),
    ("merge", Aggregate::Merge),
    ("min", Aggregate::Min),
    ("min_by", Aggregate::ArgMin),
    ("quantile", Aggregate::Quantile(0)),
    ("stddev", Aggregate::Stddev),
    ("stddev_samp", Aggregate::Stddev),
    ("sum", Aggregate::Sum),
    ("var_samp", Aggregate::Variance),
    ("variance", Aggregate::Variance),
];

/// So that times which are written as text compare as times.
fn ranked(value: Expr) -> Expr {
    if value.kind() == Kind::Any { Expr::call(Op::Ranked, [value]) } else { value }
}

impl Binder {
    pub(super) fn aggregate(
        &mut self,
        aggregate: Aggregate,
        args: &[Option<&ast::Expr>],
        is_distinct: bool,
        call: &ast::Function,
    ) -> Bound {
        // Within an aggregate, a name is the row's and never an output's.
        let outputs = std::mem::take(&mut self.outputs);
        let (aggregate, mut values) = match (aggregate, is_distinct, args) {
            (Aggregate::Count, true, [Some(arg)]) => {
                (Aggregate::Distinct, vec![unambiguous(self.bind(arg)?)])
            }
            (_, true, _) => {
                return Err(QueryError::unsupported(
                    call.span(),
                    format!("DISTINCT in this use of {}", call.name),
                ));
            }
            (Aggregate::Count, _, [] | [None]) => (aggregate, vec![Expr::Literal(1.into())]),
            (Aggregate::Count | Aggregate::ApproxDistinct, _, [Some(arg)]) => {
                (aggregate, vec![unambiguous(self.bind(arg)?)])
            }
            (
                Aggregate::Sum | Aggregate::Avg | Aggregate::Stddev | Aggregate::Variance,
                _,
                [Some(arg)],
            ) => (aggregate, vec![self.bind_as(Kind::Number, arg)?]),
            (Aggregate::Min | Aggregate::Max, _, [Some(arg)]) => {
                (aggregate, vec![numerals(self.bind(arg)?)])
            }
            (Aggregate::ArgMin | Aggregate::ArgMax, _, [Some(value), Some(by)]) => {
                (aggregate, vec![self.bind(value)?, ranked(numerals(self.bind(by)?))])
            }
            (Aggregate::Quantile(_), _, [Some(arg), Some(fraction)]) => {
                match self.bind(fraction)? {
                    Expr::Literal(Value::Number(q)) if (0.0..=1.0).contains(&q.to_f64()) => (
                        Aggregate::Quantile(q.to_f64().to_bits()),
                        vec![self.bind_as(Kind::Number, arg)?],
                    ),
                    _ => {
                        return Err(QueryError::new(
                            fraction.span(),
                            "the fraction must be a constant from 0 to 1",
                        ));
                    }
                }
            }
            (Aggregate::Merge, _, [Some(arg)]) => (aggregate, vec![self.bind_as(Kind::Text, arg)?]),
            _ => {
                return Err(QueryError::new(
                    call.span(),
                    format!("{} does not take these arguments", call.name),
                ));
            }
        };
        let is_ranked =
            matches!(aggregate, Aggregate::Min | Aggregate::Max) && values[0].kind() == Kind::Any;
        if let Some(filter) = &call.filter {
            let test = self.bind_as(Kind::Bool, filter)?;
            values =
                Vec::from_iter(values.into_iter().map(|it| {
                    Expr::call(Op::Case, [test.clone(), it, Expr::Literal(Value::Null)])
                }));
        }
        self.outputs = outputs;
        if values.iter().any(Expr::has_aggregate) {
            return Err(QueryError::new(call.span(), "aggregates cannot nest"));
        }
        Ok(match is_ranked {
            true => Expr::call(
                Op::Unranked,
                [Expr::call(Op::Aggregate(aggregate), [Expr::Call(Op::Ranked, values)])],
            ),
            false => Expr::Call(Op::Aggregate(aggregate), values),
        })
    }

    pub(super) fn export(&mut self, aggregate: &ast::Expr) -> Bound {
        let (call, is_ranked) = match self.bind(aggregate)? {
            Expr::Call(Op::Unranked, mut call) => (call.remove(0), true),
            call => (call, false),
        };
        match call {
            Expr::Call(Op::Aggregate(aggregate), args) => {
                Ok(Expr::Call(Op::Export(aggregate, is_ranked), args))
            }
            _ => Err(QueryError::new(
                aggregate.span(),
                "export takes one aggregate, such as quantile(latency, 0.99)",
            )),
        }
    }
}

//! Turns SQL expressions into [`Expr`]s. There is no schema: what a value is converted to follows
//! from the query alone.

use regex::bytes::Regex;
use sqlparser::ast::{self, BinaryOperator, Spanned, UnaryOperator};
use sqlparser::tokenizer::Span;
use tidemill_core::{Number, Value};

use super::QueryError;
use super::expr::{Aggregate, Arithmetic, Comparison, Expr, Kind, Label, Op, Pattern};
use super::interval;
use super::lookup::Joined;
use crate::format::Field;
use crate::time::TimeReader;

const DEPTH_MAX: usize = 64;
const PARTS_MAX: usize = 5000;

pub(super) type Bound = Result<Expr, QueryError>;

pub(super) struct Binder {
    /// Each field that was named, and where first.
    pub(super) fields: Vec<(Field, Span)>,
    /// Whether `window_start` and `window_end` name the row's window.
    pub(super) windowed: bool,
    /// What the source is called in the query.
    pub(super) alias: Option<String>,
    /// Names that stand for outputs.
    pub(super) outputs: Vec<(String, Expr)>,
    pub(super) times: TimeReader,
    pub(super) functions: Vec<String>,
    pub(super) tables: Vec<Joined>,
    pub(super) depth: usize,
}

impl Binder {
    pub(super) fn bind(&mut self, expr: &ast::Expr) -> Bound {
        self.depth += 1;
        let bound = if self.depth <= DEPTH_MAX {
            self.bind_within_limits(expr)
        } else {
            Err(QueryError::new(expr.span(), format!("expressions nest over {DEPTH_MAX} deep")))
        };
        self.depth -= 1;
        bound.and_then(|bound| within_size(bound, expr))
    }

    /// Binds `expr` where a value of `kind` is wanted.
    pub(super) fn bind_as(&mut self, kind: Kind, expr: &ast::Expr) -> Bound {
        let bound = self.bind(expr)?;
        self.convert(kind, bound, expr)
    }

    fn bind_within_limits(&mut self, expr: &ast::Expr) -> Bound {
        use ast::Expr as Sql;
        let not_if = |negated: bool, expr| if negated { Expr::call(Op::Not, [expr]) } else { expr };
        Ok(match expr {
            Sql::Identifier(name) => self.name(std::slice::from_ref(name)),
            Sql::CompoundIdentifier(path) => self.name(path),
            Sql::Nested(inner) => self.bind(inner)?,
            Sql::Value(value) => Expr::Literal(literal(value)?),
            Sql::TypedString(typed) => {
                self.cast(Expr::Literal(literal(&typed.value)?), &typed.data_type, expr)?
            }
            Sql::Cast { kind, expr: inner, data_type, format: None } => {
                let inner = self.bind(inner)?;
                let cast = self.cast(inner, data_type, expr)?;
                if matches!(kind, ast::CastKind::Cast | ast::CastKind::DoubleColon) {
                    cast
                } else {
                    Expr::call(Op::Try, [cast])
                }
            }
            Sql::UnaryOp { op: UnaryOperator::Not, expr } => {
                not_if(true, self.bind_as(Kind::Bool, expr)?)
            }
            Sql::UnaryOp { op: UnaryOperator::Plus, expr } => self.bind_as(Kind::Number, expr)?,
            Sql::UnaryOp { op: UnaryOperator::Minus, expr } => {
                match self.bind_as(Kind::Number, expr)? {
                    Expr::Literal(Value::Number(Number::Exact { units, scale })) => {
                        Expr::Literal(Number::exact(-units, scale).into())
                    }
                    number => Expr::call(
                        Op::Arithmetic(Arithmetic::Multiply),
                        [number, Expr::Literal((-1).into())],
                    ),
                }
            }
            Sql::BinaryOp { left, op, right } => self.binary(expr, left, op, right)?,
            Sql::IsNull(inner) | Sql::IsNotNull(inner) => not_if(
                matches!(expr, Sql::IsNotNull(_)),
                Expr::call(Op::IsNull, [unambiguous(self.bind(inner)?)]),
            ),
            Sql::IsTrue(inner)
            | Sql::IsNotTrue(inner)
            | Sql::IsFalse(inner)
            | Sql::IsNotFalse(inner) => {
                let test = not_if(
                    matches!(expr, Sql::IsFalse(_) | Sql::IsNotFalse(_)),
                    self.bind_as(Kind::Bool, inner)?,
                );
                let known = Expr::call(Op::Coalesce, [test, Expr::Literal(false.into())]);
                not_if(matches!(expr, Sql::IsNotTrue(_) | Sql::IsNotFalse(_)), known)
            }
            Sql::Between { expr: inner, negated, low, high } => {
                let above = self.comparison(inner, Comparison::GreaterOrEqual, low)?;
                let below = self.comparison(inner, Comparison::LessOrEqual, high)?;
                not_if(*negated, Expr::call(Op::And, [above, below]))
            }
            Sql::In { expr: inner, target: ast::InTarget::List(list), negated, global: false } => {
                not_if(*negated, self.membership(inner, list)?)
            }
            Sql::Like { negated, any: false, expr: text, pattern, escape_char }
            | Sql::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let pattern =
                    like(pattern, escape_char.as_deref(), matches!(expr, Sql::ILike { .. }))?;
                not_if(*negated, Expr::call(Op::Like(pattern), [self.bind_as(Kind::Text, text)?]))
            }
            Sql::Case { operand, conditions, else_result, .. } => {
                let (mut tests, mut results) = (Vec::new(), Vec::new());
                for ast::CaseWhen { condition, result } in conditions {
                    tests.push(match operand {
                        Some(operand) => self.comparison(operand, Comparison::Equal, condition)?,
                        None => self.bind_as(Kind::Bool, condition)?,
                    });
                    results.push(self.bind(result)?);
                }
                let otherwise = else_result.as_ref().map(|otherwise| self.bind(otherwise));
                results.push(otherwise.unwrap_or(Ok(Expr::Literal(Value::Null)))?);
                let mut results = self.unify(results, expr)?;
                let otherwise = results.pop();
                let pairs =
                    tests.into_iter().zip(results).flat_map(|(test, result)| [test, result]);
                Expr::Call(Op::Case, pairs.chain(otherwise).collect())
            }
            Sql::IsDistinctFrom(a, b) | Sql::IsNotDistinctFrom(a, b) => {
                let nulls = [a, b].map(|side| {
                    self.bind(side).map(|it| Expr::call(Op::IsNull, [unambiguous(it)]))
                });
                let both_null = Expr::Call(Op::And, nulls.into_iter().collect::<Result<_, _>>()?);
                let same = Expr::call(
                    Op::Coalesce,
                    [self.comparison(a, Comparison::Equal, b)?, both_null],
                );
                not_if(matches!(expr, Sql::IsDistinctFrom(..)), same)
            }
            Sql::Floor { .. }
            | Sql::Ceil { .. }
            | Sql::Function(_)
            | Sql::Substring { .. }
            | Sql::Trim { .. }
            | Sql::Position { .. }
            | Sql::Extract { .. } => self.function(expr)?,
            Sql::Interval(_) => {
                return Err(QueryError::new(
                    expr.span(),
                    "an interval can only be added to a time, or taken from one",
                ));
            }
            Sql::Subquery(_) | Sql::Exists { .. } | Sql::In { .. } => {
                return Err(QueryError::unsupported(expr.span(), "a subquery"));
            }
            _ => return Err(QueryError::unsupported(expr.span(), format!("`{expr}`"))),
        })
    }

    fn name(&mut self, whole: &[ast::Ident]) -> Expr {
        let is_source =
            self.alias.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(&whole[0].value));
        let named = self.tables.iter().position(|table| table.is_called(&whole[0]));
        let is_qualified = whole.len() > 1 && (is_source || named.is_some());
        let (path, named) = (&whole[usize::from(is_qualified)..], named.filter(|_| is_qualified));
        let is = |name: &str| {
            named.is_none() && matches!(path, [only] if only.value.eq_ignore_ascii_case(name))
        };
        if self.windowed && is("window_start") {
            return Expr::call(Op::WindowStart, [Expr::Time]);
        } else if self.windowed && is("window_end") {
            return Expr::call(Op::WindowEnd, [Expr::Time]);
        } else if let Some((_, output)) =
            self.outputs.iter().find(|(name, _)| !is_qualified && is(name))
        {
            return output.clone();
        }
        let column = Field(path.iter().map(|part| part.value.clone()).collect());
        // A table's own name for a column is one that no row can have.
        let field =
            named.map_or(column.clone(), |at| Field(vec![format!("\0{at}"), column.to_string()]));
        let label =
            Label(named.map_or(column.to_string(), |_| format!("{}.{column}", whole[0].value)));
        let index =
            self.fields.iter().position(|(known, _)| *known == field).unwrap_or_else(|| {
                let holder =
                    self.tables.iter().position(|table| !is_qualified && table.has(&path[0]));
                if let Some(table) = named.or(holder) {
                    self.tables[table].join.fills.push((self.fields.len(), column));
                }
                self.fields.push((field, Span::union_iter(path.iter().map(|part| part.span))));
                self.fields.len() - 1
            });
        if is("filename") {
            Expr::call(Op::Filename, [Expr::Input(index, label)])
        } else {
            Expr::Input(index, label)
        }
    }

    fn binary(
        &mut self,
        whole: &ast::Expr,
        left: &ast::Expr,
        op: &BinaryOperator,
        right: &ast::Expr,
    ) -> Bound {
        let (op, kind) = match op {
            BinaryOperator::Eq => return self.comparison(left, Comparison::Equal, right),
            BinaryOperator::NotEq => return self.comparison(left, Comparison::NotEqual, right),
            BinaryOperator::Lt => return self.comparison(left, Comparison::Less, right),
            BinaryOperator::LtEq => return self.comparison(left, Comparison::LessOrEqual, right),
            BinaryOperator::Gt => return self.comparison(left, Comparison::Greater, right),
            BinaryOperator::GtEq => {
                return self.comparison(left, Comparison::GreaterOrEqual, right);
            }
            BinaryOperator::And | BinaryOperator::Or => return self.connective(whole, op),
            BinaryOperator::Plus | BinaryOperator::Minus
                if matches!(right, ast::Expr::Interval(_)) =>
            {
                let interval::Interval { months, days, micros } = interval::parts(right)?;
                let sign = if *op == BinaryOperator::Plus { 1 } else { -1 };
                let mut time = self.bind_as(Kind::Time, left)?;
                if (months, days) != (0, 0) {
                    time = Expr::call(
                        Op::ShiftDate(months.saturating_mul(sign), days.saturating_mul(sign)),
                        [time],
                    );
                }
                return Ok(Expr::call(Op::Shift(micros * i64::from(sign)), [time]));
            }
            BinaryOperator::Plus => (Op::Arithmetic(Arithmetic::Add), Kind::Number),
            BinaryOperator::Minus => (Op::Arithmetic(Arithmetic::Subtract), Kind::Number),
            BinaryOperator::Multiply => (Op::Arithmetic(Arithmetic::Multiply), Kind::Number),
            BinaryOperator::Divide => (Op::Arithmetic(Arithmetic::Divide), Kind::Number),
            BinaryOperator::DuckIntegerDivide => {
                (Op::Arithmetic(Arithmetic::Quotient), Kind::Number)
            }
            BinaryOperator::Modulo => (Op::Arithmetic(Arithmetic::Remainder), Kind::Number),
            BinaryOperator::StringConcat => (Op::Concat, Kind::Text),
            _ => return Err(QueryError::unsupported(whole.span(), format!("the operator {op}"))),
        };
        Ok(Expr::call(op, [self.bind_as(kind, left)?, self.bind_as(kind, right)?]))
    }

    /// A chain of `AND`s or `OR`s is one call, however long.
    fn connective(&mut self, mut chain: &ast::Expr, connective: &BinaryOperator) -> Bound {
        let mut terms = Vec::new();
        while let ast::Expr::BinaryOp { left, op, right } = chain
            && op == connective
        {
            terms.push(&**right);
            chain = left;
        }
        let terms = [chain].into_iter().chain(terms.into_iter().rev());
        let terms = terms.map(|term| self.bind_as(Kind::Bool, term)).collect::<Result<_, _>>()?;
        Ok(Expr::Call(if *connective == BinaryOperator::And { Op::And } else { Op::Or }, terms))
    }

    pub(super) fn comparison(
        &mut self,
        left: &ast::Expr,
        comparison: Comparison,
        right: &ast::Expr,
    ) -> Bound {
        let (mut a, mut b) = (self.bind(left)?, self.bind(right)?);
        let is_date = |expr: &Expr, other: &Expr| other.kind() == Kind::Any && self.is_date(expr);
        // So that a time written as a number compares too.
        if comparison.is_ordering() && (is_date(&a, &b) || is_date(&b, &a)) {
            (a, b) = (self.convert(Kind::Time, a, left)?, self.convert(Kind::Time, b, right)?);
        }
        let kind = wanted([&a, &b]);
        let (a, b) = (self.convert(kind, a, left)?, self.convert(kind, b, right)?);
        Ok(self.compare(comparison, a, b))
    }

    fn compare(&self, comparison: Comparison, a: Expr, b: Expr) -> Expr {
        let is_text = |expr: &Expr| expr.kind() == Kind::Text && !self.is_date(expr);
        let verbatim = !comparison.is_ordering() && (is_text(&a) || is_text(&b));
        Expr::call(Op::Compare { comparison, verbatim }, [a, b])
    }

    fn is_date(&self, expr: &Expr) -> bool {
        matches!(expr, Expr::Literal(Value::Text(text)) if self.times.dated(text.as_bytes()).is_some())
    }

    fn membership(&mut self, needle: &ast::Expr, list: &[ast::Expr]) -> Bound {
        let all = [needle]
            .into_iter()
            .chain(list)
            .map(|expr| self.bind(expr))
            .collect::<Result<_, _>>()?;
        let mut items = self.unify(all, needle)?;
        let needle_expr = items.remove(0);
        let (mut constants, mut tests) = (Vec::new(), Vec::new());
        for item in items {
            match item {
                Expr::Literal(ref constant) if *constant != Value::Null && !self.is_date(&item) => {
                    constants.push(constant.clone())
                }
                other => tests.push(within_size(
                    self.compare(Comparison::Equal, needle_expr.clone(), other),
                    needle,
                )?),
            }
        }
        constants.sort();
        tests.push(Expr::call(Op::In(constants), [needle_expr]));
        Ok(if tests.len() == 1 { tests.remove(0) } else { Expr::Call(Op::Or, tests) })
    }

    /// Converts values that stand for one another to the kind that the most definite of them has.
    pub(super) fn unify(
        &mut self,
        exprs: Vec<Expr>,
        place: &ast::Expr,
    ) -> Result<Vec<Expr>, QueryError> {
        let kind = wanted(&exprs);
        exprs.into_iter().map(|expr| self.convert(kind, expr, place)).collect()
    }

    pub(super) fn convert(&mut self, kind: Kind, expr: Expr, place: &ast::Expr) -> Bound {
        let refuse = |expr: &dyn std::fmt::Display, what: &str| {
            QueryError::new(place.span(), format!("{expr} is not {what}"))
        };
        Ok(match (kind, expr) {
            (_, expr)
                if kind == Kind::Any
                    || expr.kind() == kind
                    || expr == Expr::Literal(Value::Null) =>
            {
                expr
            }
            (Kind::Number, expr) if expr.kind() == Kind::Time => {
                return Err(refuse(&expr, "a number"));
            }
            (Kind::Time, expr) if expr.kind() == Kind::Bool => return Err(refuse(&expr, "a time")),
            (Kind::Number, Expr::Literal(Value::Text(text))) => Expr::Literal(
                Number::parse(text.trim().as_bytes())
                    .ok_or_else(|| refuse(&format!("{text:?}"), "a number"))?
                    .into(),
            ),
            (Kind::Time, Expr::Literal(Value::Text(text))) => {
                let time = self.times.text(text.as_bytes()).map_err(|_| {
                    refuse(&format!("{text:?}"), "a time").help("write it as '2026-01-31 23:59:00'")
                })?;
                Expr::Literal(Value::Timestamp(time))
            }
            (Kind::Number | Kind::Time, Expr::Call(Op::Unranked, mut args)) => {
                self.convert(kind, args.remove(0), place)?
            }
            // Converted on the way in, a bad value costs its row and not its window.
            (
                Kind::Number | Kind::Time,
                Expr::Call(op @ Op::Aggregate(Aggregate::Min | Aggregate::Max), args),
            ) => Expr::call(op, [self.convert(kind, args[0].unconverted().clone(), place)?]),
            (Kind::Number, expr) => Expr::call(Op::Number, [numerals(expr)]),
            (Kind::Time, expr) => Expr::call(Op::Timestamp, [expr]),
            (Kind::Bool, expr) => Expr::call(Op::Bool, [expr]),
            (_, expr) => Expr::call(Op::Text, [expr]),
        })
    }
}

fn wanted<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Kind {
    let kinds: Vec<Kind> = exprs.into_iter().map(Expr::kind).collect();
    [Kind::Time, Kind::Number, Kind::Bool]
        .into_iter()
        .find(|kind| kinds.contains(kind))
        .unwrap_or(Kind::Any)
}

/// Some forms repeat their operand, so nesting them could otherwise double the size at each level.
fn within_size(expr: Expr, place: &ast::Expr) -> Bound {
    let excess = expr.parts().nth(PARTS_MAX).map(drop);
    match excess {
        Some(_) => {
            Err(QueryError::new(place.span(), format!("an expression has over {PARTS_MAX} parts")))
        }
        None => Ok(expr),
    }
}

pub(super) fn numerals(expr: Expr) -> Expr {
    if matches!(expr.kind(), Kind::Any | Kind::Text) {
        Expr::call(Op::Numerals, [expr])
    } else {
        expr
    }
}

/// For a value that is about to be tested for null.
pub(super) fn unambiguous(expr: Expr) -> Expr {
    if matches!(expr, Expr::Input(..)) { Expr::call(Op::Unambiguous, [expr]) } else { expr }
}

fn literal(value: &ast::ValueWithSpan) -> Result<Value, QueryError> {
    Ok(match &value.value {
        ast::Value::Null => Value::Null,
        ast::Value::Boolean(flag) => (*flag).into(),
        ast::Value::SingleQuotedString(text) => text.as_str().into(),
        ast::Value::Number(digits, false) => {
            let number = Number::parse(digits.replace('_', "").as_bytes());
            number.ok_or_else(|| QueryError::new(value.span, "this is not a finite number"))?.into()
        }
        other => return Err(QueryError::unsupported(value.span, format!("the literal {other}"))),
    })
}

/// The text of a quoted constant.
pub(super) fn constant_text(expr: &ast::Expr) -> Option<&str> {
    match expr {
        ast::Expr::Value(ast::ValueWithSpan {
            value: ast::Value::SingleQuotedString(text),
            ..
        }) => Some(text),
        _ => None,
    }
}

fn like(
    pattern: &ast::Expr,
    escape: Option<&ast::Expr>,
    ignore_case: bool,
) -> Result<Pattern, QueryError> {
    let refuse = |expr: &ast::Expr, why: &str| QueryError::new(expr.span(), why);
    let text = constant_text(pattern)
        .ok_or_else(|| refuse(pattern, "a pattern must be a quoted constant"))?;
    let one = |expr| {
        constant_text(expr)
            .and_then(|text| text.parse::<char>().ok())
            .ok_or_else(|| refuse(expr, "an escape must be one quoted character"))
    };
    let escape = escape.map(one).transpose()?;
    let (mut regex, mut chars) =
        (String::from(if ignore_case { "(?si)^" } else { "(?s)^" }), text.chars());
    while let Some(next) = chars.next() {
        regex += &match next {
            _ if Some(next) == escape => regex::escape(
                &chars
                    .next()
                    .ok_or_else(|| refuse(pattern, "the pattern ends in its escape"))?
                    .to_string(),
            ),
            '%' => ".*".to_owned(),
            '_' => ".".to_owned(),
            _ => regex::escape(&next.to_string()),
        };
    }
    // Without these, a search for a literal would not be seen to be one.
    let regex =
        regex.replacen("^.*", "", usize::from(text.starts_with('%') && escape != Some('%')));
    let regex = regex.strip_suffix(".*").map_or_else(|| format!("{regex}$"), Into::into);
    Regex::new(&regex).map(Pattern).map_err(|_| refuse(pattern, "the pattern is too large"))
}

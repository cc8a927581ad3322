//! Binds calls: functions, aggregates and casts.

use regex::bytes::Regex;
use sqlparser::ast::{self, DataType, FunctionArg, FunctionArgExpr, Spanned};
use tidemill_core::{Number, Value};

use super::bind::{Binder, Bound, constant_text, numerals, unambiguous};
use super::builtins::{self, Builtin};
use super::expr::{Arithmetic, Comparison, Expr, Function, Kind, Op, Pattern};
use super::{QueryError, aggregates, interval};
use crate::time::{DAY, DAYS_TO_MONDAY, Panes, TimeZone, WindowSize, Windowing};

/// The functions that the binder takes apart itself.
const FORMS: [&str; 18] = [
    "abs",
    "ceil",
    "coalesce",
    "concat",
    "date_diff",
    "date_part",
    "date_trunc",
    "export",
    "floor",
    "greatest",
    "ifnull",
    "least",
    "length",
    "lower",
    "nullif",
    "round",
    "time_bucket",
    "upper",
];

impl Binder {
    pub(super) fn function(&mut self, expr: &ast::Expr) -> Bound {
        let plain = ast::CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime);
        let named = |name| builtins::find(name).unwrap_or_default();
        let call = match expr {
            ast::Expr::Floor { expr, field } if *field == plain => {
                return self.unary(Function::Floor, Kind::Number, expr);
            }
            ast::Expr::Ceil { expr, field } if *field == plain => {
                return self.unary(Function::Ceil, Kind::Number, expr);
            }
            ast::Expr::Extract { field, expr: time, .. } => {
                return self.part(field.to_string().trim_matches('\''), time, expr);
            }
            ast::Expr::Position { expr: part, r#in } => {
                return self.builtin(named("strpos"), &[r#in, part], expr);
            }
            ast::Expr::Substring {
                expr: text, substring_from: Some(from), substring_for, ..
            } => {
                let args =
                    Vec::from_iter([text, from].into_iter().chain(substring_for).map(|it| &**it));
                return self.builtin(named("substring"), &args, expr);
            }
            ast::Expr::Trim { expr: text, trim_where, trim_what, trim_characters } => {
                let name = match trim_where {
                    Some(ast::TrimWhereField::Leading) => "ltrim",
                    Some(ast::TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                let args = Vec::from_iter(
                    [&**text]
                        .into_iter()
                        .chain(trim_what.as_deref())
                        .chain(trim_characters.iter().flatten()),
                );
                return self.builtin(named(name), &args, expr);
            }
            ast::Expr::Function(call) => call,
            _ => return Err(QueryError::unsupported(expr.span(), format!("`{expr}`"))),
        };
        let (name, span) = (call.name.to_string().to_lowercase(), call.name.span());
        let (args, is_distinct) = (arguments(call)?, is_distinct(call));
        if self.functions.iter().any(|known| known.eq_ignore_ascii_case(&name)) {
            let args = args
                .into_iter()
                .collect::<Option<Vec<_>>>()
                .filter(|args| !args.is_empty() && call.filter.is_none() && !is_distinct);
            let args = args
                .ok_or_else(|| QueryError::new(span, format!("{name} takes one or more values")))?;
            return Ok(Expr::Call(
                Op::External(name),
                args.into_iter().map(|arg| self.bind(arg)).collect::<Result<_, _>>()?,
            ));
        }
        if let Some((_, aggregate)) = aggregates::NAMES.iter().find(|(known, _)| *known == name) {
            return self.aggregate(*aggregate, &args, is_distinct, call);
        }
        let plain =
            args.iter().copied().collect::<Option<Vec<_>>>().filter(|args| !args.is_empty());
        let is_known = FORMS.contains(&name.as_str()) || builtins::find(&name).is_some();
        match (name.as_str(), plain.as_deref(), &args[..]) {
            _ if is_known && (call.filter.is_some() || is_distinct) => {
                Err(QueryError::new(span, "FILTER and DISTINCT belong to aggregates"))
            }
            ("export", _, &[Some(aggregate)]) => self.export(aggregate),
            ("concat", Some(parts), _) => {
                parts.iter().try_fold(Expr::Literal("".into()), |before, part| {
                    let part = Expr::call(
                        Op::Coalesce,
                        [self.bind_as(Kind::Text, part)?, Expr::Literal("".into())],
                    );
                    Ok(Expr::call(Op::Concat, [before, part]))
                })
            }
            ("greatest" | "least", Some(values), _) => {
                let values =
                    values.iter().map(|value| self.bind(value)).collect::<Result<_, _>>()?;
                let values = self.unify(values, expr)?.into_iter().map(numerals).collect();
                Ok(Expr::Call(Op::Greatest(name == "greatest"), values))
            }
            ("date_part", _, &[Some(part), Some(time)]) => {
                self.part(constant_text(part).unwrap_or_default(), time, part)
            }
            ("date_trunc", _, &[Some(part), Some(time)]) => {
                self.truncated(interval::unit(part)?, time, part)
            }
            ("time_bucket", _, &[Some(size), Some(time)]) => {
                let length = interval::read(size)?;
                let bucket = self.truncated(length, time, size)?;
                match (length, bucket) {
                    // DuckDB counts these from 2000-01-03, and windows from 1970.
                    (WindowSize::Micros(micros), Expr::Call(truncate, time))
                        if DAY % micros != 0 && micros % DAY != 0 =>
                    {
                        let origin = DAYS_TO_MONDAY * DAY;
                        let bucket = Expr::call(truncate, [Expr::Call(Op::Shift(-origin), time)]);
                        Ok(Expr::call(Op::Shift(origin), [bucket]))
                    }
                    (_, bucket) => Ok(bucket),
                }
            }
            ("date_diff", _, &[Some(part), Some(from), Some(to)]) => {
                let WindowSize::Micros(micros @ ..=DAY) = interval::unit(part)? else {
                    return Err(QueryError::unsupported(
                        part.span(),
                        "date_diff in units longer than a day",
                    ));
                };
                let count = |time| {
                    Expr::call(
                        Op::Builtin(builtins::find("epoch_us").unwrap_or_default(), None),
                        [time],
                    )
                };
                let [to, from] = [to, from]
                    .map(|time| self.truncated(WindowSize::Micros(micros), time, part).map(count));
                let apart = Expr::call(Op::Arithmetic(Arithmetic::Subtract), [to?, from?]);
                // Rounded, because a day may have 23 hours.
                let units = Expr::call(
                    Op::Arithmetic(Arithmetic::Divide),
                    [apart, Expr::Literal(micros.into())],
                );
                Ok(Expr::call(Op::Function(Function::Integer(i128::MIN, i128::MAX)), [units]))
            }
            ("lower", _, &[Some(text)]) => self.unary(Function::Lower, Kind::Text, text),
            ("upper", _, &[Some(text)]) => self.unary(Function::Upper, Kind::Text, text),
            ("length", _, &[Some(text)]) => self.unary(Function::Length, Kind::Text, text),
            ("abs", _, &[Some(number)]) => self.unary(Function::Abs, Kind::Number, number),
            ("round", _, &[Some(number)]) => self.unary(Function::Round(0), Kind::Number, number),
            ("round", _, &[Some(number), Some(digits)]) => match self.bind(digits)? {
                Expr::Literal(Value::Number(Number::Exact {
                    units: digits @ -18..=18,
                    scale: 0,
                })) => self.unary(Function::Round(digits as i8), Kind::Number, number),
                _ => Err(QueryError::new(
                    digits.span(),
                    "the digits must be a constant from -18 to 18",
                )),
            },
            ("coalesce" | "ifnull", _, [_, ..]) if args.iter().all(Option::is_some) => {
                let mut options = args
                    .iter()
                    .flatten()
                    .map(|arg| self.bind(arg))
                    .collect::<Result<Vec<_>, _>>()?;
                let last = options.pop();
                Ok(Expr::Call(
                    Op::Coalesce,
                    self.unify(options.into_iter().map(unambiguous).chain(last).collect(), expr)?,
                ))
            }
            ("nullif", _, &[Some(value), Some(null)]) => {
                let same = self.comparison(value, Comparison::Equal, null)?;
                Ok(Expr::call(Op::Case, [same, Expr::Literal(Value::Null), self.bind(value)?]))
            }
            (_, Some(args), _) if let Some(index) = builtins::find(&name) => {
                self.builtin(index, args, expr)
            }
            _ if is_known => {
                Err(QueryError::new(expr.span(), format!("{name} does not take these arguments")))
            }
            _ => {
                let builtins = builtins::ALL.iter().flat_map(|builtin| builtin.names).copied();
                let known = FORMS
                    .into_iter()
                    .chain(aggregates::NAMES.map(|(name, _)| name))
                    .chain(builtins);
                let nearest =
                    crate::job::MissingName::among(&name, known).nearest.unwrap_or_default();
                let nearest = if name == "median" { "quantile(…, 0.5)" } else { &nearest };
                Err(QueryError::unsupported(span, format!("the function {name}"))
                    .help(format!("the nearest is {nearest}; --place adds your own")))
            }
        }
    }

    fn unary(&mut self, function: Function, takes: Kind, arg: &ast::Expr) -> Bound {
        Ok(Expr::call(Op::Function(function), [self.bind_as(takes, arg)?]))
    }

    fn truncated(&mut self, size: WindowSize, time: &ast::Expr, place: &ast::Expr) -> Bound {
        Panes::new(Windowing::Tumble(size), TimeZone::UTC)
            .map_err(|why| QueryError::new(place.span(), why))?;
        Ok(Expr::call(Op::Truncate(size), [self.bind_as(Kind::Time, time)?]))
    }

    fn part(&mut self, name: &str, time: &ast::Expr, place: &ast::Expr) -> Bound {
        let is_part = |index: &usize| builtins::ALL[*index].takes == [Kind::Time];
        match builtins::find(name.to_lowercase().trim_end_matches('s')).filter(is_part) {
            Some(index) => self.builtin(index, &[time], place),
            None => {
                Err(QueryError::unsupported(place.span(), format!("the part {name:?} of a time")))
            }
        }
    }

    fn builtin(&mut self, index: usize, args: &[&ast::Expr], place: &ast::Expr) -> Bound {
        let Builtin { names, takes, optional, .. } = builtins::ALL[index];
        if !(takes.len() - optional..=takes.len()).contains(&args.len()) {
            return Err(QueryError::new(
                place.span(),
                format!("{} does not take these arguments", names[0]),
            ));
        }
        let pattern = names[0].starts_with("regexp").then(|| {
            let wrong = |at: &ast::Expr, why: String| QueryError::new(at.span(), why);
            let flags = args
                .get(3)
                .map_or(Some(""), |flags| constant_text(flags))
                .filter(|it| it.chars().all(|c| "gi".contains(c)));
            let flags = flags
                .ok_or_else(|| wrong(args[3], "the options are 'g', 'i' or 'gi'".to_owned()))?;
            let text = constant_text(args[1])
                .ok_or_else(|| wrong(args[1], "a pattern must be a quoted constant".to_owned()))?;
            let text = with_ascii_classes(text);
            let (start, end) = if names[0] == "regexp_full_match" { ("^", "$") } else { ("", "") };
            let text = format!("{start}(?{}:{text}){end}", flags.replace('g', ""));
            // The kind for text refuses a pattern that could match part of a character.
            let regex = regex::Regex::new(&text).and_then(|_| Regex::new(&text));
            regex.map(Pattern).map_err(|why| {
                wrong(
                    args[1],
                    format!(
                        "this is no pattern: {}",
                        why.to_string().lines().last().unwrap_or_default()
                    ),
                )
            })
        });
        let values = args
            .iter()
            .zip(takes)
            .map(|(arg, kind)| self.bind_as(*kind, arg))
            .collect::<Result<_, _>>()?;
        Ok(Expr::Call(Op::Builtin(index, pattern.transpose()?), values))
    }

    pub(super) fn cast(&mut self, value: Expr, to: &DataType, place: &ast::Expr) -> Bound {
        let signed = |bits: u32| {
            Some(Function::Integer(i128::MIN >> (128 - bits), i128::MAX >> (128 - bits)))
        };
        let unsigned = |bits: u32| Some(Function::Integer(0, (1 << bits) - 1));
        let (kind, function) = match to {
            DataType::Bool | DataType::Boolean => (Kind::Bool, None),
            DataType::Text | DataType::Varchar(_) | DataType::String(_) => (Kind::Text, None),
            DataType::Timestamp(None, _) | DataType::Datetime(None) => (Kind::Time, None),
            DataType::Double(_) | DataType::DoublePrecision | DataType::Float8 => {
                (Kind::Number, Some(Function::Float))
            }
            DataType::TinyInt(_) => (Kind::Number, signed(8)),
            DataType::SmallInt(_) => (Kind::Number, signed(16)),
            DataType::Int(_) | DataType::Integer(_) => (Kind::Number, signed(32)),
            DataType::BigInt(_) => (Kind::Number, signed(64)),
            DataType::HugeInt => (Kind::Number, signed(128)),
            DataType::UBigInt => (Kind::Number, unsigned(64)),
            DataType::Decimal(digits) | DataType::Numeric(digits) => {
                let (precision, scale) = match *digits {
                    ast::ExactNumberInfo::None => (18, 3),
                    ast::ExactNumberInfo::Precision(precision) => (precision, 0),
                    ast::ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
                };
                if precision > 38 || !(0..=18).contains(&scale) {
                    return Err(QueryError::unsupported(place.span(), format!("the type {to}")));
                }
                let most = 10i128.pow(precision as u32) - 1;
                (Kind::Number, Some(Function::Decimal(scale as u8, -most, most)))
            }
            _ => {
                let known =
                    "there are BOOLEAN, INTEGER, BIGINT, DECIMAL, DOUBLE, VARCHAR and TIMESTAMP";
                return Err(
                    QueryError::unsupported(place.span(), format!("the type {to}")).help(known)
                );
            }
        };
        // A constant is converted with the rows, so that `TRY_CAST` can make null of a bad one.
        let converted = match kind {
            Kind::Number if matches!(value, Expr::Literal(_)) => {
                Expr::call(Op::Number, [numerals(value)])
            }
            _ => self.convert(kind, value, place)?,
        };
        Ok(function
            .into_iter()
            .fold(converted, |value, function| Expr::call(Op::Function(function), [value])))
    }
}

/// In DuckDB's patterns, `\d`, `\s`, `\w` and `\b` know only ASCII.
fn with_ascii_classes(pattern: &str) -> String {
    let mut out = String::new();
    for (mark, escaped) in builtins::escapes(pattern.chars(), '\\') {
        let not = if escaped.is_some_and(char::is_uppercase) { "^" } else { "" };
        match escaped {
            Some('d' | 'D') => out += &format!("[{not}0-9]"),
            Some('s' | 'S') => out += &format!(r"[{not}\t\n\f\r ]"),
            Some('w' | 'W') => out += &format!("[{not}0-9A-Za-z_]"),
            Some('b') => out += r"(?-u:\b)",
            _ => out.extend([mark].into_iter().chain(escaped)),
        }
    }
    out
}

fn is_distinct(call: &ast::Function) -> bool {
    matches!(&call.args, ast::FunctionArguments::List(list) if list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct))
}

/// The arguments of a plain call, with `None` for `*`.
pub(super) fn arguments(call: &ast::Function) -> Result<Vec<Option<&ast::Expr>>, QueryError> {
    let refuse = |what: &str| Err(QueryError::unsupported(call.span(), what));
    let ast::FunctionArguments::List(list) = &call.args else {
        return refuse(&format!("`{call}`"));
    };
    if call.over.is_some() {
        return refuse("OVER");
    }
    let bare = list.clauses.is_empty()
        && call.within_group.is_empty()
        && call.null_treatment.is_none()
        && call.parameters == ast::FunctionArguments::None;
    let args = list.args.iter().map(|arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(Some(expr)),
        FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => Some(None),
        _ => None,
    });
    args.collect::<Option<_>>().filter(|_| bare).map_or_else(|| refuse(&format!("`{call}`")), Ok)
}

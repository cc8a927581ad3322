//! Binds calls: functions, aggregates and casts.

use sqlparser::ast::{self, DataType, FunctionArg, FunctionArgExpr, Spanned};
use tidemill_core::{Number, Value};

use super::QueryError;
use super::bind::{Binder, Bound, numerals, unambiguous};
use super::expr::{Aggregate, Comparison, Expr, Function, Kind, Op};

const NAMES: [&str; 14] = [
    "abs", "avg", "ceil", "coalesce", "count", "floor", "length", "lower", "max", "min", "nullif",
    "round", "sum", "upper",
];

impl Binder {
    pub(super) fn function(&mut self, expr: &ast::Expr) -> Bound {
        let plain = ast::CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime);
        let call = match expr {
            ast::Expr::Floor { expr, field } if *field == plain => {
                return self.unary(Function::Floor, Kind::Number, expr);
            }
            ast::Expr::Ceil { expr, field } if *field == plain => {
                return self.unary(Function::Ceil, Kind::Number, expr);
            }
            ast::Expr::Function(call) => call,
            _ => return Err(QueryError::unsupported(expr.span(), format!("`{expr}`"))),
        };
        let (name, span) = (call.name.to_string().to_lowercase(), call.name.span());
        let args = arguments(call)?;
        if self.functions.iter().any(|known| known.eq_ignore_ascii_case(&name)) {
            let args = args
                .into_iter()
                .collect::<Option<Vec<_>>>()
                .filter(|args| !args.is_empty() && call.filter.is_none());
            let args = args
                .ok_or_else(|| QueryError::new(span, format!("{name} takes one or more values")))?;
            return Ok(Expr::Call(
                Op::External(name),
                args.into_iter().map(|arg| self.bind(arg)).collect::<Result<_, _>>()?,
            ));
        }
        let aggregate = match name.as_str() {
            "count" => Some(Aggregate::Count),
            "sum" => Some(Aggregate::Sum),
            "avg" | "mean" => Some(Aggregate::Avg),
            "min" => Some(Aggregate::Min),
            "max" => Some(Aggregate::Max),
            _ => None,
        };
        match (name.as_str(), aggregate, &args[..]) {
            ("count", Some(count), [] | [None]) => self.aggregate(count, None, call),
            (_, Some(aggregate), &[Some(arg)]) => self.aggregate(aggregate, Some(arg), call),
            (_, None, _) if call.filter.is_some() && NAMES.contains(&name.as_str()) => {
                Err(QueryError::new(span, "FILTER belongs to aggregates"))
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
            ("coalesce", _, [_, ..]) if args.iter().all(Option::is_some) => {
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
            _ if NAMES.contains(&name.as_str()) => {
                Err(QueryError::new(expr.span(), format!("{name} does not take these arguments")))
            }
            _ => Err(QueryError::unsupported(span, format!("the function {name}"))
                .help(format!("there are {}; --place adds your own", NAMES.join(", ")))),
        }
    }

    fn unary(&mut self, function: Function, takes: Kind, arg: &ast::Expr) -> Bound {
        Ok(Expr::call(Op::Function(function), [self.bind_as(takes, arg)?]))
    }

    fn aggregate(
        &mut self,
        aggregate: Aggregate,
        arg: Option<&ast::Expr>,
        call: &ast::Function,
    ) -> Bound {
        // Within an aggregate, a name is the row's and never an output's.
        let outputs = std::mem::take(&mut self.outputs);
        let mut value = match (aggregate, arg) {
            (_, None) => Expr::Literal(1.into()),
            (Aggregate::Count, Some(arg)) => unambiguous(self.bind(arg)?),
            (Aggregate::Sum | Aggregate::Avg, Some(arg)) => self.bind_as(Kind::Number, arg)?,
            (Aggregate::Min | Aggregate::Max, Some(arg)) => numerals(self.bind(arg)?),
        };
        let ranked =
            matches!(aggregate, Aggregate::Min | Aggregate::Max) && value.kind() == Kind::Any;
        if let Some(filter) = &call.filter {
            value = Expr::call(
                Op::Case,
                [self.bind_as(Kind::Bool, filter)?, value, Expr::Literal(Value::Null)],
            );
        }
        self.outputs = outputs;
        if value.has_aggregate() {
            return Err(QueryError::new(call.span(), "aggregates cannot nest"));
        }
        let call = |value| Expr::call(Op::Aggregate(aggregate), [value]);
        Ok(if ranked {
            Expr::call(Op::Unranked, [call(Expr::call(Op::Ranked, [value]))])
        } else {
            call(value)
        })
    }

    pub(super) fn cast(&mut self, value: Expr, to: &DataType, place: &ast::Expr) -> Bound {
        let signed = |bits: u32| {
            Some(Function::Exact(0, i128::MIN >> (128 - bits), i128::MAX >> (128 - bits)))
        };
        let unsigned = |bits: u32| Some(Function::Exact(0, 0, (1 << bits) - 1));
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
                (Kind::Number, Some(Function::Exact(scale as u8, -most, most)))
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

/// The arguments of a plain call, with `None` for `*`.
pub(super) fn arguments(call: &ast::Function) -> Result<Vec<Option<&ast::Expr>>, QueryError> {
    let refuse = |what: &str| Err(QueryError::unsupported(call.span(), what));
    let ast::FunctionArguments::List(list) = &call.args else {
        return refuse(&format!("`{call}`"));
    };
    if call.over.is_some() {
        return refuse("OVER");
    } else if list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct) {
        return refuse("DISTINCT");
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

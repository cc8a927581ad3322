//! A compiled query: expressions in which every conversion is spelled out.

use std::cmp::Ordering;
use std::fmt;

use regex::bytes::Regex;
use tidemill_core::Value;

use super::Input;
use super::builtins;
use super::lookup::Join;
use super::ranking::Ranking;
use crate::format::Field;
use crate::time::{self, TimeZone, WindowSize, Windowing};

/// All that decides a query's results. Two queries mean the same if their programs are equal.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Program {
    pub(super) source: Input,
    /// What is decoded. [`Expr::Input`] numbers these, then the record's text, then its time.
    pub(super) fields: Vec<Field>,
    /// For each field, whether it is only ever taken for a number.
    pub(super) are_numbers: Vec<bool>,
    pub(super) window: Option<(Expr, Windowing)>,
    pub(super) joins: Vec<Join>,
    pub(super) filter: Option<Expr>,
    /// Without one, each row gives a line.
    pub(super) grouping: Option<Grouping>,
    /// Over a row or, with a grouping, over its window's start and end, its keys and its aggregates.
    pub(super) outputs: Vec<(String, Expr)>,
    /// Its keys are over the same.
    pub(super) ranking: Ranking,
}

impl Program {
    /// Whether rows wait in windows, and do not go straight to the output.
    pub(super) fn gathers(&self) -> bool {
        self.grouping.is_some() || !self.ranking.is_empty()
    }

    /// Whether the field at `index` comes from a table.
    pub(super) fn is_joined(&self, index: usize) -> bool {
        self.joins.iter().flat_map(|join| &join.fills).any(|(filled, _)| *filled == index)
    }
}

/// One call of an aggregate.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Folded {
    pub(super) aggregate: Aggregate,
    pub(super) args: Vec<Expr>,
    /// As in [`Op::Export`], if its state is wanted and not its result.
    pub(super) export: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Grouping {
    pub(super) keys: Vec<Expr>,
    pub(super) aggregates: Vec<Folded>,
    /// What the outputs compute from the keys. Tried on each row, which can still be set aside.
    pub(super) checks: Vec<Expr>,
    pub(super) having: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Expr {
    /// A column of the batch, and what to call it.
    Input(usize, Label),
    /// The time of the row, which is the batch's last column.
    Time,
    Literal(Value),
    Call(Op, Vec<Expr>),
}

/// A name for messages, which is no part of an expression's meaning.
#[derive(Clone, Debug)]
pub(super) struct Label(pub(super) String);

impl PartialEq for Label {
    fn eq(&self, _: &Label) -> bool {
        true
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Op {
    /// Decimal commas become points, if one of these `fields` stands beside semicolons. Near them, `1.200` is a
    /// fault if it `doubts`.
    Points {
        fields: Vec<usize>,
        doubts: bool,
    },
    /// The same for groups, where a count of [`BesideSemicolons`](Op::BesideSemicolons) is not zero.
    PointsIf,
    /// Null, unless one of these fields stands beside semicolons.
    BesideSemicolons(Vec<usize>),
    /// Text that is a number becomes that number, and spellings of "no number" become null.
    Numerals,
    /// Anything but a number or null is a fault.
    Number,
    Timestamp,
    Bool,
    Text,
    /// A CSV cell that may or may not mean null is a fault.
    Unambiguous,
    /// The row's own `filename`, or else its file's name.
    Filename,
    WindowStart,
    WindowEnd,
    /// Text is compared as the number or the time that it is, unless this is to be `verbatim`.
    Compare {
        comparison: Comparison,
        verbatim: bool,
    },
    /// Puts a prefix on text by which times sort as times, and takes it off again.
    Ranked,
    Unranked,
    /// Membership in these constants, which are sorted.
    In(Vec<Value>),
    Like(Pattern),
    Arithmetic(Arithmetic),
    /// Adds microseconds to a time.
    Shift(i64),
    /// Adds months and days of the calendar.
    ShiftDate(i32, i32),
    /// The start of the tumbling window that a time is in.
    Truncate(WindowSize),
    /// One of [`builtins::ALL`].
    Builtin(usize, Option<Pattern>),
    /// The greatest of the values that are not null, or else the least.
    Greatest(bool),
    Concat,
    And,
    Or,
    Not,
    IsNull,
    /// Pairs of condition and result, then the result if none holds.
    Case,
    Coalesce,
    /// Turns a fault into null.
    Try,
    Function(Function),
    /// One of the caller's own functions.
    External(String),
    /// Replaced by a column before anything is evaluated.
    Aggregate(Aggregate),
    /// The same, for its state. The flag says whether its text is [`Ranked`](Op::Ranked).
    Export(Aggregate, bool),
}

/// **Exports store these**, so new ones go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) enum Aggregate {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    Distinct,
    ApproxDistinct,
    Variance,
    Stddev,
    ArgMin,
    ArgMax,
    /// With the bits of its fraction.
    Quantile(u64),
    Merge,
    /// Of a session.
    Extent,
}

impl fmt::Display for Aggregate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Aggregate::Quantile(q) => write!(f, "quantile {}", f64::from_bits(*q)),
            other => f.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Quotient,
    Remainder,
}

/// A function of one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Function {
    Lower,
    Upper,
    Length,
    Abs,
    Floor,
    Ceil,
    Round(i8),
    Float,
    /// A cast to an integer type, with its least and greatest value. Half of a float goes to the even side.
    Integer(i128, i128),
    /// A cast to a decimal type: its scale, and the least and greatest count of units.
    Decimal(u8, i128, i128),
}

#[derive(Clone, Debug)]
pub(super) struct Pattern(pub(super) Regex);

impl PartialEq for Pattern {
    fn eq(&self, other: &Pattern) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

/// What is known of an expression's values before any row is seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Any,
    Bool,
    Number,
    Time,
    Text,
}

impl Comparison {
    #[inline]
    pub(super) fn holds(self, ordering: Ordering) -> bool {
        let accepts: u8 = match self {
            Comparison::Less => 0b001,
            Comparison::Equal => 0b010,
            Comparison::LessOrEqual => 0b011,
            Comparison::Greater => 0b100,
            Comparison::NotEqual => 0b101,
            Comparison::GreaterOrEqual => 0b110,
        };
        accepts >> (ordering as i8 + 1) & 1 == 1
    }

    pub(super) fn is_ordering(self) -> bool {
        !matches!(self, Comparison::Equal | Comparison::NotEqual)
    }
}

impl Expr {
    pub(super) fn call<const N: usize>(op: Op, args: [Expr; N]) -> Expr {
        Expr::Call(op, args.into())
    }

    pub(super) fn kind(&self) -> Kind {
        let common = |results: &mut dyn Iterator<Item = &Expr>| {
            let kinds = results.filter(|expr| **expr != Expr::Literal(Value::Null)).map(Expr::kind);
            kinds.reduce(|a, b| if a == b { a } else { Kind::Any }).unwrap_or(Kind::Any)
        };
        let (op, args) = match self {
            Expr::Call(op, args) => (op, args),
            Expr::Time | Expr::Literal(Value::Timestamp(_)) => return Kind::Time,
            Expr::Literal(Value::Bool(_)) => return Kind::Bool,
            Expr::Literal(Value::Number(_)) => return Kind::Number,
            Expr::Literal(Value::Text(_)) => return Kind::Text,
            Expr::Literal(_) | Expr::Input(..) => return Kind::Any,
        };
        match op {
            Op::Points { .. } | Op::PointsIf | Op::BesideSemicolons(_) => Kind::Any,
            Op::External(_) | Op::Aggregate(Aggregate::Merge) => Kind::Any,
            Op::Builtin(index, _) => builtins::ALL[*index].gives,
            Op::Export(..) => Kind::Text,
            Op::ShiftDate(..) | Op::Truncate(_) => Kind::Time,
            Op::Greatest(_) => common(&mut args.iter()),
            Op::Numerals | Op::Ranked | Op::Unranked | Op::Unambiguous | Op::Filename => Kind::Any,
            Op::Try
            | Op::Aggregate(
                Aggregate::Min | Aggregate::Max | Aggregate::ArgMin | Aggregate::ArgMax,
            ) => args[0].kind(),
            Op::Case => common(&mut args.iter().skip(1).step_by(2).chain(args.last())),
            Op::Coalesce => common(&mut args.iter()),
            Op::Timestamp | Op::WindowStart | Op::WindowEnd | Op::Shift(_) => Kind::Time,
            Op::Text | Op::Concat | Op::Function(Function::Lower | Function::Upper) => Kind::Text,
            Op::Number | Op::Arithmetic(_) | Op::Function(_) | Op::Aggregate(_) => Kind::Number,
            Op::Bool | Op::Compare { .. } | Op::In(_) | Op::Like(_) => Kind::Bool,
            Op::And | Op::Or | Op::Not | Op::IsNull => Kind::Bool,
        }
    }

    /// This expression and all within it.
    pub(super) fn parts(&self) -> impl Iterator<Item = &Expr> {
        let mut unseen = vec![self];
        std::iter::from_fn(move || {
            let expr = unseen.pop()?;
            if let Expr::Call(_, args) = expr {
                unseen.extend(args.iter().rev());
            }
            Some(expr)
        })
    }

    pub(super) fn has_aggregate(&self) -> bool {
        self.parts().any(|part| matches!(part, Expr::Call(Op::Aggregate(_) | Op::Export(..), _)))
    }

    pub(super) fn has_window(&self) -> bool {
        self.parts().any(|part| matches!(part, Expr::Call(Op::WindowStart | Op::WindowEnd, _)))
    }

    /// What a conversion to a time is applied to.
    pub(super) fn subject(&self) -> &Expr {
        if let Expr::Call(Op::Timestamp, args) = self { args[0].unconverted() } else { self }
    }

    /// The expression without the conversions that the compiler put around it.
    pub(super) fn unconverted(&self) -> &Expr {
        match self {
            Expr::Call(
                Op::Points { .. }
                | Op::PointsIf
                | Op::Numerals
                | Op::Number
                | Op::Unambiguous
                | Op::Ranked
                | Op::Unranked,
                args,
            ) => args[0].unconverted(),
            _ => self,
        }
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (op, args) = match self.unconverted() {
            Expr::Call(op, args) => (op, args.iter().map(Expr::to_string).collect::<Vec<_>>()),
            Expr::Input(_, Label(name)) => return f.write_str(name),
            Expr::Time => return f.write_str("time"),
            Expr::Literal(Value::Number(number)) => return write!(f, "{number}"),
            Expr::Literal(Value::Text(text)) => return write!(f, "'{}'", text.replace('\'', "''")),
            Expr::Literal(Value::Bool(flag)) => return write!(f, "{flag}"),
            Expr::Literal(Value::Timestamp(at)) => {
                return f.write_str(&time::display(*at, &TimeZone::UTC));
            }
            Expr::Literal(_) => return f.write_str("NULL"),
        };
        let name = |op: &dyn fmt::Debug| format!("{op:?}").to_lowercase();
        let infix = |symbol: &str| format!("({})", args.join(&format!(" {symbol} ")));
        let call = |name: String| format!("{name}({})", args.join(", "));
        f.write_str(&match op {
            Op::WindowStart => "window_start".to_owned(),
            Op::WindowEnd => "window_end".to_owned(),
            Op::Filename => "filename".to_owned(),
            Op::Text => args[0].clone(),
            Op::BesideSemicolons(_) => "rows beside semicolons".to_owned(),
            Op::Compare { comparison, .. } => {
                infix(["=", "<>", "<", "<=", ">", ">="][*comparison as usize])
            }
            Op::Arithmetic(arithmetic) => {
                infix(["+", "-", "*", "/", "//", "%"][*arithmetic as usize])
            }
            Op::Concat => infix("||"),
            Op::And => infix("AND"),
            Op::Or => infix("OR"),
            Op::IsNull => format!("({} IS NULL)", args[0]),
            Op::In(list) => format!("({} IN {} values)", args[0], list.len()),
            Op::Like(Pattern(regex)) => format!("({} ~ {regex})", args[0]),
            Op::Shift(micros) => format!("({} + {micros} µs)", args[0]),
            Op::Function(Function::Round(digits)) => format!("round({}, {digits})", args[0]),
            Op::Function(Function::Integer(..)) => format!("exact({}, 0)", args[0]),
            Op::Function(Function::Decimal(scale, ..)) => format!("exact({}, {scale})", args[0]),
            Op::External(function) => call(function.clone()),
            Op::Function(function) => call(name(function)),
            Op::Aggregate(aggregate) => call(aggregate.to_string()),
            Op::Builtin(index, _) => call(builtins::ALL[*index].names[0].to_owned()),
            other => call(name(other)),
        })
    }
}

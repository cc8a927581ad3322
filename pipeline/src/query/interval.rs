//! Reads `INTERVAL '5 minutes'`, `INTERVAL 5 MINUTE` and their like.

use sqlparser::ast::{self, Spanned};
use tidemill_core::Number;

use super::QueryError;
use crate::time::{DAY, HOUR, SECOND, WindowSize};

pub(super) fn read(expr: &ast::Expr) -> Result<WindowSize, QueryError> {
    let (value, unit) = match expr {
        ast::Expr::Interval(ast::Interval { value, leading_field, last_field: None, .. }) => {
            (&**value, leading_field.as_ref())
        }
        other => (other, None),
    };
    let amount = match value {
        ast::Expr::Value(value) => value.to_string().replace('\'', ""),
        _ => String::new(),
    };
    let text = format!("{amount} {}", unit.map(ToString::to_string).unwrap_or_default());
    parse(&text.to_lowercase()).ok_or_else(|| {
        let help = "write it as INTERVAL '5 minutes', in units from microseconds to years";
        QueryError::new(expr.span(), "this is not a length of time").help(help)
    })
}

/// One of the unit that `name` names, as in `date_trunc('hour', …)`.
pub(super) fn unit(name: &ast::Expr) -> Result<WindowSize, QueryError> {
    let size = super::bind::constant_text(name)
        .and_then(|name| parse(&format!("1 {}", name.to_lowercase())));
    size.ok_or_else(|| {
        QueryError::new(name.span(), "this is not a unit of time").help("write it as 'hour'")
    })
}

fn parse(mut text: &str) -> Option<WindowSize> {
    let (mut micros, mut months) = (0i128, 0i128);
    while !text.trim().is_empty() {
        let (amount, rest) = text.split_at(text.find(char::is_alphabetic)?);
        let unit;
        (unit, text) = rest.split_at(rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len()));
        let (total, size) =
            match unit.strip_suffix('s').filter(|unit| unit.len() > 1).unwrap_or(unit) {
                "us" | "usec" | "microsecond" => (&mut micros, 1),
                "ms" | "msec" | "millisecond" => (&mut micros, 1000),
                "s" | "sec" | "second" => (&mut micros, SECOND),
                "m" | "min" | "minute" => (&mut micros, 60 * SECOND),
                "h" | "hr" | "hour" => (&mut micros, HOUR),
                "d" | "day" => (&mut micros, DAY),
                "w" | "week" => (&mut micros, 7 * DAY),
                "mon" | "month" => (&mut months, 1),
                "quarter" => (&mut months, 3),
                "y" | "yr" | "year" => (&mut months, 12),
                _ => return None,
            };
        let Number::Exact { units, scale } = Number::parse(amount.trim().as_bytes())? else {
            return None;
        };
        let scaled =
            units.checked_mul(size.into()).filter(|scaled| scaled % Number::unit(scale) == 0)?;
        *total = total.checked_add(scaled / Number::unit(scale))?;
    }
    match (micros, months) {
        (_, 0) => {
            i64::try_from(micros).ok().filter(|&micros| micros != i64::MIN).map(WindowSize::Micros)
        }
        (0, _) => months.try_into().ok().map(WindowSize::Months),
        _ => None,
    }
}

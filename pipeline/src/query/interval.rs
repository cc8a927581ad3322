//! Reads `INTERVAL '5 minutes'`, `INTERVAL 5 MINUTE` and their like.

use sqlparser::ast::{self, Spanned};
use tidemill_core::Number;

use super::QueryError;
use crate::time::{DAY, HOUR, SECOND, WindowSize};

/// A length of time. Months and days are the calendar's, so a day is not always 24 hours.
#[derive(Clone, Copy)]
pub(super) struct Interval {
    pub(super) months: i32,
    pub(super) days: i32,
    pub(super) micros: i64,
}

impl Interval {
    fn size(self) -> Option<WindowSize> {
        match (self.months, i64::from(self.days).checked_mul(DAY)?.checked_add(self.micros)?) {
            (0, micros) => Some(WindowSize::Micros(micros)),
            (months, 0) => Some(WindowSize::Months(months)),
            _ => None,
        }
    }
}

pub(super) fn read(expr: &ast::Expr) -> Result<WindowSize, QueryError> {
    parts(expr)?.size().ok_or_else(|| {
        QueryError::new(expr.span(), "this is not a length of time that a window can have")
    })
}

pub(super) fn parts(expr: &ast::Expr) -> Result<Interval, QueryError> {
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
        .and_then(|name| parse(&format!("1 {}", name.to_lowercase()))?.size());
    size.ok_or_else(|| {
        QueryError::new(name.span(), "this is not a unit of time").help("write it as 'hour'")
    })
}

fn parse(mut text: &str) -> Option<Interval> {
    let (mut micros, mut days, mut months) = (0i128, 0i128, 0i128);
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
                "d" | "day" => (&mut days, DAY),
                "w" | "week" => (&mut days, 7 * DAY),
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
    let micros = micros.checked_add(days % i128::from(DAY))?;
    Some(Interval {
        months: months.try_into().ok()?,
        days: (days / i128::from(DAY)).try_into().ok()?,
        micros: micros.try_into().ok().filter(|&micros| micros != i64::MIN)?,
    })
}

//! Checks that two files of JSON Lines hold the same rows in the same order.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use serde_json::{Map, Value};

pub(crate) const NINE_DIGITS: f64 = 1e-9;

/// The number of rows, of which there must be some.
pub(crate) fn same_rows(ours: &Path, theirs: &Path) -> Result<u64> {
    let rows = rows_within(NINE_DIGITS, ours, theirs)?;
    ensure!(rows > 0, "there are no rows to compare");
    Ok(rows)
}

/// The number of rows, whose numbers may differ by the fraction `error`.
pub(crate) fn rows_within(error: f64, ours: &Path, theirs: &Path) -> Result<u64> {
    let lines = |path| anyhow::Ok(BufReader::new(File::open(path)?).lines());
    let (mut ours, mut theirs, mut rows) = (lines(ours)?, lines(theirs)?, 0);
    loop {
        match (ours.next().transpose()?, theirs.next().transpose()?) {
            (None, None) => break,
            (Some(a), Some(b))
                if same_row(&serde_json::from_str(&a)?, &serde_json::from_str(&b)?, error) =>
            {
                rows += 1
            }
            (a, b) => bail!("row {} differs:\n  ours:   {a:?}\n  theirs: {b:?}", rows + 1),
        }
    }
    Ok(rows)
}

fn same_row(a: &Map<String, Value>, b: &Map<String, Value>, error: f64) -> bool {
    a.len() == b.len()
        && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| same_value(a, b, error)))
}

/// Numbers within `error`, times whatever their spelling, and integers exactly unless they are estimates.
pub(crate) fn same_value(a: &Value, b: &Value, error: f64) -> bool {
    let time = |text: &str| text.parse::<Timestamp>().or_else(|_| format!("{text}Z").parse()).ok();
    match (a, b) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() || error > NINE_DIGITS => {
            let close =
                |(a, b): (f64, f64)| (a - b).abs() <= error * a.abs().max(b.abs()).max(1e-3);
            a.as_f64().zip(b.as_f64()).is_some_and(close)
        }
        (Value::String(a), Value::String(b)) => {
            a == b || time(a).is_some_and(|a| Some(a) == time(b))
        }
        _ => a == b,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_spelling_and_rounding_are_forgiven() {
        let same_value = |a: &Value, b: &Value| same_value(a, b, NINE_DIGITS);
        assert!(same_value(&json!(0.3), &json!(0.1 + 0.2)));
        assert!(same_value(&json!("2026-01-01T00:00:00Z"), &json!("2026-01-01 00:00:00")));
        assert!(!same_value(&json!(1.0), &json!(1.00001)));
        assert!(!same_value(&json!(9007199254740992u64), &json!(9007199254740993u64)));
        assert!(!same_value(&json!("7"), &json!(7)));
        assert!(!same_value(&json!("a"), &json!("b")));
    }
}

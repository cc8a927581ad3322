//! How a query reads each of its fields.

use super::expr::{Expr, Op, Program};
use super::steps::computed;
use crate::format::Reading;

pub(super) fn of(program: &Program, field: usize) -> Reading {
    let keys = program.joins.iter().flat_map(|join| &join.keys).map(|(key, _)| key);
    let time = program.window.iter().map(|(time, _)| time);
    let over_rows =
        Vec::from_iter(time.chain(keys).chain(&program.filter).chain(computed(program)));
    let parts = || over_rows.iter().flat_map(|expr| expr.parts());
    let is_text = parts()
        .any(|it| matches!(it, Expr::Call(Op::Text, args) if sees_spelling(&args[0], field)));
    let is_number = parts()
        .any(|it| matches!(it, Expr::Call(Op::Numerals | Op::Timestamp, _)) && it.reads(field));
    let is_sorted_by =
        program.grouping.is_none() && program.ranking.keys.iter().any(|key| key.reads(field));
    if !over_rows.iter().any(|expr| sees_spelling(expr, field)) {
        Reading::NumberAlone
    } else if !is_text && (is_number || is_sorted_by) {
        Reading::Number
    } else {
        Reading::Text
    }
}

fn sees_spelling(expr: &Expr, field: usize) -> bool {
    match expr {
        Expr::Call(Op::Numerals, args) if matches!(args[..], [Expr::Input(..)]) => false,
        Expr::Call(_, args) => args.iter().any(|arg| sees_spelling(arg, field)),
        _ => expr.reads(field),
    }
}

//! Settles how each use of a field reads its cells: as they are typed, or with decimal commas as points.
//!
//! What wants a number gets points, and what wants text gets what was typed. A cell that is only passed on
//! has points if the query takes its field for a number anywhere.

use super::expr::{Aggregate, Expr, Kind, Op, Program};
use super::grouping::BOUNDS;
use tidemill_core::{Number, Value};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    Passed,
    Text,
    /// It is ordered, as a number if it is one.
    Compared,
    /// As a number or a time, whose spelling still counts.
    Spelled,
    Number,
}

/// Puts [`Op::Points`] where it belongs, and works out [`Program::are_numbers`].
pub(super) fn settle(program: &mut Program) {
    let of_groups = uses_of_groups(program);
    let mut extremes = vec![(Use::Number, Use::Passed); program.fields.len()];
    visit_rows(program, &of_groups, &mut |_, field, found| {
        let (least, most) = extremes[field];
        extremes[field] = (least.min(found), most.max(found));
    });
    visit_rows(program, &of_groups, &mut |input, field, found| {
        if found >= Use::Compared || (found == Use::Passed && extremes[field].1 >= Use::Spelled) {
            *input = Expr::call(Op::Points, [input.clone()]);
        }
    });
    program.are_numbers = extremes.iter().map(|(least, _)| *least == Use::Number).collect();

    // Keys sort as numbers with either mark, which leaves `1.200` to be doubted.
    let Some(grouping) = &mut program.grouping else { return };
    for sorted_by in &program.ranking.keys {
        if let Expr::Input(column @ BOUNDS.., _) = sorted_by
            && let Some(key @ Expr::Input(..)) = grouping.keys.get(column - BOUNDS)
        {
            grouping.checks.push(Expr::call(Op::Points, [key.clone()]));
        }
    }
}

/// The use of each key and each aggregate. A group no longer knows its file, so its rows must read for it.
fn uses_of_groups(Program { grouping, outputs, ranking, .. }: &mut Program) -> Vec<Use> {
    let Some(grouping) = grouping else { return Vec::new() };
    let mut uses = vec![Use::Passed; BOUNDS + grouping.keys.len() + grouping.aggregates.len()];
    let outputs = outputs.iter_mut().map(|(_, expr)| expr);
    for expr in outputs.chain(&mut grouping.having).chain(&mut ranking.keys) {
        visit(expr, Use::Passed, &mut |_, column, found| {
            uses[column] = uses[column].max(if found > Use::Text { Use::Spelled } else { found });
        });
    }
    uses.split_off(BOUNDS)
}

fn visit_rows(
    program: &mut Program,
    of_groups: &[Use],
    meet: &mut impl FnMut(&mut Expr, usize, Use),
) {
    let Program { window, joins, filter, grouping, outputs, ranking, .. } = program;
    let keys = joins.iter_mut().flat_map(|join| &mut join.keys).map(|(key, _)| key);
    for expr in keys.chain(filter).chain(window.iter_mut().map(|(time, _)| time)) {
        visit(expr, Use::Text, meet);
    }
    let Some(grouping) = grouping else {
        outputs.iter_mut().for_each(|(_, expr)| visit(expr, Use::Passed, meet));
        return ranking.keys.iter_mut().for_each(|key| visit(key, Use::Compared, meet));
    };
    let (of_keys, of_aggregates) = of_groups.split_at(grouping.keys.len());
    grouping.keys.iter_mut().zip(of_keys).for_each(|(key, outer)| visit(key, *outer, meet));
    for (call, outer) in grouping.aggregates.iter_mut().zip(of_aggregates) {
        let gives_cell = matches!(call.aggregate, Aggregate::ArgMin | Aggregate::ArgMax);
        let outer = if gives_cell { *outer } else { Use::Passed };
        call.args.iter_mut().for_each(|arg| visit(arg, outer, meet));
    }
    grouping.checks.iter_mut().for_each(|check| visit(check, Use::Passed, meet));
}

/// Shows each input of `expr` to `meet`, with its column and its use.
fn visit(expr: &mut Expr, outer: Use, meet: &mut impl FnMut(&mut Expr, usize, Use)) {
    match expr {
        &mut Expr::Input(column, _) => meet(expr, column, outer),
        Expr::Call(op, args) => {
            let inner = match op {
                Op::Numerals => Use::Number,
                Op::Timestamp => Use::Spelled,
                Op::Compare { verbatim: false, .. } if !args.iter().any(is_text) => Use::Compared,
                Op::Case | Op::Coalesce | Op::Try | Op::Unambiguous | Op::Filename => outer,
                Op::External(_) => Use::Passed,
                _ => Use::Text,
            };
            args.iter_mut().for_each(|arg| visit(arg, inner, meet));
        }
        Expr::Time | Expr::Literal(_) => {}
    }
}

fn is_text(expr: &Expr) -> bool {
    match expr {
        Expr::Literal(Value::Text(text)) => Number::parse(text.as_bytes()).is_none(),
        _ => expr.kind() == Kind::Text,
    }
}

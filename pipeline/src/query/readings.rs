//! Settles how a query reads its fields: where a decimal comma is a point, and where spelling is never seen.
//!
//! Cells stay as they are typed. Whatever may take text for a number is given it with points, if it stems
//! from beside semicolons. A cell that is only passed on has points if the query needs its field as a number.

use std::collections::BTreeSet;
use std::slice;

use tidemill_core::Value;

use super::expr::{Aggregate, Expr, Folded, Grouping, Kind, Label, Op, Program};
use super::grouping::BOUNDS;
use crate::format::commas;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    Passed,
    Typed,
    /// As a number if it is one.
    Numeral,
    Number,
    Time,
}

/// Puts [`Op::Points`] where it belongs, and works out [`Program::are_numbers`].
pub(super) fn settle(program: &mut Program) {
    let mut of_groups = Vec::new();
    for expr in over_groups(program) {
        visit(expr, Use::Passed, &mut |_, column, found| of_groups.push((column, found)));
    }
    let mut uses = vec![BTreeSet::new(); program.fields.len()];
    for (expr, outer) in over_rows(program, &of_groups) {
        visit(expr, outer, &mut |_, field, found| _ = uses[field].insert(found));
    }
    let is_numeric = |found: &Use| matches!(found, Use::Numeral | Use::Number);
    program.are_numbers = uses.iter().map(|uses| uses.iter().all(is_numeric)).collect();

    for (expr, outer) in over_rows(program, &of_groups) {
        each_site(expr, &mut point_for_rows);
        visit(expr, outer, &mut |input, field, found| {
            if found == Use::Passed && uses[field].last() >= Some(&Use::Number) {
                point_for_rows(slice::from_mut(input));
            }
        });
    }
    let Some(mut grouping) = program.grouping.take() else {
        return program.ranking.keys.chunks_mut(1).for_each(point_for_rows);
    };
    let mut having = grouping.having.take();
    let outputs = program.outputs.iter_mut().map(|(_, expr)| expr);
    for expr in outputs.chain(&mut having).chain(&mut program.ranking.keys) {
        each_site(expr, &mut |args| point_for_groups(args, &mut grouping));
    }
    program.ranking.keys.chunks_mut(1).for_each(|key| point_for_groups(key, &mut grouping));
    program.grouping = Some(Grouping { having, ..grouping });
}

fn over_groups(Program { grouping, outputs, ranking, .. }: &mut Program) -> Vec<&mut Expr> {
    let Some(grouping) = grouping else { return Vec::new() };
    let outputs = outputs.iter_mut().map(|(_, expr)| expr);
    outputs.chain(&mut grouping.having).chain(&mut ranking.keys).collect()
}

/// Each with the use of its value, given the uses of the groups' columns.
fn over_rows<'a>(program: &'a mut Program, of_groups: &[(usize, Use)]) -> Vec<(&'a mut Expr, Use)> {
    let Program { window, joins, filter, grouping, outputs, ranking, .. } = program;
    let keys = joins.iter_mut().flat_map(|join| &mut join.keys).map(|(key, _)| key);
    let unseen = keys.chain(filter).chain(window.iter_mut().map(|(time, _)| time));
    let mut all = Vec::from_iter(unseen.map(|expr| (expr, Use::Typed)));
    let Some(Grouping { keys, aggregates, checks, .. }) = grouping else {
        all.extend(outputs.iter_mut().map(|(_, expr)| (expr, Use::Passed)));
        all.extend(ranking.keys.iter_mut().map(|key| (key, Use::Typed)));
        return all;
    };
    let columns = keys.chunks_mut(1).chain(aggregates.iter_mut().map(|call| &mut call.args[..]));
    for (column, exprs) in (BOUNDS..).zip(columns) {
        let outer =
            if of_groups.contains(&(column, Use::Typed)) { Use::Typed } else { Use::Passed };
        all.extend(exprs.iter_mut().map(|expr| (expr, outer)));
    }
    all.extend(checks.iter_mut().map(|check| (check, Use::Typed)));
    all
}

/// Shows each input of `expr` to `meet`, with its column and its use.
fn visit(expr: &mut Expr, outer: Use, meet: &mut impl FnMut(&mut Expr, usize, Use)) {
    match expr {
        &mut Expr::Input(column, _) => meet(expr, column, outer),
        Expr::Call(op, args) => {
            let inner = match op {
                Op::Number => Use::Number,
                Op::Numerals if outer == Use::Number => outer,
                Op::Numerals => Use::Numeral,
                Op::Timestamp => Use::Time,
                Op::Case | Op::Coalesce | Op::Try | Op::Unambiguous | Op::Filename => outer,
                Op::External(_) => Use::Passed,
                _ => Use::Typed,
            };
            args.iter_mut().for_each(|arg| visit(arg, inner, meet));
        }
        Expr::Time | Expr::Literal(_) => {}
    }
}

/// Shows `point` the arguments of each call that may take text for a number.
fn each_site(expr: &mut Expr, point: &mut impl FnMut(&mut [Expr])) {
    let Expr::Call(op, args) = expr else { return };
    args.iter_mut().for_each(|arg| each_site(arg, point));
    if matches!(op, Op::Numerals | Op::Timestamp | Op::Compare { verbatim: false, .. }) {
        point(args);
    }
}

fn may_have_commas(expr: &Expr) -> bool {
    match expr {
        Expr::Literal(Value::Text(text)) => commas::is_number(text.as_bytes()),
        Expr::Literal(_) | Expr::Call(Op::Points { .. } | Op::Numerals | Op::Ranked, _) => false,
        _ => matches!(expr.kind(), Kind::Any | Kind::Text),
    }
}

/// For each of `args`, the columns that it stems from. A constant is spelled as what it stands beside.
fn origins(args: &[Expr]) -> Vec<Vec<usize>> {
    let of = |exprs: &[Expr]| {
        let column =
            |part: &Expr| if let Expr::Input(column, _) = part { Some(*column) } else { None };
        Vec::from_iter(BTreeSet::from_iter(exprs.iter().flat_map(Expr::parts).filter_map(column)))
    };
    args.chunks(1).map(of).map(|own| if own.is_empty() { of(args) } else { own }).collect()
}

/// Whether `expr` has not seen to points itself, as `replace(x, '.', '')` has.
fn leaves_points(expr: &Expr) -> bool {
    !expr.parts().any(|part| matches!(part, Expr::Literal(Value::Text(text)) if text.contains('.')))
}

fn point_for_rows(args: &mut [Expr]) {
    for (fields, arg) in origins(args).into_iter().zip(args) {
        if may_have_commas(arg) && !fields.is_empty() {
            *arg = Expr::call(Op::Points { fields, doubts: leaves_points(arg) }, [arg.clone()]);
        }
    }
}

/// A group no longer knows its files, so it counts its rows that stood beside semicolons.
fn point_for_groups(args: &mut [Expr], grouping: &mut Grouping) {
    for (columns, arg) in origins(args).into_iter().zip(args) {
        let source = |column: &usize| {
            let calls = grouping.aggregates.iter().map(|call| {
                let is_extreme = matches!(
                    call.aggregate,
                    Aggregate::Min | Aggregate::Max | Aggregate::ArgMin | Aggregate::ArgMax
                );
                is_extreme.then(|| &call.args[0])
            });
            grouping.keys.iter().map(Some).chain(calls).nth(column.checked_sub(BOUNDS)?)?.cloned()
        };
        let mut sources = Vec::from_iter(columns.iter().filter_map(source));
        sources.retain(|source| matches!(arg, Expr::Literal(_)) || may_have_commas(source));
        let fields = origins(&sources).concat();
        if !may_have_commas(arg) || fields.is_empty() {
            continue;
        }
        let args = vec![Expr::call(Op::BesideSemicolons(fields), [Expr::Literal(1.into())])];
        let column = grouping.column(Folded { aggregate: Aggregate::Count, args, export: None });
        // A row can still be set aside for a point that is in doubt.
        if leaves_points(arg) && !matches!(arg, Expr::Literal(_)) {
            point_for_rows(&mut sources);
            grouping.checks.append(&mut sources);
        }
        *arg = Expr::call(Op::PointsIf, [arg.clone(), Expr::Input(column, Label(String::new()))]);
    }
}

//! Beside semicolons, `1,5` is how a spreadsheet saves 1.5.

use std::cell::LazyCell;

use tidemill_core::Number;
use tidemill_core::value::{Column, Fault, Scalar};

use super::{Chunk, framing, quoted};

/// Whether `chunk` has semicolons between its cells, and a decimal comma in one.
pub(crate) fn are_in(chunk: &Chunk) -> bool {
    let has_one = |record: &[u8]| {
        let mut cells = framing::cells(record, b';').flatten();
        cells.any(|cell| is_number(&record[cell.text]))
    };
    may_be_in(chunk) && chunk.records().any(|record| has_one(&chunk.bytes()[record]))
}

pub(crate) fn may_be_in(chunk: &Chunk) -> bool {
    chunk.layout.delimiter() == Some(b';')
}

/// `typed` with decimal commas as points, in each row that `is_wanted`. If some `are_near`, `1.200` may stand for
/// 1200, unless the column has points that cannot be that.
pub(crate) fn as_points(
    typed: &Column,
    is_wanted: impl Fn(usize) -> bool,
    are_near: impl FnOnce() -> bool,
) -> Column {
    let (mut column, are_near) = (typed.clone(), LazyCell::new(are_near));
    let (mut doubtful, mut has_points, mut pointed) = (Vec::new(), false, Vec::new());
    for (row, value) in typed.iter().enumerate().filter(|(row, _)| is_wanted(*row)) {
        let Scalar::Text(text) = value else { continue };
        match split_at_point(text) {
            Some(([b'1'..=b'9', rest @ ..], [_, _, _])) if rest.len() < 3 => {
                doubtful.push((row, text))
            }
            Some(_) => has_points = true,
            None if let Some(text) = with_point(text, &mut pointed) => {
                column.cells_mut()[row] = column.store(Scalar::Text(text));
            }
            None => {}
        }
    }
    for (row, text) in doubtful.into_iter().filter(|_| !has_points && *are_near) {
        let why = format!(
            "{} beside decimal commas could be thousands: if it is, read the column with replace(…, '.', '')",
            quoted(text)
        );
        column.cells_mut()[row] = column.store(Scalar::Fault(Fault::Ambiguous, why.as_bytes()));
    }
    column
}

/// Whether `text` is a number with a decimal comma.
pub(crate) fn is_number(text: &[u8]) -> bool {
    with_point(text, &mut Vec::new()).is_some()
}

/// `text` with a point, if it is a number with a decimal comma. Points before that separate thousands.
pub(super) fn with_point<'a>(text: &[u8], pointed: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let comma = text
        .iter()
        .position(|&byte| byte == b',')
        .filter(|at| text.get(at + 1).is_some_and(u8::is_ascii_digit))?;
    let mut groups = text[..comma].split(|&byte| byte == b'.');
    let first = groups.next()?;
    let may_group = || (1..=3).contains(&first.iter().filter(|it| it.is_ascii_digit()).count());
    first.clone_into(pointed);
    for group in groups {
        pointed.extend_from_slice(Some(group).filter(|group| group.len() == 3 && may_group())?);
    }
    pointed.push(b'.');
    pointed.extend_from_slice(&text[comma + 1..]);
    Number::parse(pointed.trim_ascii()).map(|_| &pointed[..])
}

/// The digits on either side of a point, if `text` is just those after any minus.
fn split_at_point(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let unsigned = text.trim_prefix(b"-");
    let (whole, rest) =
        unsigned.split_at(unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let fraction =
        rest.strip_prefix(b".").filter(|digits| digits.iter().all(u8::is_ascii_digit))?;
    (!whole.is_empty() && !fraction.is_empty()).then_some((whole, fraction))
}

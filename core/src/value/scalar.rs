//! One cell of a column, borrowed.

use super::Number;

/// A cell of a [`Column`](super::Column). Text is UTF-8.
///
/// Scalars order as the [`Value`](super::Value)s that they become.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scalar<'a> {
    /// No value.
    Null,
    /// True or false.
    Bool(bool),
    /// A number.
    Number(Number),
    /// Microseconds since 1970-01-01T00:00:00Z.
    Timestamp(i64),
    /// Text.
    Text(&'a [u8]),
    /// A list or map that was left as JSON.
    Json(&'a [u8]),
    /// Why this cell could not be computed. One bad row does not fail its batch.
    Fault(Fault, &'a [u8]),
}

/// What is wrong with a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// It has no meaning here.
    Invalid,
    /// It has several meanings, and only the user can choose.
    Ambiguous,
}

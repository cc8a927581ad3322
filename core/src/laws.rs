//! The checks behind this crate's laws, for testing your own saws and journals.
//!
//! Each takes its case as plain data, so any property-testing library can drive it.

use std::fmt;

use crate::journal::{Appended, Journal, Page};
use crate::saw::{Datum, Merge, Saw};

/// How a law was broken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation(pub String);

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Violation {}

/// Compares by `Debug`, which tells 0.0 from −0.0 and finds a NaN equal to itself.
fn same<T: fmt::Debug>(what: impl fmt::Debug, found: T, expected: T) -> Result<(), Violation> {
    let (found, expected) = (format!("{found:?}"), format!("{expected:?}"));
    if found == expected {
        return Ok(());
    }
    Err(Violation(format!("{what:?} gave {found}, not {expected}")))
}

/// Checks that splitting `data` changes nothing.
///
/// Each datum comes with the part that it goes to. The parts are fed to copies of `blank`, merged
/// in ascending order and as a chain in descending order, and compared with one saw fed everything.
pub fn check_saw<K, V, S>(blank: &S, data: &[(u8, Datum<K, V>)]) -> Result<(), Violation>
where
    K: Clone,
    V: Clone,
    S: Saw<K, V, Output: fmt::Debug> + Merge + Clone,
{
    let refused = |error| Violation(format!("the saw refused its input: {error}"));
    let mut whole = blank.clone();
    let mut parts = std::collections::BTreeMap::new();
    for (part, datum) in data {
        whole.emit(datum.clone()).map_err(refused)?;
        parts.entry(part).or_insert_with(|| blank.clone()).emit(datum.clone()).map_err(refused)?;
    }
    let (mut ascending, mut chained) = (blank.clone(), blank.clone());
    for part in parts.values() {
        ascending.merge(part.export()).map_err(refused)?;
    }
    for mut part in parts.into_values().rev() {
        part.merge(chained.export()).map_err(refused)?;
        chained = part;
    }
    let expected = whole.result();
    same("merging in order", &ascending.result(), &expected)?;
    same("merging as a chain", &chained.result(), &expected)
}

/// One call in a case for [`check_journal`].
#[derive(Clone, Debug)]
pub enum JournalCall {
    /// Appends where the log ends, plus `error`: a race is lost unless that is zero.
    Append {
        /// How far off the caller is.
        error: i8,
        /// What to append.
        entries: Vec<Vec<u8>>,
    },
    /// Reads a page.
    Read {
        /// The first entry wanted.
        from: u64,
        /// The page's size.
        bytes_max: usize,
    },
    /// Trims below a number.
    Trim(u64),
    /// Replaces one of the handles with a new one.
    Reopen,
}

/// Checks that a journal behaves as a vector does. `open` gives handles on one log, which starts
/// empty; two of them take the calls in turn.
pub fn check_journal<J: Journal>(
    mut open: impl FnMut() -> J,
    calls: &[JournalCall],
) -> Result<(), Violation> {
    let mut handles = [open(), open()];
    let (mut first, mut model) = (0, Vec::<Vec<u8>>::new());
    for (turn, call) in calls.iter().enumerate() {
        let (journal, end) = (&mut handles[turn % 2], model.len() as u64);
        match call {
            JournalCall::Append { error, entries } => {
                let expected = end.saturating_add_signed((*error).into());
                let slices: Vec<_> = entries.iter().map(Vec::as_slice).collect();
                let outcome = if expected == end { Appended::Done } else { Appended::Lost { end } };
                same(call, journal.compare_and_append(expected, &slices), Ok(outcome))?;
                model.extend(entries.iter().filter(|_| expected == end).cloned());
            }
            JournalCall::Read { from, bytes_max } => {
                let first = (*from).clamp(first, end);
                let held = &model[first as usize..];
                let full = |&n: &usize| held[..n].iter().map(Vec::len).sum::<usize>() >= *bytes_max;
                let entries = held[..(1..held.len()).find(full).unwrap_or(held.len())].to_vec();
                same(call, journal.read(*from, *bytes_max), Ok(Page { first, entries }))?;
            }
            JournalCall::Trim(below) => {
                same(call, journal.trim(*below), Ok(()))?;
                first = (*below).clamp(first, end);
            }
            JournalCall::Reopen => *journal = open(),
        }
        same(("bounds after", call), journal.bounds(), Ok(first..model.len() as u64))?;
    }
    Ok(())
}

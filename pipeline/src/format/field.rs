//! The names that a query asks of its rows.

use std::fmt;

/// A column, or a path into nested JSON.
///
/// A name matches its exact spelling first, then without regard to case or surrounding spaces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field(pub Vec<String>);

/// How well a name in the input matches one in the query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Likeness {
    Loose,
    Exact,
}

/// A number that any two alike names share, and few others.
#[inline(always)]
pub(super) fn fingerprint(name: &[u8]) -> u32 {
    let name = name.trim_ascii();
    let first = name.first().filter(|first| first.is_ascii()).map_or(0, |first| first | 0x20);
    (name.len() as u32) << 8 | u32::from(first)
}

pub(super) fn likeness(wanted: &str, found: &str) -> Option<Likeness> {
    let (a, b) = (wanted.trim_ascii(), found.trim_ascii());
    if a.len() != b.len() {
        None
    } else if wanted == found {
        Some(Likeness::Exact)
    } else {
        let alike =
            a.eq_ignore_ascii_case(b) || (!a.is_ascii() && a.to_lowercase() == b.to_lowercase());
        alike.then_some(Likeness::Loose)
    }
}

impl Field {
    /// Which of a header's `names` is this field. A path is looked for with its dots.
    pub(super) fn column_in(&self, names: &[String]) -> Option<usize> {
        let wanted = self.to_string();
        let ranked = names.iter().enumerate().rev();
        let found = ranked.filter_map(|(column, name)| Some((likeness(&wanted, name)?, column)));
        found.max_by_key(|&(likeness, _)| likeness).map(|(_, column)| column)
    }
}

impl From<&str> for Field {
    fn from(name: &str) -> Self {
        Field(vec![name.to_owned()])
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

//! What every back end checks of the rows that it reads.
//!
//! A checksum covers a row's place as well as its bytes, so that a row cannot pass for another.

use std::ops::Range;

use tidemill_core::journal::Page;
use tidemill_core::report_int;

/// What is wrong with a stored row.
pub(crate) struct Damage(pub(crate) String);

pub(crate) fn checksum<const N: usize>(parts: [&[u8]; N]) -> i64 {
    let mut hasher = crc32fast::Hasher::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize().into()
}

fn entry_checksum(name: &str, number: u64, bytes: &[u8]) -> i64 {
    checksum([name.as_bytes(), &number.to_le_bytes(), bytes])
}

/// The checksums of `entries`, which are about to be appended from number `first` on.
pub(crate) fn seal(name: &str, first: u64, entries: &[&[u8]]) -> Vec<i64> {
    report_int("tidemill_journal_bytes_total").add(entries.iter().map(|it| it.len() as i64).sum());
    (first..).zip(entries).map(|(number, bytes)| entry_checksum(name, number, bytes)).collect()
}

pub(crate) fn bounds_checksum(name: &str, bounds: &Range<u64>) -> i64 {
    entry_checksum(name, bounds.start, &bounds.end.to_le_bytes())
}

/// The bounds in a stored row of first number, end and checksum.
pub(crate) fn checked_bounds(
    name: &str,
    [first, end, checksum]: [i64; 3],
) -> Result<Range<u64>, Damage> {
    let bounds = first as u64..end as u64;
    if checksum != bounds_checksum(name, &bounds) {
        return Err(Damage(format!("the bounds of journal {name:?} fail their checksum")));
    }
    Ok(bounds)
}

/// Builds a page from rows that should be the consecutive entries of a journal.
pub(crate) struct PageBuilder<'a> {
    name: &'a str,
    end: u64,
    bytes_left: Option<usize>,
    page: Page,
}

impl<'a> PageBuilder<'a> {
    pub(crate) fn new(name: &'a str, bounds: Range<u64>, from: u64, bytes_max: usize) -> Self {
        let page = Page { first: from.clamp(bounds.start, bounds.end), entries: Vec::new() };
        PageBuilder { name, end: bounds.end, bytes_left: Some(bytes_max), page }
    }

    /// The number of the entry to add next, until the page is complete.
    pub(crate) fn wanted(&self) -> Option<u64> {
        self.bytes_left.map(|_| self.page.end()).filter(|&number| number < self.end)
    }

    /// Adds the wanted entry, given as its bytes and checksum if it was found.
    pub(crate) fn add(&mut self, row: Option<(Vec<u8>, i64)>) -> Result<(), Damage> {
        let (name, number) = (self.name, self.page.end());
        let damage = |what| Damage(format!("entry {number} of journal {name:?} {what}"));
        let (bytes, checksum) = row.ok_or_else(|| damage("is missing"))?;
        if checksum != entry_checksum(name, number, &bytes) {
            return Err(damage("fails its checksum"));
        }
        self.bytes_left =
            self.bytes_left.filter(|&left| left > bytes.len()).map(|l| l - bytes.len());
        self.page.entries.push(bytes);
        Ok(())
    }

    pub(crate) fn finish(self) -> Page {
        self.page
    }
}

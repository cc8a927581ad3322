//! The path for JSON Lines that have no fixed shape: members in any order, some of them optional.
//!
//! It reads a line member by member, and gives up at anything unusual: a name with an
//! escape, a wanted name that comes twice, deep nesting. Such a line goes to the
//! [`Walker`](super::json::Walker), with which this only ever agrees.

use std::ops::Range;

use fearless_simd::Simd;
use tidemill_core::value::{Cell, Column, Span};

use super::Field;
use super::decoder::Sheet;
use super::field::{fingerprint, likeness};
use super::json::{self, OPEN_DEPTH};
use super::values::{any_value, plain_number, plain_string};

/// Each wanted name has a bit in a word.
const NAMES_MAX: usize = 64;

/// The names that are wanted of one object.
#[derive(Debug)]
pub(super) struct Members {
    /// For each fingerprint, the first of `wanted` that may have it, or else a place past their end.
    first: [u8; 256],
    wanted: Vec<Wanted>,
}

#[derive(Debug)]
struct Wanted {
    name: String,
    /// The name as a number, if it has at most sixteen bytes.
    short: Option<u128>,
    bit: u64,
    /// The columns that take its value.
    columns: Vec<usize>,
    inside: Option<Box<Members>>,
}

/// One row, as it is being decoded.
struct Row<'a, 'b> {
    sheet: &'a mut Sheet<'b>,
    index: usize,
    end: usize,
    /// The wanted names that it has had.
    seen: u64,
    found: &'a [bool],
}

#[inline(always)]
fn bucket(name: &[u8]) -> usize {
    (fingerprint(name).wrapping_mul(0x9e37_79b1) >> 24) as usize
}

/// The first `len` of `bytes`, unless that is more than sixteen. A name never ends in NUL.
#[inline(always)]
fn short(bytes: &[u8], len: usize) -> Option<u128> {
    let beyond = 16usize.checked_sub(len)? as u32;
    Some(u128::from_le_bytes(*bytes.first_chunk()?) & u128::MAX.unbounded_shr(8 * beyond))
}

impl Row<'_, '_> {
    /// `None` if the name has come before, or has never been found by the walker.
    #[inline(always)]
    fn put(&mut self, wanted: Option<&Wanted>, cell: impl Fn(&mut Column) -> Cell) -> Option<()> {
        let Some(Wanted { bit, columns, .. }) = wanted else { return Some(()) };
        (self.seen & bit == 0).then(|| self.seen |= bit)?;
        for &column in columns {
            let column = self.found[column].then_some(&mut self.sheet.columns[column])?;
            column.cells_mut()[self.index] = cell(column);
        }
        Some(())
    }
}

impl Members {
    const NONE: Members = Members { first: [u8::MAX; 256], wanted: Vec::new() };

    /// `None` if there are too many names for this path.
    pub(super) fn of(fields: &[Field]) -> Option<Members> {
        let (mut all, mut bits) = (Members::NONE, 0..NAMES_MAX);
        for (column, Field(path)) in fields.iter().enumerate() {
            let (last, parents) = path.split_last()?;
            let mut members = &mut all;
            for name in parents {
                members =
                    members.want(name, &mut bits)?.inside.get_or_insert(Box::new(Members::NONE));
            }
            members.want(last, &mut bits)?.columns.push(column);
        }
        Some(all)
    }

    fn want(&mut self, name: &str, bits: &mut impl Iterator<Item = usize>) -> Option<&mut Wanted> {
        // Two spellings of one name would each have to take the better match.
        if let Some(at) = self.wanted.iter().position(|it| likeness(&it.name, name).is_some()) {
            return Some(&mut self.wanted[at]).filter(|it| it.name == name);
        }
        let first = &mut self.first[bucket(name.as_bytes())];
        *first = (self.wanted.len() as u8).min(*first);
        let short = short(&[name.as_bytes(), &[0; 16]].concat(), name.len())
            .filter(|_| !name.ends_with('\0'));
        let (name, bit) = (name.to_owned(), 1 << bits.next()?);
        Some(self.wanted.push_mut(Wanted { name, short, bit, columns: Vec::new(), inside: None }))
    }

    /// Fills the cells of a row, and says whether it could. It cannot if the row has a field that has
    /// not been `found` yet.
    pub(super) fn decode(
        &self,
        simd: impl Simd,
        sheet: &mut Sheet<'_>,
        index: usize,
        found: &[bool],
    ) -> bool {
        let (buffer, record) = (sheet.buffer, sheet.records[index].clone());
        sheet.columns.iter_mut().for_each(|column| column.cells_mut()[index] = Cell::Null);
        let mut row = Row { sheet, index, end: record.end, seen: 0, found };
        let end =
            (buffer[record.start] == b'{').then(|| self.object(simd, &mut row, record.start, 0));
        end.flatten().is_some_and(|end| matches!(buffer.get(end..record.end), Some(b"" | b"\r")))
    }

    /// The end of the object that starts at `at`.
    fn object(
        &self,
        simd: impl Simd,
        row: &mut Row<'_, '_>,
        at: usize,
        depth: usize,
    ) -> Option<usize> {
        simd.vectorize(
            #[inline(always)]
            || self.members(simd, row, at, depth),
        )
    }

    #[inline(always)]
    fn members(
        &self,
        simd: impl Simd,
        row: &mut Row<'_, '_>,
        mut at: usize,
        depth: usize,
    ) -> Option<usize> {
        let buffer = row.sheet.buffer;
        // A branch that is always right lets the processor read on at once.
        let after_space = |at: usize| {
            if buffer[at] == b' ' {
                std::hint::cold_path();
                return at + 1;
            }
            at
        };
        if buffer[at + 1] == b'}' {
            return Some(at + 2);
        }
        loop {
            let name = after_space(at + 1);
            let colon = plain_string(simd, buffer, name).filter(|&colon| buffer[colon] == b':')?;
            let (wanted, start) = (self.find(buffer, name + 1..colon - 1), after_space(colon + 1));
            at = if let Some(end) = plain_string(simd, buffer, start) {
                row.put(wanted, |_| Cell::Text(Span::shared(start + 1..end - 1))).map(|()| end)?
            } else if let Some((number, end)) = plain_number(buffer, start) {
                row.put(wanted, |_| number).map(|()| end)?
            } else {
                let end = if buffer[start] == b'{' && depth + 1 < OPEN_DEPTH {
                    let inside = wanted.and_then(|it| it.inside.as_deref()).unwrap_or(&NOTHING);
                    inside.object(simd, row, start, depth + 1)?
                } else {
                    any_value(simd, buffer, start..row.end, false)?
                };
                row.put(wanted, |column| json::cell(buffer, start..end, column)).map(|()| end)?
            };
            match buffer[at] {
                b',' => {}
                b'}' => return Some(at + 1),
                _ => return None,
            }
        }
    }

    #[inline(always)]
    fn find(&self, buffer: &[u8], name: Range<usize>) -> Option<&Wanted> {
        let (short, name) = (short(&buffer[name.start..], name.len()), &buffer[name]);
        let candidates = self.wanted.get(self.first[bucket(name)].into()..)?;
        let exact = candidates.first().filter(|first| short.is_some() && first.short == short);
        exact.or_else(|| alike(candidates, name))
    }
}

#[inline(never)]
fn alike<'a>(candidates: &'a [Wanted], name: &[u8]) -> Option<&'a Wanted> {
    let name = str::from_utf8(name).ok()?;
    candidates.iter().find(|wanted| likeness(&wanted.name, name).is_some())
}

static NOTHING: Members = Members::NONE;

//! The path for JSON Lines that have no fixed shape: members in any order, some of them optional.
//!
//! It reads a line member by member, and gives up at anything unusual: a name with an
//! escape, a wanted name that comes twice, deep nesting. Such a line goes to the
//! [`Walker`](super::json::Walker), with which this only ever agrees.

use fearless_simd::Simd;
use tidemill_core::value::{Cell, Span};

use super::Field;
use super::decoder::Sheet;
use super::field::{fingerprint, likeness};
use super::json::{self, OPEN_DEPTH};
use super::values::{Strings, any_value, plain_number};

/// Each wanted name has a slot, and a bit in a word.
const SLOTS: usize = 64;
/// The slot of all other names. Writing their values too spares a mispredicted branch.
const UNWANTED: usize = 0;

#[derive(Debug)]
pub(super) struct Members {
    root: Object,
    /// For an object of which nothing is wanted.
    nothing: Object,
    /// The slot of each column.
    slots: Vec<usize>,
    cells: [Cell; SLOTS],
}

/// The names that are wanted of one object, after one that stands for all others.
#[derive(Debug)]
struct Object {
    /// For each fingerprint, the first of `names` that may have it.
    first: [u8; 256],
    names: Vec<Name>,
}

#[derive(Debug)]
struct Name {
    text: String,
    /// Sixteen bytes start with this name and its closing quote if, under `mask`, they are these.
    start: u128,
    mask: u128,
    slot: usize,
    inside: Option<Box<Object>>,
}

/// One row, as it is being decoded.
struct Row<'a> {
    buffer: &'a [u8],
    end: usize,
    /// [`Cell::Json`] stands for any value that is still to be read.
    cells: &'a mut [Cell; SLOTS],
    /// The slots that it has filled.
    seen: u64,
    nothing: &'a Object,
}

#[inline(always)]
fn bucket(name: &[u8]) -> usize {
    (fingerprint(name).wrapping_mul(0x9e37_79b1) >> 24) as usize
}

impl Members {
    /// `None` if there are too many names for this path.
    pub(super) fn of(fields: &[Field]) -> Option<Members> {
        let (mut root, mut free, mut slots) = (Object::new(), UNWANTED + 1..SLOTS, Vec::new());
        for Field(path) in fields {
            let (last, parents) = path.split_last()?;
            let mut object = &mut root;
            for name in parents {
                object = object.want(name, &mut free)?.inside.get_or_insert(Object::new().into());
            }
            slots.push(object.want(last, &mut free)?.slot);
        }
        Some(Members { root, nothing: Object::new(), slots, cells: [Cell::Null; SLOTS] })
    }

    /// Fills the cells of a row, unless it is unusual or has a field that has not been `found` yet.
    pub(super) fn decode(
        &mut self,
        simd: impl Simd,
        sheet: &mut Sheet<'_>,
        index: usize,
        found: &[bool],
    ) -> Option<()> {
        let (buffer, record) = (sheet.buffer, sheet.records[index].clone());
        let mut row = Row {
            buffer,
            end: record.end,
            cells: &mut self.cells,
            seen: 0,
            nothing: &self.nothing,
        };
        (buffer[record.start] == b'{').then_some(())?;
        let end = self.root.read(simd, &mut row, record.start, 0)?;
        matches!(buffer.get(end..record.end)?, b"" | b"\r").then_some(())?;
        for ((column, &slot), found) in sheet.columns.iter_mut().zip(&self.slots).zip(found) {
            column.cells_mut()[index] = match row.cells[slot] {
                _ if row.seen >> slot & 1 == 0 => Cell::Null,
                _ if !found => return None,
                Cell::Json(value) => json::cell(buffer, value.range(), column),
                cell => cell,
            };
        }
        Some(())
    }
}

impl Object {
    fn new() -> Object {
        let any = Name { text: String::new(), start: 0, mask: 0, slot: UNWANTED, inside: None };
        Object { first: [0; 256], names: vec![any] }
    }

    fn want(&mut self, text: &str, free: &mut impl Iterator<Item = usize>) -> Option<&mut Name> {
        // Two spellings of one name would each have to take the better match.
        if let Some(at) = self.alike(text.as_bytes()) {
            return Some(&mut self.names[at]).filter(|it| it.text == text);
        }
        let first = &mut self.first[bucket(text.as_bytes())];
        *first = if *first == 0 { self.names.len() as u8 } else { *first };
        // These are not UTF-8, and so start no name.
        let (mut start, mut mask) = (u128::MAX, u128::MAX);
        if text.len() < 16 && !text.contains('"') {
            start = text.bytes().rfold(b'"'.into(), |start, byte| start << 8 | u128::from(byte));
            mask >>= 8 * (15 - text.len());
        }
        Some(self.names.push_mut(Name {
            text: text.to_owned(),
            start,
            mask,
            slot: free.next()?,
            inside: None,
        }))
    }

    #[inline(never)]
    fn alike(&self, text: &[u8]) -> Option<usize> {
        let text = str::from_utf8(text).ok()?;
        (1..self.names.len()).find(|&at| likeness(&self.names[at].text, text).is_some())
    }

    /// The name in the first `len` bytes of `rest`.
    #[inline(always)]
    fn find(&self, rest: &[u8], len: usize) -> Option<&Name> {
        let likely = &self.names[usize::from(self.first[bucket(&rest[..len])])];
        if u128::from_le_bytes(*rest.first_chunk()?) & likely.mask == likely.start {
            return Some(likely);
        }
        std::hint::cold_path();
        self.names.get(self.alike(&rest[..len]).unwrap_or(0))
    }

    /// The end of the object that starts at `at`.
    fn read(&self, simd: impl Simd, row: &mut Row<'_>, at: usize, depth: usize) -> Option<usize> {
        simd.vectorize(
            #[inline(always)]
            move || self.members(simd, row, at, depth),
        )
    }

    #[inline(always)]
    fn members(
        &self,
        simd: impl Simd,
        row: &mut Row<'_>,
        mut at: usize,
        depth: usize,
    ) -> Option<usize> {
        let buffer = row.buffer;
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
            let quote = after_space(at + 1);
            let strings = Strings::from(simd, buffer, quote)?;
            let colon =
                strings.plain(simd, buffer, quote).filter(|&colon| buffer[colon] == b':')?;
            let (name, start) =
                (self.find(&buffer[quote + 1..], colon - quote - 2)?, after_space(colon + 1));
            let (slot, bit) = (name.slot % SLOTS, 1 << name.slot & !(1 << UNWANTED));
            (row.seen & bit == 0).then(|| row.seen |= bit)?;
            if let Some(end) = strings.plain(simd, buffer, start) {
                (row.cells[slot], at) = (Cell::Text(Span::shared(start + 1..end - 1)), end);
            } else if let Some(number) = plain_number(buffer, start) {
                (row.cells[slot], at) = number;
            } else {
                at = if buffer[start] == b'{' && depth + 1 < OPEN_DEPTH {
                    name.inside.as_deref().unwrap_or(row.nothing).read(
                        simd,
                        row,
                        start,
                        depth + 1,
                    )?
                } else {
                    any_value(simd, buffer, start..row.end, false)?
                };
                row.cells[slot] = Cell::Json(Span::shared(start..at));
            }
            match buffer[at] {
                b',' => {}
                b'}' => return Some(at + 1),
                _ => return None,
            }
        }
    }
}

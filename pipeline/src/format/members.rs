//! The path for JSON Lines that have no fixed shape: members in any order, some of them optional.
//!
//! It reads the first member of every line, then the second, and so on, with a loop for each kind of value:
//! within a line, no processor could guess which kind comes next. It gives up at anything unusual: a name
//! with an escape, a wanted name that comes twice, deep nesting. Such a line goes to the
//! [`Walker`](super::json::Walker), with which this only ever agrees.

use fearless_simd::Simd;
use tidemill_core::value::{Cell, Span};

use super::Field;
use super::decoder::Sheet;
use super::field::{fingerprint, likeness};
use super::json::{self, OPEN_DEPTH};
use super::openings::Openings;
use super::values::{any_value, plain_number, plain_string};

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
    /// How many slots there are, and so cells for each row.
    width: usize,
    openings: Openings<Member>,
    cells: Vec<Cell>,
    rows: Vec<Progress>,
    /// The rows that have another member, then their values: strings, numbers and others.
    open: Vec<u32>,
    values: [Vec<Value>; 3],
}

#[derive(Clone, Copy, Debug)]
struct Progress {
    /// The slots that the row has filled.
    seen: u64,
    /// Where its last good member ends.
    at: usize,
}

/// `name` is its place among its object's names.
#[derive(Clone, Copy, Debug, Default)]
struct Member {
    name: u16,
    slot: u16,
}

/// A value that is still to be read.
#[derive(Clone, Copy, Debug, Default)]
struct Value {
    row: u32,
    start: u32,
    member: Member,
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
    cells: &'a mut [Cell],
    seen: &'a mut u64,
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
        let (openings, cells, rows, open, values) = Default::default();
        Some(Members {
            root,
            nothing: Object::new(),
            slots,
            width: free.start,
            openings,
            cells,
            rows,
            open,
            values,
        })
    }

    /// Fills the cells of the `pending` rows. It leaves those that are unusual, or have a field that has not
    /// been `found` yet.
    pub(super) fn decode(
        &mut self,
        simd: impl Simd,
        sheet: &mut Sheet<'_>,
        pending: &mut Vec<usize>,
        found: &[bool],
    ) {
        let (buffer, records, width) = (sheet.buffer, sheet.records, self.width);
        self.cells.resize(pending.len() * width, Cell::Null);
        self.values.iter_mut().for_each(|values| values.resize(pending.len(), Value::default()));
        self.rows.clear();
        self.rows.extend(pending.iter().map(|&row| Progress { seen: 0, at: records[row].start }));
        self.open.clear();
        self.open.extend(
            (0..).zip(&self.rows).filter(|(_, it)| buffer[it.at] == b'{').map(|(row, _)| row),
        );
        while !self.open.is_empty() {
            simd.vectorize(
                #[inline(always)]
                || self.next_members(simd, buffer, |row| records[pending[row]].end),
            );
        }
        let all = self.slots.iter().zip(found);
        let unfound = all.fold(0, |slots, (slot, found)| slots | u64::from(!found) << slot);
        let mut rows = self.rows.iter().zip(self.cells.chunks(width));
        pending.retain(|&index| {
            let is_whole = |row: &Progress| {
                matches!(buffer.get(row.at..records[index].end), Some(b"}" | b"}\r"))
            };
            let row = rows.next().filter(|(row, _)| {
                row.seen & unfound == 0 && row.at > records[index].start && is_whole(row)
            });
            let Some((row, cells)) = row else { return true };
            for (column, &slot) in sheet.columns.iter_mut().zip(&self.slots) {
                column.cells_mut()[index] = match cells[slot] {
                    _ if row.seen >> slot & 1 == 0 => Cell::Null,
                    Cell::Json(value) => json::cell(buffer, value.range(), column),
                    cell => cell,
                };
            }
            false
        });
    }

    /// Reads one member of each open row.
    #[inline(always)]
    fn next_members(&mut self, simd: impl Simd, buffer: &[u8], end_of: impl Fn(usize) -> usize) {
        let Members { root, nothing, openings, width, cells, rows, open, values, .. } = self;
        let (width, cells, rows) = (*width, &mut cells[..], &mut rows[..]);
        let [strings, numbers, others] = values.each_mut().map(|it| &mut it[..]);
        let (mut string_count, mut number_count, mut other_count) = (0, 0, 0);
        for &row in &*open {
            let Progress { seen, at } = &mut rows[row as usize];
            let found = openings.read(
                simd,
                buffer,
                *at + 1,
                #[inline(always)]
                |at| root.member(simd, buffer, at),
            );
            let Some((member, start)) = found.filter(|(it, _)| it.note(seen).is_some()) else {
                continue;
            };
            let value = Value { row, start: start as u32, member };
            let (is_string, is_number) =
                (buffer[start] == b'"', (b'-'..=b'9').contains(&buffer[start]));
            // Writing it to each spares a mispredicted branch.
            (strings[string_count], numbers[number_count], others[other_count]) =
                (value, value, value);
            string_count += usize::from(is_string);
            number_count += usize::from(is_number);
            other_count += usize::from(!is_string & !is_number);
        }
        let (still_open, mut len) = (&mut open[..], 0);
        let mut take = |value: &Value,
                        (cell, end): (Cell, usize),
                        cells: &mut [Cell],
                        rows: &mut [Progress]| {
            let row = value.row as usize;
            (cells[row * width + usize::from(value.member.slot)], rows[row].at) = (cell, end);
            still_open[len] = value.row;
            len += usize::from(buffer[end] == b',');
        };
        for value in &strings[..string_count] {
            match plain_string(simd, buffer, value.start as usize) {
                Some(read) => take(value, read, cells, rows),
                None => (others[other_count], other_count) = (*value, other_count + 1),
            }
        }
        for value in &numbers[..number_count] {
            match plain_number(buffer, value.start as usize) {
                Some(read) => take(value, read, cells, rows),
                None => (others[other_count], other_count) = (*value, other_count + 1),
            }
        }
        for value in &others[..other_count] {
            let index = value.row as usize;
            let (own, seen) = (&mut cells[index * width..], &mut rows[index].seen);
            let mut row = Row { buffer, end: end_of(index), cells: own, seen, nothing };
            if let Some(read) = root.names[usize::from(value.member.name)].other(
                simd,
                &mut row,
                value.start as usize,
                0,
            ) {
                take(value, read, cells, rows);
            }
        }
        open.truncate(len);
    }
}

impl Member {
    /// `None` if it is wanted, and was `seen` before.
    #[inline(always)]
    fn note(self, seen: &mut u64) -> Option<()> {
        let bit = 1u64.wrapping_shl(self.slot.into()) & !(1 << UNWANTED);
        (*seen & bit == 0).then(|| *seen |= bit)
    }
}

impl Name {
    /// Its value at `start` and the end of that, if it is neither a plain string nor a plain number.
    #[inline(always)]
    fn other(
        &self,
        simd: impl Simd,
        row: &mut Row<'_>,
        start: usize,
        depth: usize,
    ) -> Option<(Cell, usize)> {
        let end = if row.buffer[start] == b'{' && depth + 1 < OPEN_DEPTH {
            self.inside.as_deref().unwrap_or(row.nothing).read(simd, row, start, depth + 1)?
        } else {
            any_value(simd, row.buffer, start..row.end, false)?
        };
        Some((Cell::Json(Span::shared(start..end)), end))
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

    /// The place of the name in the first `len` bytes of `rest`.
    #[inline(always)]
    fn find(&self, rest: &[u8], len: usize) -> Option<usize> {
        let likely = usize::from(self.first[bucket(&rest[..len])]);
        let Name { start, mask, .. } = &self.names[likely];
        if u128::from_le_bytes(*rest.first_chunk()?) & mask == *start {
            return Some(likely);
        }
        std::hint::cold_path();
        Some(self.alike(&rest[..len]).unwrap_or(0))
    }

    /// The member at `at`, and where its value starts.
    #[inline(always)]
    fn member(&self, simd: impl Simd, buffer: &[u8], at: usize) -> Option<(Member, usize)> {
        // A branch that is always right lets the processor read on at once.
        let after_space = |at: usize| {
            if buffer[at] == b' ' {
                std::hint::cold_path();
                return at + 1;
            }
            at
        };
        let quote = after_space(at);
        let (_, colon) =
            plain_string(simd, buffer, quote).filter(|&(_, colon)| buffer[colon] == b':')?;
        let name = self.find(&buffer[quote + 1..], colon - quote - 2)?;
        Some((
            Member { name: name as u16, slot: self.names[name].slot as u16 },
            after_space(colon + 1),
        ))
    }

    /// The end of the inner object that starts at `at`.
    fn read(
        &self,
        simd: impl Simd,
        row: &mut Row<'_>,
        mut at: usize,
        depth: usize,
    ) -> Option<usize> {
        let buffer = row.buffer;
        if buffer[at + 1] == b'}' {
            return Some(at + 2);
        }
        simd.vectorize(
            #[inline(always)]
            move || loop {
                let (member, start) = self.member(simd, buffer, at + 1)?;
                member.note(row.seen)?;
                (row.cells[usize::from(member.slot)], at) =
                    if let Some(string) = plain_string(simd, buffer, start) {
                        string
                    } else if let Some(number) = plain_number(buffer, start) {
                        number
                    } else {
                        self.names[usize::from(member.name)].other(simd, row, start, depth)?
                    };
                match buffer[at] {
                    b',' => {}
                    b'}' => return Some(at + 1),
                    _ => return None,
                }
            },
        )
    }
}

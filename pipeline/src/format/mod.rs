//! From bytes to columns: JSON Lines and delimited text.
//!
//! A [`Layout`] says how one file is written. A [`Decoder`] turns a [`Chunk`] of whole records
//! into a batch of just the [`Field`]s that are wanted, and never fails: a bad record is set aside.

#[cfg(test)]
mod agreement;
pub(crate) mod commas;
mod csv;
mod cutter;
mod decoder;
mod field;
mod framing;
mod json;
mod layout;
mod members;
pub(crate) mod number;
mod openings;
mod scan;
mod separators;
mod shape;
mod step;
mod values;

use std::ops::Range;
use std::sync::Arc;

pub use decoder::{Decoded, Decoder};
pub use field::Field;
pub(crate) use framing::{Known, Survey, is_complete_json};
pub(crate) use layout::Head;
pub use layout::{InputFormat, Layout, ReadOptions};
pub(crate) use scan::{PADDING, same};

/// The longest record that is read. A longer one is set aside, in bounded memory.
pub const RECORD_BYTES_MAX: usize = 16 << 20;

pub(crate) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Whole records from one place in one file.
#[derive(Clone, Debug)]
pub struct Chunk {
    /// The file's name.
    pub file: Arc<str>,
    /// The line on which the first record starts, from 1.
    pub line: u64,
    /// How the file is written.
    pub layout: Arc<Layout>,
    /// Holds the records, then a line feed if they lack one, then at least `PADDING` bytes.
    pub(crate) buffer: Arc<Vec<u8>>,
    pub(crate) range: Range<usize>,
    /// Where in `buffer` the first records end, as far as that is already known.
    pub(crate) ends: Arc<[u32]>,
    pub(crate) known: Known,
}

impl Chunk {
    /// A chunk of the records in `bytes`.
    pub fn new(file: &str, line: u64, layout: Layout, bytes: &[u8]) -> Chunk {
        let buffer = Arc::new([bytes, &[b'\n'; PADDING + 1]].concat());
        Chunk {
            file: file.into(),
            line,
            layout: layout.into(),
            buffer,
            range: 0..bytes.len(),
            ends: Arc::default(),
            known: Known::default(),
        }
    }

    /// The records.
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.range.clone()]
    }

    /// Where each record lies in [`bytes`](Self::bytes), without its line feed.
    pub fn records(&self) -> impl Iterator<Item = Range<usize>> {
        decoder::split(self).into_iter().map(|record| self.place(record))
    }

    /// Where a range of the buffer lies in [`bytes`](Self::bytes).
    pub(crate) fn place(&self, range: Range<usize>) -> Range<usize> {
        range.start - self.range.start..range.end - self.range.start
    }
}

/// `text` in quotes, cut short and made harmless, for a message.
pub(crate) fn quoted(text: &[u8]) -> String {
    let head = String::from_utf8_lossy(&text[..text.len().min(60)]);
    format!("{head:?}{}", if text.len() > 60 { "…" } else { "" })
}

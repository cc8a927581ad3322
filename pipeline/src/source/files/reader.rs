//! Cuts a file into chunks of whole records, on several workers at once.
//!
//! Each worker reads and surveys a block on its own. Then they take turns, in file order and only
//! for a moment, to hand the unfinished record at a block's end on to the next block. So chunks
//! depend on the bytes alone, and not on who read them.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use memchr::{memchr, memchr_iter};
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use super::content::{Content, Short};
use super::marks::{MARK_BYTES, Marks};
use crate::JobError;
use crate::format::{Chunk, Known, Layout, PADDING, RECORD_BYTES_MAX, Survey, is_complete_json};
use crate::source::Place;

/// Small enough that a block and its columns stay in a core's own cache.
pub(super) const BLOCK_BYTES: usize = 256 << 10;

/// Room before a block for the start of its first record.
const HEADROOM: usize = 16 << 10;
const BUFFER_BYTES: usize = HEADROOM + BLOCK_BYTES + PADDING + 1;

/// How far a file has been read.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// The end of the last whole record. The remap keeps this.
    #[serde(skip)]
    pub(super) offset: u64,
    /// How many bytes past `offset` were looked at.
    pub(super) ahead: u64,
    /// The line at `offset`.
    pub(super) line: u64,
    /// Whether `offset` is inside an overlong record, which was already set aside.
    pub(super) skipping: bool,
}

/// The bytes on either side of a cursor.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Around {
    #[serde(with = "serde_bytes")]
    pub(super) recent: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub(super) carry: Vec<u8>,
}

/// Why a reader stopped before its blocks ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Stop {
    Short(Short),
    /// The file is no longer the one that was being read.
    Replaced,
}

/// What is read of one file, and how.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Stretch {
    pub(super) partition: u64,
    pub(super) name: Arc<str>,
    pub(super) layout: Arc<Layout>,
    /// From the first block to the file's end. Only a plain file's end is known.
    pub(super) extent: Range<u64>,
    /// Bytes that a plain file must still have after each read, and where.
    pub(super) guard: (u64, Vec<u8>),
    /// Whether a last row without its line feed is complete.
    pub(super) ends_rows: bool,
}

/// Reads one file during one tick.
pub(super) struct Reader {
    pub(super) stretch: Stretch,
    pub(super) content: Arc<Content>,
    pub(super) cutter: Mutex<Cutter>,
    pub(super) turn_passed: Condvar,
}

/// What passes from each block to the next.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Cutter {
    pub(super) turn: usize,
    pub(super) cursor: Cursor,
    pub(super) marks: Marks,
    pub(super) around: Around,
    pub(super) stop: Option<Stop>,
    /// Why an archive could not be expanded past this point.
    pub(super) damage: Option<String>,
}

struct Block {
    len: usize,
    survey: Survey,
    stop: Option<Stop>,
}

/// The whole records in a buffer. The fields are as in a [`Chunk`].
struct Cut {
    offset: u64,
    line: u64,
    range: Range<usize>,
    ends: Arc<[u32]>,
    known: Known,
}

impl Reader {
    /// The records that end in block number `turn`. `buffer` is used again if no chunk holds it any more.
    pub(super) fn chunk(
        &self,
        turn: usize,
        buffer: &mut Arc<Vec<u8>>,
    ) -> Result<Option<(Place, Chunk)>, JobError> {
        let Stretch { partition, name, layout, .. } = &self.stretch;
        if buffer.capacity() > 2 * BUFFER_BYTES {
            *buffer = Arc::default();
        }
        let cut = self.read(turn, Arc::make_mut(buffer)).map_err(JobError::io(name))?;
        Ok(cut.map(|Cut { offset, line, range, ends, known }| {
            let (file, layout, buffer) = (name.clone(), layout.clone(), buffer.clone());
            (
                Place { partition: *partition, offset },
                Chunk { file, line, layout, buffer, range, ends, known },
            )
        }))
    }

    fn read(&self, turn: usize, buffer: &mut Vec<u8>) -> io::Result<Option<Cut>> {
        let offset = self.stretch.extent.start + (turn * BLOCK_BYTES) as u64;
        let early = self.content.is_plain().then(|| self.load(offset, buffer));
        let mut cutter = self.cutter.lock();
        self.turn_passed.wait_while(&mut cutter, |cutter| cutter.turn != turn);
        cutter.turn += 1;
        self.turn_passed.notify_all();
        if cutter.stop.is_some() {
            return Ok(None);
        }
        // Stays set if this read fails, so that no later block is taken for the next.
        cutter.stop = Some(Stop::Replaced);
        let block = match early.unwrap_or_else(|| self.load(offset, buffer)) {
            Err(damage) if !self.content.is_plain() && damage.raw_os_error().is_none() => {
                (cutter.stop, cutter.damage) =
                    (Some(Stop::Short(Short::Unfinished)), Some(damage.to_string()));
                return Ok(None);
            }
            block => block?,
        };
        cutter.stop = block.stop;
        Ok(if block.stop == Some(Stop::Replaced) {
            None
        } else {
            self.cut(&mut cutter, block, buffer)
        })
    }

    fn load(&self, offset: u64, buffer: &mut Vec<u8>) -> io::Result<Block> {
        buffer.resize(BUFFER_BYTES, 0);
        let wanted =
            self.stretch.extent.end.saturating_sub(offset).min(BLOCK_BYTES as u64) as usize;
        let (len, short) = self.content.read_at(offset, &mut buffer[HEADROOM..][..wanted])?;
        let stop = short
            .or((offset + len as u64 >= self.stretch.extent.end).then_some(Short::End))
            .map(Stop::Short);
        // Checked after the read, so a truncation before it cannot go unseen.
        let (at, guard) = &self.stretch.guard;
        let intact = match self.content.is_plain() {
            true => short.is_none() && self.content.peek(*at, guard.len())?.0 == *guard,
            false => self.content.is_intact()?,
        };
        let stop = if intact { stop } else { Some(Stop::Replaced) };
        Ok(Block {
            len,
            survey: Survey::of(&buffer[HEADROOM..][..len], &self.stretch.layout),
            stop,
        })
    }

    fn cut(&self, cutter: &mut Cutter, block: Block, buffer: &mut Vec<u8>) -> Option<Cut> {
        let (mut text, mut survey) = (HEADROOM..HEADROOM + block.len, block.survey);
        if cutter.cursor.skipping {
            let rest = memchr(b'\n', &buffer[text.clone()]).map(|len| len + 1);
            cutter.consume(&buffer[text.start..][..rest.unwrap_or(block.len)], rest.iter().count());
            cutter.cursor.skipping = rest.is_none();
            text.start += rest.unwrap_or(block.len);
            survey = Survey::of(&buffer[text.clone()], &self.stretch.layout);
        }
        let carried = cutter.around.carry.len();
        if carried <= HEADROOM {
            text.start -= carried;
            buffer[text.start..][..carried].copy_from_slice(&cutter.around.carry);
        } else {
            cutter.around.carry.extend_from_slice(&buffer[text]);
            std::mem::swap(buffer, &mut cutter.around.carry);
            text = 0..buffer.len();
        }
        let bytes = &buffer[text.clone()];
        let (mut whole, by_line) = survey.cut(bytes, carried, &self.stretch.layout);
        let rest = &bytes[whole..];
        let is_json = *self.stretch.layout == Layout::Json;
        let complete = || self.stretch.ends_rows || (is_json && is_complete_json(rest));
        if block.stop == Some(Stop::Short(Short::End)) && complete() {
            whole = bytes.len();
        } else if rest.len() > RECORD_BYTES_MAX {
            (whole, cutter.cursor.skipping) = (bytes.len(), true);
        }
        cutter.cursor.ahead = (bytes.len() - whole) as u64;
        if whole == 0 && carried > HEADROOM {
            std::mem::swap(buffer, &mut cutter.around.carry);
            return None;
        }
        cutter.around.carry.clear();
        cutter.around.carry.extend_from_slice(&bytes[whole..]);
        let Cursor { offset, line, .. } = cutter.cursor;
        let lines = |bytes| memchr_iter(b'\n', bytes).count();
        cutter.consume(
            &bytes[..whole],
            lines(&bytes[..carried]) + survey.line_feeds.len() - lines(&bytes[whole..]),
        );
        let (end, known) = (text.start + whole, survey.known.with(&bytes[..carried]));
        buffer.resize(buffer.len().max(end + PADDING + 1), 0);
        buffer[end] = b'\n';
        let feeds = if by_line { &survey.line_feeds[..] } else { &[] };
        let ends = feeds.iter().map(|at| (text.start + carried) as u32 + at).collect();
        (whole > 0).then_some(Cut { offset, line, range: text.start..end, ends, known })
    }
}

impl Cutter {
    fn consume(&mut self, bytes: &[u8], lines: usize) {
        self.marks.note(self.cursor.offset, bytes);
        self.cursor.offset += bytes.len() as u64;
        self.cursor.line += lines as u64;
        let recent = &mut self.around.recent;
        recent.extend_from_slice(&bytes[bytes.len().saturating_sub(MARK_BYTES)..]);
        recent.drain(..recent.len().saturating_sub(MARK_BYTES));
    }
}

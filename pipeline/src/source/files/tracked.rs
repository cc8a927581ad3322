//! One partition: a run of rows that keeps its number through renames, copies and compression.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use encoding_rs::Encoding;
use memchr::memchr_iter;
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use super::content::{Content, Short};
use super::listing::{Spot, Stamp, unrotated};
use super::marks::{MARK_BYTES, Mark, Marks};
use super::reader::{Around, BLOCK_BYTES, Cursor, Cutter, Reader, Stop, Stretch};
use super::roster::BARREN;
use crate::JobError;
use crate::commit::COUNT_MAX;
use crate::format::{Field, Head, Layout, RECORD_BYTES_MAX, ReadOptions};
use crate::source::Saved;
use crate::time::{Clock, EventTime};

/// A header and the start of a row must lie within this.
const HEAD_BYTES_MAX: usize = 1 << 20;

/// What is stored for a partition, and what is kept open for it.
#[derive(Serialize, Deserialize)]
pub(super) struct Tracked {
    /// The file that it is read from, or last was.
    pub(super) home: Spot,
    /// When it was found to have no file.
    pub(super) lost: Option<EventTime>,
    /// Whether it is part of an input that ends, and so is not meant to change.
    pub(super) fixed: bool,
    /// Other files that hold nothing but a first part of it, each with its length.
    pub(super) copies: Vec<(Spot, u64)>,
    /// Whether its writer has moved on to another file.
    pub(super) rotated: bool,
    /// Whether its text is its file's bytes.
    pub(super) plain: bool,
    pub(super) layout: Arc<Layout>,
    pub(super) marks: Marks,
    pub(super) cursor: Cursor,
    /// Set once all of `home` has been looked at.
    pub(super) drained: Option<Drained>,
    pub(super) clock: Clock,
    /// How much event time a block covers, once that is known.
    pub(super) pace: Option<i64>,
    #[serde(skip)]
    pub(super) content: Option<Arc<Content>>,
    #[serde(skip)]
    pub(super) around: Option<Around>,
    /// When this process first saw `home` as it is, and how old it was then.
    #[serde(skip)]
    pub(super) seen: Option<(Instant, [Duration; 2])>,
}

/// What lies past the cursor of a file that has been looked at to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Drained {
    /// Nothing, or part of a line.
    Fully,
    /// Lines within a quote that is still open.
    ButQuote,
    /// The unwritten rest of an archive or a pipe.
    ButUnfinished,
}

/// How files are opened and their starts understood.
pub(super) struct Opener {
    pub(super) fields: Vec<Field>,
    pub(super) options: ReadOptions,
    pub(super) encoding: Option<&'static Encoding>,
}

impl Opener {
    /// The content at `spot`, unless another file has taken its place.
    pub(super) fn open(&self, spot: &Spot) -> io::Result<Option<Content>> {
        Opener::file(spot)?.map(|file| Content::of_file(file, self.encoding)).transpose()
    }

    fn file(spot: &Spot) -> io::Result<Option<File>> {
        let file = match File::open(spot.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let same = Stamp::of(&file.metadata()?).inode == spot.stamp.inode;
        Ok(same.then_some(file))
    }

    /// A partition for `content` from its first row, and the length of any hole of NULs before
    /// that. `Err` within if it has no row yet.
    pub(super) fn inspect(
        &self,
        spot: &Spot,
        content: &Content,
    ) -> io::Result<Result<(Tracked, u64), Short>> {
        let (mut hole, mut len) = (0, 4096);
        loop {
            let (bytes, short) = content.peek(hole, len)?;
            if bytes.first() == Some(&0) {
                hole += bytes.iter().take_while(|&&byte| byte == 0).count() as u64;
                len = (len * 4).min(HEAD_BYTES_MAX);
                continue;
            }
            let all = short == Some(Short::End) || bytes.len() == HEAD_BYTES_MAX;
            let head = Head::read(&spot.name, &bytes, all, &self.fields, &self.options);
            match (head.map_err(io::Error::other)?, short) {
                (Some(head), _) => {
                    return Ok(Ok((Tracked::new(spot, content, hole, &bytes, head), hole)));
                }
                (None, Some(short)) => return Ok(Err(short)),
                (None, None) if all => Err(io::Error::other("no row starts in its first 1 MiB"))?,
                (None, None) => len = (len * 4).min(HEAD_BYTES_MAX),
            }
        }
    }
}

impl Tracked {
    fn new(spot: &Spot, content: &Content, hole: u64, bytes: &[u8], head: Head) -> Tracked {
        let row = head.first_row.start..head.first_row.end.min(head.first_row.start + MARK_BYTES);
        let line = 1 + memchr_iter(b'\n', &bytes[..row.start]).count() as u64;
        let family = unrotated(spot.path());
        Tracked {
            home: spot.clone(),
            lost: None,
            copies: Vec::new(),
            // A name with a date may be where its writer is now, unless there is one without.
            rotated: family != spot.path() && (family.exists() || !content.is_plain()),
            fixed: false,
            plain: content.is_plain(),
            layout: Arc::new(head.layout),
            marks: Marks::new(Mark::of(&bytes[row.clone()], hole + row.end as u64)),
            cursor: Cursor { offset: hole + row.start as u64, ahead: 0, line, skipping: false },
            drained: None,
            clock: Clock::default(),
            pace: None,
            content: None,
            around: None,
            seen: None,
        }
    }

    pub(super) fn restore(saved: &Saved) -> Result<Tracked, JobError> {
        let mut tracked: Tracked = postcard::from_bytes(&saved.state)?;
        let Cursor { ahead, line, .. } = tracked.cursor;
        let is_plausible = tracked.marks.are_plausible()
            && ahead <= (RECORD_BYTES_MAX + BLOCK_BYTES) as u64
            && line.max(saved.offset).max(saved.partition) < COUNT_MAX;
        is_plausible.ok_or_else(|| {
            JobError::Failed("saved state holds a place that no file can have".to_owned())
        })?;
        tracked.cursor.offset = saved.offset.max(tracked.marks.first.start());
        Ok(tracked)
    }

    /// The offset for the remap: 0 until a row is read, as the header may yet turn out longer.
    pub(super) fn position(&self) -> u64 {
        self.marks.last.map_or(0, |_| self.cursor.offset)
    }

    /// Whether it is one block at most.
    pub(super) fn is_small(&self) -> bool {
        self.plain && self.home.stamp.len <= BLOCK_BYTES as u64
    }

    pub(super) fn is_unread(&self) -> bool {
        self.lost.is_none() && self.drained.is_none()
    }

    /// Whether it ends in a row that cannot be told to be complete.
    pub(super) fn is_pending(&self) -> bool {
        self.lost.is_none()
            && self.cursor.ahead > 0
            && matches!(self.drained, Some(Drained::Fully | Drained::ButQuote))
    }

    /// Where the next block starts.
    pub(super) fn scanned(&self) -> u64 {
        self.cursor.offset + self.cursor.ahead
    }

    /// The length of its text, if that is known.
    pub(super) fn len(&self) -> Option<u64> {
        self.plain.then_some(self.home.stamp.len).or(self.drained.map(|_| self.scanned()))
    }

    /// How long before an instant the file was last written.
    pub(super) fn quiet(&self, at: Instant) -> Duration {
        self.ages(at)[0]
    }

    /// As [`Stamp::ages`], at an instant. Setting the wall clock does not change these.
    pub(super) fn ages(&self, at: Instant) -> [Duration; 2] {
        self.seen
            .map(|(seen, ages)| ages.map(|age| age + at.saturating_duration_since(seen)))
            .unwrap_or_default()
    }

    /// Reads on from `spot`, which holds all that was read so far.
    pub(super) fn move_to(&mut self, spot: Spot, content: Option<Content>) -> io::Result<()> {
        if spot.stamp != self.home.stamp {
            let done = self.drained == Some(Drained::Fully) && self.cursor.ahead == 0;
            let len = content.as_ref().filter(|_| done).map(Content::len).transpose()?.flatten();
            self.drained = self.drained.filter(|_| len == Some(self.scanned()));
            (self.around, self.seen) = (None, None);
        }
        if let Some(content) = content {
            self.plain = content.is_plain();
            self.content = self.content.take().map(|_| Arc::new(content));
        }
        (self.home, self.lost) = (spot, None);
        Ok(())
    }

    /// A reader for the next tick, unless the file has been replaced since it was last seen. A small
    /// one is read at once and closed, unless the job `keeps_small` files open.
    pub(super) fn reader(
        &mut self,
        partition: u64,
        opener: &Opener,
        ends_rows: bool,
        keeps_small: bool,
    ) -> io::Result<Option<Reader>> {
        let mut snapshot = None;
        self.around.take_if(|_| self.content.is_none());
        if self.content.is_none() && self.is_small() && !keeps_small {
            let take = |file| Content::snapshot(file, self.home.stamp.len).map(Arc::new);
            snapshot = Opener::file(&self.home)?.map(take).transpose()?;
        } else if self.content.is_none() {
            self.content = opener.open(&self.home)?.map(Arc::new);
        }
        let Some(content) = self.content.clone().or(snapshot) else { return Ok(None) };
        let anchor = self.marks.last.unwrap_or(self.marks.first);
        let around = match self.around.take() {
            Some(around) => around,
            None => {
                let recent = content.peek(anchor.start(), anchor.len.into())?.0;
                if Mark::of(&recent, anchor.end) != anchor {
                    return Ok(None);
                }
                let carry = content.peek(self.cursor.offset, self.cursor.ahead as usize)?.0;
                self.cursor.ahead = carry.len() as u64;
                Around { recent: self.marks.last.map(|_| recent).unwrap_or_default(), carry }
            }
        };
        let guard = match self.marks.last {
            None if self.plain => content.peek(anchor.start(), anchor.len.into())?.0,
            _ => around.recent.clone(),
        };
        if self.plain && Mark::of(&guard, anchor.end) != anchor {
            return Ok(None);
        }
        let cutter = Cutter {
            turn: 0,
            cursor: self.cursor,
            marks: self.marks.clone(),
            around,
            stop: None,
            damage: None,
        };
        let stretch = Stretch {
            partition,
            name: self.home.name.as_str().into(),
            layout: self.layout.clone(),
            extent: self.scanned()..if self.plain { self.home.stamp.len } else { u64::MAX },
            guard: (anchor.start(), guard),
            ends_rows,
        };
        Ok(Some(Reader {
            stretch,
            content,
            cutter: Mutex::new(cutter),
            turn_passed: Condvar::new(),
        }))
    }

    /// Takes over where a tick's reader got to, and says why it stopped.
    pub(super) fn settle(&mut self, reader: &Reader) -> Option<Stop> {
        let mut cutter = reader.cutter.lock();
        let around = std::mem::take(&mut cutter.around);
        (self.cursor, self.marks) = (cutter.cursor, cutter.marks.clone());
        if !around.recent.is_empty() {
            self.marks.last = Some(Mark::of(&around.recent, self.cursor.offset));
        }
        self.drained = match cutter.stop {
            Some(Stop::Short(Short::Unfinished)) => Some(Drained::ButUnfinished),
            Some(Stop::Short(_)) if around.carry.contains(&b'\n') => Some(Drained::ButQuote),
            Some(Stop::Short(_)) => Some(Drained::Fully),
            Some(Stop::Replaced) | None => None,
        };
        self.around = self.content.is_some().then_some(around);
        cutter.stop
    }
}

/// What a state says of one file.
#[derive(Clone, Debug)]
pub struct FileState {
    /// Its number in the remap.
    pub partition: u64,
    /// Its name when it was last seen.
    pub name: String,
    /// Whether it has since disappeared.
    pub gone: bool,
    /// How many bytes of its text have been read.
    pub offset: u64,
    /// The line to read next.
    pub line: u64,
    /// The length of a last row that may not be complete.
    pub pending_bytes: u64,
    /// How far its rows have come in event time.
    pub clock: Option<EventTime>,
    /// Files that repeat its rows, and are not read.
    pub copies: Vec<String>,
}

impl FileState {
    /// Describes the partitions that a [`FileSource`](super::FileSource) saved.
    pub fn all(saved: &[Saved]) -> Result<Vec<FileState>, JobError> {
        saved.iter().filter(|saved| saved.partition != BARREN).map(FileState::of).collect()
    }

    fn of(saved: &Saved) -> Result<FileState, JobError> {
        let tracked = Tracked::restore(saved)?;
        Ok(FileState {
            partition: saved.partition,
            gone: tracked.lost.is_some(),
            offset: tracked.cursor.offset,
            line: tracked.cursor.line,
            pending_bytes: if tracked.is_pending() { tracked.cursor.ahead } else { 0 },
            clock: tracked.clock.now(),
            copies: tracked.copies.into_iter().map(|(spot, _)| spot.name).collect(),
            name: tracked.home.name,
        })
    }
}

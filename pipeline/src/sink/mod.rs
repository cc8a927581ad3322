//! Where results go.
//!
//! A [`Sink`] is told the offset of everything that it is given. So writing the last commit's
//! output again after a crash writes the same bytes to the same place, and changes nothing.

mod file;
mod table;

use std::io::{ErrorKind, Write};

pub use file::{GrowingFile, ReplacedFile};
use serde::{Deserialize, Serialize};
pub use table::TableSink;

use crate::JobError;
use crate::time::EventTime;

/// How much of an output's end is kept, to recognise it.
const TAIL_BYTES: usize = 64;

/// A destination for committed bytes.
pub trait Sink: Send + 'static {
    /// Whether its lines of results are to have [`Mark`]s among them.
    fn wants_marks(&self) -> bool {
        false
    }

    /// Checks that the destination holds what was `written`, and at most `pending` bytes more.
    /// False if it was moved away or emptied, so that the output starts again at offset 0.
    fn continues(&mut self, _written: &Written, _pending: u64) -> Result<bool, JobError> {
        Ok(true)
    }

    /// Writes whole lines. The offset is where the last ones ended, except after a restart.
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<(), JobError>;

    /// Makes all that was written so far visible and, if it can, durable.
    fn sync(&mut self) -> Result<(), JobError>;

    /// Takes back all that this run wrote, if it can. Only rows set aside are ever taken back, and
    /// only by a first run that fails as the wrong job.
    fn discard(&mut self) -> Result<(), JobError> {
        Ok(())
    }

    /// Ends a run that succeeded.
    fn finish(&mut self) -> Result<(), JobError> {
        self.sync()
    }
}

/// A line that says where the results around it stand in event time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// The lines that follow are of the window with this end.
    Window(EventTime),
    /// All windows that end at or before this have been written. `MAX` is the end of the job.
    Closed(EventTime),
}

impl Mark {
    /// The mark that `line` is, without its line feed.
    #[inline]
    pub fn read(line: &[u8]) -> Option<Mark> {
        let time = |digits| str::from_utf8(digits).ok()?.parse().ok();
        match line {
            [0, b'w', end @ ..] => time(end).map(Mark::Window),
            [0, b'c', closed @ ..] => time(closed).map(Mark::Closed),
            _ => None,
        }
    }

    pub(crate) fn write(self, out: &mut Vec<u8>) {
        out.extend(
            match self {
                Mark::Window(end) => format!("\0w{end}\n"),
                Mark::Closed(closed) => format!("\0c{closed}\n"),
            }
            .bytes(),
        );
    }
}

/// What has been synced to a [`Sink`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written {
    /// How many bytes.
    pub len: u64,
    /// The last few of them.
    #[serde(with = "serde_bytes")]
    pub tail: Vec<u8>,
}

impl Written {
    pub(crate) fn advance(&mut self, bytes: &[u8]) {
        self.len += bytes.len() as u64;
        self.tail.extend_from_slice(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
    }
}

/// A sink, and the bytes that start each of its files.
pub struct Output {
    /// The destination.
    pub sink: Box<dyn Sink>,
    /// A header line, or nothing.
    pub header: Vec<u8>,
}

impl<S: Sink> From<S> for Output {
    fn from(sink: S) -> Self {
        Output { sink: Box::new(sink), header: Vec::new() }
    }
}

/// Writes to something that cannot be read back, such as standard output. After a crash it may
/// get the last commit's output a second time.
pub struct Stream<W> {
    name: String,
    writer: W,
}

impl<W: Write + Send + 'static> Stream<W> {
    /// A sink on `writer`, which errors call `name`.
    pub fn new(name: &str, writer: W) -> Self {
        Stream { name: name.to_owned(), writer }
    }
}

impl<W: Write + Send + 'static> Sink for Stream<W> {
    fn write_at(&mut self, _: u64, bytes: &[u8]) -> Result<(), JobError> {
        self.writer.write_all(bytes).and_then(|()| self.writer.flush()).map_err(|error| match error
            .kind()
        {
            ErrorKind::BrokenPipe => JobError::OutputClosed,
            _ => JobError::io(&self.name)(error),
        })
    }

    fn sync(&mut self) -> Result<(), JobError> {
        Ok(())
    }
}

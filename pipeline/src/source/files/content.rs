//! The text in a file or a pipe, whatever compression or encoding it is kept in.
//!
//! Offsets count that text, so a position in a file is the same position in its archive.

use std::fs::File;
use std::io::{self, BufReader, Cursor, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::relining::{Breaks, SAMPLE_BYTES, relined};
use crate::job::Control;

const GZIP: &[u8] = &[0x1f, 0x8b];
const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
const PIPE_READ_BYTES: usize = 64 << 10;

type Text = Box<dyn Read + Send>;

pub(super) struct Content {
    file: Option<Arc<File>>,
    encoding: Option<&'static Encoding>,
    /// The file's first bytes, to tell whether it is still the one that was opened. Of a snapshot, all.
    start: Vec<u8>,
    /// Present if the text can only be read from its start onwards.
    stream: Option<Mutex<Stream>>,
}

struct Stream {
    text: Text,
    position: u64,
    /// The bytes right before `position`, if they were only peeked at.
    kept: Vec<u8>,
}

/// Why a read gave fewer bytes than were asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Short {
    End,
    /// The rest of an archive or a pipe has yet to be written.
    Unfinished,
}

impl Content {
    pub(super) fn of_file(file: File, encoding: Option<&'static Encoding>) -> io::Result<Content> {
        let file = Arc::new(file);
        let start = start_of(&file)?;
        let plain = encoding.is_none_or(|encoding| encoding == encoding_rs::UTF_8)
            && ![GZIP, ZSTD, &[0xff, 0xfe], &[0xfe, 0xff]].iter().any(|m| start.starts_with(m))
            && Breaks::of(&start).is_none_or(|breaks| breaks == Breaks::LineFeeds);
        let stream = (!plain).then(|| Stream::of(&file, encoding).map(Mutex::new)).transpose()?;
        Ok(Content { file: Some(file), start, encoding, stream })
    }

    /// The first `len` bytes of a plain file as they are now, which need no handle.
    pub(super) fn snapshot(file: File, len: u64) -> io::Result<Content> {
        let mut start = vec![0; len as usize];
        let (len, _) = fill(&mut &file, &mut start)?;
        start.truncate(len);
        Ok(Content { file: None, start, encoding: None, stream: None })
    }

    pub(super) fn is_pipe(&self) -> bool {
        self.file.is_none() && self.stream.is_some()
    }

    /// Reads a pipe on a thread of its own. If it is `live`, reads do not wait for it, and
    /// `arrived` is called when there is more.
    pub(super) fn of_pipe(
        open: impl FnOnce() -> io::Result<Text> + Send + 'static,
        encoding: Option<&'static Encoding>,
        live: bool,
        control: Control,
        arrived: impl Fn() + Send + 'static,
    ) -> io::Result<Content> {
        let (sender, blocks) = crossbeam_channel::bounded(64);
        thread::Builder::new().name("tidemill-pipe".to_owned()).spawn(move || {
            let pump = || {
                let (mut text, mut block) = (decode(open()?, encoding)?, vec![0; PIPE_READ_BYTES]);
                while let len @ 1.. = text.read(&mut block)?
                    && sender.send(Ok(block[..len].to_vec())).is_ok()
                {
                    arrived();
                }
                Ok(())
            };
            // What a pipe lacks at its end will never come.
            let _ = pump().map_err(|error: io::Error| sender.send(Err(io::Error::other(error))));
            drop(sender);
            arrived();
        })?;
        let text = Box::new(Pipe { blocks, block: Cursor::default(), live, control });
        let stream = Stream { text, position: 0, kept: Vec::new() };
        Ok(Content { file: None, start: Vec::new(), encoding, stream: Some(Mutex::new(stream)) })
    }

    pub(super) fn file(&self) -> Option<&File> {
        self.file.as_deref()
    }

    /// Whether any part can be read at any time, by several threads at once.
    pub(super) fn is_plain(&self) -> bool {
        self.stream.is_none()
    }

    /// False if the file has been truncated since it was opened, whatever was written after.
    pub(super) fn is_intact(&self) -> io::Result<bool> {
        self.file().map_or(Ok(true), |file| Ok(start_of(file)?.starts_with(&self.start)))
    }

    /// Fills `buffer` from `offset`, or says why not.
    pub(super) fn read_at(
        &self,
        offset: u64,
        buffer: &mut [u8],
    ) -> io::Result<(usize, Option<Short>)> {
        self.read(offset, buffer, false)
    }

    /// Up to `len` bytes from `offset`, which can be read again at no cost.
    pub(super) fn peek(&self, offset: u64, len: usize) -> io::Result<(Vec<u8>, Option<Short>)> {
        let mut bytes = vec![0; len];
        let (len, short) = self.read(offset, &mut bytes, true)?;
        bytes.truncate(len);
        Ok((bytes, short))
    }

    /// The length of the text, or `None` while an archive is half-written.
    pub(super) fn len(&self) -> io::Result<Option<u64>> {
        let Some(stream) = &self.stream else {
            return self.file().map(|file| Ok(file.metadata()?.len())).transpose();
        };
        let (_, short) = self.read_at(u64::MAX, &mut [0])?;
        Ok((short == Some(Short::End)).then(|| stream.lock().position))
    }

    fn read(
        &self,
        offset: u64,
        buffer: &mut [u8],
        keep: bool,
    ) -> io::Result<(usize, Option<Short>)> {
        let Some(stream) = &self.stream else {
            return match self.file.clone() {
                Some(file) => fill(&mut At { file, offset }, buffer),
                None => fill(&mut self.start.get(offset as usize..).unwrap_or_default(), buffer),
            };
        };
        let mut stream = stream.lock();
        if offset < stream.position - stream.kept.len() as u64 {
            *stream = Stream::of(self.file.as_ref().ok_or(ErrorKind::NotSeekable)?, self.encoding)?;
        }
        stream.read(offset, buffer, keep)
    }
}

impl Stream {
    fn of(file: &Arc<File>, encoding: Option<&'static Encoding>) -> io::Result<Stream> {
        let text = decode(Box::new(At { file: file.clone(), offset: 0 }), encoding)?;
        Ok(Stream { text, position: 0, kept: Vec::new() })
    }

    fn read(
        &mut self,
        offset: u64,
        buffer: &mut [u8],
        keep: bool,
    ) -> io::Result<(usize, Option<Short>)> {
        let mut skipped = Vec::new();
        while self.position < offset {
            self.kept.clear();
            skipped.resize((offset - self.position).min(1 << 16) as usize, 0);
            let (len, short) = fill(&mut self.text, &mut skipped)?;
            self.position += len as u64;
            if short.is_some() {
                return Ok((0, short));
            }
        }
        self.kept.drain(..self.kept.len() - (self.position - offset) as usize);
        let known = self.kept.len().min(buffer.len());
        buffer[..known].copy_from_slice(&self.kept[..known]);
        let (len, short) = fill(&mut self.text, &mut buffer[known..])?;
        self.position += len as u64;
        if keep {
            self.kept.extend_from_slice(&buffer[known..known + len]);
        } else {
            self.kept.drain(..known);
        }
        Ok((known + len, short))
    }
}

fn start_of(file: &File) -> io::Result<Vec<u8>> {
    let mut start = vec![0; SAMPLE_BYTES];
    let len = file.read_at(&mut start, 0)?;
    start.truncate(len);
    Ok(start)
}

pub(super) fn cut_short() -> io::Error {
    io::Error::new(
        ErrorKind::UnexpectedEof,
        "the file is cut short, or is JSON that leaves a bracket or a quote open",
    )
}

fn fill(reader: &mut dyn Read, buffer: &mut [u8]) -> io::Result<(usize, Option<Short>)> {
    let mut len = 0;
    while len < buffer.len() {
        match reader.read(&mut buffer[len..]) {
            Ok(0) => return Ok((len, Some(Short::End))),
            Ok(more) => len += more,
            Err(error) => match error.kind() {
                ErrorKind::Interrupted => {}
                ErrorKind::UnexpectedEof | ErrorKind::WouldBlock => {
                    return Ok((len, Some(Short::Unfinished)));
                }
                _ => return Err(error),
            },
        }
    }
    Ok((len, None))
}

fn decode(mut bytes: Text, encoding: Option<&'static Encoding>) -> io::Result<Text> {
    let mut magic = Vec::new();
    bytes.by_ref().take(ZSTD.len() as u64).read_to_end(&mut magic)?;
    let bytes = BufReader::with_capacity(1 << 16, Cursor::new(magic.clone()).chain(bytes));
    let expanded: Text = if magic.starts_with(GZIP) {
        Box::new(flate2::bufread::MultiGzDecoder::new(bytes))
    } else if magic.starts_with(ZSTD) {
        Box::new(zstd::Decoder::with_buffer(bytes)?)
    } else {
        Box::new(bytes)
    };
    let mut builder = DecodeReaderBytesBuilder::new();
    builder.encoding(encoding.filter(|&encoding| encoding != encoding_rs::UTF_8));
    relined(Box::new(builder.utf8_passthru(true).bom_override(true).build(expanded)))
}

/// Reads a shared file from a position of its own.
struct At {
    file: Arc<File>,
    offset: u64,
}

impl Read for At {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.file.read_at(buffer, self.offset)?;
        self.offset += len as u64;
        Ok(len)
    }
}

struct Pipe {
    blocks: Receiver<io::Result<Vec<u8>>>,
    block: Cursor<Vec<u8>>,
    live: bool,
    control: Control,
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let patience = Duration::from_millis(if self.live { 0 } else { 100 });
        loop {
            if let len @ 1.. = self.block.read(buffer)? {
                return Ok(len);
            }
            match self.blocks.recv_timeout(patience) {
                Ok(block) => self.block = Cursor::new(block?),
                Err(RecvTimeoutError::Disconnected) => return Ok(0),
                Err(_) if self.live || self.control.is_ending() => Err(ErrorKind::WouldBlock)?,
                Err(_) => {}
            }
        }
    }
}

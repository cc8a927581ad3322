//! Turns text that has no line feed between its rows into text that has.

use std::io::{self, Cursor, ErrorKind, Read};

/// How much of a text's start decides how it is read.
pub(super) const SAMPLE_BYTES: usize = 2048;

/// What stands between the rows of a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Breaks {
    LineFeeds,
    CarriageReturns,
    /// JSON as one array of objects, or as objects that each take several lines.
    Brackets,
}

impl Breaks {
    /// `None` if more of the text could change the answer.
    pub(super) fn of(start: &[u8]) -> Option<Breaks> {
        let text = start.trim_prefix(crate::format::BYTE_ORDER_MARK).trim_ascii_start();
        let (first, rest) = text.split_first()?;
        let (gap, after) = rest.split_at(rest.len() - rest.trim_ascii_start().len());
        let unquoted = |mark: u8| {
            let parts =
                if mark == b'\r' { text.trim_ascii_end() } else { text }.split(|it| *it == b'"');
            parts.step_by(2).any(|part| part.contains(&mark))
        };
        match (first, after.first()) {
            (b'[' | b'{', None) => None,
            (b'[', Some(b'{' | b']')) => Some(Breaks::Brackets),
            (b'{', Some(b'"')) if gap.contains(&b'\n') => Some(Breaks::Brackets),
            _ if memchr::memchr(b'\r', text).is_some() && unquoted(b'\r') && !unquoted(b'\n') => {
                Some(Breaks::CarriageReturns)
            }
            _ => text.contains(&b'\n').then_some(Breaks::LineFeeds),
        }
    }
}

pub(super) fn relined(mut text: Box<dyn Read + Send>) -> io::Result<Box<dyn Read + Send>> {
    let (mut start, mut len, mut failure) = (vec![0; SAMPLE_BYTES], 0, None);
    while len < SAMPLE_BYTES && Breaks::of(&start[..len]).is_none() {
        match text.read(&mut start[len..]) {
            Ok(0) => break,
            Ok(more) => len += more,
            Err(error) => {
                failure = Some(error);
                break;
            }
        }
    }
    start.truncate(len);
    let (breaks, text) =
        (Breaks::of(&start), Cursor::new(start).chain(Failing(failure)).chain(text));
    Ok(match breaks {
        None | Some(Breaks::LineFeeds) => Box::new(text),
        Some(breaks) => Box::new(Reliner {
            text,
            breaks,
            depth: 0,
            in_array: false,
            in_text: false,
            is_escaped: false,
        }),
    })
}

/// Gives an error where it belongs: after the bytes that came before it.
struct Failing(Option<io::Error>);

impl Read for Failing {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

/// Changes bytes in place, so that offsets stay as they were.
struct Reliner<R> {
    text: R,
    breaks: Breaks,
    /// How deep within a row it is.
    depth: u32,
    in_array: bool,
    in_text: bool,
    is_escaped: bool,
}

impl<R> Reliner<R> {
    #[inline]
    fn change(&mut self, byte: u8) -> u8 {
        match byte {
            _ if self.in_text => {
                self.in_text = self.is_escaped || byte != b'"';
                self.is_escaped = !self.is_escaped && byte == b'\\';
            }
            b'"' => self.in_text = true,
            b'[' if self.depth == 0 && !self.in_array => {
                self.in_array = true;
                return b' ';
            }
            b']' | b',' if self.depth == 0 => {
                self.in_array &= byte == b',';
                return b'\n';
            }
            b'[' | b'{' => self.depth = self.depth.saturating_add(1),
            b']' | b'}' => self.depth = self.depth.saturating_sub(1),
            b'\r' | b'\n' if self.depth > 0 || self.in_array => return b' ',
            _ => {}
        }
        byte
    }
}

impl<R: Read> Read for Reliner<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.text.read(buffer)?;
        match self.breaks {
            Breaks::Brackets if len == 0 && (self.in_array || self.in_text || self.depth > 0) => {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            Breaks::Brackets => {
                buffer[..len].iter_mut().for_each(|byte| *byte = self.change(*byte))
            }
            _ => buffer[..len]
                .iter_mut()
                .filter(|byte| **byte == b'\r')
                .for_each(|byte| *byte = b'\n'),
        }
        Ok(len)
    }
}

//! Decodes one line of JSON with jiter. This decides what a line means; the faster
//! [`shape`](super::shape) path only ever agrees with it.

use std::ops::Range;

use jiter::{Jiter, JiterError, Peek};
use tidemill_core::Number;
use tidemill_core::value::{Cell, Column, Fault, Scalar, Span};

use super::field::{Likeness, fingerprint, likeness};
use super::number::short_decimal;
use super::{Field, quoted};

/// Objects are walked to this depth even if nothing in them is wanted, so shapes can cover them.
pub(super) const OPEN_DEPTH: usize = 6;

/// A value that the walk did not look into.
#[derive(Clone, Debug)]
pub(super) struct Leaf {
    pub(super) range: Range<usize>,
    /// Whether an object in its place would have been a leaf too.
    pub(super) closed: bool,
}

/// Finds the wanted fields of a line, and checks all of it.
#[derive(Debug)]
pub(super) struct Walker {
    fields: Vec<Field>,
    /// For each field, its best match in the line. Of equal ones the last counts.
    pub(super) picks: Vec<Option<(Likeness, Range<usize>)>>,
    pub(super) leaves: Vec<Leaf>,
    /// The dotted names of the leaves, if asked for.
    pub(super) names: Option<Vec<String>>,
    /// A stack of the fields that the path so far could lead to, each with the fingerprint of the
    /// name that it wants next.
    candidates: Vec<(usize, Likeness, u32)>,
}

impl Walker {
    pub(super) fn new(fields: &[Field]) -> Walker {
        let (picks, leaves) = Default::default();
        let candidates = fields
            .iter()
            .enumerate()
            .map(|(index, field)| (index, Likeness::Exact, wants(field, 0)))
            .collect();
        Walker { fields: fields.to_vec(), picks, leaves, names: None, candidates }
    }

    /// Walks `line`. Ranges are within it.
    pub(super) fn walk(&mut self, line: &[u8]) -> Result<(), String> {
        self.picks.clear();
        self.picks.resize(self.fields.len(), None);
        self.leaves.clear();
        self.candidates.truncate(self.fields.len());
        if !line.trim_ascii_start().starts_with(b"{") {
            return Err("the line is not a JSON object".to_owned());
        }
        let mut parser = Jiter::new(line);
        let walked = self.object(&mut parser, 0, 0, "").and_then(|()| parser.finish());
        walked
            .map_err(|error| format!("bad JSON at byte {}: {}", error.index + 1, error.error_type))
    }

    /// Walks an object whose candidates lie on the stack from `first`.
    fn object(
        &mut self,
        parser: &mut Jiter<'_>,
        depth: usize,
        first: usize,
        path: &str,
    ) -> Result<(), JiterError> {
        let end = self.candidates.len();
        let mut key = parser.next_object()?;
        while let Some(name) = key {
            let (mut wanted_whole, mut wanted_inside) = (false, false);
            let print = fingerprint(name.as_bytes());
            for index in first..end {
                let (field, so_far, wanted) = self.candidates[index];
                if wanted != print {
                    continue;
                }
                let parts = &self.fields[field].0;
                if let Some(likeness) = parts.get(depth).and_then(|part| likeness(part, name)) {
                    self.candidates.push((
                        field,
                        likeness.min(so_far),
                        wants(&self.fields[field], depth + 1),
                    ));
                    // An earlier member of this name no longer counts, nor does what is in it.
                    self.picks[field].take_if(|(best, _)| likeness.min(so_far) >= *best);
                    wanted_whole |= parts.len() == depth + 1;
                    wanted_inside |= parts.len() > depth + 1;
                }
            }
            let name = self.names.as_ref().map(|_| format!("{path}{name}")).unwrap_or_default();
            let closed = !wanted_inside && (wanted_whole || depth >= OPEN_DEPTH);
            let peek = parser.peek()?;
            let start = parser.current_index();
            if peek == Peek::Object && !closed {
                let path = self.names.as_ref().map(|_| format!("{name}.")).unwrap_or_default();
                self.object(parser, depth + 1, end, &path)?;
            } else {
                parser.known_skip(peek)?;
                self.leaves.push(Leaf { range: start..parser.current_index(), closed });
            }
            if let Some(names) = &mut self.names {
                names.push(name);
            }
            while self.candidates.len() > end
                && let Some((field, likeness, _)) = self.candidates.pop()
            {
                let pick = &mut self.picks[field];
                let better = pick.as_ref().is_none_or(|(best, _)| likeness >= *best);
                if better && self.fields[field].0.len() == depth + 1 {
                    *pick = Some((likeness, start..parser.current_index()));
                }
            }
            key = parser.next_key()?;
        }
        Ok(())
    }
}

fn wants(field: &Field, depth: usize) -> u32 {
    field.0.get(depth).map_or(u32::MAX, |name| fingerprint(name.as_bytes()))
}

/// The cell for the valid JSON value in `buffer[range]`.
pub(super) fn cell(buffer: &[u8], range: Range<usize>, column: &mut Column) -> Cell {
    let text = &buffer[range.clone()];
    let mut fault = |why: &str| {
        column.store(Scalar::Fault(Fault::Invalid, format!("{} {why}", quoted(text)).as_bytes()))
    };
    match text[0] {
        b'"' if !text.iter().fold(false, |found, &byte| found | (byte == b'\\')) => {
            Cell::Text(Span::shared(range.start + 1..range.end - 1))
        }
        b'"' => match Jiter::new(text).next_str() {
            Ok(text) => column.store(Scalar::Text(text.as_bytes())),
            Err(_) => fault("has an escape that is no character"),
        },
        b'n' => Cell::Null,
        b't' | b'f' => Cell::Bool(text[0] == b't'),
        b'[' | b'{' => Cell::Json(Span::shared(range)),
        _ => match short_decimal(buffer, range).ok_or_else(|| Number::parse(text)) {
            Ok(cell) => cell,
            Err(Some(number)) => column.store(Scalar::Number(number)),
            Err(None) => fault("is too large a number"),
        },
    }
}

//! A topic's messages. **A durable topic stores these.**
//!
//! A message is its payload, padding, a [`Label`] in postcard, the lengths of the payload and the
//! label (four little-endian bytes each) and a tag. The payload comes first and the whole is four bytes
//! short of a multiple of eight, so that in a batch of the relay each payload is aligned.

use serde::{Deserialize, Serialize};

use crate::protocol::{decode, encode};

const TRAILER_BYTES: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tag {
    Data,
    /// Data of a durable topic, with nothing before it of its own time or of any that follows.
    FirstData,
    /// The frontier. The empty one ends the topic.
    Progress,
    /// The publisher has left, and means to come back.
    Suspended,
}

/// Times in their wire form.
pub(super) type Times = Vec<Vec<u8>>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Label {
    pub(super) times: Times,
    pub(super) rows: usize,
}

pub(super) fn wire<'a, T: Serialize + 'a>(times: impl IntoIterator<Item = &'a T>) -> Times {
    times.into_iter().map(|time| encode(&[], time)).collect()
}

/// Makes a message of `payload`.
pub(super) fn seal(payload: &mut Vec<u8>, tag: Tag, label: &Label) {
    let label = encode(&[], label);
    let (len, after) = (payload.len(), label.len() + TRAILER_BYTES);
    payload.resize((len + after + 4).next_multiple_of(8) - 4 - after, 0);
    payload.extend_from_slice(&label);
    payload.extend([len, label.len()].iter().flat_map(|&len| (len as u32).to_le_bytes()));
    payload.push(tag as u8);
}

pub(super) fn bare(tag: Tag, times: Times) -> Vec<u8> {
    let mut message = Vec::new();
    seal(&mut message, tag, &Label { times, rows: 0 });
    message
}

pub(super) fn retag(message: &mut [u8], tag: Tag) {
    message.last_mut().into_iter().for_each(|last| *last = tag as u8);
}

pub(super) fn open(message: &[u8]) -> Option<(Tag, Label, &[u8])> {
    let (rest, &[a, b, c, d, e, f, g, h, tag]) = message.split_last_chunk::<TRAILER_BYTES>()?;
    let [payload, label] = [[a, b, c, d], [e, f, g, h]].map(|len| u32::from_le_bytes(len) as usize);
    let (rest, label) = rest.split_at_checked(rest.len().checked_sub(label)?)?;
    let tag = [Tag::Data, Tag::FirstData, Tag::Progress, Tag::Suspended].get(usize::from(tag))?;
    Some((*tag, decode(label)?, rest.get(..payload)?))
}

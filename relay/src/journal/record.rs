//! The stored format. An entry is the magic, a version, a record in postcard and, for messages, their
//! bytes. A later record of a queue, or of the same messages, replaces an earlier one.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::protocol::cursor::Bookmark;
use crate::{Epoch, batch};

const MAGIC: &[u8; 6] = b"outbox";
const VERSION: u8 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Record {
    /// Means nothing. Appending it fences any other writer, and syncs all that is before it.
    Marker {
        nonce: u64,
    },
    Queue {
        name: String,
        epoch: Epoch,
        standing: Standing,
    },
    Removed {
        name: String,
    },
    Messages {
        name: String,
        epoch: Epoch,
        numbers: Range<u64>,
    },
}

/// All that is kept of a queue besides its messages.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub(super) head: u64,
    pub(super) readers: BTreeMap<String, Bookmark>,
    pub(super) forfeits: Vec<Range<u64>>,
    pub(super) note: Vec<u8>,
}

impl Record {
    pub(super) fn encode(&self, messages: &[Bytes]) -> Bytes {
        let mut entry = Vec::with_capacity(64 + messages.iter().map(Bytes::len).sum::<usize>());
        entry.extend(MAGIC.iter().chain([&VERSION]));
        let mut entry =
            postcard::serialize_with_flavor(self, entry).expect("a record has known lengths");
        messages.iter().for_each(|piece| entry.extend_from_slice(piece));
        entry.into()
    }

    /// The record and its messages, or what is wrong with the entry.
    pub(super) fn decode(entry: Bytes) -> Result<(Record, Bytes), String> {
        let (record, messages) = match entry.strip_prefix(MAGIC) {
            Some([VERSION, rest @ ..]) => postcard::take_from_bytes(rest)
                .map_err(|error| format!("it is no record of an outbox: {error:?}"))?,
            Some([other, ..]) => {
                return Err(format!("it has format {other}, and this version reads {VERSION}"));
            }
            _ => return Err("it was not written by an outbox".to_owned()),
        };
        let count = match &record {
            Record::Messages { numbers, .. } => numbers.end.checked_sub(numbers.start),
            _ => Some(0),
        };
        if count.is_none() || batch::count(messages) != count {
            return Err("it does not hold the messages that it names".to_owned());
        }
        Ok((record, entry.slice_ref(messages)))
    }
}

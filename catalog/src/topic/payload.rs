//! What a topic's times and data can be.

use std::marker::PhantomData;

use columnar::Columnar;
use serde::{Deserialize, Serialize};
use timely::order::PartialOrder;
use timely::progress::Timestamp;

use super::batch::columns_as_rows;
use crate::protocol::{Layout, decode};
use crate::{Description, Undescribable};

/// A timestamp with a wire form. Every timely timestamp is one, by serde.
pub trait RemoteTimestamp: Timestamp + Send + Sync {}

impl<T: Timestamp + Send + Sync> RemoteTimestamp for T {}

/// The data of a topic: a serde type for rows of it, [`Columns`] or [`Json`].
pub trait Payload {
    #[doc(hidden)]
    fn layout() -> Result<Layout, Undescribable>;

    /// Turns a message into one of rows, if it is not.
    #[doc(hidden)]
    const AS_ROWS: Option<Translate> = None;
}

pub(super) type Translate = fn(&[u8]) -> Vec<u8>;

/// Rows of `D`, laid out as flat columns that a subscriber reads in place. They can be subscribed to
/// as rows too, at the publisher's cost.
#[derive(Debug)]
pub struct Columns<D>(PhantomData<D>);

/// Lines of JSON. Any topic can be subscribed to as these, and a topic of them as any serde type.
#[derive(Debug)]
pub struct Json;

impl<D: Deserialize<'static>> Payload for D {
    fn layout() -> Result<Layout, Undescribable> {
        Description::of::<D>().map(Layout::Rows)
    }
}

impl<D: Columnar + Serialize + Deserialize<'static>> Payload for Columns<D> {
    fn layout() -> Result<Layout, Undescribable> {
        Description::of::<D>().map(Layout::Columns)
    }

    const AS_ROWS: Option<Translate> = Some(columns_as_rows::<D>);
}

impl Payload for Json {
    fn layout() -> Result<Layout, Undescribable> {
        Ok(Layout::Json)
    }
}

/// A time of a type that is not known: the whole numbers in it, compared in turn. For timely's own
/// timestamps that order extends the real one, which is all that joining late needs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AnyTime(pub Vec<i128>);

impl PartialOrder for AnyTime {
    fn less_equal(&self, other: &Self) -> bool {
        self <= other
    }
}

/// How a subscriber reads times.
pub(super) type ReadTime<T> = fn(&Description, &[u8]) -> Option<T>;

pub(super) fn read_time<T: RemoteTimestamp>(_: &Description, bytes: &[u8]) -> Option<T> {
    decode(bytes)
}

pub(super) fn read_any_time(description: &Description, bytes: &[u8]) -> Option<AnyTime> {
    let mut json = Vec::new();
    description.write_json(bytes, &mut json)?;
    let parts = str::from_utf8(&json).ok()?.split([',', ':', '[', ']', '{', '}']);
    Some(AnyTime(parts.filter_map(|part| part.parse().ok()).collect()))
}

//! Data at one time, as a subscriber gets it.

use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use columnar::bytes::indexed;
use columnar::{BorrowedOf, Columnar, FromBytes, Index, Len, bytemuck};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidemill_relay::Bytes;

use super::{Columns, Json, message};
use crate::SubscriptionError;
use crate::protocol::undecodable;

/// Rows of `D` at one time. They are decoded when they are asked for.
#[derive(Debug)]
pub struct Batch<T, D> {
    /// The time.
    pub time: T,
    /// The topic that it came from.
    pub topic: Arc<str>,
    rows: usize,
    payload: Bytes,
    is_json: bool,
    /// A copy of the payload, if that is to be read in place and is not aligned.
    aligned: OnceLock<Vec<u64>>,
    data: PhantomData<fn() -> D>,
}

impl<T, D> Batch<T, D> {
    pub(super) fn new(
        time: T,
        topic: Arc<str>,
        rows: usize,
        payload: Bytes,
        is_json: bool,
    ) -> Self {
        Batch { time, topic, rows, payload, is_json, aligned: OnceLock::new(), data: PhantomData }
    }

    /// How many rows there are.
    pub fn len(&self) -> usize {
        self.rows
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    #[cold]
    fn misfit(&self, why: impl ToString) -> SubscriptionError {
        SubscriptionError::WrongType { name: self.topic.to_string(), difference: why.to_string() }
    }

    /// The rows. A row can fail only a check of its own type's or, on a topic of JSON, by not fitting.
    pub fn rows(&self) -> Result<Vec<D>, SubscriptionError>
    where
        D: DeserializeOwned,
    {
        let mut rows = Vec::with_capacity(self.rows.min(self.payload.len()));
        self.for_each(|row| rows.push(row)).map(|()| rows)
    }

    /// Shows each row to `take`. Rows may borrow from the batch: `R` must be `D` but for its lifetimes.
    #[inline]
    pub fn for_each<'a, R: Deserialize<'a>>(
        &'a self,
        mut take: impl FnMut(R),
    ) -> Result<(), SubscriptionError> {
        if typeid::of::<R>() != typeid::of::<D>() {
            return Err(self
                .misfit(format!("{} is not the subscription's type", std::any::type_name::<R>())));
        } else if self.is_json {
            let mut lines = self.payload.split_inclusive(|&byte| byte == b'\n');
            return lines
                .try_for_each(|line| serde_json::from_slice(line).map(&mut take))
                .map_err(|why| self.misfit(why));
        }
        let mut rows = postcard::Deserializer::from_bytes(&self.payload);
        (0..self.rows)
            .try_for_each(|_| R::deserialize(&mut rows).map(&mut take))
            .map_err(|why| self.misfit(undecodable(why)))
    }
}

impl<T> Batch<T, Json> {
    /// The rows as lines of JSON, each with its line feed.
    pub fn lines(&self) -> &[u8] {
        &self.payload
    }
}

impl<T, D: Columnar> Batch<T, Columns<D>> {
    /// The columns, in the memory that they arrived in.
    pub fn columns(&self) -> Result<BorrowedOf<'_, D>, SubscriptionError> {
        view::<D>(&self.payload, &self.aligned).map_err(|why| self.misfit(why))
    }
}

fn view<'a, D: Columnar>(
    payload: &'a [u8],
    aligned: &'a OnceLock<Vec<u64>>,
) -> Result<BorrowedOf<'a, D>, String> {
    let copy = || payload.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
    let words =
        bytemuck::try_cast_slice(payload).unwrap_or_else(|_| &aligned.get_or_init(copy)[..]);
    indexed::validate::<BorrowedOf<'a, D>>(words)?;
    Ok(FromBytes::from_bytes(&mut indexed::decode(words)))
}

/// The same message, with its columns as rows.
pub(super) fn columns_as_rows<D: Columnar + Serialize>(message: &[u8]) -> Vec<u8> {
    let translate = || {
        let ((tag, label, payload), aligned) = (message::open(message)?, OnceLock::new());
        let (columns, mut rows) =
            (view::<D>(payload, &aligned).ok()?, Vec::with_capacity(payload.len()));
        (0..columns.len())
            .try_for_each(|row| {
                postcard::serialize_with_flavor(&D::into_owned(columns.get(row)), &mut rows)
            })
            .ok()?;
        message::seal(&mut rows, tag, &label);
        Some(rows)
    };
    // Only data has a payload.
    let has_payload = message::open(message).is_some_and(|(.., payload)| !payload.is_empty());
    if has_payload { translate().unwrap_or_default() } else { message.to_vec() }
}

//! Values as bytes: to hash, to keep and to send. **This is a stored format.**
//!
//! Equal values have equal bytes. Decoding takes bounded stack and memory whatever it is given.

use std::collections::BTreeMap;
use std::fmt;

use super::{Batch, Column, Fault, Number, Scalar, Value};

/// How deeply lists and maps may nest.
pub const DEPTH_MAX: usize = 128;
/// How many values one encoded value may hold, at any depth.
pub const PARTS_MAX: usize = 1 << 24;

mod tag {
    pub(super) const NULL: u8 = 0;
    pub(super) const FALSE: u8 = 1;
    pub(super) const TRUE: u8 = 2;
    pub(super) const EXACT: u8 = 3;
    pub(super) const FLOAT: u8 = 4;
    pub(super) const TIMESTAMP: u8 = 5;
    pub(super) const TEXT: u8 = 6;
    pub(super) const JSON: u8 = 7;
    pub(super) const INVALID: u8 = 8;
    pub(super) const AMBIGUOUS: u8 = 9;
    pub(super) const BYTES: u8 = 10;
    pub(super) const LIST: u8 = 11;
    pub(super) const MAP: u8 = 12;
    pub(super) const BATCH: u8 = 13;
}

/// Why a value has no bytes, or bytes no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodecError {
    /// It holds an [`Opaque`](super::Opaque).
    Opaque,
    /// It nests deeper than [`DEPTH_MAX`], or has more than [`PARTS_MAX`] parts.
    TooLarge,
    /// The bytes are not a value's.
    Malformed,
}

impl fmt::Display for CodecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            CodecError::Opaque => f.write_str("an opaque value cannot leave its process"),
            CodecError::TooLarge => {
                write!(f, "a value nests over {DEPTH_MAX} deep or has over {PARTS_MAX} parts")
            }
            CodecError::Malformed => f.write_str("the bytes are not a value"),
        }
    }
}

impl std::error::Error for CodecError {}

impl Value {
    /// Appends the value's bytes.
    pub fn encode(&self, out: &mut Vec<u8>) -> Result<(), CodecError> {
        Encoder { out, budget: Budget(PARTS_MAX) }.value(self, 0)
    }

    /// The value that is all of `bytes`.
    pub fn decode(bytes: &[u8]) -> Result<Value, CodecError> {
        let mut decoder = Decoder { bytes, budget: Budget(PARTS_MAX) };
        decoder.value(0).and_then(|value| {
            decoder.bytes.is_empty().then_some(value).ok_or(CodecError::Malformed)
        })
    }
}

struct Budget(usize);

impl Budget {
    /// Allows a container of `parts` at `depth`.
    fn spend(&mut self, parts: usize, depth: usize) -> Result<usize, CodecError> {
        self.0 =
            self.0.checked_sub(parts).filter(|_| depth < DEPTH_MAX).ok_or(CodecError::TooLarge)?;
        Ok(parts)
    }

    /// A column takes room of its own, and one without rows takes no bytes to ask for it.
    fn spend_on_batch(
        &mut self,
        width: usize,
        rows: usize,
        depth: usize,
    ) -> Result<usize, CodecError> {
        self.spend(width.saturating_mul(if rows == 0 { 1024 } else { rows.max(8) }), depth)
    }
}

struct Encoder<'a> {
    out: &'a mut Vec<u8>,
    budget: Budget,
}

impl Encoder<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), CodecError> {
        match value {
            Value::Opaque(_) => return Err(CodecError::Opaque),
            Value::Bytes(bytes) => self.bytes(tag::BYTES, bytes),
            Value::List(items) => {
                let len = self.budget.spend(items.len(), depth)?;
                self.number(tag::LIST, len as u128);
                items.iter().try_for_each(|item| self.value(item, depth + 1))?;
            }
            Value::Map(entries) => {
                let len = self.budget.spend(entries.len(), depth)?;
                self.number(tag::MAP, len as u128);
                for (key, value) in entries.iter() {
                    self.bytes(tag::TEXT, key.as_bytes());
                    self.value(value, depth + 1)?;
                }
            }
            Value::Batch(batch) => {
                self.budget.spend_on_batch(batch.columns().len(), batch.rows(), depth)?;
                self.number(tag::BATCH, batch.rows() as u128);
                self.number(tag::LIST, batch.columns().len() as u128);
                batch
                    .columns()
                    .iter()
                    .flat_map(|column| column.iter())
                    .for_each(|cell| self.scalar(cell));
            }
            scalar => scalar.as_scalar().into_iter().for_each(|scalar| self.scalar(scalar)),
        }
        Ok(())
    }

    fn scalar(&mut self, scalar: Scalar<'_>) {
        let zigzag = |signed: i128| (signed << 1 ^ signed >> 127) as u128;
        match scalar {
            Scalar::Null => self.out.push(tag::NULL),
            Scalar::Bool(flag) => self.out.push(if flag { tag::TRUE } else { tag::FALSE }),
            Scalar::Number(Number::Exact { units, scale }) => {
                self.out.push(tag::EXACT);
                self.number(scale, zigzag(units));
            }
            Scalar::Number(Number::Float(float)) => {
                self.out.extend([tag::FLOAT].into_iter().chain(float.to_le_bytes()))
            }
            Scalar::Timestamp(micros) => self.number(tag::TIMESTAMP, zigzag(micros.into())),
            Scalar::Text(text) => self.bytes(tag::TEXT, text),
            Scalar::Json(text) => self.bytes(tag::JSON, text),
            Scalar::Fault(Fault::Invalid, text) => self.bytes(tag::INVALID, text),
            Scalar::Fault(Fault::Ambiguous, text) => self.bytes(tag::AMBIGUOUS, text),
        }
    }

    fn bytes(&mut self, tag: u8, bytes: &[u8]) {
        self.number(tag, bytes.len() as u128);
        self.out.extend_from_slice(bytes);
    }

    /// One byte, then LEB128.
    fn number(&mut self, lead: u8, mut number: u128) {
        self.out.push(lead);
        while number >= 0x80 {
            self.out.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.out.push(number as u8);
    }
}

struct Decoder<'a> {
    bytes: &'a [u8],
    budget: Budget,
}

impl<'a> Decoder<'a> {
    fn value(&mut self, depth: usize) -> Result<Value, CodecError> {
        let tag = self.byte()?;
        if tag < tag::JSON {
            return self.scalar(tag).map(Value::from).ok_or(CodecError::Malformed);
        }
        let len = self.len()?;
        Ok(match tag {
            tag::BYTES => {
                Value::Bytes(self.bytes.split_off(..len).ok_or(CodecError::Malformed)?.into())
            }
            tag::LIST => (0..self.budget.spend(len, depth)?)
                .map(|_| self.value(depth + 1))
                .collect::<Result<Vec<_>, _>>()?
                .into(),
            tag::MAP => {
                let entries =
                    (0..self.budget.spend(len, depth)?).map(|_| match self.value(DEPTH_MAX)? {
                        Value::Text(key) => Ok((key, self.value(depth + 1)?)),
                        _ => Err(CodecError::Malformed),
                    });
                Value::Map(entries.collect::<Result<BTreeMap<_, _>, _>>()?.into())
            }
            tag::BATCH if self.byte()? == tag::LIST => {
                let width = self.len()?;
                self.budget.spend_on_batch(width, len, depth)?;
                let mut column = || {
                    (0..len)
                        .map(|_| self.byte().ok().and_then(|tag| self.scalar(tag)))
                        .collect::<Option<Column>>()
                };
                let columns = (0..width).map(|_| column()).collect::<Option<Vec<_>>>();
                columns
                    .and_then(|columns| Batch::new(len, columns).ok())
                    .ok_or(CodecError::Malformed)?
                    .into()
            }
            _ => return Err(CodecError::Malformed),
        })
    }

    fn scalar(&mut self, tag: u8) -> Option<Scalar<'a>> {
        let signed = |zigzag: u128| (zigzag >> 1) as i128 ^ -((zigzag & 1) as i128);
        Some(match tag {
            tag::NULL => Scalar::Null,
            tag::FALSE | tag::TRUE => Scalar::Bool(tag == tag::TRUE),
            tag::EXACT => {
                let scale = self.byte().ok().filter(|&scale| scale <= Number::SCALE_MAX)?;
                Scalar::Number(Number::exact(signed(self.number()?), scale))
            }
            tag::FLOAT => Scalar::Number(
                f64::from_le_bytes(self.bytes.split_off(..8)?.try_into().ok()?).into(),
            ),
            tag::TIMESTAMP => Scalar::Timestamp(signed(self.number()?).try_into().ok()?),
            _ => {
                let len = self.len().ok()?;
                let text = str::from_utf8(self.bytes.split_off(..len)?).ok()?.as_bytes();
                match tag {
                    tag::TEXT => Scalar::Text(text),
                    tag::JSON => Scalar::Json(text),
                    tag::INVALID => Scalar::Fault(Fault::Invalid, text),
                    tag::AMBIGUOUS => Scalar::Fault(Fault::Ambiguous, text),
                    _ => return None,
                }
            }
        })
    }

    fn byte(&mut self) -> Result<u8, CodecError> {
        self.bytes.split_off_first().copied().ok_or(CodecError::Malformed)
    }

    fn len(&mut self) -> Result<usize, CodecError> {
        self.number().and_then(|number| number.try_into().ok()).ok_or(CodecError::Malformed)
    }

    fn number(&mut self) -> Option<u128> {
        let mut number = 0;
        for shift in (0..128).step_by(7) {
            let byte = self.byte().ok()?;
            number |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }
}

#[cfg(feature = "serde")]
mod as_bytes {
    use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};
    use serde::ser::{self, Serialize, Serializer};

    use super::Value;

    /// A derived form would recurse as deeply as its input told it to.
    impl Serialize for Value {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let mut bytes = Vec::with_capacity(32);
            self.encode(&mut bytes).map_err(ser::Error::custom)?;
            serializer.serialize_bytes(&bytes)
        }
    }

    impl<'de> Deserialize<'de> for Value {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
            deserializer.deserialize_bytes(Encoded)
        }
    }

    struct Encoded;

    impl<'de> Visitor<'de> for Encoded {
        type Value = Value;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("the bytes of a value")
        }

        fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Value, E> {
            Value::decode(bytes).map_err(E::custom)
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut bytes: A) -> Result<Value, A::Error> {
            self.visit_bytes(
                &std::iter::from_fn(|| bytes.next_element().transpose())
                    .collect::<Result<Vec<u8>, _>>()?,
            )
        }
    }
}

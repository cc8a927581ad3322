//! Core's [`ValueEncoder`] and [`ValueDecoder`], for JSON, postcard and (as a feature) protobuf.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tidemill_core::saw::{CodingError, ValueDecoder, ValueEncoder};

/// JSON on one line, for any serde type.
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

/// Postcard, for any serde type.
#[derive(Clone, Copy, Debug, Default)]
pub struct Postcard;

/// Protocol Buffers, for any prost message.
#[cfg(feature = "protobuf")]
#[derive(Clone, Copy, Debug, Default)]
pub struct Protobuf;

impl<T: Serialize> ValueEncoder<T> for Json {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodingError> {
        Ok(serde_json::to_writer(out, value)?)
    }
}

impl<T: DeserializeOwned> ValueDecoder<T> for Json {
    fn decode(&self, bytes: &[u8]) -> Result<T, CodingError> {
        Ok(serde_json::from_slice(bytes)?)
    }
}

impl<T: Serialize> ValueEncoder<T> for Postcard {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodingError> {
        Ok(postcard::serialize_with_flavor(value, out)?)
    }
}

impl<T: DeserializeOwned> ValueDecoder<T> for Postcard {
    fn decode(&self, bytes: &[u8]) -> Result<T, CodingError> {
        match postcard::take_from_bytes(bytes) {
            Ok((value, [])) => Ok(value),
            Ok((_, rest)) => Err(format!("{} bytes are left over", rest.len()).into()),
            Err(why) => Err(format!("the bytes do not decode as this type: {why:?}").into()),
        }
    }
}

#[cfg(feature = "protobuf")]
impl<T: prost::Message> ValueEncoder<T> for Protobuf {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodingError> {
        Ok(value.encode(out)?)
    }
}

#[cfg(feature = "protobuf")]
impl<T: prost::Message + Default> ValueDecoder<T> for Protobuf {
    fn decode(&self, bytes: &[u8]) -> Result<T, CodingError> {
        Ok(T::decode(bytes)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(codec: impl ValueEncoder<String> + ValueDecoder<String>, expected: &[u8]) {
        let mut bytes = Vec::new();
        codec.encode(&"é".to_owned(), &mut bytes).unwrap();
        assert_eq!((&bytes[..], &*codec.decode(&bytes).unwrap()), (expected, "é"));
        assert!(
            codec.decode(&bytes[..bytes.len() - 1]).is_err()
                && codec.decode(&[expected, b"\x07"].concat()).is_err()
        );
    }

    #[test]
    fn a_value_comes_back_from_exactly_its_bytes() {
        check(Json, "\"é\"".as_bytes());
        check(Postcard, "\x02é".as_bytes());
        #[cfg(feature = "protobuf")]
        check(Protobuf, "\n\x02é".as_bytes());
    }
}

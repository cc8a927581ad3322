//! Values as bytes.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tidemill_core::{Opaque, Value};

fn values() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        any::<String>().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map(".{0,3}", inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_value_comes_back_whole_or_not_at_all(value in values(), cut: prop::sample::Index) {
        let mut bytes = Vec::new();
        value.encode(&mut bytes)?;
        prop_assert_eq!(Value::decode(&bytes)?, value);
        prop_assert!(Value::decode(&bytes[..cut.index(bytes.len())]).is_err());
    }

    #[test]
    fn whatever_decodes_can_be_encoded(value in values(), at: prop::sample::Index, byte: u8) {
        let mut bytes = Vec::new();
        value.encode(&mut bytes)?;
        *at.get_mut(&mut bytes) = byte;
        if let Ok(other) = Value::decode(&bytes) {
            prop_assert!(other.encode(&mut Vec::new()).is_ok());
        }
    }
}

#[test]
fn deep_nesting_and_opaque_values_are_refused() {
    let mut one_level = Vec::new();
    Value::from(vec![Value::Null]).encode(&mut one_level).unwrap();
    let (null, list) = one_level.split_last().unwrap();
    let nested = |depth| [list.repeat(depth), vec![*null]].concat();
    assert!(Value::decode(&nested(128)).is_ok() && Value::decode(&nested(129)).is_err());
    assert!(Value::decode(&nested(1_000_000)).is_err());
    assert!(Value::from(vec![Value::Opaque(Opaque::new(7))]).encode(&mut Vec::new()).is_err());
}

#[test]
fn a_few_bytes_cannot_ask_for_a_million_empty_columns() {
    let mut bytes = Vec::new();
    Value::from(tidemill_core::Batch::default()).encode(&mut bytes).unwrap();
    let with_width = |leb128: &[u8]| Value::decode(&[&bytes[..bytes.len() - 1], leb128].concat());
    assert!(with_width(&[0x7f]).is_ok() && with_width(&[0x80, 0x80, 0x40]).is_err());
}

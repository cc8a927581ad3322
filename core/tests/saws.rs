//! The law of saws, and the numbers that they fold.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tidemill_core::laws::check_saw;
use tidemill_core::saw::{
    Count, Distinct, First, Last, Max, Mean, Min, SawError, Sum, Table, TopK, Variance,
};
use tidemill_core::{Datum, Finish, Number, Saw};

fn number() -> impl Strategy<Value = Number> {
    let finite = any::<u64>().prop_map(f64::from_bits).prop_filter("finite", |f| f.is_finite());
    prop_oneof![
        4 => (-1000..1000i128, 0..4u8).prop_map(|(units, scale)| Number::exact(units, scale)),
        2 => (any::<i128>(), 0..=18u8).prop_map(|(units, scale)| Number::exact(units, scale)),
        1 => (-1e3..1e3).prop_map(Number::Float),
        1 => finite.prop_map(Number::Float),
    ]
}

fn sum(numbers: impl IntoIterator<Item = impl Into<Number>>) -> Result<Option<Number>, SawError> {
    let mut sum = Sum::default();
    numbers.into_iter().try_for_each(|number| sum.emit(Datum::of(number)))?;
    sum.result()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn splitting_changes_no_bit(rows in prop::collection::vec((0..5u8, 0..3u8, number()), 0..12)) {
        let data: Vec<_> = rows.iter().map(|&(part, key, n)| (part, Datum::new(key, n).at((part ^ key).into()))).collect();
        check_saw(&Count::default(), &data)?;
        check_saw(&Sum::default(), &data)?;
        check_saw(&Mean::default(), &data)?;
        check_saw(&Min::default(), &data)?;
        check_saw(&Max::default(), &data)?;
        check_saw(&Variance::default(), &data)?;
        check_saw(&First::default(), &data)?;
        check_saw(&Last::default(), &data)?;
        check_saw(&TopK::new(3), &data)?;
        check_saw(&Distinct::default(), &data)?;
        check_saw(&Table::new(Sum::default()), &data)?;
    }

    #[test]
    fn two_floats_sum_as_the_hardware_rounds(a: u64, b: u64, near: bool) {
        let b = if near { a ^ (b & (1 << 63 | ((1 << 56) - 1))) } else { b };
        let (a, b) = (f64::from_bits(a), f64::from_bits(b));
        prop_assume!((a + b).is_finite());
        prop_assert_eq!(sum([a, b])?.map(Number::to_f64), Some(a + b));
    }

    #[test]
    fn huge_terms_cancel_exactly(huge in prop::collection::vec(any::<i128>(), 0..6), small: i64) {
        let small = Number::exact(small.into(), 3);
        let there = huge.iter().map(|&units| Number::from(units / 2));
        let back = huge.iter().map(|&units| Number::from(-(units / 2)));
        prop_assert_eq!(sum(there.chain([small]).chain(back))?, Some(small));
    }

    #[test]
    fn numbers_read_back_as_written(number in number()) {
        let read = Number::parse(number.to_string().as_bytes()).unwrap();
        prop_assert_eq!(read.to_f64(), number.to_f64());
        prop_assert!(number.normalized().compare(number).is_eq());
        if matches!(number, Number::Exact { .. }) {
            prop_assert_eq!(read, number);
        }
    }
}

#[test]
fn floats_sum_exactly_in_every_order() {
    for terms in [[1e16, 1.0, -1e16], [1.0, 1e16, -1e16], [-1e16, 1e16, 1.0]] {
        assert_eq!(sum(terms), Ok(Some(1.0.into())));
    }
    assert_eq!(sum([5e-324, 5e-324]), Ok(Some(1e-323.into())));
}

#[test]
fn only_the_result_overflows() {
    assert_eq!(sum([f64::MAX, f64::MAX, -f64::MAX]), Ok(Some(f64::MAX.into())));
    assert_eq!(sum([f64::MAX, f64::MAX]), Err(SawError::Overflow));
    assert_eq!(sum([u64::MAX, u64::MAX]), Ok(Some((2 * i128::from(u64::MAX)).into())));
}

#[test]
fn a_refused_datum_adds_no_key() {
    let mut table = Table::new(Sum::default());
    assert_eq!(table.emit(Datum::new("a", f64::NAN)), Err(SawError::NotFinite));
    assert_eq!(table.result(), Ok(vec![]));
}

#[test]
fn text_alone_decides_a_numbers_kind() {
    let parse = |text: &str| Number::parse(text.as_bytes());
    assert_eq!(parse("-0.50"), Some(Number::exact(-50, 2)));
    assert_eq!(parse("18446744073709551615"), Some(u64::MAX.into()));
    assert_eq!(parse("5e-1"), Some(0.5.into()));
    for text in ["", "-", ".", "1e999", "inf", "NaN", "1.2.3", "0x10", "1 "] {
        assert_eq!(parse(text), None, "{text:?}");
    }
}

#[test]
fn the_law_catches_a_saw_that_rounds_as_it_goes() {
    #[derive(Clone)]
    struct Naive(f64);
    impl Saw<(), f64> for Naive {
        fn emit(&mut self, datum: Datum<(), f64>) -> Result<(), SawError> {
            self.0 += datum.value;
            Ok(())
        }
    }
    impl Finish for Naive {
        type Output = f64;
        fn result(self) -> Result<f64, SawError> {
            Ok(self.0)
        }
    }
    impl tidemill_core::Export for Naive {
        type Snapshot = f64;
        fn export(&self) -> f64 {
            self.0
        }
    }
    impl tidemill_core::Merge for Naive {
        fn merge(&mut self, snapshot: f64) -> Result<(), SawError> {
            self.emit(Datum::of(snapshot))
        }
    }
    let data = [(0, Datum::of(1e16)), (1, Datum::of(1.0)), (0, Datum::of(-1e16))];
    assert!(check_saw(&Naive(0.0), &data).is_err());
}

fn fed<V, S: Saw<(), V>>(mut saw: S, values: impl IntoIterator<Item = V>) -> S::Output {
    values
        .into_iter()
        .zip([2, 0, 9, 5].into_iter().cycle())
        .for_each(|(value, at)| saw.emit(Datum::of(value).at(at)).unwrap());
    saw.result().unwrap()
}

#[test]
fn an_offset_does_not_change_the_deviation() {
    for offset in [0, 1_000_000_000, 1i64 << 52] {
        let values = [3, 5, 10].map(|value| value + offset);
        assert_eq!(fed(Mean::default(), values), Some((6 + offset) as f64));
        assert_eq!(format!("{:.4}", fed(Variance::default(), values).unwrap().sqrt()), "3.6056");
    }
    assert_eq!(
        (fed(Variance::default(), [1]), fed(Variance::default(), [0.1; 7])),
        (None, Some(0.0))
    );
}

#[test]
fn values_are_picked_by_order_size_and_novelty() {
    let values = ['b', 'c', 'a', 'c'];
    assert_eq!(
        (fed(First::default(), values), fed(Last::default(), values)),
        (Some('c'), Some('a'))
    );
    assert_eq!(fed(TopK::new(3), values), ['c', 'c', 'b']);
    assert!(
        fed(Distinct::default(), (0..9000).map(|value| value * 7 % 3000)).into_iter().eq(0..3000)
    );
    assert_eq!(First::default().emit(Datum::of(1)), Err(SawError::Unordered));
}

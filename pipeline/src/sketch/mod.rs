//! Aggregates that trade a stated error for bounded memory. Like all saws, they give the same bits
//! however their input is split, and on any machine: neither takes a logarithm.

mod distinct;
mod quantile;

pub use distinct::{ApproxDistinct, Snapshot as DistinctSnapshot};
pub use quantile::Quantiles;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tidemill_core::laws::check_saw;
    use tidemill_core::{Datum, Finish, Saw};

    use super::*;

    fn estimate(values: std::ops::Range<u64>) -> f64 {
        let mut saw = ApproxDistinct::default();
        values.for_each(|value| saw.emit(Datum::of(value.to_le_bytes())).unwrap());
        saw.result().unwrap() as f64
    }

    #[test]
    fn distinct_counts_have_a_standard_error_under_a_hundredth() {
        assert_eq!([0, 1, 2000].map(|count| estimate(0..count)), [0.0, 1.0, 2000.0]);
        for count in [3000, 40_000, 150_000] {
            let errors = (0..20)
                .map(|trial| estimate(trial * count..(trial + 1) * count) / count as f64 - 1.0);
            let error = (errors.map(|error| error * error).sum::<f64>() / 20.0).sqrt();
            assert!(error > 0.0 && error < 0.01, "{error} at {count}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_quantile_is_within_a_hundredth(
            mut values in prop::collection::vec(prop_oneof![prop::num::f64::NORMAL, -300.0..300.0, (-3..3i32).prop_map(f64::from)], 1..400),
            q in 0.0..=1.0f64,
        ) {
            let data = Vec::from_iter(values.iter().map(|&value| (value.to_bits() as u8 % 5, Datum::of(value))));
            check_saw(&Quantiles::default(), &data)?;
            let mut saw = Quantiles::default();
            data.into_iter().try_for_each(|(_, datum)| saw.emit(datum))?;
            values.sort_by(f64::total_cmp);
            let (exact, found) = (values[((q * values.len() as f64).ceil() as usize).max(1) - 1], saw.result()?.at(q).unwrap());
            prop_assert!((found - exact).abs() <= 0.01 * exact.abs(), "{found} for {exact}");
        }

        #[test]
        fn splitting_a_distinct_count_changes_nothing(count in prop_oneof![9 => 0..50u16, 1 => 2000..6000u16], parts in 1..6u16) {
            let data = Vec::from_iter((0..count).map(|at| ((at % parts) as u8, Datum::of((at / 2).to_le_bytes()))));
            check_saw(&ApproxDistinct::default(), &data)?;
        }
    }
}

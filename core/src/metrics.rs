//! Named counters and gauges, shared by the whole process. One name is one metric.
//!
//! ```
//! use tidemill_core::report_int;
//!
//! report_int("rows").add(2);
//! report_int("rows").add(3);
//! assert_eq!(report_int("rows").get(), 5);
//! ```

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::{Number, lock};

static METRICS: Mutex<BTreeMap<String, Arc<Mutex<Number>>>> = Mutex::new(BTreeMap::new());

fn named(name: &str, zero: Number) -> Arc<Mutex<Number>> {
    lock(&METRICS).entry(name.to_owned()).or_insert_with(|| Arc::new(Mutex::new(zero))).clone()
}

/// The metric called `name`, as a whole number. It starts at zero.
pub fn report_int(name: &str) -> IntMetric {
    IntMetric(named(name, 0.into()))
}

/// The metric called `name`, as a float. It starts at zero.
pub fn report_float(name: &str) -> FloatMetric {
    FloatMetric(named(name, 0.0.into()))
}

/// Every metric and its value now, by name.
pub fn snapshot() -> Vec<(String, Number)> {
    lock(&METRICS).iter().map(|(name, value)| (name.clone(), *lock(value))).collect()
}

/// A handle on a whole-number metric.
#[derive(Clone, Debug)]
pub struct IntMetric(Arc<Mutex<Number>>);

impl IntMetric {
    /// Adds `amount`, saturating.
    pub fn add(&self, amount: i64) {
        let mut value = lock(&self.0);
        *value = whole(*value).saturating_add(amount).into();
    }

    /// Replaces the value.
    pub fn set(&self, value: i64) {
        *lock(&self.0) = value.into();
    }

    /// The value now.
    pub fn get(&self) -> i64 {
        whole(*lock(&self.0))
    }
}

fn whole(number: Number) -> i64 {
    match number {
        Number::Exact { units, .. } => units as i64,
        Number::Float(float) => float as i64,
    }
}

/// A handle on a floating-point metric.
#[derive(Clone, Debug)]
pub struct FloatMetric(Arc<Mutex<Number>>);

impl FloatMetric {
    /// Adds `amount`.
    pub fn add(&self, amount: f64) {
        let mut value = lock(&self.0);
        *value = (value.to_f64() + amount).into();
    }

    /// Replaces the value.
    pub fn set(&self, value: f64) {
        *lock(&self.0) = value.into();
    }

    /// The value now.
    pub fn get(&self) -> f64 {
        lock(&self.0).to_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_name_is_one_metric() {
        report_int("shared").set(2);
        report_float("shared").add(0.5);
        let found: Vec<_> = snapshot().into_iter().filter(|(name, _)| name == "shared").collect();
        assert_eq!(found, [("shared".to_owned(), 2.5.into())]);
    }
}

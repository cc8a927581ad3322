//! `/metrics`: what the crates report, and what the page's subject adds.

use prometheus::{Counter, GaugeVec, Opts, Registry, Result, TextEncoder};

use super::Subject;

/// The counters that the crates report, after `tidemill_`. Each is shown even while it is zero.
const COUNTERS: [(&str, &str); 11] = [
    ("rows_counted_total", "Rows that went into a result."),
    ("rows_filtered_total", "Rows that the query did not want."),
    ("rows_set_aside_total", "Rows that could not be used, or came late."),
    ("ticks_total", "Ticks that were committed and written."),
    ("commit_seconds_total", "Time spent on committing ticks and writing their output."),
    ("output_bytes_total", "Results that were written."),
    ("journal_bytes_total", "What was appended to journals."),
    ("restarts_total", "Fresh starts from the last commit, after another process was lost."),
    ("links_opened_total", "Links whose other end proved that it holds the cluster key."),
    ("link_faults_total", "Links that were closed for silence, a wrong key or malformed input."),
    ("catalog_renewals_total", "Entries that were claimed again after the coordinator was lost."),
];

pub(crate) struct Metrics(Registry);

impl Metrics {
    pub(super) fn of(subject: &impl Subject) -> Result<String> {
        let mut metrics = Metrics(Registry::new_custom(Some("tidemill".to_owned()), None)?);
        for (name, help) in COUNTERS {
            let counter = Counter::new(name, help)?;
            counter.inc_by(tidemill_core::report_float(&format!("tidemill_{name}")).get());
            metrics.0.register(Box::new(counter))?;
        }
        subject.measure(&mut metrics)?;
        TextEncoder::new().encode_to_string(&metrics.0.gather())
    }

    /// Adds a gauge, unless it has no value yet.
    pub(super) fn gauge(&mut self, name: &str, help: &str, value: Option<f64>) -> Result<()> {
        self.gauges(name, help, [], value.map(|value| ([], value)))
    }

    /// Adds a gauge with a value for each set of `labels`.
    pub(super) fn gauges<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&str; N],
        values: impl IntoIterator<Item = ([&'a str; N], f64)>,
    ) -> Result<()> {
        let gauges = GaugeVec::new(Opts::new(name, help), &labels)?;
        values.into_iter().for_each(|(labels, value)| gauges.with_label_values(&labels).add(value));
        self.0.register(Box::new(gauges))
    }
}

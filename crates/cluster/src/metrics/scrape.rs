//! Collects the metrics of one Prometheus scrape, and encodes them as OpenMetrics text.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::Histogram;

/// A set of labels. Reference-counted, because a partition's dozen series share the same labels.
#[derive(Clone, Debug, Default)]
pub struct Labels(Arc<Vec<(&'static str, String)>>);

impl Labels {
    pub fn of<const N: usize>(pairs: [(&'static str, &dyn fmt::Display); N]) -> Self {
        Self(Arc::new(pairs.map(|(name, value)| (name, value.to_string())).into()))
    }
}

#[derive(Debug)]
enum Value {
    Whole(i64),
    Real(f64),
    Buckets(f64, Vec<(f64, u64)>),
}

#[derive(Debug)]
struct Family {
    help: &'static str,
    kind: MetricType,
    series: Vec<(Labels, Value)>,
}

/// Series may be added in any order.
#[derive(Debug, Default)]
pub struct Scrape(BTreeMap<&'static str, Family>);

impl Scrape {
    pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

    fn add(&mut self, name: &'static str, help: &'static str, kind: MetricType, series: (Labels, Value)) {
        self.0.entry(name).or_insert(Family { help, kind, series: Vec::new() }).series.push(series);
    }

    pub fn gauge(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: &Labels,
        value: impl TryInto<i64>,
    ) {
        let value = Value::Whole(value.try_into().unwrap_or(i64::MAX));
        self.add(name, help, MetricType::Gauge, (labels.clone(), value));
    }

    pub fn seconds(&mut self, name: &'static str, help: &'static str, labels: &Labels, value: f64) {
        self.add(name, help, MetricType::Gauge, (labels.clone(), Value::Real(value)));
    }

    /// `name` ends in `_total`.
    pub fn counter(&mut self, name: &'static str, help: &'static str, labels: &Labels, value: f64) {
        let family = name.strip_suffix("_total").expect("a counter's name ends in _total");
        self.add(family, help, MetricType::Counter, (labels.clone(), Value::Real(value)));
    }

    pub fn histogram(&mut self, name: &'static str, help: &'static str, histogram: &Histogram) {
        let (sum, buckets) = histogram.read();
        self.add(name, help, MetricType::Histogram, (Labels::default(), Value::Buckets(sum, buckets)));
    }

    pub fn into_text(self) -> String {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, Family { help, kind, series }) in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in series {
                match labels.0.is_empty() {
                    true => value.encode(*kind, &mut family)?,
                    false => value.encode(*kind, &mut family.encode_family(&*labels.0)?)?,
                }
            }
        }
        Ok(())
    }
}

impl Value {
    fn encode(&self, kind: MetricType, encoder: &mut MetricEncoder) -> fmt::Result {
        match (self, kind) {
            (Self::Real(value), MetricType::Counter) => {
                encoder.encode_counter::<NoLabelSet, _, f64>(value, None)
            }
            (Self::Real(value), _) => encoder.encode_gauge(value),
            (Self::Whole(value), _) => encoder.encode_gauge(value),
            (Self::Buckets(sum, buckets), _) => {
                let count = buckets.iter().map(|(_, count)| count).sum();
                encoder.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_users_text_cannot_leave_its_label() {
        let mut scrape = Scrape::default();
        scrape.gauge("lag", "Lag.", &Labels::of([("group", &"a\"} 1\nup{b=\"\\")]), 7);
        assert!(scrape.into_text().contains(r#"lag{group="a\"} 1\nup{b=\"\\"} 7"#));
    }

    #[test]
    fn a_bucket_counts_all_up_to_its_bound() {
        let (mut scrape, histogram) = (Scrape::default(), Histogram::default());
        for millis in [1, 2, 60_000] {
            histogram.record(Duration::from_millis(millis));
        }
        scrape.histogram("t", "Time.", &histogram);
        let text = scrape.into_text();
        for line in
            [r#"0.0005"} 0"#, r#"0.001"} 1"#, r#"30.0"} 2"#, r#"+Inf"} 3"#, "t_sum 60.003", "t_count 3"]
        {
            assert!(text.contains(line), "{line} is not in {text}");
        }
    }
}

//! Throughput, from the brokers' running totals.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Serialize;
use wire::inspect::{SummaryResponse, TopicTraffic};
use wire::{NodeId, TopicId};

const SHORTEST_SPAN: Duration = Duration::from_millis(900);

/// All rates are per second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Rate {
    pub records_in: f64,
    pub bytes_in: f64,
    pub bytes_out: f64,
}

#[derive(Default)]
pub struct Rates {
    at: Option<Instant>,
    totals: BTreeMap<NodeId, BTreeMap<TopicId, TopicTraffic>>,
    /// False until there are two samples to compare.
    pub is_known: bool,
    pub of_topics: BTreeMap<TopicId, Rate>,
    pub of_brokers: BTreeMap<NodeId, Rate>,
    pub of_cluster: Rate,
}

impl Rates {
    /// The rates since the previous sample. `None` if that sample is too recent.
    pub fn next<'a>(
        &self,
        summaries: impl Iterator<Item = &'a SummaryResponse>,
        now: Instant,
    ) -> Option<Self> {
        let span =
            self.at.map_or(Some(SHORTEST_SPAN), |at| Some(now - at).filter(|&it| it >= SHORTEST_SPAN))?;
        let mut next = Self { at: Some(now), is_known: self.at.is_some(), ..Self::default() };
        for SummaryResponse { answered_by: broker, traffic, .. } in summaries {
            next.totals.insert(*broker, traffic.iter().map(|it| (it.topic, it.clone())).collect());
            // A broker that was missing from the previous sample has no known interval, and so no rate.
            let Some(before) = self.totals.get(broker) else { continue };
            for new in traffic {
                let old = before.get(&new.topic).cloned().unwrap_or_default();
                let rate = |new: u64, old: u64| new.saturating_sub(old) as f64 / span.as_secs_f64();
                let (of_topic, of_broker) = (
                    next.of_topics.entry(new.topic).or_default(),
                    next.of_brokers.entry(*broker).or_default(),
                );
                for sum in [of_topic, of_broker, &mut next.of_cluster] {
                    sum.records_in += rate(new.records_in, old.records_in);
                    sum.bytes_in += rate(new.bytes_in, old.bytes_in);
                    sum.bytes_out += rate(new.bytes_out, old.bytes_out);
                }
            }
        }
        Some(next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_first_sight_nor_a_restart_makes_a_spike() {
        let (mut rates, start) = (Rates::default(), wire::platform::now());
        let seen = [(0, 1000), (2, 1100), (4, 5), (5, 15)].map(|(second, records_in)| {
            let traffic = vec![TopicTraffic { records_in, ..Default::default() }];
            let summary = SummaryResponse { traffic, ..Default::default() };
            rates = rates.next([&summary].into_iter(), start + Duration::from_secs(second)).unwrap();
            rates.of_cluster.records_in
        });
        assert_eq!(seen, [0.0, 50.0, 0.0, 10.0]);
    }
}

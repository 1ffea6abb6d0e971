//! A share group's progress in one partition, as the command line, the console and the metrics give it.

use serde::Serialize;
use wire::Offset;
use wire::inspect::Lag;
use wire::share::SharePartitionSummary;

#[derive(Serialize)]
pub struct QueueState {
    /// Every record below this offset is finished.
    pub offset: Offset,
    pub high_watermark: Option<Offset>,
    /// The unfinished records, with those that no worker has had yet.
    pub lag: Option<i64>,
    /// The age of the oldest unfinished record.
    pub lag_seconds: Option<f64>,
    pub oldest_unfinished: Option<Offset>,
    pub in_flight: i32,
    pub dead_letters_waiting: i32,
    /// The unfinished records that have been delivered, by how often.
    pub deliveries: Vec<DeliveryCount>,
    /// Why dead letters cannot be written.
    pub problem: Option<String>,
}

#[derive(Serialize)]
pub struct DeliveryCount {
    pub deliveries: i16,
    pub records: i32,
}

impl QueueState {
    /// `at_start` is the leader's measure at the group's start offset.
    pub fn of(summary: &SharePartitionSummary, at_start: Option<&Lag>) -> Self {
        let high_watermark = at_start.map(|lag| lag.high_watermark);
        let at_start = at_start.filter(|lag| !lag.is_beyond_end);
        let lag = at_start.and_then(|_| SharePartitionSummary { high_watermark, ..summary.clone() }.lag());
        let has_unfinished = summary.start < summary.next || lag > Some(0);
        let delivered = summary.by_deliveries.iter().filter(|&&(deliveries, _)| deliveries > 0);
        Self {
            offset: summary.start,
            high_watermark,
            lag,
            lag_seconds: at_start.and_then(Lag::seconds),
            oldest_unfinished: has_unfinished.then_some(summary.start),
            in_flight: summary.in_flight,
            dead_letters_waiting: summary.dead_letters,
            deliveries: delivered
                .map(|&(deliveries, records)| DeliveryCount { deliveries, records })
                .collect(),
            problem: Some(summary.problem.clone()).filter(|problem| !problem.is_empty()),
        }
    }
}

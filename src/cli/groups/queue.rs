//! What `highwater groups describe` shows of a share group's partitions.

use std::time::Duration;

use cluster::client::{Cluster, Topic};
use serde::Serialize;
use server::diagnostics::QueueState;
use wire::inspect::{Lag, MeasureLagRequest};
use wire::share::SharePartitionSummary;

use crate::cli::output::{self, counted, joined, or_dash, printable, shown};

#[derive(Serialize)]
pub struct Queue {
    topic: String,
    partition: i32,
    #[serde(flatten)]
    state: QueueState,
    beyond_end: bool,
    /// Always null, since all members read all partitions. A consumer group's partition has this field too.
    member: (),
}

impl Queue {
    pub async fn measure(cluster: &Cluster, topic: &Topic, summary: &SharePartitionSummary) -> Self {
        let lag = lag_at_start(cluster, topic, summary).await;
        Self {
            topic: topic.name.clone(),
            partition: summary.partition.index,
            state: QueueState::of(summary, lag.as_ref()),
            beyond_end: lag.is_some_and(|lag| lag.is_beyond_end),
            member: (),
        }
    }

    fn name(&self) -> String {
        format!("{}:{}", shown(&self.topic), self.partition)
    }
}

async fn lag_at_start(cluster: &Cluster, topic: &Topic, summary: &SharePartitionSummary) -> Option<Lag> {
    let request = MeasureLagRequest { positions: vec![(summary.partition, summary.start)] };
    let leader = topic.leader(summary.partition.index).ok()?;
    let mut response = cluster.call(leader, &request, Duration::ZERO).await.ok()?;
    response.lags.pop().filter(|lag| !lag.error_code.is_error())
}

/// A table, and a paragraph on dead letters that are stuck.
pub fn as_text(queues: &[Queue]) -> Vec<String> {
    let rows = queues.iter().map(|queue @ Queue { state, .. }| {
        let deliveries =
            state.deliveries.iter().map(|count| format!("{}x: {}", count.deliveries, count.records));
        [
            queue.name(),
            or_dash(state.high_watermark),
            if queue.beyond_end { "beyond the end".into() } else { or_dash(state.lag) },
            state.in_flight.to_string(),
            or_dash(state.oldest_unfinished),
            or_dash(state.lag_seconds.map(|seconds| format!("{seconds:.1}"))),
            or_dash(Some(joined(deliveries, ", ")).filter(|text| !text.is_empty())),
        ]
    });
    let header = ["PARTITION", "HIGH WATERMARK", "LAG", "IN FLIGHT", "OLDEST", "LAG SECONDS", "DELIVERED"];
    let problems = queues.iter().filter_map(|queue @ Queue { state, .. }| {
        let letters = counted(state.dead_letters_waiting, "dead letter");
        Some(format!("{}: {letters} cannot be written: {}", queue.name(), printable(state.problem.as_ref()?)))
    });
    let table = (!queues.is_empty()).then(|| output::table(header, rows));
    table.into_iter().chain(Some(joined(problems, "\n")).filter(|text| !text.is_empty())).collect()
}

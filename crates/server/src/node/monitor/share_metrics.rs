//! The progress of the share groups whose states this broker coordinates.

use cluster::metrics::{Labels, Scrape};

use super::Serving;
use super::lags::{self, LIMIT};
use crate::diagnostics::QueueState;

pub async fn add(scrape: &mut Scrape, serving: &Serving, is_detailed: bool) {
    let states = &serving.broker.share_states;
    let stuck =
        states.collect_within(LIMIT, |states, image| states.stuck_dead_letters(image).collect()).await;
    scrape.gauge(
        "highwater_dead_letters_stuck",
        "Dead letters whose last write has failed.",
        &Labels::default(),
        stuck.iter().map(|letters| i64::from(letters.count)).sum::<i64>(),
    );
    if !is_detailed {
        return;
    }
    let summaries = states.collect_within(LIMIT, |states, image| states.summaries(image)).await;
    let image = serving.replicas.image();
    let starts = Vec::from_iter(summaries.iter().map(|(_, summary)| (summary.partition, summary.start)));
    let lags = lags::measure(serving, &image, starts).await;
    for (group, summary) in &summaries {
        let id = summary.partition;
        let Some(topic) = image.topics.get(&id.topic) else { continue };
        let labels = &Labels::of([("sharegroup", group), ("topic", &topic.name), ("partition", &id.index)]);
        let state = QueueState::of(summary, lags.get(&(id, summary.start)));
        scrape.gauge("highwater_sharegroup_in_flight", "Records that workers hold.", labels, state.in_flight);
        let help = "Records that were given up, and wait for their dead letter.";
        scrape.gauge("highwater_sharegroup_dead_letters_waiting", help, labels, state.dead_letters_waiting);
        if let Some(lag) = state.lag {
            scrape.gauge("highwater_sharegroup_lag", "Offsets that the group has not finished.", labels, lag);
        }
        if let Some(seconds) = state.lag_seconds {
            let help = "The age of the oldest record that the group has not finished.";
            scrape.seconds("highwater_sharegroup_lag_seconds", help, labels, seconds);
        }
    }
}

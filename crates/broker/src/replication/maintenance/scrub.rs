//! Reads every log slowly, over and over, to find damage before a client needs those records.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, sleep_until};
use wire::{Offset, platform};

use crate::replication::partition::Serving;
use crate::replication::{Replica, Replicas};

const STEP_BYTES: usize = 256 << 10;
/// A small node is checked far more often than `log.scrub.interval.ms` asks, since that costs little.
const MIN_BYTES_PER_SECOND: f64 = (4 << 20) as f64;
const REST_BETWEEN_PASSES: Duration = Duration::from_secs(20);
/// With thousands of logs, opening them costs more than reading them.
const REST_PER_LOG: Duration = Duration::from_millis(100);
/// After the disk has been slow, the scrub makes up for no more than this much time at once.
const MAX_ARREARS: Duration = Duration::from_secs(1);

/// Spreads the reads of one pass over its time.
struct Pace {
    bytes_per_second: f64,
    due_at: Instant,
    /// Small logs share a step, since waking up costs more than checking a small log.
    read_since_pause: usize,
}

impl Pace {
    /// The rest of the interval is for the pause between passes, and for times when the disk is busy.
    fn new(total_bytes: u64, interval: Duration) -> Self {
        let bytes_per_second =
            (total_bytes as f64 / (interval.as_secs_f64() * 0.8)).max(MIN_BYTES_PER_SECOND);
        Self { bytes_per_second, due_at: platform::now(), read_since_pause: 0 }
    }

    async fn after_reading(&mut self, bytes: usize) {
        self.read_since_pause += bytes;
        if self.read_since_pause >= STEP_BYTES {
            let now = platform::now();
            let earned = std::mem::take(&mut self.read_since_pause) as f64 / self.bytes_per_second;
            self.due_at = self.due_at.max(now.checked_sub(MAX_ARREARS).unwrap_or(now));
            self.due_at += Duration::from_secs_f64(earned);
            sleep_until(self.due_at.into()).await;
        }
    }
}

pub async fn run(replicas: &Replicas) -> ! {
    let interval = replicas.shared.config.scrub_interval;
    // A node that restarts more often than a pass takes must not always begin at the same place.
    let mut random = [0; 4];
    replicas.shared.platform.host.fill_random(&mut random);
    loop {
        // Records that arrive during a pass are left to the next, or the pass would outlast its time.
        let extent = |replica: Arc<Replica>| {
            let log = replica.snapshot().log;
            (log.size(), (replica, log.start()..log.end()))
        };
        let (sizes, mut all): (Vec<_>, Vec<_>) = replicas.all().into_iter().map(extent).unzip();
        let first = (u32::from_ne_bytes(random) as usize).checked_rem(all.len()).unwrap_or(0);
        all.rotate_left(first);
        let rest = REST_BETWEEN_PASSES.max(REST_PER_LOG * all.len() as u32).min(interval / 10);
        let mut pace = Pace::new(sizes.into_iter().sum(), interval);
        for (replica, offsets) in all {
            // A log that takes longer than the node stays up must not always be begun at its start either.
            let middle = offsets.start + (offsets.end - offsets.start) / 256 * i64::from(random[0]);
            scrub(&replica, middle..offsets.end, &mut pace).await;
            scrub(&replica, offsets.start..middle, &mut pace).await;
            if replica.snapshot().log.needs_repair() {
                replicas.shared.damaged.post(replica.id);
            }
            tokio::task::consume_budget().await;
        }
        sleep(rest.max(Duration::from_millis(100))).await;
    }
}

async fn scrub(replica: &Arc<Replica>, offsets: Range<Offset>, pace: &mut Pace) {
    let mut from = offsets.start;
    while from < offsets.end {
        let snapshot = replica.snapshot();
        let log = &snapshot.log;
        if snapshot.serving == Serving::Closed || snapshot.check_disk().is_err() || from >= log.end() {
            break;
        }
        let scrubbed = log.scrub(from, STEP_BYTES).await;
        let Ok(step) = replica.finish_read(log, scrubbed.map_err(Into::into)) else { break };
        drop(snapshot);
        from = step.end;
        pace.after_reading(step.bytes as usize).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEEK: Duration = Duration::from_secs(7 * 86_400);

    async fn time_to_scrub(total_bytes: u64, interval: Duration) -> Duration {
        let began_at = platform::now();
        let mut pace = Pace::new(total_bytes, interval);
        for _ in 0..1000 {
            // The device takes its time too.
            sleep(Duration::from_millis(5)).await;
            pace.after_reading((total_bytes / 1000) as usize).await;
        }
        platform::now() - began_at
    }

    #[tokio::test(start_paused = true)]
    async fn a_pass_takes_most_of_the_interval_unless_the_node_is_small() {
        assert!((WEEK / 2..WEEK).contains(&time_to_scrub(10 << 40, WEEK).await));
        assert_eq!(time_to_scrub(4 << 30, WEEK).await.as_secs(), 1024);
    }
}

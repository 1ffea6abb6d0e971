//! Reads every log slowly, over and over, to find damage before a client needs those records.

use std::time::Duration;

use tokio::time::sleep;
use wire::Offset;

use crate::replication::Replicas;
use crate::replication::partition::Serving;

/// With the pause between steps, this makes 4 MiB a second.
const STEP_BYTES: usize = 256 << 10;
const STEP_INTERVAL: Duration = Duration::from_micros(62_500);
const REST_BETWEEN_PASSES: Duration = Duration::from_secs(20);
/// With thousands of logs, opening them costs more than reading them.
const REST_PER_LOG: Duration = Duration::from_millis(100);

pub async fn run(replicas: &Replicas) -> ! {
    // A node that restarts more often than a pass takes must not always begin at the same place.
    let mut random = [0; 4];
    replicas.shared.platform.host.fill_random(&mut random);
    loop {
        let mut all = replicas.all();
        let first = (u32::from_ne_bytes(random) as usize).checked_rem(all.len()).unwrap_or(0);
        all.rotate_left(first);
        let rest = REST_BETWEEN_PASSES.max(REST_PER_LOG * all.len() as u32);
        // Small logs share a step, since waking up costs more than checking a small log.
        let mut read_since_pause = 0;
        for replica in all {
            let log = replica.snapshot().log;
            if log.needs_repair() {
                replicas.shared.damaged.post(replica.id);
            }
            let end = log.end();
            let mut from = Offset(0);
            while from < end {
                let snapshot = replica.snapshot();
                let log = &snapshot.log;
                if snapshot.serving == Serving::Closed || snapshot.check_disk().is_err() || from >= log.end()
                {
                    break;
                }
                let scrubbed = log.scrub(from, STEP_BYTES).await;
                from = replica.finish_read(log, scrubbed.map_err(Into::into)).unwrap_or(end);
                read_since_pause += (log.size() as usize).min(STEP_BYTES);
                if read_since_pause >= STEP_BYTES {
                    read_since_pause -= STEP_BYTES;
                    sleep(STEP_INTERVAL).await;
                }
            }
            tokio::task::consume_budget().await;
        }
        sleep(rest).await;
    }
}

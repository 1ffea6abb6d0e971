//! A replica's part in the metrics.

use std::sync::atomic::Ordering;

use cluster::metadata::Partition;
use log::Log;
use wire::batch::{BatchHeader, HEADER_SIZE};
use wire::inspect::Lag;
use wire::{ErrorCode, Offset};

use super::Replica;

/// A reader need not pass markers, so they are no lag. This bounds the search for a record among them.
const MAX_MARKERS: usize = 16;

impl Replica {
    pub(super) fn count_isr_change(&self, old: &Partition, new: &Partition) {
        if new.leader == Some(self.shared.config.node_id) && !old.isr.is_empty() {
            let (meters, lacks) = (&self.shared.meters, |a: &Partition, b: &Partition| {
                b.isr.iter().any(|it| !a.isr.contains(it))
            });
            meters.isr_shrinks.fetch_add(lacks(new, old).into(), Ordering::Relaxed);
            meters.isr_expands.fetch_add(lacks(old, new).into(), Ordering::Relaxed);
        }
    }

    pub async fn synced_end(&self) -> Offset {
        self.state.lock().await.log.synced_end()
    }

    /// By how many offsets the slowest follower that has fetched from this leader trails it.
    pub async fn longest_lag(&self) -> i64 {
        let state = self.state.lock().await;
        let ends = state.partition.replicas.iter().filter_map(|&it| state.leader(None).ok()?.ends_of(it));
        ends.map(|it| state.log.end() - it.end).max().unwrap_or(0)
    }

    /// How far behind a reader is whose next offset is `from`. The age is known only given the time.
    pub async fn lag_at(&self, from: Offset, now_ms: Option<i64>) -> Result<Lag, ErrorCode> {
        let state = &mut *self.state.lock().await;
        state.leader(None)?;
        let (high_watermark, oldest) = (state.high_watermark, from.max(state.log.start()));
        let age_ms =
            async { age_ms(&mut state.log, oldest, high_watermark, now_ms?).await }.await.unwrap_or(-1);
        let records = (high_watermark - if from.0 < 0 { oldest } else { from }).max(0);
        Ok(Lag { error_code: ErrorCode::NONE, high_watermark, records, age_ms })
    }
}

async fn age_ms(log: &mut Log, mut from: Offset, end: Offset, now_ms: i64) -> Option<i64> {
    for _ in 0..MAX_MARKERS {
        if from >= end {
            return Some(0);
        }
        let Some(range) = log.read(from, end, 0, true).await.ok()? else { return Some(0) };
        let bytes = range.file.read_at(range.position, HEADER_SIZE).await.ok()?;
        let header = BatchHeader::parse(bytes.first_chunk()?).ok()?;
        if !header.is_control {
            return (header.max_timestamp >= 0).then(|| (now_ms - header.max_timestamp).max(0));
        }
        from = header.end_offset();
    }
    None
}

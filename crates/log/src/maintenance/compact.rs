//! Compaction: removes the records that a later one with the same key replaces.
//!
//! A pass maps the keys of the records that no pass has seen, and then rewrites the log up to the last
//! of them. Batches stay contiguous: a surviving batch takes over the offsets of the removed batches before it.
//! Aborted records are removed, and committed records cease to be transactional. A marker is then needed only by
//! replicas that have not compacted as far, so it is removed when a tombstone would be.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use tokio::sync::watch;
use wire::batch::{Batch, BatchHeader, Levels, Record, Shape};
use wire::peer::Compaction;
use wire::{Offset, ProducerId};

use super::key_map::KeyMap;
use super::rewrite::{Draft, Replacement, Rewrite, RewriteError};
use crate::Log;
use crate::segment::{Aborted, OffsetPosition, Segment};

/// More aborted transactions end a pass early. This exceeds the limit on open transactions, so every pass
/// advances.
const MAX_ABORTED: usize = 100_000;

/// The bit that marks a provisional delete horizon. It shifts the time by a millisecond, and so troubles no other reader.
const PROVISIONAL: i64 = 1;

/// A topic's settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    pub min_dirty_ratio: f64,
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    pub delete_retention_ms: i64,
    pub levels: Levels,
    /// The records from this offset on must wait, as if they were too young.
    pub held_from: Offset,
}

/// What one pass may use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    pub map_bytes: usize,
    pub bytes_per_second: f64,
    /// The salt of the key map's hash. It is random, and producers cannot learn it.
    pub salt: [u8; 16],
}

pub struct Pass {
    rewrite: Rewrite,
    /// The segments still to rewrite.
    sources: VecDeque<Arc<Segment>>,
    /// The first batch that is not wholly below the log's start. `None` until the keys are mapped.
    live: Option<OffsetPosition>,
    /// The offset of each aborted transaction's marker, by its producer and its first offset.
    aborted: BTreeMap<(ProducerId, Offset), Offset>,
    keys: KeyMap,
    /// The offsets whose keys are mapped.
    dirty: Range<Offset>,
    /// Where the sources ended before a full map shortened them.
    end: Offset,
    /// Only tombstones below this offset may be removed.
    tombstone_removal: Offset,
    pins: BTreeMap<ProducerId, Option<Offset>>,
    /// Each pinned producer's last batch among those mapped.
    last_seen: BTreeMap<ProducerId, Offset>,
    policy: Policy,
    now_ms: i64,
}

impl Log {
    /// Whether the active segment must be sealed, for its records to be compacted in time.
    pub fn is_roll_overdue(&self, policy: &Policy, now_ms: i64) -> bool {
        self.segments
            .active()
            .is_some_and(|active| active.size() > 0 && active.age_ms(now_ms, now_ms) > policy.max_lag_ms)
    }

    /// Whether a pass over the segments below `below` is due.
    pub fn needs_compaction(&self, policy: &Policy, below: Offset, now_ms: i64) -> bool {
        let segments = self.cleanable(policy, below, now_ms);
        let cleaner_checkpoint = self.compaction.cleaner_checkpoint;
        let dirty = &segments[segments.partition_point(|it| it.end.offset <= cleaner_checkpoint)..];
        let size =
            |segments: &[Arc<Segment>]| segments.iter().map(|segment| segment.size()).sum::<u64>() as f64;
        let has_spent_tombstone = |segment: &Arc<Segment>| {
            let (end, horizon_ms) = segment.first_tombstone;
            end > Offset(0)
                && end <= self.compaction.tombstone_removal.min(cleaner_checkpoint)
                && horizon_ms <= now_ms
        };
        size(dirty) > size(segments) * policy.min_dirty_ratio
            || dirty.iter().any(|it| it.age_ms(now_ms, now_ms) > policy.max_lag_ms)
            || segments.iter().any(has_spent_tombstone)
    }

    /// The segments that a pass may rewrite.
    fn cleanable(&self, policy: &Policy, committed: Offset, now_ms: i64) -> &[Arc<Segment>] {
        let last_stable = self.producers.open_transactions(committed).last_stable(committed);
        let sealed = self.segments.sealed();
        let live = &sealed[sealed.partition_point(|segment| segment.end.offset <= self.start)..];
        let is_ripe = |segment: &&Arc<Segment>| {
            let is_old =
                policy.min_lag_ms == 0 || now_ms.saturating_sub(segment.newest_ms()) >= policy.min_lag_ms;
            let end = segment.end.offset;
            end <= last_stable
                && (is_old && end <= policy.held_from || end <= self.compaction.cleaner_checkpoint)
        };
        &live[..live.iter().take_while(is_ripe).count()]
    }

    /// Plans a pass. The pass stays below the checkpoint's high watermark, so a record that replaces another is both
    /// committed and synced. `None` if there is nothing to rewrite, or if that must wait.
    pub fn begin_compaction(&self, policy: Policy, budget: Budget, now_ms: i64) -> Option<Pass> {
        let committed = self.stored_high_watermark();
        let sources = self.cleanable(&policy, committed, now_ms);
        let end = sources.last()?.end.offset;
        let rewrite = self.begin_rewrite().filter(|_| self.damage().is_none())?;
        rewrite.bytes_per_second.send_replace(budget.bytes_per_second);
        let dirty = self.compaction.cleaner_checkpoint.clamp(self.start, end)..end;
        Some(Pass {
            rewrite,
            sources: sources.iter().cloned().collect(),
            live: None,
            aborted: BTreeMap::new(),
            keys: KeyMap::new(budget.map_bytes, (end - dirty.start) as usize, budget.salt),
            dirty,
            end,
            tombstone_removal: self.compaction.tombstone_removal.min(self.compaction.cleaner_checkpoint),
            pins: self.producers.pins(committed, self.producers_expire_before(now_ms)),
            last_seen: BTreeMap::new(),
            policy,
            now_ms,
        })
    }

    /// Call it once the log has taken all of the pass's replacements. True if a full key map ended the pass early.
    pub fn finish_compaction(&mut self, pass: Pass) -> bool {
        assert!(pass.sources.is_empty(), "the pass has run to its end");
        if !pass.rewrite.is_overtaken() && pass.dirty.end > self.compaction.cleaner_checkpoint {
            self.view.compaction.cleaner_checkpoint = pass.dirty.end;
            self.durable.note_change();
        }
        pass.dirty.end < pass.end
    }
}

impl Pass {
    /// Works until it has a segment for the log to take. `None` when the pass is done.
    pub async fn advance(&mut self) -> Result<Option<Replacement>, RewriteError> {
        let outcome = async {
            let live = match self.live {
                Some(live) => live,
                None => self.prepare().await?,
            };
            while !self.sources.is_empty() {
                if let Some(replacement) = self.rewrite_some(live).await? {
                    return Ok(Some(replacement));
                }
            }
            Ok(None)
        };
        let outcome = outcome.await;
        self.rewrite.conclude(outcome).await
    }

    /// Changes the pass's bytes a second, also while it advances.
    pub fn rate(&self) -> watch::Sender<f64> {
        self.rewrite.bytes_per_second.clone()
    }

    /// Maps the keys, and returns the first batch to rewrite.
    async fn prepare(&mut self) -> Result<OffsetPosition, RewriteError> {
        let view = &self.rewrite.view;
        let live = view.reader_at(self.sources[0].base).await?.first_live_batch().await?;
        if !self.dirty.is_empty() {
            let from = view.reader_at(self.dirty.start).await?.seek_offset(self.dirty.start).await?.at;
            self.find_aborted().await?;
            self.map_keys(from).await?;
        }
        Ok(*self.live.insert(live))
    }

    async fn find_aborted(&mut self) -> Result<(), RewriteError> {
        let mut found = Aborted::new(self.dirty.clone(), MAX_ABORTED);
        'segments: for segment in self.rewrite.view.segments.clone().iter() {
            for span in segment.aborts.concerning(self.dirty.clone()) {
                if found.take_exact(&span) {
                    continue;
                }
                let mut walk = self.rewrite.walk(segment, span.start).await?;
                while let Some((header, bytes)) = self.rewrite.read(&mut walk, span.end).await? {
                    let marker = Batch { header, bytes: &bytes }.marker();
                    if marker.is_some_and(|it| !found.take(header.base_offset, &it)) {
                        break 'segments;
                    }
                }
            }
        }
        self.aborted = found.list.into_iter().map(|((first, id), marker)| ((id, first), marker)).collect();
        self.dirty = found.range;
        Ok(())
    }

    fn is_aborted(&self, batch: &BatchHeader) -> bool {
        let Some(id) = batch.producer_id.filter(|_| batch.is_transactional && !batch.is_control) else {
            return false;
        };
        let latest = self.aborted.range((id, Offset(0))..=(id, batch.last_offset())).next_back();
        latest.is_some_and(|(_, &marker)| marker > batch.base_offset)
    }

    /// A full map ends the pass early, and the next one goes on from there.
    async fn map_keys(&mut self, from: OffsetPosition) -> Result<(), RewriteError> {
        'mapping: for source in self.sources.iter().filter(|source| source.end.offset > from.offset) {
            let mut walk = self.rewrite.walk(source, from.max(source.start())).await?;
            while let Some((header, bytes)) = self.rewrite.read(&mut walk, source.end).await? {
                if header.base_offset >= self.dirty.end {
                    break 'mapping;
                }
                if let Some(id) =
                    header.producer_id.filter(|id| self.pins.contains_key(id) && !header.is_control)
                {
                    self.last_seen.insert(id, header.base_offset);
                }
                if header.is_control || self.is_aborted(&header) {
                    continue;
                }
                let damaged = |_| RewriteError::Damaged(header.base_offset);
                for record in (Batch { header, bytes: &bytes }).records().map_err(damaged)?.iter() {
                    let Record { offset, key, .. } = record.map_err(damaged)?;
                    if offset >= self.dirty.start && key.is_some_and(|key| !self.keys.insert(key, offset)) {
                        self.dirty.end = offset;
                        break 'mapping;
                    }
                }
            }
        }
        self.sources.retain(|source| source.base < self.dirty.end);
        Ok(())
    }

    /// Joins as many sources as fit in one segment. `None` if that leaves a segment as it was.
    async fn rewrite_some(&mut self, live: OffsetPosition) -> Result<Option<Replacement>, RewriteError> {
        let mut draft = self.rewrite.begin(&self.sources[0]).await?;
        let (first, limit) = (self.sources[0].clone(), self.rewrite.config.segment_bytes.min(draft.room));
        let (mut end, mut has_changed) = (first.base, false);
        // What lies below the start gets batches of its own, so that no replica needs to copy it.
        self.rewrite.cover(&mut draft, live.offset).await?;
        while let Some(source) = self.sources.pop_front_if(|it| {
            end == first.base || draft.segment.size() + it.size() <= limit || draft.segment.size() == 0
        }) {
            let mut walk = self.rewrite.walk(&source, live.max(source.start())).await?;
            while let Some((header, bytes)) = self.rewrite.read(&mut walk, source.end).await? {
                has_changed |= self.sift(&mut draft, Batch { header, bytes: &bytes }).await?;
            }
            (end, draft.segment.written_ms) = (source.end.offset, source.written_ms);
        }
        self.rewrite.cover(&mut draft, end).await?;
        if !has_changed
            && (draft.segment.end, draft.segment.first_tombstone) == (first.end, first.first_tombstone)
        {
            self.rewrite.abandon().await?;
            return Ok(None);
        }
        let compaction = Compaction {
            cleaner_checkpoint: Offset(i64::MAX),
            tombstone_removal: self.tombstone_removal,
            rewritten: self.end,
        };
        self.rewrite.finish(draft, compaction).await.map(Some)
    }

    /// Adds what survives of a batch to the draft, and says whether the batch has changed.
    async fn sift(&mut self, draft: &mut Draft, batch: Batch<'_>) -> Result<bool, RewriteError> {
        let header = &batch.header;
        if header.base_offset >= self.dirty.end {
            self.rewrite.cover(draft, header.base_offset).await?;
            return self.rewrite.push(draft, batch.bytes).await.map(|()| false);
        }
        let damaged = |_| RewriteError::Damaged(header.base_offset);
        let (block, mut verdicts, mut has_tombstone) = (batch.records().map_err(damaged)?, Vec::new(), false);
        let is_aborted = self.is_aborted(header);
        for record in block.iter() {
            let record = record.map_err(damaged)?;
            let survives = !is_aborted && self.survives(header, &record);
            has_tombstone |= survives && (record.value.is_none() || header.is_control);
            verdicts.push(survives);
        }
        let mut shape = Shape::of(header).outside_transaction();
        let mut base = header.base_offset;
        let is_kept_whole = if header.is_control { has_tombstone } else { self.is_pinned(header) };
        if !is_kept_whole {
            if !verdicts.contains(&true) {
                return Ok(header.record_count > 0 || header.producer_id.is_some());
            }
            // A follower learns from the batches where each epoch starts.
            let epoch_start = self.rewrite.view.epochs.span_at(base).map_or(base, |(_, span)| span.start);
            base = draft.end().max(epoch_start).max(header.end_offset() + -Shape::MAX_SPAN);
            shape = shape.covering(base..header.end_offset());
        }
        shape = shape.with_delete_horizon(has_tombstone.then(|| self.horizon_of(header)));
        let relabelled = if verdicts.contains(&false) { None } else { shape.relabel(&batch) };
        let bytes = relabelled.unwrap_or_else(|| {
            let survivors =
                block.iter().flatten().zip(verdicts).filter_map(|(it, survives)| survives.then_some(it));
            shape.fill(survivors, self.policy.levels)
        });
        self.rewrite.cover(draft, base).await?;
        self.rewrite.push(draft, &bytes).await?;
        Ok(bytes != batch.bytes)
    }

    /// Until every replica has compacted past a tombstone, a reader can still get the old value from one of them. So the
    /// tombstone's time counts only from then. An earlier horizon is provisional, and merely makes a later pass due.
    fn horizon_of(&self, batch: &BatchHeader) -> i64 {
        let (old, new) =
            (batch.delete_horizon_ms(), self.now_ms.saturating_add(self.policy.delete_retention_ms));
        if batch.end_offset() > self.tombstone_removal {
            return old.unwrap_or(new).saturating_sub(1) | PROVISIONAL;
        }
        old.filter(|it| it & PROVISIONAL == 0).unwrap_or(new.saturating_add(1) & !PROVISIONAL)
    }

    fn survives(&self, batch: &BatchHeader, record: &Record<'_>) -> bool {
        // As in Kafka, a record without a key goes: it was written before the topic was compacted.
        let Some(key) = record.key.filter(|_| record.offset >= self.rewrite.view.start) else { return false };
        let is_spent = (record.value.is_none() || batch.is_control)
            && batch.end_offset() <= self.tombstone_removal
            && batch.delete_horizon_ms().is_some_and(|it| it & PROVISIONAL == 0 && it <= self.now_ms);
        !is_spent && (batch.is_control || self.keys.get(key) <= Some(record.offset))
    }

    /// Whether the batch must keep its offsets and its producer, even with no records left.
    fn is_pinned(&self, batch: &BatchHeader) -> bool {
        let Some((id, pin)) = batch.producer_id.and_then(|id| self.pins.get_key_value(&id)) else {
            return false;
        };
        pin.or(self.last_seen.get(id).copied()) <= Some(batch.base_offset)
    }
}

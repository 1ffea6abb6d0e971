//! Removes the end of a log, or all of it.

use std::io;
use std::sync::Arc;

use wire::Offset;

use super::{Log, Origin, PendingTruncation};
use crate::Producers;
use crate::directory::Kind;
use crate::directory::folder::SyncedEnd;
use crate::segment::{LONG_READS, OffsetPosition, SHORT_READS, Segment};

/// How much of the log a rewind of producers reads at a time, going backwards.
const REWIND_STEP: u64 = 256 * 1024;
/// How far back a rewind goes for producers whose latest batch it already knows.
const REWIND_REACH: u64 = 64 << 20;

impl Log {
    /// Ends the log at the last batch boundary at or below `offset`, durably. If damage hides that boundary, the log
    /// ends where the damage begins.
    pub async fn truncate(&mut self, offset: Offset) -> io::Result<()> {
        self.folder.check_writable()?;
        let offset = offset.max(self.start);
        if offset < self.end() {
            self.truncate_in_memory(offset).await?;
        }
        self.finish_pending_truncation().await
    }

    /// Empties the log and makes it go on from `origin`, durably.
    pub async fn reset(&mut self, origin: Origin) -> io::Result<()> {
        let start = origin.offset;
        self.folder.check_writable()?;
        if !self.folder.exists() && start == self.start {
            return Ok(());
        }
        self.folder.create().await?;
        self.view.start = start;
        self.view.next_start = start;
        self.folder.raise_synced_end(self.truncations, SyncedEnd { offset: start, position: 0 });
        self.view.segments = Default::default();
        self.view.epochs = Arc::new(origin.epochs);
        self.view.compaction = Default::default();
        self.producers = origin.producers;
        self.view.idle_end = Offset(0);
        self.durable.high_watermark = start;
        self.begin_truncation();
        self.finish_pending_truncation().await
    }

    pub(super) async fn truncate_in_memory(&mut self, offset: Offset) -> io::Result<()> {
        let place = self.segments.place_of(offset);
        let reader = self.reader(place).await?;
        let end = reader.seek_offset(offset).await?.at;
        let found = reader.search_index(|entry| entry.at <= end).await?;
        let mut greatest = found.floor.earlier_timestamp;
        let mut walk = reader.walk(found.floor.at, LONG_READS);
        while walk.at < end
            && let Some(header) = reader.sound_batch(&mut walk).await?
        {
            greatest = greatest.max(header.max_timestamp);
            walk.pass(&header);
        }
        drop(reader);
        // The rewind of producers must know the gaps that it has to step over.
        self.record_findings();
        let mut producers = self.producers_at(place, end).await?;
        self.reopen_transactions(&mut producers, place, end).await?;

        self.view.idle_end = self.idle_end.min(end.offset);
        self.view.segments.edit(|segments| segments.truncate(place + 1));
        let active = self.view.segments.get_mut(place);
        active.end = end;
        active.index.truncate(&found);
        active.aborts.truncate(end);
        active.gaps.retain(|gap| gap.start < end);
        active.gaps.iter_mut().for_each(|gap| gap.end = gap.end.min(end));
        if walk.at == end {
            active.max_timestamp = greatest;
        } else {
            // Damage hides some timestamps. The old maximum is an upper bound until the rebuild.
            active.index.needs_rebuild = true;
        }
        Arc::make_mut(&mut self.view.epochs).truncate(end.offset);
        self.producers = producers;
        self.begin_truncation();
        Ok(())
    }

    /// The producers as they were when the log ended at `end`, in the segment at `place`.
    async fn producers_at(&self, mut place: usize, end: OffsetPosition) -> io::Result<Producers> {
        let mut rewind = self.producers.rewind(end.offset);
        let mut above = end;
        let mut distance = 0;
        while rewind.needs_batches_below(above.offset, distance > REWIND_REACH) {
            if above.position == 0 {
                let Some(earlier) = place.checked_sub(1) else { break };
                place = earlier;
                above = self.segments[earlier].end;
            }
            let reader = self.reader(place).await?;
            let target = above.position.saturating_sub(REWIND_STEP);
            let from = reader.search_index(|entry| entry.at.position <= target).await?.floor.at;
            let mut walk = reader.walk(from, SHORT_READS);
            let mut headers = Vec::new();
            while walk.at < above {
                if let Some(gap) = reader.segment.gap_at(walk.at.offset) {
                    walk.at = gap.end;
                    continue;
                }
                let Some(header) = reader.sound_header(&mut walk).await? else { break };
                if rewind.wants(&header) && walk.has_valid_crc(&header).await? {
                    headers.push(header);
                }
                walk.pass(&header);
            }
            headers.iter().rev().for_each(|header| rewind.offer(header));
            distance += above.position.saturating_sub(from.position);
            above = from;
        }
        Ok(rewind.finish())
    }

    /// Reopens the transactions whose committed markers lie at or after `end`. The producers' state has forgotten those
    /// markers, so they are read from the files. Only a loss of committed records truncates such a marker.
    async fn reopen_transactions(
        &self,
        producers: &mut Producers,
        first: usize,
        end: OffsetPosition,
    ) -> io::Result<()> {
        let transactions = &mut producers.transactions;
        for place in first..self.segments.len() {
            let segment = &self.segments[place];
            let from = if place == first { end } else { segment.start() };
            if from.offset >= self.producers.transactions.pruned_to {
                break;
            }
            // Damage may hide markers from the walk. An aborted transaction must not pass for committed even then.
            for span in segment.aborts.concerning(Offset(0)..end.offset).filter(|span| span.start >= from) {
                span.producer.into_iter().for_each(|producer| transactions.reopen(producer, span.first));
            }
            let reader = self.reader(place).await?;
            let mut walk = reader.walk(from, LONG_READS);
            while let Some((_, marker)) = reader.next_marker(&mut walk, segment.end).await? {
                if let Some(began) = marker.first.filter(|&began| began < end.offset) {
                    transactions.reopen(marker.result.producer.id, began);
                }
            }
        }
        Ok(())
    }

    /// Declares void whatever the files hold beyond the log in memory.
    pub(super) fn begin_truncation(&mut self) {
        let end = self.end();
        let whole = self.whole_log();
        let Self { view, durable, open, .. } = self;
        let active = view.segments.active().map(Segment::name);
        view.size = view.segments.iter().map(|segment| segment.size()).sum();
        view.recent = None;
        view.active_file = None;
        open.discard(|name| Some(name) > active);
        // The start can lie inside a batch that has gone.
        view.start = view.start.min(end);
        view.next_start = view.next_start.min(end);
        // The truncation removes the files of retired segments too, and their names may be used again.
        durable.forget_retired(|_| true);
        durable.summarized.retain(|&name, _| Some(name) < active);
        durable.high_watermark = durable.high_watermark.min(end);
        durable.note_change();
        view.truncations = view.folder.count_truncation(whole);
        self.pending_truncation = PendingTruncation::Requested;
    }

    /// Removes from the files whatever is not in the log. Every write waits for this, or else a power cut could leave
    /// old batches behind new ones.
    pub(crate) async fn finish_pending_truncation(&mut self) -> io::Result<()> {
        self.folder.check_writable()?;
        match self.pending_truncation {
            PendingTruncation::None => {}
            PendingTruncation::PartialWrite => self.trim_active_segment().await?,
            PendingTruncation::Requested => Box::pin(self.truncate_files()).await?,
        }
        self.pending_truncation = PendingTruncation::None;
        Ok(())
    }

    /// One checkpoint announces the truncation, so that recovery finishes it after a crash. A second one closes it.
    async fn truncate_files(&mut self) -> io::Result<()> {
        self.folder.dir.redo.release(&self.folder).await?;
        self.durable.note_change();
        self.checkpoint().await?;
        let files = self.folder.list().await?;
        let active = self.segments.active().map(Segment::name);
        for kind in [Kind::Summary, Kind::Batches, Kind::Index] {
            for name in files.of(kind) {
                let is_unsealed = kind == Kind::Summary && Some(name) == active;
                if is_unsealed || self.segments.place_named(name).is_none() {
                    self.folder.remove(name, kind).await?;
                }
            }
        }
        self.trim_active_segment().await?;
        self.folder.disk().sync_dir(&self.folder.path).await?;

        // In memory the truncation stays pending until the closing checkpoint is on disk. Until then,
        // recovery would discard new batches.
        self.pending_truncation = PendingTruncation::None;
        self.durable.note_change();
        let close = self.begin_flush(Some(self.stored_high_watermark()));
        self.pending_truncation = PendingTruncation::Requested;
        let flushed = close.expect("the log has a folder and a change").run().await?;
        self.finish_flush(flushed);
        self.folder.check_open()
    }

    async fn trim_active_segment(&mut self) -> io::Result<()> {
        let Some(active) = self.view.segments.active() else { return Ok(()) };
        let file = self.open.get(&self.view.folder, active.name()).await?;
        file.truncate(active.size()).await?;
        self.folder.sync(&*file).await
    }
}

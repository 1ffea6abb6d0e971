//! Removing the end of a log, or all of it.

use std::io;

use wire::Offset;

use super::folder::Kind;
use super::producers::Producers;
use super::segment::{Mark, Segment};
use super::walk::{LONG_READS, SHORT_READS};
use super::{Excess, Log, Origin};

/// How much of the log a rewind of producers reads at a time, going backwards.
const REWIND_STEP: u64 = 256 * 1024;
/// How far back it goes for producers whose latest batch it already knows.
const REWIND_REACH: u64 = 64 << 20;

impl Log {
    /// Ends the log at the last batch boundary at or below `offset`, durably. Damage can hide
    /// boundaries, and then the log ends where the damage began.
    pub async fn truncate(&mut self, offset: Offset) -> io::Result<()> {
        self.folder.check_writable()?;
        let offset = offset.max(self.start);
        if offset < self.end() {
            self.shorten(offset).await?;
        }
        self.settle().await
    }

    /// Whether damage hides the batch boundary at `offset`, so that a truncation would go further.
    pub async fn hides_boundary(&mut self, offset: Offset) -> io::Result<bool> {
        let segment = self.segment_of(offset);
        let found = self.seek(segment, |mark| mark.offset <= offset).await?.at.offset;
        Ok(found < offset && self.segments[segment].gap_at(found).is_some())
    }

    /// Empties the log and makes it go on from `origin`, durably.
    pub async fn reset(&mut self, origin: Origin) -> io::Result<()> {
        let Origin { offset: start, epochs, producers } = origin;
        self.folder.check_writable()?;
        if !self.folder.exists() && start == self.start {
            return Ok(());
        }
        self.folder.create().await?;
        (self.start, self.next_start, self.epochs, self.producers) = (start, start, epochs, producers);
        self.segments.clear();
        self.compaction = Default::default();
        (self.durable.end, self.durable.high_watermark) = (start, start);
        self.begin_cut();
        self.settle().await
    }

    /// Truncates the log in memory.
    pub(super) async fn shorten(&mut self, offset: Offset) -> io::Result<()> {
        let segment = self.segment_of(offset);
        let end = self.seek(segment, |mark| mark.offset <= offset).await?.at;
        let found = self.search(segment, |entry| entry.mark <= end).await?;
        let (mut greatest, mut walk) =
            (found.floor.earlier_timestamp, self.walk(segment, found.floor.mark, LONG_READS).await?);
        while walk.at < end
            && let Some(header) = self.sound_batch(segment, &mut walk).await?
        {
            greatest = greatest.max(header.max_timestamp);
            walk.pass(&header);
        }
        let mut producers = self.producers_at(segment, end).await?;
        self.reopen_transactions(&mut producers, segment, end).await?;

        self.segments.truncate(segment + 1);
        let last = &mut self.segments[segment];
        last.end = end;
        last.index.truncate(&found);
        last.aborts.truncate(end);
        last.gaps.retain(|gap| gap.start < end);
        last.gaps.iter_mut().for_each(|gap| gap.end = gap.end.min(end));
        if walk.at == end {
            last.max_timestamp = greatest;
        } else {
            // Damage hides some timestamps. The old maximum is a bound until the rebuild.
            last.index.needs_rebuild = true;
        }
        self.epochs.truncate(end.offset);
        self.producers = producers;
        self.begin_cut();
        Ok(())
    }

    /// The producers as they were when the log ended at `end` in `segment`.
    async fn producers_at(&mut self, mut segment: usize, end: Mark) -> io::Result<Producers> {
        let (mut rewind, mut above, mut distance) = (self.producers.rewind(end.offset), end, 0);
        while rewind.needs_batches_below(above.offset, distance > REWIND_REACH) {
            if above.position == 0 {
                let Some(earlier) = segment.checked_sub(1) else { break };
                (segment, above) = (earlier, self.segments[earlier].end);
            }
            let target = above.position.saturating_sub(REWIND_STEP);
            let from = self.search(segment, |entry| entry.mark.position <= target).await?.floor.mark;
            let (mut walk, mut headers) = (self.walk(segment, from, SHORT_READS).await?, Vec::new());
            while walk.at < above {
                if let Some(gap) = self.segments[segment].gap_at(walk.at.offset) {
                    walk.at = gap.end;
                    continue;
                }
                let Some(header) = self.sound_header(segment, &mut walk).await? else { break };
                if rewind.wants(&header) && walk.has_valid_crc(&header).await? {
                    headers.push(header);
                }
                walk.pass(&header);
            }
            headers.iter().rev().for_each(|header| rewind.offer(header));
            (distance, above) = (distance + above.position.saturating_sub(from.position), from);
        }
        Ok(rewind.finish())
    }

    /// Undoes the markers from `end` on that had been committed, as far as they can be read. Only a loss
    /// of committed records cuts those.
    async fn reopen_transactions(
        &mut self,
        producers: &mut Producers,
        first: usize,
        end: Mark,
    ) -> io::Result<()> {
        let settled = self.producers.transactions.settled;
        for segment in first..self.segments.len() {
            let from = if segment == first { end } else { self.segments[segment].start() };
            if from.offset >= settled {
                break;
            }
            let mut cut = Vec::new();
            // These need no reading, and it is the aborted ones that must not be taken for committed.
            let aborts = self.segments[segment].aborts.concerning(Offset(0)..end.offset);
            cut.extend(aborts.filter(|it| it.start >= from).filter_map(|it| Some((it.producer?, it.first))));
            let (mut walk, limit) = (self.walk(segment, from, LONG_READS).await?, self.segments[segment].end);
            while let Some((_, marker)) = self.next_marker(segment, &mut walk, limit).await? {
                cut.extend(
                    marker.first.filter(|&it| it < end.offset).map(|it| (marker.result.producer.id, it)),
                );
            }
            cut.into_iter().for_each(|(producer, first)| producers.transactions.reopen(producer, first));
        }
        Ok(())
    }

    /// Declares void whatever the files hold beyond the log in memory.
    pub(super) fn begin_cut(&mut self) {
        let end = self.end();
        self.size = self.segments.iter().map(Segment::size).sum();
        self.recent.clear();
        self.open.discard(|name| self.segments.last().is_none_or(|last| name > last.name()));
        // The start can lie inside a batch that has gone.
        (self.start, self.next_start) = (self.start.min(end), self.next_start.min(end));
        if self.durable.end >= end {
            (self.durable.end, self.durable.position) = (end, self.segments.last().map_or(0, Segment::size));
        }
        // The cut removes their files, and their names may come back.
        self.durable.forget_retired(|_| true);
        self.durable.high_watermark = self.durable.high_watermark.min(end);
        self.durable.note_change();
        self.folder.count_cut();
        self.excess = Excess::Cut;
    }

    /// Removes from the files whatever is not in the log. Every write waits for this, or else a power
    /// cut could leave old batches behind new ones.
    pub(super) async fn settle(&mut self) -> io::Result<()> {
        self.folder.check_writable()?;
        match self.excess {
            Excess::None => {}
            Excess::Write => self.trim_last_segment().await?,
            Excess::Cut => Box::pin(self.finish_cut()).await?,
        }
        self.excess = Excess::None;
        Ok(())
    }

    /// The first checkpoint makes the cut atomic, since recovery finishes what it announces.
    async fn finish_cut(&mut self) -> io::Result<()> {
        self.folder.dir.redo.release(&self.folder).await?;
        self.durable.note_change();
        self.checkpoint().await?;
        for kind in [Kind::Batches, Kind::Index] {
            for name in self.folder.list(kind).await? {
                if !self.has_segment(name) {
                    self.folder.remove(name, kind).await?;
                }
            }
        }
        self.trim_last_segment().await?;
        self.folder.disk().sync_dir(&self.folder.path).await?;

        // The cut stays open in memory until the disk has it closed, as it would void new batches.
        self.excess = Excess::None;
        self.durable.note_change();
        let close = self.begin_flush(Some(self.stored_high_watermark()));
        self.excess = Excess::Cut;
        let flushed = close.expect("the log has a folder and a change").run().await?;
        self.finish_flush(flushed);
        self.folder.check_open()
    }

    async fn trim_last_segment(&mut self) -> io::Result<()> {
        let Some(last) = self.segments.last() else { return Ok(()) };
        let file = self.open.get(&self.folder, last.name()).await?;
        file.truncate(last.size()).await?;
        self.folder.sync(&*file).await
    }
}

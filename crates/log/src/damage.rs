//! Finding and repairing what the disk has spoiled.

use std::io::{self, IoSlice};
use std::ops::Range;

use bytes::Bytes;
use wire::Offset;
use wire::batch::Batch;

use super::append::copied_batch;
use super::folder::Kind;
use super::index::Index;
use super::segment::{Gap, Mark};
use super::walk::{LONG_READS, SHORT_READS};
use super::{CopyError, InvalidCopy, Log};

impl Log {
    /// The first run of offsets that cannot be read. Others may follow it.
    pub fn damage(&self) -> Option<Range<Offset>> {
        self.damage_above(self.start)
    }

    /// The first that ends above `offset`.
    pub fn damage_above(&self, offset: Offset) -> Option<Range<Offset>> {
        self.gap_above(offset).map(|(_, gap)| gap.start.offset..gap.end.offset)
    }

    /// Checks about `max_bytes` of batches, and at least one, from the one that holds `from`.
    /// Returns where to go on, which is the log's end when all is checked.
    pub async fn verify(&mut self, from: Offset, max_bytes: usize) -> io::Result<Offset> {
        let from = from.max(self.start);
        if from >= self.end() {
            return Ok(self.end());
        }
        let segment = self.segment_of(from);
        let gaps_before = self.segments[segment].gaps.clone();
        self.mend_index(segment).await;
        let start = self.seek(segment, |mark| mark.offset <= from).await?.at;
        let mut walk = self.walk(segment, start, max_bytes.clamp(SHORT_READS, LONG_READS)).await?;
        while walk.at < self.segments[segment].end
            && (walk.at.offset <= from || walk.at.position < start.position.saturating_add(max_bytes as u64))
        {
            let at = walk.at;
            if let Some(header) = self.sound_batch(segment, &mut walk).await? {
                walk.pass(&header);
                // The fault may have been the reading's, or the file may have been restored.
                if self.segments[segment].heal(at, walk.at) {
                    self.durable.note_change();
                }
            } else {
                walk.at = self.note_gap(segment, at).await?.end;
            }
        }
        if self.segments[segment].gaps != gaps_before {
            self.checkpoint().await?;
        }
        Ok(walk.at.offset)
    }

    /// Overwrites the first damaged part that a peer's batches start at or before. They may
    /// end anywhere. Replicas hold the same bytes, so the batches must fit exactly.
    pub async fn repair(&mut self, bytes: Bytes) -> Result<(), CopyError> {
        let from = Batch::first(&bytes).ok().flatten().map_or(self.start, |it| it.header.base_offset);
        let Some((segment, gap)) = self.gap_above(from).or(self.gap_above(self.start)) else { return Ok(()) };
        let mut rest = &bytes[..];
        while let Some(batch) = Batch::first(rest).map_err(InvalidCopy::from)?
            && batch.header.end_offset() <= gap.start.offset
        {
            rest = &rest[batch.header.size..];
        }
        let mut end = gap.start;
        let verdict = self.check_repair(rest, gap, &mut end);
        if end > gap.start {
            self.settle().await?;
            let file = self.open.get(&self.folder, self.segments[segment].name()).await?;
            let length = (end.position - gap.start.position) as usize;
            file.write_at(gap.start.position, &[IoSlice::new(&rest[..length])]).await?;
            self.folder.sync(&*file).await?;
            self.folder.dir.redo.release(&self.folder).await?;
            self.segments[segment].heal(gap.start, end);
            self.durable.note_change();
            self.checkpoint().await?;
            let (path, start, end) = (self.folder.path.display(), gap.start.offset, end.offset);
            tracing::info!("repaired offsets {start} to {} in {path}", end + -1);
        }
        Ok(verdict?)
    }

    /// Moves `end` past each batch that belongs in the gap.
    fn check_repair(&self, mut bytes: &[u8], gap: Gap, end: &mut Mark) -> Result<(), InvalidCopy> {
        while *end < gap.end && !bytes.is_empty() {
            let header = copied_batch(bytes, end.offset)?;
            if self.epochs.at(end.offset) != Some(header.leader_epoch) {
                return Err(InvalidCopy::Epoch { offset: end.offset, epoch: header.leader_epoch });
            }
            if !end.after(&header).leads_to(gap.end) {
                return Err(InvalidCopy::Different(end.offset));
            }
            (*end, bytes) = (end.after(&header), &bytes[header.size..]);
        }
        Ok(())
    }

    fn gap_above(&self, offset: Offset) -> Option<(usize, Gap)> {
        let mut segments = self.segments.iter().enumerate();
        segments.find_map(|(place, segment)| Some((place, segment.gap_from(offset.max(self.start))?)))
    }

    /// Records the first bad batch after `from`, given that a walk from there failed at `suspect`.
    /// An earlier batch may be the culprit, with a wrong length or count that only its CRC reveals.
    pub(super) async fn find_gap(&mut self, segment: usize, from: Mark, suspect: u64) -> io::Result<Gap> {
        let mut walk = self.walk(segment, from, LONG_READS).await?;
        while walk.at.position < suspect
            && let Some(header) = self.sound_batch(segment, &mut walk).await?
        {
            walk.pass(&header);
        }
        self.note_gap(segment, walk.at).await
    }

    /// Records that the batch at `start` is bad. The gap reaches to the next boundary that is certain.
    async fn note_gap(&mut self, segment: usize, start: Mark) -> io::Result<Gap> {
        if let Some(known) = self.segments[segment].gap_at(start.offset) {
            return Ok(known);
        }
        // A wrong length can have carried the walk past an entry's position, but not past its offset.
        let is_passed = |mark: Mark| mark.offset <= start.offset || mark.position <= start.position;
        let ceiling = self.search(segment, |entry| is_passed(entry.mark)).await?.ceiling;
        let mut end = ceiling.map_or(self.segments[segment].end, |entry| entry.mark);
        // Mostly the header is intact, which a sound batch right after it confirms.
        let mut walk = self.walk(segment, start, LONG_READS).await?;
        if let Some(header) = walk.header().await? {
            walk.pass(&header);
            if walk.at.leads_to(end) && self.sound_batch(segment, &mut walk).await?.is_some() {
                end = walk.at;
            }
        }
        Ok(self.add_gap(segment, Gap { start, end }))
    }

    pub(super) fn add_gap(&mut self, segment: usize, gap: Gap) -> Gap {
        let segment = &mut self.segments[segment];
        tracing::error!(
            "offsets {} to {} are damaged in {}, from byte {}; another replica can repair them",
            gap.start.offset,
            gap.end.offset + -1,
            self.folder.file(segment.name(), Kind::Batches).display(),
            gap.start.position,
        );
        segment.add_gap(gap);
        self.durable.note_change();
        gap
    }

    /// Rebuilds an index that needs it. A failure is no reason to fail the read that noticed.
    pub(super) async fn mend_index(&mut self, segment: usize) {
        let known = &self.segments[segment];
        let can_write = !self.dir().is_full() && self.folder.check_writable().is_ok();
        if known.index.needs_rebuild
            && known.gaps.is_empty()
            && can_write
            && let Err(error) = self.rebuild_index(segment).await
        {
            self.dir().fail(&error);
        }
    }

    async fn rebuild_index(&mut self, segment: usize) -> io::Result<()> {
        let mut rebuilt = self.segments[segment].emptied(self.segments[segment].generation);
        let known = &mut self.segments[segment];
        // Until a checkpoint disowns the file's entries, none may be overwritten. The next search
        // or append must not write there either if this is interrupted, so the old index stays.
        let old = std::mem::replace(&mut known.index, Index { needs_rebuild: true, ..Index::default() });
        self.durable.note_change();
        let disown = self.begin_flush(Some(self.stored_high_watermark()));
        self.segments[segment].index = old;
        self.durable.note_change();
        if let Some(flush) = disown {
            // The reader may be cancelled, and a failed sync is reported only once.
            tokio::spawn(flush.run()).await.map_err(io::Error::other)??;
        }
        self.segments[segment].index = Index { needs_rebuild: true, ..Index::default() };

        let mut walk = self.walk(segment, rebuilt.start(), LONG_READS).await?;
        while walk.at < self.segments[segment].end {
            let Some(header) = self.sound_batch(segment, &mut walk).await? else {
                self.note_gap(segment, walk.at).await?;
                return Ok(());
            };
            rebuilt.extend(&header, walk.marker(&header).await?, self.config.index_interval_bytes);
            walk.pass(&header);
            if rebuilt.index.is_due() {
                let name = rebuilt.name();
                rebuilt.index.store(&self.folder, name).await?;
            }
        }
        tracing::info!("rebuilt {}", self.folder.file(rebuilt.name(), Kind::Index).display());
        self.durable.note_index_write(rebuilt.name());
        self.segments[segment] = rebuilt;
        Ok(())
    }
}

//! Repairs a segment with another replica's batches, which may differ from the lost batches.
//!
//! Replicas compact at different times, so another replica's batches for the same offsets may have any size
//! and any boundaries. The segment is therefore rewritten around those batches.

use std::io;

use wire::Offset;
use wire::batch::Batch;
use wire::peer::Compaction;
use wire::platform::BadSector;

use super::rewrite::{Draft, Replacement, Rewrite, RewriteError};
use crate::segment::{LONG_READS, OffsetPosition, Segment};
use crate::writer::copied_batch;
use crate::{Log, View};

pub struct Splice {
    rewrite: Rewrite,
    source: Segment,
    /// The first byte of the source that is neither copied nor known to be damaged.
    next: OffsetPosition,
    draft: Option<Draft>,
    /// What the log's offsets of compaction will be, with the batches taken so far.
    compaction: Compaction,
}

impl View {
    /// Whether the first damaged part above `from` can be overwritten with the batches of `peer`.
    pub async fn can_repair_in_place(&self, from: Offset, peer: Compaction) -> io::Result<bool> {
        let alike_from = self.start.max(self.compaction.rewritten).max(peer.rewritten);
        let Some((place, gap)) = self.gap_above(from).filter(|(_, gap)| gap.start.offset >= alike_from)
        else {
            return Ok(false);
        };
        // To write part of a page, the kernel must first read that page. So an unreadable sector needs a new file.
        let file = self.reader(place).await?.file;
        for position in (gap.start.position..gap.end.position).step_by(LONG_READS) {
            match file.read_at(position, LONG_READS.min((gap.end.position - position) as usize)).await {
                Err(error) if BadSector::caused(&error) => return Ok(false),
                read => read?,
            };
        }
        Ok(true)
    }
}

impl Log {
    /// Plans to replace the first damaged segment. `None` if there is none, or not now.
    pub async fn begin_splice(&mut self) -> io::Result<Option<Splice>> {
        let Some(damage) = self.damage().filter(|_| !self.is_being_rewritten()) else { return Ok(None) };
        if self.segments.place_of(damage.start) == self.segments.len() - 1 {
            self.roll().await?;
        }
        // Until the checkpoint after the repair, a crash brings the old file back.
        self.finish_pending_truncation().await?;
        self.checkpoint().await?;
        let source = self.segments[self.segments.place_of(damage.start)].clone();
        let (next, compaction) = (source.start(), self.compaction);
        Ok(self.begin_rewrite().map(|rewrite| Splice { rewrite, source, next, draft: None, compaction }))
    }
}

impl Splice {
    /// Copies what is sound, up to an offset that must come from another replica. `None` at the end.
    pub async fn wanted(&mut self) -> Result<Option<Offset>, RewriteError> {
        let outcome = self.copy_sound().await;
        self.rewrite.conclude(outcome).await
    }

    async fn copy_sound(&mut self) -> Result<Option<Offset>, RewriteError> {
        let Self { rewrite, source, next, draft, compaction } = self;
        let draft = match draft {
            Some(draft) => draft,
            None => draft.insert(rewrite.begin(source).await?),
        };
        while draft.end() == next.offset && *next < source.end {
            let gap = source.gap_from(next.offset);
            let mut walk = rewrite.walk(source, *next).await?;
            while let Some((_, bytes)) =
                rewrite.read(&mut walk, gap.map_or(source.end, |it| it.start)).await?
            {
                rewrite.push(draft, &bytes).await?;
            }
            *next = gap.map_or(source.end, |it| it.end);
            let deleted_end = next.offset.min(rewrite.view.start);
            if draft.end() < deleted_end {
                rewrite.cover(draft, deleted_end).await?;
                // The batch at the start may come without its deleted records.
                compaction.rewritten = compaction.rewritten.max(rewrite.view.start.next());
            }
        }
        Ok(Some(draft.end()).filter(|&end| end < source.end.offset))
    }

    /// Takes another replica's batches from the wanted offset on, and says whether any were of use.
    pub async fn take(&mut self, bytes: &[u8], peer: Compaction) -> Result<bool, RewriteError> {
        let outcome = self.fill_gap(bytes, peer).await;
        self.rewrite.conclude(outcome).await
    }

    async fn fill_gap(&mut self, mut bytes: &[u8], peer: Compaction) -> Result<bool, RewriteError> {
        let Self { rewrite, next, draft, compaction: own, .. } = self;
        let draft = draft.as_mut().expect("an offset is wanted");
        let from = draft.end();
        // Neither replica may have dropped a tombstone whose value the other still has.
        if own.tombstone_removal > peer.cleaner_checkpoint.max(from)
            || peer.tombstone_removal > own.cleaner_checkpoint.max(from)
        {
            return Ok(false);
        }
        // The other log may have diverged from this one. Batches with the same epoch and offset have not.
        while draft.end() < next.offset
            && let Ok(header) = copied_batch(bytes, draft.end())
            && let Some((epoch, span)) = rewrite.view.epochs.span_at(header.base_offset)
            && epoch == header.leader_epoch
        {
            let (batch, end) = (Batch { header, bytes: &bytes[..header.size] }, next.offset.min(span.end));
            if header.end_offset() <= end {
                rewrite.push(draft, batch.bytes).await?;
            } else if let Ok(part) = batch.clip(header.base_offset..end) {
                rewrite.push(draft, &part).await?;
            }
            bytes = &bytes[header.size..];
        }
        if draft.end() > from {
            own.cleaner_checkpoint = own.cleaner_checkpoint.min(peer.cleaner_checkpoint.max(from));
            own.tombstone_removal = own.tombstone_removal.max(peer.tombstone_removal);
            own.rewritten = own.rewritten.max(peer.rewritten);
        }
        Ok(draft.end() > from)
    }

    /// Call this once `wanted` returns `None`. Keep the splice alive until the log has taken the result.
    pub async fn finish(&mut self) -> Result<Replacement, RewriteError> {
        let draft = self.draft.take().filter(|it| it.end() == self.source.end.offset);
        let outcome = self.rewrite.finish(draft.expect("nothing more is wanted"), self.compaction).await;
        self.rewrite.conclude(outcome).await
    }

    pub async fn abandon(mut self) -> io::Result<()> {
        self.rewrite.abandon().await
    }
}

//! Records the damage that readers have found, and overwrites it with another replica's batches.

use std::io::IoSlice;

use bytes::Bytes;
use wire::batch::Batch;

use crate::directory::Kind;
use crate::segment::{Gap, OffsetPosition};
use crate::view::Finding;
use crate::writer::copied_batch;
use crate::{CopyError, InvalidCopy, Log};

impl Log {
    /// Takes over what readers of this log's views have found. Says whether the known damage has changed, which the
    /// next checkpoint then stores.
    pub fn record_findings(&mut self) -> bool {
        let mut has_changed = false;
        for report in self.findings.take() {
            let place =
                self.segments.place_named(report.segment).filter(|_| report.truncations == self.truncations);
            let Some(place) = place else { continue };
            let segment = &self.segments[place];
            match report.finding {
                Finding::Damaged(gap) if segment.gap_at(gap.start.offset).is_none() => {
                    self.add_gap(place, gap);
                    has_changed = true;
                }
                Finding::Sound(run) if segment.gaps.iter().any(|gap| gap.start == run.start) => {
                    self.view.segments.get_mut(place).heal(run.start, run.end);
                    self.durable.note_change();
                    has_changed = true;
                }
                Finding::BadIndex if !segment.index.needs_rebuild => {
                    self.view.segments.get_mut(place).index.needs_rebuild = true;
                    self.durable.note_change();
                }
                _ => {}
            }
        }
        has_changed
    }

    pub(crate) fn add_gap(&mut self, place: usize, gap: Gap) {
        tracing::error!(
            "offsets {} to {} are damaged in {}, from byte {}; another replica can repair them",
            gap.start.offset,
            gap.end.offset + -1,
            self.folder.file(self.segments[place].name(), Kind::Batches).display(),
            gap.start.position,
        );
        self.view.segments.get_mut(place).add_gap(gap);
        self.durable.note_change();
    }

    /// Overwrites damage in place with another replica's batches, which must start at or before the damage and may
    /// end anywhere. Replicas hold the same bytes, so the batches must fit exactly.
    pub async fn repair(&mut self, bytes: Bytes) -> Result<(), CopyError> {
        let from = Batch::first(&bytes).ok().flatten().map_or(self.start, |it| it.header.base_offset);
        let Some((place, gap)) = self.gap_above(from).or(self.gap_above(self.start)) else { return Ok(()) };
        let mut rest = &bytes[..];
        while let Some(batch) = Batch::first(rest).map_err(InvalidCopy::from)?
            && batch.header.end_offset() <= gap.start.offset
        {
            rest = &rest[batch.header.size..];
        }
        let mut end = gap.start;
        let verdict = self.check_repair(rest, gap, &mut end);
        if end > gap.start {
            self.finish_pending_truncation().await?;
            let file = self.open.get(&self.view.folder, self.view.segments[place].name()).await?;
            let length = (end.position - gap.start.position) as usize;
            self.folder.count_overwrite();
            file.write_at(gap.start.position, &[IoSlice::new(&rest[..length])]).await?;
            self.folder.sync(&*file).await?;
            self.folder.dir.redo.release(&self.folder).await?;
            self.view.segments.get_mut(place).heal(gap.start, end);
            self.durable.note_change();
            self.checkpoint().await?;
            let (path, start, end) = (self.folder.path.display(), gap.start.offset, end.offset);
            tracing::info!("repaired offsets {start} to {} in {path}", end + -1);
        }
        Ok(verdict?)
    }

    /// Moves `end` past each batch that belongs in the gap.
    fn check_repair(&self, mut bytes: &[u8], gap: Gap, end: &mut OffsetPosition) -> Result<(), InvalidCopy> {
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
}

//! Keeps sealed segments out of the checkpoint, so that the checkpoint does not grow with the log.
//!
//! The invariant: a summary is written only while the checkpoint on disk lists that segment itself. So every summary
//! describes a segment that the log has taken, and a half-written summary is never needed. For example, compaction
//! replaces segment `0.log` with `0.1.log`. The next checkpoint lists `0.1.log`, then `0.1.sum` is written, and later
//! checkpoints leave the segment out. Recovery may find both `0.sum` and `0.1.sum`, and takes the later generation.

use std::io;
use std::sync::Arc;

use wire::Offset;

use super::Log;
use crate::directory::folder::Listing;
use crate::directory::{Kind, Name};
use crate::segment::{Gap, LONG_READS, OffsetPosition, Segment, Summary, Walk};

/// A truncation waits while a checkpoint's summaries are written, so one checkpoint writes no more than this.
const MAX_SUMMARIES_AT_ONCE: usize = 32;

impl Log {
    pub(super) fn has_summary(&self, segment: &Arc<Segment>) -> bool {
        self.durable
            .summarized
            .get(&segment.name())
            .is_some_and(|summarized| Arc::ptr_eq(summarized, segment))
    }

    /// A segment that is damaged, deleted or without a sound index will change again, and stays in the checkpoint.
    pub(super) fn segments_to_summarize(&self) -> Vec<Arc<Segment>> {
        if !self.dir().has_format_2() || self.dir().is_full() {
            return Vec::new();
        }
        let is_due = |segment: &&Arc<Segment>| {
            !self.has_summary(segment)
                && segment.gaps.is_empty()
                && !segment.index.needs_rebuild
                && segment.end.offset > self.next_start
        };
        self.segments.sealed().iter().filter(is_due).take(MAX_SUMMARIES_AT_ONCE).cloned().collect()
    }

    pub(super) fn note_summaries(&mut self, summarized: Vec<Arc<Segment>>) {
        for segment in summarized {
            let place = self.segments.place_named(segment.name());
            if place.is_some_and(|place| std::ptr::eq(&self.segments[place], &*segment)) {
                self.durable.summarized.insert(segment.name(), segment);
            }
        }
    }

    /// Completes the segments that a checkpoint lists with those that it leaves to their summaries.
    pub(super) async fn load_segments(
        &mut self,
        listed: Vec<Segment>,
        first_base: Option<Offset>,
        files: &Listing,
    ) -> io::Result<Vec<Arc<Segment>>> {
        let summaries = files.of(Kind::Summary);
        let batches = files.of(Kind::Batches);
        let mut segments = Vec::new();
        let mut base = first_base.unwrap_or(Offset(i64::MAX));
        for next_listed in listed {
            while base < next_listed.base {
                // A later generation without a summary is a rewrite that the log never took.
                let name = named_at(base, &summaries).last().or(named_at(base, &batches).first());
                let name = name.copied().unwrap_or(Name { base, generation: 0 });
                let summarized = Summary::read(&self.folder, name, &self.epochs).await?;
                let segment = match summarized.filter(|segment| segment.end.offset <= next_listed.base) {
                    Some(segment) => {
                        let segment = Arc::new(segment);
                        self.durable.summarized.insert(name, segment.clone());
                        segment
                    }
                    None => {
                        let bases = summaries.iter().chain(&batches).map(|name| name.base);
                        let exists = batches.contains(&name);
                        Arc::new(self.scan_segment(name, exists, bases, next_listed.base).await?)
                    }
                };
                base = segment.end.offset;
                segments.push(segment);
            }
            base = next_listed.end.offset;
            segments.push(Arc::new(next_listed));
        }
        Ok(segments)
    }

    /// Describes a sealed segment whose summary is lost, from its batches. If those stop short, the rest is damage, up
    /// to the next of `bases` or else up to `limit`.
    async fn scan_segment(
        &mut self,
        name: Name,
        exists: bool,
        bases: impl Iterator<Item = Offset>,
        limit: Offset,
    ) -> io::Result<Segment> {
        let path = self.folder.file(name, Kind::Batches);
        tracing::warn!(
            "the summary of {} is missing or damaged; reading the segment instead",
            path.display()
        );
        self.durable.note_change();
        let mut segment = Segment::new(name);
        let mut size = 0;
        if exists {
            let file = self.folder.disk().open(&path).await?;
            size = file.size().await?;
            let mut walk = Walk::new(file, segment.start(), size, LONG_READS);
            while let Some(header) = walk.header().await?
                && header.end_offset() <= limit
                && self.epochs.at(header.base_offset) == Some(header.leader_epoch)
                && walk.has_valid_crc(&header).await?
            {
                // No index entries: the index is rebuilt later, without holding up the start.
                segment.extend(&header, walk.marker(&header).await?, u64::MAX);
                walk.pass(&header);
            }
        }
        segment.index.needs_rebuild = true;
        let start = segment.end;
        let next_base =
            bases.filter(|&base| base > name.base && base >= start.offset).fold(limit, Offset::min);
        if start.offset < next_base {
            segment.end = OffsetPosition { offset: next_base, position: size.max(start.position + 1) };
            segment.add_gap(Gap { start, end: segment.end });
            if self.producers.transactions != Default::default() {
                segment.aborts.add_unknown(start, segment.end);
            }
            // The size of what is lost is not certain, so a repair must write the segment anew.
            self.view.compaction.rewritten = self.compaction.rewritten.max(next_base);
        }
        Ok(segment)
    }
}

/// The generations of the segment that begins at `base`, oldest first.
fn named_at(base: Offset, names: &[Name]) -> &[Name] {
    let from = &names[names.partition_point(|name| name.base < base)..];
    &from[..from.partition_point(|name| name.base == base)]
}

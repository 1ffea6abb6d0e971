//! Finding the bytes for a range of offsets.

use std::io;

use wire::batch::{Batch, HEADER_SIZE};
use wire::platform::FileRange;
use wire::{Offset, Records};

use super::index::{Entry, Found};
use super::segment::Mark;
use super::walk::SHORT_READS;
use super::{Excerpt, Log};

/// Bounds the time for which one read holds the lock.
const MAX_SKIPPED: usize = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("that part of the log is damaged on this replica")]
    Damaged,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A batch boundary.
pub(super) struct Place {
    pub at: Mark,
    /// The next one, unless the segment ends or a gap starts here.
    pub next: Option<Mark>,
}

impl Log {
    /// Whole batches of one segment, from the one that holds `from`, all below `below` and within
    /// `max_bytes`. With `at_least_one`, the first batch may be larger. `None` if no batch qualifies.
    /// Keeping clients from what is still stored below the start is up to the caller.
    pub async fn read(
        &mut self,
        from: Offset,
        below: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Option<FileRange>, ReadError> {
        Ok(self.locate(from, below, max_bytes, at_least_one).await?.map(|(range, ..)| range))
    }

    /// As `read`, for a reader that cannot check what it gets. It begins with a batch that has records,
    /// if there is one, since many clients stall on an answer with none.
    pub async fn excerpt(
        &mut self,
        from: Offset,
        below: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Option<Excerpt>, ReadError> {
        let from = if from < self.compaction.rewritten { self.skip_empty(from, below).await? } else { from };
        Ok(self.locate(from, below, max_bytes, at_least_one).await?.map(|(range, start, end)| Excerpt {
            range,
            start,
            end,
            epochs: self.epochs.between(start.offset, end.offset),
            cuts: self.folder.cuts(),
        }))
    }

    /// Whether the log has been truncated since, so that a failure to read it says nothing of the disk.
    pub fn has_overtaken(&self, excerpt: &Excerpt) -> bool {
        self.folder.cuts() != excerpt.cuts
    }

    /// For another replica: batches that begin exactly at `from`. Compaction may have left that offset
    /// inside a batch, whose remainder then comes alone.
    pub async fn copy_from(&mut self, from: Offset, max_bytes: usize) -> Result<Records, ReadError> {
        let Some((range, start, end)) = self.locate(from, self.end(), max_bytes, true).await? else {
            return Ok(Records::default());
        };
        let segment = self.segment_of(from);
        if start.offset == from {
            // A follower notices any flipped epoch, but for one that has turned into a neighbouring batch's.
            let last = end.offset.min(self.end() + -1);
            if self.epochs.at((from + -1).max(self.first_stored())) == self.epochs.at(last) {
                return Ok(Records::File(range));
            }
            let excerpt = Excerpt {
                range,
                start,
                end,
                epochs: self.epochs.between(from, end.offset),
                cuts: self.folder.cuts(),
            };
            if excerpt.find_damage().await?.is_none() {
                return Ok(Records::File(excerpt.range));
            }
            self.find_gap(segment, start, end.position).await?;
            return Err(ReadError::Damaged);
        }
        let mut walk = self.walk(segment, start, SHORT_READS).await?;
        if let Some(header) = self.sound_header(segment, &mut walk).await?
            && let Some(bytes) = walk.checked_bytes(&header).await?
            && from < header.end_offset()
            && let Ok(rest) = (Batch { header, bytes: &bytes }).clip(from..header.end_offset())
        {
            return Ok(Records::Memory(rest.into()));
        }
        self.find_gap(segment, start, start.position).await?;
        Err(ReadError::Damaged)
    }

    /// An offset in the first batch from `from` on that has records, or else in the last below `below`.
    async fn skip_empty(&mut self, from: Offset, below: Offset) -> io::Result<Offset> {
        let (mut found, mut next, mut skipped) = (from, from, 0);
        while (self.start..below.min(self.end())).contains(&next) {
            let segment = self.segment_of(next);
            let at = self.seek(segment, |mark| mark.offset <= next).await?.at;
            let mut walk = self.walk(segment, at, SHORT_READS).await?;
            while walk.at < self.segments[segment].end {
                let header = self.sound_header(segment, &mut walk).await?;
                let Some(header) = header.filter(|it| it.end_offset() <= below) else { return Ok(found) };
                found = header.base_offset.max(from);
                if header.record_count != 0 || header.size != HEADER_SIZE || skipped == MAX_SKIPPED {
                    return Ok(found);
                }
                walk.pass(&header);
                skipped += 1;
            }
            next = walk.at.offset;
        }
        Ok(found)
    }

    pub(super) async fn locate(
        &mut self,
        from: Offset,
        below: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Option<(FileRange, Mark, Mark)>, ReadError> {
        if !(self.first_stored()..below.min(self.end())).contains(&from) {
            return Ok(None);
        }
        let segment = self.segment_of(from);
        self.mend_index(segment).await;
        let Place { at: start, next } = self.seek(segment, |mark| mark.offset <= from).await?;
        let first_end = next.ok_or(ReadError::Damaged)?;
        let limit = start.position.saturating_add(max_bytes as u64);
        if first_end.offset > below || (first_end.position > limit && !at_least_one) {
            return Ok(None);
        }
        let mut end = first_end;
        if first_end.position < limit {
            end = self.seek(segment, |mark| mark.offset <= below && mark.position <= limit).await?.at;
        }
        // Looked up last, since the seek can find a gap.
        if let Some(gap) = self.segments[segment].gap_from(start.offset) {
            end = end.min(gap.start);
        }
        // Damage can lead two walks to marks whose offsets and positions are in opposite orders.
        if end == start || !start.leads_to(end) {
            return Err(ReadError::Damaged);
        }
        let file = self.open.get(&self.folder, self.segments[segment].name()).await?;
        let length = (end.position - start.position) as usize;
        Ok(Some((FileRange { file, position: start.position, length }, start, end)))
    }

    /// The segment's last boundary that qualifies, or the start of the gap that hides it. The
    /// segment's start must qualify, and no boundary after one that does not.
    pub(super) async fn seek(
        &mut self,
        segment: usize,
        qualifies: impl Fn(Mark) -> bool,
    ) -> io::Result<Place> {
        loop {
            let known = &self.segments[segment];
            if qualifies(known.end) {
                return Ok(Place { at: known.end, next: None });
            }
            let mut from = known.start();
            for gap in known.gaps.iter().take_while(|gap| qualifies(gap.start)) {
                if !qualifies(gap.end) {
                    return Ok(Place { at: gap.start, next: None });
                }
                from = gap.end;
            }
            if segment == self.segments.len() - 1 {
                let later = self.recent.partition_point(|&mark| qualifies(mark));
                if later > 0 {
                    let next = self.recent.get(later).copied().unwrap_or(known.end);
                    return Ok(Place { at: self.recent[later - 1], next: Some(next) });
                }
            }
            from = from.max(self.search(segment, |entry| qualifies(entry.mark)).await?.floor.mark);
            let mut walk = self.walk(segment, from, SHORT_READS).await?;
            while let Some(header) = self.sound_header(segment, &mut walk).await? {
                let next = walk.at.after(&header);
                if !qualifies(next) {
                    return Ok(Place { at: walk.at, next: Some(next) });
                }
                walk.pass(&header);
            }
            // The new gap lies after `from`, so each round gets further.
            self.find_gap(segment, from, walk.at.position).await?;
        }
    }

    pub(super) async fn search(
        &mut self,
        segment: usize,
        qualifies: impl Fn(&Entry) -> bool,
    ) -> io::Result<Found> {
        self.folder.check_open()?;
        let name = self.segments[segment].name();
        self.segments[segment].index.search(&self.folder, name, qualifies).await
    }
}

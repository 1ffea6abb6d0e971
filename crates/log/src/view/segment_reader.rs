//! Finds batches in one segment of a view, and reports the damage that it meets.

use std::io;
use std::sync::{Arc, Weak};

use wire::Offset;
use wire::batch::{BatchHeader, HEADER_SIZE, Marker};
use wire::platform::File;

use super::findings::{Finding, Report};
use super::{Recent, View};
use crate::segment::{Entry, Found, Gap, LONG_READS, OffsetPosition, SHORT_READS, Segment, Walk};

pub struct SegmentReader<'a> {
    view: &'a View,
    pub segment: &'a Segment,
    pub file: Arc<dyn File>,
    is_active: bool,
}

/// A batch boundary that a search has found.
pub struct Boundary {
    pub at: OffsetPosition,
    /// The next boundary. `None` if the segment ends here, or a gap starts here.
    pub next: Option<OffsetPosition>,
    /// Where the first damage begins that the search itself found, and went past.
    pub passed_damage: Option<OffsetPosition>,
}

impl View {
    /// Opens the segment at `place`.
    pub(crate) async fn reader(&self, place: usize) -> io::Result<SegmentReader<'_>> {
        let segment = &self.segments[place];
        let is_active = place + 1 == self.segments.len();
        let file = match self.active_file.as_ref().filter(|_| is_active).and_then(Weak::upgrade) {
            Some(file) => file,
            None => self.folder.open_for_reading(segment.name(), self.truncations).await?,
        };
        Ok(SegmentReader { view: self, segment, file, is_active })
    }

    /// Opens the segment that holds `offset`, which must be in the log.
    pub(crate) async fn reader_at(&self, offset: Offset) -> io::Result<SegmentReader<'_>> {
        self.reader(self.segments.place_of(offset)).await
    }
}

impl SegmentReader<'_> {
    pub fn walk(&self, from: OffsetPosition, read_size: usize) -> Walk {
        Walk::new(self.file.clone(), from, self.segment.size(), read_size)
    }

    pub fn recent(&self) -> Option<&Arc<Recent>> {
        self.view.recent.as_ref().filter(|_| self.is_active)
    }

    /// The start of the batch that holds `offset`, or of the gap that hides that batch.
    pub async fn seek_offset(&self, offset: Offset) -> io::Result<Boundary> {
        self.seek(|at| at.offset <= offset).await
    }

    /// The start of the first batch that has records at or above the log's start.
    pub async fn first_live_batch(&self) -> io::Result<OffsetPosition> {
        match self.view.start > self.segment.base {
            true => Ok(self.seek_offset(self.view.start).await?.at),
            false => Ok(self.segment.start()),
        }
    }

    /// The last boundary that qualifies, or the start of the gap that hides it. The segment's start must qualify,
    /// and the boundaries that qualify must all come before those that do not.
    pub async fn seek(&self, qualifies: impl Fn(OffsetPosition) -> bool) -> io::Result<Boundary> {
        let segment = self.segment;
        let known = |at, next| Ok(Boundary { at, next, passed_damage: None });
        if qualifies(segment.end) {
            return known(segment.end, None);
        }
        let mut from = segment.start();
        for gap in segment.gaps.iter().take_while(|gap| qualifies(gap.start)) {
            if !qualifies(gap.end) {
                return known(gap.start, None);
            }
            from = gap.end;
        }
        if let Some((at, next)) = self.recent().and_then(|recent| recent.seek(&qualifies)) {
            return known(at, Some(next.unwrap_or(segment.end)));
        }
        from = from.max(self.search_index(|entry| qualifies(entry.at)).await?.floor.at);
        let mut passed_damage = None;
        loop {
            let mut walk = self.walk(from, SHORT_READS);
            while let Some(header) = self.sound_header(&mut walk).await? {
                let next = walk.at.after(&header);
                if !qualifies(next) {
                    return Ok(Boundary { at: walk.at, next: Some(next), passed_damage });
                }
                walk.pass(&header);
            }
            let gap = self.find_gap(from, walk.at.position).await?;
            // The second test ends the search even if damage has misled the walk.
            if !qualifies(gap.end) || gap.end <= from {
                return Ok(Boundary { at: gap.start, next: None, passed_damage });
            }
            passed_damage.get_or_insert(gap.start);
            from = gap.end;
        }
    }

    pub async fn search_index(&self, qualifies: impl Fn(&Entry) -> bool) -> io::Result<Found> {
        self.view.folder.check_open()?;
        let found = self.segment.index.search(&self.view.folder, self.segment.name(), qualifies).await?;
        if found.met_damage {
            self.report(Finding::BadIndex);
        }
        Ok(found)
    }

    /// The next header, if it agrees with all that is known of the segment.
    pub async fn sound_header(&self, walk: &mut Walk) -> io::Result<Option<BatchHeader>> {
        Ok(walk.header().await?.filter(|header| {
            walk.at.after(header).leads_to(self.segment.end)
                && self.view.epochs.at(header.base_offset) == Some(header.leader_epoch)
        }))
    }

    /// The next header, if it is sound and its batch matches its CRC.
    pub async fn sound_batch(&self, walk: &mut Walk) -> io::Result<Option<BatchHeader>> {
        let Some(header) = self.sound_header(walk).await? else { return Ok(None) };
        Ok(walk.has_valid_crc(&header).await?.then_some(header))
    }

    /// The next transaction marker, and its offset. `None` at `end`, or at damage.
    pub async fn next_marker(
        &self,
        walk: &mut Walk,
        end: OffsetPosition,
    ) -> io::Result<Option<(Offset, Marker)>> {
        while walk.at < end
            && let Some(header) = self.sound_header(walk).await?
        {
            let mut marker = None;
            // Only its CRC shows that a batch of this size is not a marker with a flipped bit.
            if header.size <= Marker::MAX_SIZE {
                let Some(bytes) = walk.checked_bytes(&header).await? else { break };
                marker = Marker::of(&header, &bytes[HEADER_SIZE..]);
            }
            walk.pass(&header);
            if let Some(marker) = marker {
                return Ok(Some((header.base_offset, marker)));
            }
        }
        Ok(None)
    }

    /// Finds the first bad batch after `from`, given that a walk from there failed at the position `suspect`.
    /// An earlier batch may be the cause, with a wrong length or count that only its CRC reveals.
    pub async fn find_gap(&self, from: OffsetPosition, suspect: u64) -> io::Result<Gap> {
        let mut walk = self.walk(from, LONG_READS);
        while walk.at.position < suspect
            && let Some(header) = self.sound_batch(&mut walk).await?
        {
            walk.pass(&header);
        }
        self.gap_starting_at(walk.at).await
    }

    /// Reports that the batch at `start` is bad. The gap reaches to the next boundary that is certain.
    pub async fn gap_starting_at(&self, start: OffsetPosition) -> io::Result<Gap> {
        if let Some(known) = self.segment.gap_at(start.offset) {
            return Ok(known);
        }
        // A wrong length can have carried the walk past an entry's position, but not past its offset.
        let is_passed = |at: OffsetPosition| at.offset <= start.offset || at.position <= start.position;
        let ceiling = self.search_index(|entry| is_passed(entry.at)).await?.ceiling;
        let mut end = ceiling.map_or(self.segment.end, |entry| entry.at);
        // The header is usually intact. A sound batch right after the bad one confirms its length.
        let mut walk = self.walk(start, LONG_READS);
        if let Some(header) = walk.header().await? {
            walk.pass(&header);
            if walk.at.leads_to(end) && self.sound_batch(&mut walk).await?.is_some() {
                end = walk.at;
            }
        }
        let gap = Gap { start, end };
        self.report(Finding::Damaged(gap));
        Ok(gap)
    }

    pub fn report(&self, finding: Finding) {
        let truncations = self.view.truncations;
        self.view.findings.add(Report { truncations, segment: self.segment.name(), finding });
    }
}

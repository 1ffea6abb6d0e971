//! What the markers say of earlier records: which transactions a `read_committed` consumer skips, and what a truncation
//! would undo.

use std::collections::BTreeMap;

use wire::{Offset, ProducerId};

use super::{FileSlice, ReadError, View};
use crate::segment::{Aborted, LONG_READS};

impl View {
    /// The first offset and the producer of each aborted transaction that has records in `slice`, in order.
    pub async fn aborted_in(&self, slice: &FileSlice) -> Result<Vec<(Offset, ProducerId)>, ReadError> {
        Ok(self.abort_markers_for(slice).await?.into_keys().collect())
    }

    /// As `aborted_in`, with the offset of each transaction's marker.
    pub async fn abort_markers_for(
        &self,
        slice: &FileSlice,
    ) -> Result<BTreeMap<(Offset, ProducerId), Offset>, ReadError> {
        let offsets = slice.start.offset..slice.end.offset;
        let mut aborted = Aborted::new(offsets.clone(), usize::MAX);
        let first = self.segments.place_of(offsets.start);
        'segments: for place in first..self.segments.len() {
            for span in self.segments[place].aborts.concerning(offsets.clone()) {
                if aborted.take_exact(&span) {
                    continue;
                }
                let start = if place == first { span.start.max(slice.start) } else { span.start };
                let reader = self.reader(place).await?;
                let mut walk = reader.walk(start, LONG_READS);
                while let Some((offset, marker)) = reader.next_marker(&mut walk, span.end).await? {
                    if !aborted.take(offset, &marker) {
                        break 'segments;
                    }
                }
                if walk.at < span.end {
                    reader.find_gap(start, walk.at.position).await?;
                    return Err(ReadError::Damaged);
                }
            }
        }
        Ok(aborted.list)
    }

    /// The lowest offset that compaction may have treated otherwise, if the log had ended at `end`. The cleaner acts on a
    /// transaction's outcome, whose marker can lie beyond all that the cleaner has rewritten.
    pub async fn reach_of_truncation(&self, end: Offset) -> Result<Offset, ReadError> {
        let cleaned = self.compaction.cleaner_checkpoint;
        if cleaned <= self.start || !(self.compaction.rewritten.max(self.start)..self.end()).contains(&end) {
            return Ok(end);
        }
        for place in self.segments.place_of(end)..self.segments.len() {
            let (reader, segment) = (self.reader(place).await?, &self.segments[place]);
            let from = reader.seek_offset(end.max(segment.start().offset)).await?.at;
            let mut walk = reader.walk(from, LONG_READS);
            while let Some((_, marker)) = reader.next_marker(&mut walk, segment.end).await? {
                if let Some(first) = marker.first.filter(|&first| first < cleaned) {
                    return Ok(first.min(end));
                }
            }
        }
        Ok(end)
    }
}

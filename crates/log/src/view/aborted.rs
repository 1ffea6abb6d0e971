//! Tells a `read_committed` consumer which transactions to skip.

use wire::{Offset, ProducerId};

use super::{FileSlice, ReadError, View};
use crate::segment::{Aborted, LONG_READS};

impl View {
    /// The first offset and the producer of each aborted transaction that has records in `slice`, in order.
    pub async fn aborted_in(&self, slice: &FileSlice) -> Result<Vec<(Offset, ProducerId)>, ReadError> {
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
        Ok(aborted.list.into_keys().collect())
    }
}

//! Batches on their way to a reader.

use std::io;
use std::sync::Arc;

use wire::Offset;
use wire::batch::HEADER_SIZE;
use wire::platform::FileRange;

use crate::segment::{Epochs, OffsetPosition, Walk};

/// Above this size, reading the next header alone costs less than reading up to it.
const LARGE_BATCH: usize = 4096;
const WINDOW: usize = 32 << 10;

/// Whole batches of one segment.
pub struct FileSlice {
    pub range: FileRange,
    pub(super) start: OffsetPosition,
    pub(super) end: OffsetPosition,
    pub(super) epochs: Arc<Epochs>,
}

impl FileSlice {
    /// The offset after its last batch.
    pub fn end(&self) -> Offset {
        self.end.offset
    }

    /// Returns the offset of the first batch whose header is damaged, if there is one.
    ///
    /// No CRC covers a batch's offset, length or epoch. A follower checks them against its own log, but a consumer
    /// cannot, so the broker checks them for it.
    pub async fn validate_headers(&self) -> io::Result<Option<Offset>> {
        let first_read = if self.range.length <= WINDOW { WINDOW } else { HEADER_SIZE };
        let mut walk = Walk::new(self.range.file.clone(), self.start, self.end.position, first_read);
        let mut suspect = self.start.offset;
        while walk.at != self.end {
            let epoch = self.epochs.at(walk.at.offset);
            let Some(header) = walk.header().await?.filter(|header| Some(header.leader_epoch) == epoch)
            else {
                // A wrong length shows only at the next header.
                return Ok(Some(suspect));
            };
            suspect = header.base_offset;
            walk.pass(&header);
            walk.read_size = if header.size > LARGE_BATCH { HEADER_SIZE } else { WINDOW };
        }
        Ok(None)
    }
}

//! Batches on their way to a consumer.
//!
//! No CRC covers a batch's offset, length or epoch. A follower checks them against its own log, but a
//! consumer cannot, so they are checked for it.

use std::io;

use wire::Offset;
use wire::batch::HEADER_SIZE;
use wire::platform::FileRange;

use super::epochs::Epochs;
use super::segment::Mark;
use super::walk::Walk;

/// Above this size, reading the next header alone costs less than reading up to it.
const LARGE_BATCH: usize = 4096;
const WINDOW: usize = 32 << 10;

/// Whole batches of one segment, with all that it takes to check them without the log's lock.
pub struct Excerpt {
    pub range: FileRange,
    pub(super) start: Mark,
    pub(super) end: Mark,
    pub(super) epochs: Epochs,
    /// The log's count of truncations, when the bytes were found.
    pub(super) cuts: u64,
}

impl Excerpt {
    /// The offset after its last batch.
    pub fn end(&self) -> Offset {
        self.end.offset
    }

    /// The first offset whose batch does not have the header that the log knows it by.
    pub async fn find_damage(&self) -> io::Result<Option<Offset>> {
        let first_read = if self.range.length <= WINDOW { WINDOW } else { HEADER_SIZE };
        let mut walk = Walk::new(self.range.file.clone(), self.start, self.end.position, first_read);
        let mut suspect = self.start.offset;
        while walk.at != self.end {
            let epoch = self.epochs.at(walk.at.offset);
            let Some(header) = walk.header().await?.filter(|it| Some(it.leader_epoch) == epoch) else {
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

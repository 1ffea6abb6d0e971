//! Batches on their way to a reader. No reader gets a batch that has not been checked.

use std::io;
use std::sync::Arc;

use wire::batch::HEADER_SIZE;
use wire::platform::FileRange;
use wire::{Offset, Records};

use super::recent::Recent;
use crate::directory::sectors::read_sound_part;
use crate::segment::{Epochs, LONG_READS, OffsetPosition, Walk};

/// Above this size, reading the next header alone costs less than reading up to it.
const LARGE_BATCH: usize = 4096;
const WINDOW: usize = 32 << 10;

/// Whole batches of one segment.
pub struct FileSlice {
    /// The bytes as the file has them, damaged or not.
    pub range: FileRange,
    pub(super) start: OffsetPosition,
    pub(super) end: OffsetPosition,
    pub(super) epochs: Arc<Epochs>,
    /// Set if the segment is the active one.
    pub(super) recent: Option<Arc<Recent>>,
}

/// The batch at this offset is damaged, or the one after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Suspect(pub Offset);

impl FileSlice {
    /// The offset after its last batch.
    pub fn end(&self) -> Offset {
        self.end.offset
    }

    /// The batches, ready to be sent. Up to `max_copied` bytes come in memory, unless they were checked moments ago and
    /// can leave by `sendfile`. More are checked in steps, which leaves them in the page cache for the sender.
    pub async fn checked(&self, max_copied: usize) -> io::Result<Result<Records, Suspect>> {
        let is_fresh = self.recent.as_ref().is_some_and(|recent| recent.is_fresh(self.start.position));
        if self.range.length <= max_copied
            && let Some(bytes) =
                self.recent.as_ref().and_then(|it| it.bytes(self.start.position..self.end.position))
        {
            return Ok(Ok(Records::Memory(bytes)));
        }
        let suspect = if is_fresh && self.range.is_worth_sendfile() {
            self.check_headers().await?
        } else if self.range.length <= max_copied {
            return Ok(self.read().await?.map(Records::Memory));
        } else {
            self.check_batches(self.walk(LONG_READS)).await?
        };
        Ok(suspect.map_or_else(|| Ok(Records::File(self.range.clone())), Err))
    }

    /// The batches in memory, read from the file and checked.
    pub async fn read(&self) -> io::Result<Result<bytes::Bytes, Suspect>> {
        let bytes = read_sound_part(&*self.range.file, self.range.position, self.range.length).await?;
        if bytes.len() < self.range.length {
            // Only a walk can tell in which batch the bytes end.
            return Ok(Err(self
                .check_batches(self.walk(LONG_READS))
                .await?
                .unwrap_or(Suspect(self.start.offset))));
        }
        let suspect = self.check_batches(self.walk(0).over(bytes.clone())).await?;
        Ok(suspect.map_or(Ok(bytes), Err))
    }

    fn walk(&self, read_size: usize) -> Walk {
        Walk::new(self.range.file.clone(), self.start, self.end.position, read_size)
    }

    /// No CRC covers a batch's offset, length or epoch, so those are compared with what the log knows.
    async fn check_batches(&self, mut walk: Walk) -> io::Result<Option<Suspect>> {
        while walk.at != self.end {
            let epoch = self.epochs.at(walk.at.offset);
            match walk.header().await?.filter(|header| Some(header.leader_epoch) == epoch) {
                Some(header) if walk.has_valid_crc(&header).await? => walk.pass(&header),
                _ => return Ok(Some(Suspect(walk.at.offset))),
            }
        }
        Ok(None)
    }

    /// As `check_batches`, without reading the records.
    async fn check_headers(&self) -> io::Result<Option<Suspect>> {
        let mut walk = self.walk(HEADER_SIZE);
        let mut suspect = self.start.offset;
        while walk.at != self.end {
            let epoch = self.epochs.at(walk.at.offset);
            let Some(header) = walk.header().await?.filter(|header| Some(header.leader_epoch) == epoch)
            else {
                // A wrong length shows only at the next header.
                return Ok(Some(Suspect(suspect)));
            };
            suspect = header.base_offset;
            walk.pass(&header);
            walk.read_size = if header.size > LARGE_BATCH { HEADER_SIZE } else { WINDOW };
        }
        Ok(None)
    }
}

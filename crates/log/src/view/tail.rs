//! What a log has yet to sync.

use std::sync::Weak;

use wire::Offset;
use wire::platform::FileRange;

use super::View;
use crate::directory::redo::{MAX_TAIL, Tail};
use crate::segment::Segment;

impl View {
    /// Every record below this offset survives a power cut. It can rise after the view was taken.
    pub fn synced_end(&self) -> Offset {
        self.folder.synced_end().offset.min(self.end())
    }

    pub fn unsynced_bytes(&self) -> u64 {
        let synced = self.folder.synced_end();
        let unsynced = self.segments.iter().rev().take_while(|segment| segment.end.offset > synced.offset);
        let synced_part = |segment: &Segment| if segment.base < synced.offset { synced.position } else { 0 };
        unsynced.map(|segment| segment.size().saturating_sub(synced_part(segment))).sum()
    }

    /// The unsynced bytes, for [`crate::LogDir::sync_tails`]. `None` if there are none, or if the log must be flushed
    /// by itself.
    pub fn unsynced_tail(&self) -> Option<Tail> {
        let synced = self.folder.synced_end();
        let active = self.segments.active().filter(|active| active.generation == 0)?;
        if !(active.base..active.end.offset).contains(&synced.offset) {
            return None;
        }
        let position = if active.base < synced.offset { synced.position } else { 0 };
        let length = active.size().checked_sub(position)? as usize;
        if length > MAX_TAIL {
            return None;
        }
        Some(Tail {
            folder: self.folder.clone(),
            truncations: self.truncations,
            segment: active.base,
            end: active.end.offset,
            range: FileRange { file: self.active_file.as_ref().and_then(Weak::upgrade)?, position, length },
            bytes: self.recent.as_ref().and_then(|recent| recent.bytes(position..active.size())),
        })
    }
}

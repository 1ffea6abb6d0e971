//! Keeps the three offsets of [`Compaction`] true while a replica copies another's batches.
//!
//! The invariant: a tombstone is removed only below the cleaner checkpoint of every replica. For example, key `k` has
//! a value at offset 3 and a tombstone at 7. While one replica's cleaner checkpoint is 5, that replica may still hold
//! the value, so every replica keeps the tombstone. If the tombstone went, a replica that had copied only up to 5
//! would never learn of the deletion.

use std::io;

use wire::Offset;
use wire::peer::Compaction;

use super::Log;

impl Log {
    /// Notes that every replica has compacted up to `offset`.
    pub fn raise_tombstone_removal(&mut self, offset: Offset) {
        if offset > self.compaction.tombstone_removal {
            self.view.compaction.tombstone_removal = offset;
            self.durable.note_change();
        }
    }

    /// Call it before appending batches from a leader that is compacted as far as `leader` says.
    pub async fn prepare_to_copy(&mut self, leader: Compaction) -> io::Result<()> {
        let (own, end) = (self.compaction, self.end());
        // A copy that began from nothing is as clean as the least clean log that it is taken from.
        let cleaner_checkpoint = if self.start == end && leader.cleaner_checkpoint > end {
            leader.cleaner_checkpoint
        } else {
            own.cleaner_checkpoint.min(leader.cleaner_checkpoint.max(end))
        };
        let rewritten =
            if leader.rewritten > end { own.rewritten.max(leader.rewritten) } else { own.rewritten };
        self.store_compaction(Compaction { cleaner_checkpoint, rewritten, ..own }).await
    }

    /// A replica that leads before its copy is complete gives the remaining offsets to other records.
    pub(super) async fn stop_copying(&mut self) -> io::Result<()> {
        let (Compaction { cleaner_checkpoint, tombstone_removal, rewritten }, end) =
            (self.compaction, self.end());
        let (cleaner_checkpoint, tombstone_removal, rewritten) =
            (cleaner_checkpoint.min(end), tombstone_removal.min(end), rewritten.min(end));
        self.store_compaction(Compaction { cleaner_checkpoint, tombstone_removal, rewritten }).await
    }

    /// Recovery takes in batches above the checkpoint, so the offsets that describe those batches are stored first.
    async fn store_compaction(&mut self, new: Compaction) -> io::Result<()> {
        if new == self.compaction {
            return Ok(());
        }
        self.finish_pending_truncation().await?;
        self.folder.create().await?;
        let old = std::mem::replace(&mut self.view.compaction, new);
        self.durable.note_change();
        let flush = self.begin_flush(Some(self.stored_high_watermark()));
        // If this fails or is dropped, the next attempt must store them again.
        self.view.compaction = old;
        let flushed = flush.expect("the log has a folder and a change").run().await?;
        self.view.compaction = new;
        self.finish_flush(flushed);
        self.folder.check_open()
    }
}

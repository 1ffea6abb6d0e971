//! What replicas must know of each other's compaction, so that no deleted key comes back.
//!
//! A tombstone may go once every replica has removed the values that it deletes. A replica that holds
//! records and has not come that far can no longer learn of the deletion, and must start over.

use std::io;

use wire::Offset;
use wire::peer::Compaction;

use super::Log;

impl Log {
    /// What another replica needs to know of the batches that it gets from this one.
    pub fn compaction(&self) -> Compaction {
        Compaction { cleaned: self.compaction.cleaned.min(self.end()), ..self.compaction }
    }

    /// The same, from a leader. One that was elected halfway through its own copy has heard of tombstones
    /// beyond what it has cleaned, and no follower could ever come that far by copying it.
    pub fn compaction_as_leader(&self) -> Compaction {
        let own = self.compaction();
        Compaction { purged: own.purged.min(own.cleaned), ..own }
    }

    /// How far the log is cleaned, whatever crashes.
    pub fn stored_cleaned(&self) -> Offset {
        self.compaction().cleaned.min(self.durable.cleaned)
    }

    /// Whether the log may hold a value whose tombstone `peer` has dropped. Nothing below `start` counts.
    pub fn may_miss_tombstones_of(&self, peer: Compaction, start: Offset) -> bool {
        self.start < self.end() && peer.purged > self.compaction.cleaned.max(self.start).max(start)
    }

    /// Notes that every replica is cleaned up to `offset`. Says whether that is news.
    pub fn raise_purged(&mut self, offset: Offset) -> bool {
        let is_news = offset > self.compaction.purged;
        if is_news {
            self.compaction.purged = offset;
            self.durable.note_change();
        }
        is_news
    }

    /// Comes before batches of `leader` are appended.
    pub async fn prepare_to_copy(&mut self, leader: Compaction) -> io::Result<()> {
        let (own, end) = (self.compaction, self.end());
        // A copy that began from nothing is as clean as the least clean log that it is taken from.
        let cleaned = if self.start == end && leader.cleaned > end {
            leader.cleaned
        } else {
            own.cleaned.min(leader.cleaned.max(end))
        };
        let rewritten =
            if leader.rewritten > end { own.rewritten.max(leader.rewritten) } else { own.rewritten };
        self.store_compaction(Compaction { cleaned, rewritten, ..own }).await
    }

    /// A replica that leads before its copy is complete gives the remaining offsets to other records.
    pub(super) async fn stop_copying(&mut self) -> io::Result<()> {
        let (Compaction { cleaned, purged, rewritten }, end) = (self.compaction, self.end());
        let (cleaned, purged, rewritten) = (cleaned.min(end), purged.min(end), rewritten.min(end));
        self.store_compaction(Compaction { cleaned, purged, rewritten }).await
    }

    /// Recovery takes in batches above the checkpoint, so what is said of them must be there first.
    async fn store_compaction(&mut self, new: Compaction) -> io::Result<()> {
        if new == self.compaction {
            return Ok(());
        }
        self.settle().await?;
        self.folder.create().await?;
        let old = std::mem::replace(&mut self.compaction, new);
        self.durable.note_change();
        let flush = self.begin_flush(Some(self.stored_high_watermark()));
        // If this fails or is dropped, the next attempt must find the same to do.
        self.compaction = old;
        let flushed = flush.expect("the log has a folder and a change").run().await?;
        self.compaction = new;
        self.finish_flush(flushed);
        self.folder.check_open()
    }
}

//! Removes the beginning of a log.
//!
//! The start rises with a checkpoint. Then the segments below it leave the log, and once another
//! checkpoint has omitted them, their files go. So a checkpoint never names a file that is gone.

use std::io;
use std::sync::Arc;

use wire::Offset;

use super::Log;
use crate::View;
use crate::directory::{Folder, Kind, Name};
use crate::producers::UNKNOWN_TIME;
use crate::segment::Segment;

/// `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub ms: Option<i64>,
    pub bytes: Option<u64>,
}

/// Files to remove while appends go on, since freeing a large one is slow.
#[must_use = "nothing is removed until it runs"]
pub struct Removal {
    folder: Arc<Folder>,
    truncations: u64,
    names: Vec<Name>,
    kinds: &'static [Kind],
}

/// What a removal achieved, for [`Log::finish_removal`].
pub struct Removed(Removal);

impl Removal {
    pub async fn run(self) -> io::Result<Removed> {
        for &name in &self.names {
            // A truncation waits for this turn before it can use a name again.
            let _turn = self.folder.checkpoint_turn.lock().await;
            if self.folder.is_closed() || self.folder.truncations() != self.truncations {
                break;
            }
            for &kind in self.kinds {
                self.folder.remove(name, kind).await.inspect_err(|error| self.folder.dir.fail(error))?;
            }
        }
        Ok(Removed(self))
    }
}

impl View {
    /// The start that the limits call for. Only whole segments below `below` count, the last one too.
    pub fn retention_point(&self, retention: Retention, below: Offset, now_ms: i64) -> Offset {
        let (mut point, mut size) = (self.start, self.size);
        for segment in self.segments.iter().take_while(|segment| segment.end.offset <= below) {
            size -= segment.size();
            let is_expired = retention.ms.is_some_and(|ms| now_ms.saturating_sub(segment.newest_ms()) > ms);
            let is_surplus = retention.bytes.is_some_and(|bytes| size >= bytes);
            if !(is_expired || is_surplus || segment.end.offset <= self.start) {
                break;
            }
            point = point.max(segment.end.offset);
        }
        point
    }
}

impl Log {
    /// Has the next checkpoint hide the records below `offset`, which must be committed.
    pub fn raise_start(&mut self, offset: Offset) {
        assert!(offset <= self.end(), "a log starts at or before its end");
        if offset > self.next_start {
            self.view.next_start = offset;
            self.durable.note_change();
        }
    }

    /// Recovery has no clock, so the segments that it found are dated now. Says whether there were any.
    pub fn date_segments(&mut self, now_ms: i64) -> bool {
        let mut has_changed = false;
        for place in 0..self.segments.len() {
            let segment = &self.segments[place];
            if segment.size() > 0 && segment.created_ms.max(segment.written_ms) == UNKNOWN_TIME {
                let segment = self.view.segments.get_mut(place);
                segment.created_ms = segment.created_ms.min(now_ms);
                segment.written_ms = segment.written_ms.min(now_ms);
                self.durable.note_change();
                has_changed = true;
            }
        }
        has_changed
    }

    /// Whether a checkpoint, [`Self::drop_deleted`] or a removal is outstanding.
    pub fn has_segments_to_delete(&self) -> bool {
        self.next_start > self.start || self.deleted_segments() > 0 || self.durable.retired().next().is_some()
    }

    /// How many segments lie wholly below the start. They stay while a rewrite may be reading them.
    fn deleted_segments(&self) -> usize {
        if self.is_being_rewritten() {
            return 0;
        }
        self.segments
            .iter()
            .take_while(|segment| segment.end.offset <= self.start && segment.size() > 0)
            .count()
    }

    /// Takes the segments below the start out of the log.
    pub async fn drop_deleted(&mut self) -> io::Result<()> {
        if self.deleted_segments() > 0 && self.start == self.end() {
            // The name of an empty segment keeps the offsets going even if the checkpoint is damaged.
            let active = self.view.segments.active_mut().expect("one is deleted");
            // Nobody will search this index, and a full disk could not take it.
            active.index.pending.clear();
            self.roll().await?;
        }
        let count = self.deleted_segments();
        let deleted: Vec<_> = self.view.segments.edit(|segments| segments.drain(..count).collect());
        deleted.iter().for_each(|segment| self.retire(segment));
        let first_stored = self.first_stored();
        Arc::make_mut(&mut self.view.epochs).forget_below(first_stored);
        Ok(())
    }

    /// Accounts for a segment that has been taken out of the log.
    pub(crate) fn retire(&mut self, segment: &Segment) {
        self.view.size -= segment.size();
        self.view.retirements = self.folder.count_retirement();
        self.open.discard(|name| name == segment.name());
        self.durable.retire(segment.name());
    }

    /// Plans to remove the files that the checkpoint no longer names.
    pub fn begin_removal(&self) -> Removal {
        let names = self.durable.retired().filter(|&(_, may_go)| may_go).map(|(name, _)| name);
        self.removal(names.collect(), &[Kind::Summary, Kind::Batches, Kind::Index])
    }

    /// For a disk too full for a checkpoint: plans to remove the indexes of segments that are on their
    /// way out. A log can do without any index.
    pub fn begin_index_removal(&self) -> Removal {
        let doomed = self
            .segments
            .iter()
            .take_while(|segment| segment.end.offset <= self.next_start)
            .map(|segment| segment.name());
        self.removal(self.durable.retired().map(|(name, _)| name).chain(doomed).collect(), &[Kind::Index])
    }

    fn removal(&self, names: Vec<Name>, kinds: &'static [Kind]) -> Removal {
        Removal { folder: self.folder.clone(), truncations: self.folder.truncations(), names, kinds }
    }

    pub fn finish_removal(&mut self, Removed(removal): Removed) {
        if removal.truncations == self.folder.truncations() && removal.kinds.contains(&Kind::Batches) {
            self.durable.forget_retired(|name| removal.names.binary_search(&name).is_ok());
        }
    }
}

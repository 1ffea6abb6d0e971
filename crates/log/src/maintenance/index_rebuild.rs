//! Rebuilds a missing or damaged index from its segment.
//!
//! The checkpoint says how many entries of an index file are valid. So a checkpoint first disowns all of the old
//! file's entries, and only then does the new file take its place.

use std::io;
use std::sync::Arc;

use super::RewriteError;
use crate::directory::Kind;
use crate::segment::{Index, LONG_READS, Segment};
use crate::writer::PendingTruncation;
use crate::{Flush, Flushed, Log, View};

#[must_use = "nothing is rebuilt until it runs"]
pub struct IndexRebuild {
    view: View,
    place: usize,
    interval_bytes: u64,
    disowning: Flush,
    rewriting: Arc<()>,
}

/// A finished rebuild, for [`Log::install_index`].
#[must_use = "the log does not have it yet"]
pub struct RebuiltIndex {
    truncations: u64,
    disowned: Flushed,
    segment: Segment,
    _rewriting: Arc<()>,
}

impl Log {
    /// Plans to rebuild the first index that needs it. `None` if there is none, or if that must wait.
    pub async fn begin_index_rebuild(&mut self) -> io::Result<Option<IndexRebuild>> {
        let is_due = |segment: &Arc<Segment>| {
            segment.index.needs_rebuild
                && segment.gaps.is_empty()
                && segment.size() > 0
                && segment.end.offset > self.next_start
        };
        let Some(place) = self.segments.iter().position(is_due) else { return Ok(None) };
        let is_truncating = self.pending_truncation == PendingTruncation::Requested;
        if is_truncating || self.is_being_rewritten() || self.dir().is_full() {
            return Ok(None);
        }
        if place + 1 == self.segments.len() {
            // Appends would write to the index file meanwhile.
            self.roll().await?;
        }
        self.view.segments.get_mut(place).index = Index { needs_rebuild: true, ..Index::default() };
        self.durable.note_change();
        let disowning = self.begin_flush(Some(self.stored_high_watermark()));
        Ok(Some(IndexRebuild {
            disowning: disowning.expect("the log has a folder and a change"),
            view: self.view.clone(),
            place,
            interval_bytes: self.config.index_interval_bytes,
            rewriting: self.rewriting.clone(),
        }))
    }

    /// Does nothing if a truncation has overtaken the rebuild.
    pub fn install_index(&mut self, rebuilt: RebuiltIndex) {
        self.finish_flush(rebuilt.disowned);
        let name = rebuilt.segment.name();
        let place = self.segments.place_named(name).filter(|_| rebuilt.truncations == self.truncations);
        let Some(place) = place else { return };
        let segment = self.view.segments.get_mut(place);
        segment.index = rebuilt.segment.index;
        segment.max_timestamp = rebuilt.segment.max_timestamp;
        segment.aborts = rebuilt.segment.aborts;
        // The rename must be durable before a checkpoint counts the new file's entries.
        self.durable.note_new_file();
        tracing::info!("rebuilt {}", self.folder.file(name, Kind::Index).display());
    }
}

impl IndexRebuild {
    pub async fn run(self) -> Result<RebuiltIndex, RewriteError> {
        let Self { view, place, interval_bytes, disowning, rewriting } = self;
        let disowned = disowning.run().await?;
        if !disowned.wrote_checkpoint() {
            return Err(RewriteError::Overtaken);
        }
        match replace_index(&view, place, interval_bytes).await {
            Ok(segment) => {
                Ok(RebuiltIndex { truncations: view.truncations, disowned, segment, _rewriting: rewriting })
            }
            Err(error) => {
                if !view.folder.is_closed() {
                    // If this removal fails, recovery removes the file.
                    _ = view.folder.remove(view.segments[place].name(), Kind::IndexDraft).await;
                }
                Err(if view.is_truncated() { RewriteError::Overtaken } else { error })
            }
        }
    }
}

/// Reads the whole segment, and returns its description with the new index.
async fn replace_index(view: &View, place: usize, interval_bytes: u64) -> Result<Segment, RewriteError> {
    let folder = &view.folder;
    let reader = view.reader(place).await?;
    let mut rebuilt = reader.segment.emptied(reader.segment.generation);
    let draft = folder.file(rebuilt.name(), Kind::IndexDraft);
    let mut walk = reader.walk(rebuilt.start(), LONG_READS);
    while walk.at < reader.segment.end {
        let Some(header) = reader.sound_batch(&mut walk).await? else {
            return Err(RewriteError::Damaged(reader.gap_starting_at(walk.at).await?.start.offset));
        };
        rebuilt.extend(&header, walk.marker(&header).await?, interval_bytes);
        walk.pass(&header);
        if rebuilt.index.is_due() {
            rebuilt.index.store(folder, &draft).await?;
        }
    }
    rebuilt.index.store(folder, &draft).await?;
    folder.dir.sync(&*folder.disk().open(&draft).await?).await?;
    // A truncation waits for this turn before it can make the segment active again.
    let _turn = folder.checkpoint_turn.lock().await;
    if view.is_truncated() {
        return Err(RewriteError::Overtaken);
    }
    folder.disk().rename(&draft, &folder.file(rebuilt.name(), Kind::Index)).await?;
    Ok(rebuilt)
}

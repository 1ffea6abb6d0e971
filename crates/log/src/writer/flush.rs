//! Makes a log durable while appends go on.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use wire::Offset;
use wire::platform::File;

use super::checkpoint::{self, Checkpoint};
use super::{Log, PendingTruncation};
use crate::directory::folder::SyncedEnd;
use crate::directory::log_dir::Closed;
use crate::directory::{Folder, Kind, Name};
use crate::segment::{Epochs, Segment, Summary};

/// What a log has yet to bring to disk. Only a finished flush advances this, so every flush
/// covers all that is outstanding, and any may fail or be dropped.
#[derive(Default)]
pub(crate) struct FlushState {
    pub high_watermark: Offset,
    /// The sealed segments whose summaries are on disk, as the summaries describe them. A segment that changes
    /// afterwards is a new copy, and so returns to the checkpoints.
    pub summarized: BTreeMap<Name, Arc<Segment>>,
    /// Rises with every change and every flush, and so orders them.
    clock: u64,
    changed_at: u64,
    file_added_at: u64,
    /// By segment, for the index files that await a sync.
    index_written_at: BTreeMap<Name, u64>,
    /// Segments that have left the log, and when. Their files stay until a checkpoint omits them.
    retired_at: BTreeMap<Name, u64>,
    synced_at: u64,
    checkpointed_at: u64,
}

impl FlushState {
    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    pub fn note_change(&mut self) {
        self.changed_at = self.tick();
    }

    pub fn note_new_file(&mut self) {
        self.note_change();
        self.file_added_at = self.changed_at;
    }

    pub fn note_index_write(&mut self, name: Name) {
        self.note_change();
        self.index_written_at.insert(name, self.changed_at);
    }

    pub fn retire(&mut self, name: Name) {
        self.note_change();
        self.index_written_at.remove(&name);
        self.summarized.remove(&name);
        self.retired_at.insert(name, self.changed_at);
    }

    /// Each retired segment, and whether a checkpoint has omitted it, so that its files may go.
    pub fn retired(&self) -> impl Iterator<Item = (Name, bool)> {
        self.retired_at.iter().map(|(&name, &at)| (name, at < self.checkpointed_at))
    }

    pub fn forget_retired(&mut self, is_gone: impl Fn(Name) -> bool) {
        self.retired_at.retain(|&name, _| !is_gone(name));
    }
}

/// The work of one flush.
#[must_use = "nothing is synced until the flush runs"]
pub struct Flush {
    folder: Arc<Folder>,
    /// Those that are not open are opened one at a time.
    segments: Vec<(Name, Option<Arc<dyn File>>)>,
    indexes: Vec<Name>,
    removals: u64,
    syncs_folder: bool,
    syncs_parent: bool,
    checkpoint: Option<Checkpoint>,
    /// The segments in the checkpoint that get a summary after it.
    to_summarize: Vec<Arc<Segment>>,
    goal: Goal,
}

#[derive(Clone, Copy, Debug)]
struct Goal {
    began_at: u64,
    truncations: u64,
    start: Offset,
    cleaner_checkpoint: Offset,
    end: SyncedEnd,
    /// Set if a checkpoint is written.
    high_watermark: Option<Offset>,
}

/// What a flush achieved, for [`Log::finish_flush`].
#[derive(Debug)]
pub struct Flushed {
    /// `None` if the log was truncated or deleted during the flush.
    goal: Option<Goal>,
    summarized: Vec<Arc<Segment>>,
}

impl Flushed {
    pub(crate) fn wrote_checkpoint(&self) -> bool {
        self.goal.is_some_and(|goal| goal.high_watermark.is_some())
    }
}

impl Flush {
    pub async fn run(mut self) -> io::Result<Flushed> {
        let outcome = self.write().await;
        let is_void = self.folder.is_closed() || self.folder.truncations() != self.goal.truncations;
        match outcome {
            Ok(summarized) => Ok(Flushed { goal: Some(self.goal).filter(|_| !is_void), summarized }),
            // Files may have gone from under a flush if the log was truncated or deleted meanwhile.
            Err(error) if is_void && (error.kind() == io::ErrorKind::NotFound || Closed::caused(&error)) => {
                Ok(Flushed { goal: None, summarized: Vec::new() })
            }
            Err(error) => {
                self.folder.dir.fail(&error);
                Err(error)
            }
        }
    }

    /// Returns the segments that it has summarized.
    async fn write(&mut self) -> io::Result<Vec<Arc<Segment>>> {
        let (folder, disk) = (&self.folder, self.folder.disk());
        folder.check_writable()?;
        for (name, file) in &self.segments {
            match file {
                Some(file) => folder.sync(&**file).await?,
                None => match disk.open(&folder.file(*name, Kind::Batches)).await {
                    // A later checkpoint has dropped the segment, and its file has been removed.
                    Err(error)
                        if error.kind() == io::ErrorKind::NotFound && folder.removals() != self.removals => {}
                    opened => folder.sync(&*opened?).await?,
                },
            }
        }
        for &name in &self.indexes {
            match disk.open(&folder.file(name, Kind::Index)).await {
                // The next search finds the index missing, and has it rebuilt.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                opened => folder.sync(&*opened?).await?,
            }
        }
        if self.syncs_folder {
            disk.sync_dir(&folder.path).await?;
        }
        if self.syncs_parent {
            disk.sync_dir(folder.dir.path()).await?;
        }
        let Some(checkpoint) = &self.checkpoint else { return Ok(Vec::new()) };
        let mut newest = folder.checkpoint_turn.lock().await;
        folder.check_writable()?;
        if *newest > self.goal.began_at {
            self.goal.high_watermark = None;
            return Ok(Vec::new());
        }
        *newest = self.goal.began_at;
        disk.write_atomically(&folder.path.join(checkpoint::FILE), &checkpoint.seal()).await?;
        let mut summarized = Vec::new();
        for segment in &self.to_summarize {
            // A full disk must not fail the checkpoint with which retention frees space.
            if let Err(error) = Summary::of(segment, &checkpoint.epochs).write(folder).await {
                folder.dir.fail(&error);
                break;
            }
            summarized.push(segment.clone());
        }
        Ok(summarized)
    }
}

impl Log {
    /// Plans to sync all that has been appended. With a high watermark, the flush also writes a checkpoint, which
    /// shortens recovery. `None` if there is nothing to do.
    pub fn begin_flush(&mut self, high_watermark: Option<Offset>) -> Option<Flush> {
        self.recent.iter().for_each(|recent| recent.drop_bytes());
        let end = self.end();
        let whole = self.whole_log();
        let synced_end = self.synced_end();
        let is_stale = self.durable.changed_at > self.durable.checkpointed_at;
        let high_watermark = high_watermark
            .map(|offset| offset.clamp(self.next_start, end))
            .filter(|&offset| is_stale || offset != self.durable.high_watermark);
        if !self.folder.exists() || (high_watermark.is_none() && synced_end == end) {
            return None;
        }
        let mut to_summarize = Vec::new();
        if high_watermark.is_some() {
            // Until this flush finishes, it is not known which checkpoint the disk holds.
            self.durable.note_change();
            to_summarize = self.segments_to_summarize();
        }
        let checkpoint = high_watermark.map(|high_watermark| self.describe(high_watermark));
        let Self { view, durable, open, .. } = self;
        let synced = view.segments.partition_point(|segment| segment.end.offset <= synced_end);
        let unsynced =
            view.segments.starting_at(synced).map(|segment| (segment.name(), open.peek(segment.name())));
        Some(Flush {
            folder: view.folder.clone(),
            segments: unsynced.collect(),
            indexes: durable.index_written_at.keys().copied().filter(|_| checkpoint.is_some()).collect(),
            removals: view.folder.removals(),
            // A killed process may have left entries unsynced, so the first flush assumes it did.
            syncs_folder: durable.synced_at == 0 || durable.file_added_at > durable.synced_at,
            syncs_parent: durable.synced_at == 0,
            checkpoint,
            to_summarize,
            goal: Goal {
                began_at: durable.tick(),
                truncations: view.truncations,
                start: view.next_start,
                cleaner_checkpoint: view.compaction.cleaner_checkpoint,
                end: whole,
                high_watermark,
            },
        })
    }

    pub(super) fn describe(&self, high_watermark: Offset) -> Checkpoint {
        let listed = self.segments.iter().filter(|segment| !self.has_summary(segment));
        let segments: Vec<_> = listed.map(|segment| Segment::clone(segment)).collect();
        Checkpoint {
            start: self.next_start,
            high_watermark,
            is_truncating: self.pending_truncation == PendingTruncation::Requested,
            first_base: (segments.len() < self.segments.len()).then(|| self.first_stored()),
            segments,
            epochs: Epochs::clone(&self.epochs),
            producers: self.producers.pruned(high_watermark),
            compaction: self.compaction,
        }
    }

    /// The synced end that the log has once all of it is synced.
    pub(super) fn whole_log(&self) -> SyncedEnd {
        SyncedEnd { offset: self.end(), position: self.segments.active().map_or(0, Segment::size) }
    }

    /// Flushes may finish in any order. A flush that a truncation overtook counts for nothing.
    pub fn finish_flush(&mut self, flushed: Flushed) {
        let Some(goal) = flushed.goal.filter(|goal| goal.truncations == self.truncations) else { return };
        let Self { view, durable, .. } = self;
        durable.synced_at = durable.synced_at.max(goal.began_at);
        view.folder.raise_synced_end(goal.truncations, goal.end);
        if let Some(high_watermark) = goal.high_watermark.filter(|_| goal.began_at > durable.checkpointed_at)
        {
            durable.checkpointed_at = goal.began_at;
            durable.high_watermark = high_watermark;
            durable.index_written_at.retain(|_, written_at| *written_at > goal.began_at);
            view.start = goal.start;
            view.stored_cleaner_checkpoint = goal.cleaner_checkpoint;
            self.producers.transactions.prune(high_watermark);
            let active = view.segments.active().map(Segment::name);
            self.open.close_synced(|name| Some(name) != active && name.base < goal.end.offset);
        }
        self.note_summaries(flushed.summarized);
    }

    /// Writes a checkpoint of any change now. Appends wait meanwhile.
    pub async fn checkpoint(&mut self) -> io::Result<()> {
        if let Some(flush) = self.begin_flush(Some(self.durable.high_watermark)) {
            let flushed = flush.run().await?;
            self.finish_flush(flushed);
        }
        self.folder.check_open()
    }
}

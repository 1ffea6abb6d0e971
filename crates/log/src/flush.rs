//! Making a log durable without holding its lock.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use wire::Offset;
use wire::platform::{File, FileRange};

use super::checkpoint::{self, Checkpoint};
use super::dir::Closed;
use super::folder::{Folder, Kind, Name};
use super::redo::Tail;
use super::segment::Segment;
use super::{Excess, Log};

/// How much of a log is on the disk for certain. Only a finished flush advances it, so every flush
/// covers all that is outstanding, and any may fail or be dropped.
#[derive(Default)]
pub(super) struct Durability {
    pub end: Offset,
    /// Where `end` is in its segment.
    pub position: u64,
    pub high_watermark: Offset,
    pub cleaned: Offset,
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

impl Durability {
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
        self.retired_at.insert(name, self.changed_at);
    }

    /// With whether its files may go.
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
    /// Set if the directory's redo file may take the place of all the above.
    tail: Option<Tail>,
    goal: Goal,
}

#[derive(Clone, Copy, Debug)]
struct Goal {
    began_at: u64,
    cuts: u64,
    start: Offset,
    cleaned: Offset,
    end: Offset,
    position: u64,
    /// Set if a checkpoint is written.
    high_watermark: Option<Offset>,
}

/// What a flush achieved, for [`Log::finish_flush`].
#[derive(Debug)]
pub struct Flushed(Option<Goal>);

impl Flush {
    pub async fn run(mut self) -> io::Result<Flushed> {
        let outcome = self.write().await;
        let is_void = self.folder.is_closed() || self.folder.cuts() != self.goal.cuts;
        match outcome {
            Ok(()) => Ok(Flushed(Some(self.goal).filter(|_| !is_void))),
            // Files may have gone from under a flush that a truncation or a removal overtook.
            Err(error) if is_void && (error.kind() == io::ErrorKind::NotFound || Closed::caused(&error)) => {
                Ok(Flushed(None))
            }
            Err(error) => {
                self.folder.dir.fail(&error);
                Err(error)
            }
        }
    }

    async fn write(&mut self) -> io::Result<()> {
        let (folder, disk) = (&self.folder, self.folder.disk());
        folder.check_writable()?;
        if let Some(tail) = self.tail.take()
            && folder.dir.redo.cover(&folder.dir, tail).await
        {
            return Ok(());
        }
        for (name, file) in &self.segments {
            match file {
                Some(file) => folder.sync(&**file).await?,
                None => match disk.open(&folder.file(*name, Kind::Batches)).await {
                    // A later checkpoint has let it go.
                    Err(error)
                        if error.kind() == io::ErrorKind::NotFound && folder.removals() != self.removals => {}
                    opened => folder.sync(&*opened?).await?,
                },
            }
        }
        for &name in &self.indexes {
            match disk.open(&folder.file(name, Kind::Index)).await {
                // The next search rebuilds it.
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
        let Some(checkpoint) = &self.checkpoint else { return Ok(()) };
        let mut newest = folder.checkpoint_turn.lock().await;
        folder.check_writable()?;
        if *newest > self.goal.began_at {
            self.goal.high_watermark = None;
            return Ok(());
        }
        *newest = self.goal.began_at;
        disk.write_atomically(&folder.path.join(checkpoint::FILE), &checkpoint.seal()).await
    }
}

impl Log {
    /// Plans to sync all that has been appended. With a high watermark, the flush also writes a
    /// checkpoint, which shortens recovery. `None` if there is nothing to do.
    pub fn begin_flush(&mut self, checkpoint_hw: Option<Offset>) -> Option<Flush> {
        let (end, is_stale) = (self.end(), self.durable.changed_at > self.durable.checkpointed_at);
        let high_watermark = checkpoint_hw
            .map(|offset| offset.clamp(self.next_start, end))
            .filter(|&offset| is_stale || offset != self.durable.high_watermark);
        if !self.folder.exists() || (high_watermark.is_none() && self.durable.end == end) {
            return None;
        }
        if high_watermark.is_some() {
            // Until this flush finishes, it is not known which checkpoint the disk holds.
            self.durable.note_change();
        }
        let checkpoint = high_watermark.map(|high_watermark| Checkpoint {
            start: self.next_start,
            high_watermark,
            is_cutting: self.excess == Excess::Cut,
            segments: self.segments.clone(),
            epochs: self.epochs.clone(),
            producers: self.producers.settled(high_watermark),
            compaction: self.compaction,
        });
        let durable = &mut self.durable;
        let synced = self.segments.partition_point(|segment| segment.end.offset <= durable.end);
        let unsynced =
            self.segments[synced..].iter().map(|segment| (segment.name(), self.open.peek(segment.name())));
        Some(Flush {
            folder: self.folder.clone(),
            segments: unsynced.collect(),
            indexes: durable.index_written_at.keys().copied().filter(|_| checkpoint.is_some()).collect(),
            removals: self.folder.removals(),
            // A killed process may have left entries unsynced, so the first flush assumes it did.
            syncs_folder: durable.synced_at == 0 || durable.file_added_at > durable.synced_at,
            syncs_parent: durable.synced_at == 0,
            checkpoint,
            tail: None,
            goal: Goal {
                began_at: durable.tick(),
                cuts: self.folder.cuts(),
                start: self.next_start,
                cleaned: self.compaction.cleaned,
                end,
                position: self.segments.last().map_or(0, Segment::size),
                high_watermark,
            },
        })
    }

    /// As `begin_flush` with no checkpoint, for a writer that waits: a few new bytes share one sync with those of
    /// the directory's other logs. They are then written twice.
    pub fn begin_shared_flush(&mut self) -> Option<Flush> {
        let mut flush = self.begin_flush(None)?;
        let last = self.segments.last().map(Segment::name);
        if let [(name, Some(file))] = &flush.segments[..]
            && (Some(*name), name.generation, self.excess) == (last, 0, Excess::None)
            && !flush.syncs_folder
        {
            let (Goal { cuts, position: end, .. }, length) = (flush.goal, self.unsynced_bytes());
            let range = FileRange { file: file.clone(), position: end - length, length: length as usize };
            flush.tail = Some(Tail { folder: Arc::downgrade(&self.folder), cuts, segment: name.base, range });
        }
        Some(flush)
    }

    /// Flushes may finish in any order. One that a truncation overtook counts for nothing.
    pub fn finish_flush(&mut self, flushed: Flushed) {
        let Some(goal) = flushed.0.filter(|goal| goal.cuts == self.folder.cuts()) else { return };
        let durable = &mut self.durable;
        if goal.began_at > durable.synced_at {
            (durable.synced_at, durable.end, durable.position) = (goal.began_at, goal.end, goal.position);
        }
        if let Some(high_watermark) = goal.high_watermark.filter(|_| goal.began_at > durable.checkpointed_at)
        {
            (durable.checkpointed_at, durable.high_watermark) = (goal.began_at, high_watermark);
            (self.start, durable.cleaned) = (goal.start, goal.cleaned);
            self.producers.transactions.settle(high_watermark);
            durable.index_written_at.retain(|_, written_at| *written_at > goal.began_at);
            let last = self.segments.last().map(Segment::name);
            self.open.close_synced(|name| Some(name) != last && name.base < goal.end);
        }
    }

    /// Writes a checkpoint of any change now, under the lock.
    pub async fn checkpoint(&mut self) -> io::Result<()> {
        if let Some(flush) = self.begin_flush(Some(self.durable.high_watermark)) {
            let flushed = flush.run().await?;
            self.finish_flush(flushed);
        }
        self.folder.check_open()
    }
}

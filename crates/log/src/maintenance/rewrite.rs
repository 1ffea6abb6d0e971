//! Replaces sealed segments with a new one, which is written while appends go on.
//!
//! The new segment has files of its own. It first takes the old segments' place in memory. The next checkpoint makes
//! that durable, and only then are the old files deleted. Recovery deletes the files that the checkpoint does not use.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use wire::Offset;
use wire::batch::{Batch, BatchHeader, Shape};
use wire::peer::Compaction;
use wire::platform::File;

use crate::directory::{Folder, Kind, Name};
use crate::segment::{LONG_READS, OffsetPosition, Segment, Walk};
use crate::writer::PendingTruncation;
use crate::{Log, LogConfig, View};

/// About this many bytes are worked on before other tasks get the thread.
const TURN: u64 = 128 << 10;
/// What a record costs, in bytes, however well it compresses.
const RECORD_COST: u64 = 32;

#[derive(Debug, thiserror::Error)]
pub enum RewriteError {
    #[error("the batch at offset {0} is damaged")]
    Damaged(Offset),
    #[error("a new segment would take over half of the disk's free space; free some, or lower segment.bytes")]
    NoRoom,
    #[error("the log was truncated or removed meanwhile")]
    Overtaken,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Reads a view's segments and writes a draft, at a limited rate.
pub(super) struct Rewrite {
    pub view: View,
    pub config: LogConfig,
    pub bytes_per_second: watch::Sender<f64>,
    /// Bytes read and written in this turn, and the cost of their records.
    turn: (u64, u64),
    /// The files to remove if the work fails.
    unfinished: Option<Name>,
    _rewriting: Arc<()>,
}

/// A segment that is being written.
pub(super) struct Draft {
    pub segment: Segment,
    file: Arc<dyn File>,
    unwritten: Vec<u8>,
    /// The most disk space that the draft may take.
    pub room: u64,
}

/// A finished segment, for [`Log::replace`].
#[must_use = "the log does not have it yet"]
pub struct Replacement {
    folder: Arc<Folder>,
    truncations: u64,
    segment: Segment,
    /// On installation, the log's cleaner checkpoint falls to this value's, and its other two offsets rise to
    /// this value's.
    compaction: Compaction,
}

impl Replacement {
    /// Removes the files of a replacement that the log has refused.
    pub async fn discard(self) -> io::Result<()> {
        self.folder.check_open()?;
        self.folder.remove(self.segment.name(), Kind::Index).await?;
        self.folder.remove(self.segment.name(), Kind::Batches).await
    }
}

impl Draft {
    pub fn end(&self) -> Offset {
        self.segment.end.offset
    }
}

impl Rewrite {
    pub fn is_overtaken(&self) -> bool {
        self.view.is_truncated()
    }

    fn check(&self) -> Result<(), RewriteError> {
        if self.is_overtaken() {
            Err(RewriteError::Overtaken)
        } else {
            Ok(self.view.folder.dir.check_healthy()?)
        }
    }

    pub async fn walk(&self, source: &Segment, from: OffsetPosition) -> Result<Walk, RewriteError> {
        self.check()?;
        let file = self.view.folder.disk().open(&self.view.folder.file(source.name(), Kind::Batches)).await?;
        Ok(Walk::new(file, from, source.size(), LONG_READS))
    }

    /// The next batch before `end`, checked in every way.
    pub async fn read(
        &mut self,
        walk: &mut Walk,
        end: OffsetPosition,
    ) -> Result<Option<(BatchHeader, Bytes)>, RewriteError> {
        if walk.at >= end {
            return Ok(None);
        }
        if let Some(header) = walk.header().await?
            && walk.at.after(&header).leads_to(end)
            && self.view.epochs.at(header.base_offset) == Some(header.leader_epoch)
            && let Some(bytes) = walk.checked_bytes(&header).await?
        {
            walk.pass(&header);
            self.pace(&header).await?;
            return Ok(Some((header, bytes)));
        }
        Err(RewriteError::Damaged(walk.at.offset))
    }

    async fn pace(&mut self, header: &BatchHeader) -> Result<(), RewriteError> {
        self.turn.0 += header.size as u64;
        self.turn.1 += u64::from(header.record_count.unsigned_abs()) * RECORD_COST;
        if self.turn.0 + self.turn.1 >= TURN {
            let bytes = std::mem::take(&mut self.turn).0;
            self.pause_for(bytes).await;
            self.check()?;
        }
        Ok(())
    }

    /// A change of the rate applies to this pause too, or a rate that is far too low could not be taken back.
    async fn pause_for(&self, bytes: u64) {
        let (since, mut rate) = (Instant::now(), self.bytes_per_second.subscribe());
        loop {
            let seconds = bytes as f64 / *rate.borrow_and_update();
            let pause = Duration::from_secs_f64(seconds.min(86_400.0));
            if pause.is_zero() {
                return tokio::task::yield_now().await;
            }
            if timeout_at(since + pause, rate.changed()).await.is_err() {
                return;
            }
        }
    }

    /// Begins the segment that replaces `first`, and perhaps some after it.
    pub async fn begin(&mut self, first: &Segment) -> Result<Draft, RewriteError> {
        let (disk, segment) = (self.view.folder.disk(), first.emptied(first.generation + 1));
        let room = disk.space(self.view.folder.dir.path()).await?.available / 2;
        self.check()?;
        self.unfinished = Some(segment.name());
        let file = disk.create(&self.view.folder.file(segment.name(), Kind::Draft)).await?;
        Ok(Draft { segment, file, unwritten: Vec::new(), room })
    }

    /// Adds a batch that starts where the draft ends.
    pub async fn push(&mut self, draft: &mut Draft, bytes: &[u8]) -> Result<(), RewriteError> {
        let batch @ Batch { header, .. } = Batch::first(bytes).ok().flatten().expect("it is a whole batch");
        assert_eq!(header.base_offset, draft.end(), "a segment's batches are contiguous");
        draft.segment.extend(&header, batch.marker(), self.config.index_interval_bytes);
        draft.unwritten.extend_from_slice(bytes);
        if draft.segment.size() > draft.room {
            return Err(RewriteError::NoRoom);
        }
        if draft.unwritten.len() >= LONG_READS {
            self.write(draft).await?;
        }
        self.pace(&header).await
    }

    /// Adds empty batches up to `end`, one for each leader epoch.
    pub async fn cover(&mut self, draft: &mut Draft, end: Offset) -> Result<(), RewriteError> {
        while draft.end() < end {
            let from = draft.end();
            let (epoch, span) = self.view.epochs.span_at(from).ok_or(RewriteError::Damaged(from))?;
            self.push(draft, &Shape::filler(from..end.min(span.end).min(from + Shape::MAX_SPAN), epoch))
                .await?;
        }
        Ok(())
    }

    async fn write(&mut self, draft: &mut Draft) -> Result<(), RewriteError> {
        self.check()?;
        let (position, name) = (draft.segment.size() - draft.unwritten.len() as u64, draft.segment.name());
        draft.file.write_at(position, &[IoSlice::new(&draft.unwritten)]).await?;
        draft.unwritten.clear();
        if !draft.segment.index.pending.is_empty() {
            draft.segment.index.store(&self.view.folder, &self.view.folder.file(name, Kind::Index)).await?;
        }
        Ok(())
    }

    /// A draft gets a segment's name only when it is complete, because a recovery without a checkpoint goes
    /// by the names.
    pub async fn finish(
        &mut self,
        mut draft: Draft,
        compaction: Compaction,
    ) -> Result<Replacement, RewriteError> {
        self.write(&mut draft).await?;
        let (folder, name) = (self.view.folder.clone(), draft.segment.name());
        // This long sync skips the folder's sync lock, or the log's own syncs would wait for it.
        folder.dir.sync(&*draft.file).await?;
        let turn = folder.checkpoint_turn.lock().await;
        self.check()?;
        folder.disk().rename(&folder.file(name, Kind::Draft), &folder.file(name, Kind::Batches)).await?;
        drop(turn);
        self.unfinished = None;
        Ok(Replacement { folder, truncations: self.view.truncations, segment: draft.segment, compaction })
    }

    /// Removes the draft, if there is one.
    pub async fn abandon(&mut self) -> io::Result<()> {
        match self.unfinished.take().filter(|_| !self.view.folder.is_closed()) {
            Some(name) => self.view.folder.discard(name).await,
            None => Ok(()),
        }
    }

    /// Cleans up after a failure. If the log has been truncated meanwhile, the truncation is the cause.
    pub async fn conclude<T>(&mut self, outcome: Result<T, RewriteError>) -> Result<T, RewriteError> {
        let Err(error) = outcome else { return outcome };
        // If this removal fails, recovery removes the files.
        _ = self.abandon().await;
        Err(if self.is_overtaken() { RewriteError::Overtaken } else { error })
    }
}

impl Log {
    pub(crate) fn is_being_rewritten(&self) -> bool {
        Arc::strong_count(&self.rewriting) > 1
    }

    /// `None` while another rewrite is under way, or while a truncation has yet to remove unknown files.
    pub(super) fn begin_rewrite(&self) -> Option<Rewrite> {
        (!self.is_being_rewritten() && self.pending_truncation != PendingTruncation::Requested).then(|| {
            Rewrite {
                view: self.view.clone(),
                config: self.config,
                bytes_per_second: watch::Sender::new(f64::INFINITY),
                turn: (0, 0),
                unfinished: None,
                _rewriting: self.rewriting.clone(),
            }
        })
    }

    /// Replaces the segments that cover the same offsets as `new`. Returns `new` if a truncation has
    /// overtaken it.
    pub fn replace(&mut self, new: Replacement) -> Option<Replacement> {
        let Replacement { segment, compaction, .. } = &new;
        let place_at = |base| {
            let place = self.segments.partition_point(|segment| segment.base < base);
            (place < self.segments.len() && self.segments[place].base == base).then_some(place)
        };
        let places = place_at(segment.base).zip(place_at(segment.end.offset));
        let Some((first, after)) = places.filter(|_| new.truncations == self.truncations) else {
            return Some(new);
        };
        let own = &mut self.view.compaction;
        own.cleaner_checkpoint = own.cleaner_checkpoint.min(compaction.cleaner_checkpoint);
        own.tombstone_removal = own.tombstone_removal.max(compaction.tombstone_removal);
        own.rewritten = own.rewritten.max(compaction.rewritten);
        self.view.size += segment.size();
        self.durable.note_new_file();
        self.durable.note_index_write(segment.name());
        let old: Vec<_> = self
            .view
            .segments
            .edit(|segments| segments.splice(first..after, [Arc::new(new.segment)]).collect());
        old.iter().for_each(|segment| self.retire(segment));
        None
    }
}

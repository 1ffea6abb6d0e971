//! The redo files, through which all of a directory's logs share one sync.
//!
//! A log's newest bytes are copied to a redo file, and only that file is synced. At start-up the bytes are written back
//! before any log is opened, so they are as durable as if the log's own file had been synced.
//!
//! There are two files. One takes new bytes while the other is drained, which means that the segments with bytes in it
//! are synced, and it is emptied. Release 0.1.0 knows only the first file. So before metadata format 2 there is no
//! second one, and logs sync their own segments during a drain.

mod dirty;
mod file;
mod replay;

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use dirty::DirtySegments;
use file::{FILES, Piece, RedoFile};
pub(crate) use replay::{find_leftovers, replay};
use tokio::sync::{Mutex, Notify, oneshot};
use wire::Offset;
use wire::platform::FileRange;

use super::LogDir;
use super::folder::{Folder, SyncedEnd};

/// A log with more unsynced bytes syncs its own segment, which costs less than writing them twice.
pub const MAX_TAIL: usize = 64 << 10;
/// A file that holds this much is drained without waiting for the interval.
const DRAIN_AT: u64 = 16 << 20;
/// Bounds the bytes that start-up may have to write back from each file.
const MAX_FILE: u64 = 64 << 20;
/// Enough for a journalling file system to share its commits, and few enough to leave room for others.
pub const CONCURRENT_SYNCS: usize = 8;

/// How many of that many logs to write back at once, in the background. A commit's sync queues behind those writes, so
/// a few logs take turns. Thousands must still finish within seconds.
pub fn background_syncs(logs: usize) -> usize {
    logs.div_ceil(32).clamp(1, CONCURRENT_SYNCS)
}

/// A log's unsynced bytes, which are all at the end of one segment that was never rewritten.
pub struct Tail {
    pub(crate) folder: Arc<Folder>,
    /// The folder's count when the tail was taken. A later truncation voids the tail.
    pub(crate) truncations: u64,
    pub(crate) segment: Offset,
    pub(crate) end: Offset,
    pub(crate) range: FileRange,
    /// The bytes of `range`, if the log still had them in memory.
    pub(crate) bytes: Option<Bytes>,
}

impl Tail {
    pub fn size(&self) -> usize {
        self.range.length
    }
}

/// Tails, and a sender that is dropped once they have been dealt with.
type Submission = (Vec<Tail>, oneshot::Sender<()>);

pub(crate) struct Redo {
    queue: parking_lot::Mutex<Vec<Submission>>,
    writer: Mutex<Writer>,
    /// The file that takes no frames. Its lock is held during a drain.
    spare: Mutex<Option<RedoFile>>,
    pub is_filling: Notify,
}

struct Writer {
    /// `None` while the only file is being drained.
    file: Option<RedoFile>,
    last_pass: u64,
    /// The segments with bytes in `file`, and those with bytes in the spare file.
    dirty: DirtySegments,
    draining: DirtySegments,
}

impl Redo {
    pub fn new(random: u64) -> Self {
        let writer = Writer {
            file: Some(RedoFile::new(FILES[0])),
            last_pass: random,
            dirty: DirtySegments::default(),
            draining: DirtySegments::default(),
        };
        Self {
            queue: Default::default(),
            writer: writer.into(),
            spare: Mutex::default(),
            is_filling: Notify::new(),
        }
    }

    /// Whoever gets the writer's lock writes all that is waiting, so callers share their syncs too.
    pub async fn sync(&self, dir: &LogDir, tails: Vec<Tail>) {
        let (done, taken_care_of) = oneshot::channel();
        self.queue.lock().push((tails, done));
        let mut writer = tokio::select! {
            biased;
            _ = taken_care_of => return,
            writer = self.writer.lock() => writer,
        };
        let (tails, callers): (Vec<_>, Vec<_>) = std::mem::take(&mut *self.queue.lock()).into_iter().unzip();
        match writer.commit(dir, tails.into_iter().flatten()).await {
            Ok(filled) if filled >= DRAIN_AT => self.is_filling.notify_one(),
            Ok(_) => {}
            Err(error) => dir.fail(&error),
        }
        // The other callers must hear before the lock is free, or one of them would take it for nothing.
        drop(callers);
    }

    /// Syncs the segments that have bytes in a redo file, and empties the files of those bytes.
    pub async fn drain(&self, dir: &LogDir) -> io::Result<()> {
        self.drain_if(dir, |dirty| !dirty.is_empty()).await
    }

    /// `is_needed` is asked only once it is this caller's turn, so that those who wait together share one drain.
    async fn drain_if(&self, dir: &LogDir, is_needed: impl FnOnce(&DirtySegments) -> bool) -> io::Result<()> {
        let spare = &mut *self.spare.lock().await;
        // An earlier drain may have failed halfway.
        self.empty_spare(dir, spare).await?;
        if !is_needed(&self.writer.lock().await.dirty) {
            return Ok(());
        }
        if spare.is_none() && dir.has_format_2() {
            let mut second = RedoFile::new(FILES[1]);
            let pass = self.writer.lock().await.next_pass();
            second.begin_pass(dir, pass).await?;
            *spare = Some(second);
        }
        {
            let writer = &mut *self.writer.lock().await;
            std::mem::swap(&mut writer.file, spare);
            writer.draining = std::mem::take(&mut writer.dirty);
        }
        self.empty_spare(dir, spare).await
    }

    async fn empty_spare(&self, dir: &LogDir, spare: &mut Option<RedoFile>) -> io::Result<()> {
        let (draining, pass) = match &mut *self.writer.lock().await {
            writer if writer.draining.is_empty() => return Ok(()),
            writer => (writer.draining.clone(), writer.next_pass()),
        };
        draining.sync(dir).await?;
        spare.as_mut().expect("the spare file is the one that is drained").begin_pass(dir, pass).await?;
        let writer = &mut *self.writer.lock().await;
        writer.draining = DirtySegments::default();
        if writer.file.is_none() {
            writer.file = spare.take();
        }
        Ok(())
    }

    /// Makes sure that no restart writes this log's old bytes back from a redo file. Call this once the
    /// bytes have been overwritten, the folder has been closed, or a truncation has been counted.
    pub async fn release(&self, folder: &Folder) -> io::Result<()> {
        let is_named = {
            let writer = self.writer.lock().await;
            writer.dirty.has_any_of(folder.partition) || writer.draining.has_any_of(folder.partition)
        };
        if !is_named {
            return Ok(());
        }
        self.drain_if(&folder.dir, |dirty| dirty.has_any_of(folder.partition)).await
    }
}

impl Writer {
    fn next_pass(&mut self) -> u64 {
        self.last_pass = self.last_pass.wrapping_add(1);
        self.last_pass
    }

    /// Writes and syncs the tails, and raises their logs' synced ends. Returns how much the file holds.
    async fn commit(&mut self, dir: &LogDir, tails: impl Iterator<Item = Tail>) -> io::Result<u64> {
        if self.dirty.is_empty() && self.file.as_ref().is_some_and(|file| file.end().is_none()) {
            let pass = self.next_pass();
            self.file.as_mut().expect("it was just seen").begin_pass(dir, pass).await?;
        }
        let has_room = |file: &&mut RedoFile| file.end().is_some_and(|end| end < MAX_FILE);
        let Some(file) = self.file.as_mut().filter(has_room) else { return Ok(0) };
        let mut pieces = Vec::new();
        let mut covered = Vec::new();
        for Tail { folder, truncations, segment, end, range, bytes } in tails {
            let bytes = if bytes.is_some() { bytes } else { range.read().await.ok() };
            let is_valid = folder.truncations() == truncations && !folder.is_closed();
            let position = range.position;
            let fits = position > 0 || file.can_begin_segments();
            let Some(bytes) = bytes.filter(|_| is_valid && fits) else { continue };
            assert!(std::ptr::eq(&*folder.dir, dir), "a tail goes to its own directory");
            let folder_name = if position == 0 { folder.own_name() } else { String::new() };
            pieces.push(Piece { partition: folder.partition, segment, position, bytes, folder_name });
            self.dirty.add(&folder, segment, position, &range.file);
            covered.push((
                folder,
                truncations,
                SyncedEnd { offset: end, position: position + range.length as u64 },
            ));
        }
        if pieces.is_empty() {
            return Ok(0);
        }
        let filled = file.append(dir, pieces).await?;
        covered.into_iter().for_each(|(folder, truncations, end)| folder.raise_synced_end(truncations, end));
        Ok(filled)
    }
}

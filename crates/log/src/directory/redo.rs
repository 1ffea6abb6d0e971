//! The redo file, through which many logs share one sync.
//!
//! A log's newest bytes are copied to its directory's redo file, and only that file is synced. At start-up
//! the bytes are written back before any log is opened, so they are as durable as if the log's own file had
//! been synced.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::sync::{Mutex, oneshot};
use wire::platform::{File, FileRange};
use wire::{Offset, PartitionId, message};

use super::LogDir;
use super::envelope::{Envelope, Unreadable};
use super::folder::{Folder, Kind, Name};

const FILE: &str = "redo";
const FRAME: Envelope = Envelope { magic: *b"HWRD", version: 1 };
/// A larger append syncs its own segment instead, and so is written only once.
const MAX_PIECE: usize = 32 << 10;
const MAX_QUEUED: usize = 4 << 20;
/// Bounds the bytes that start-up may have to write back.
const MAX_FILE: u64 = 64 << 20;
const MAX_OPEN_IN_REPLAY: usize = 256;
/// Enough for a journalling file system to share its commits, and few enough to leave room for others.
pub const CONCURRENT_SYNCS: usize = 8;

message! {
    struct Frame {
        /// Tells the frames of this pass over the file from those of earlier passes. No client can know the
        /// number, so no client can send records that look like a frame.
        pass: u64,
        pieces: Vec<Piece>,
    }

    struct Piece {
        partition: PartitionId,
        segment: Offset,
        position: u64,
        bytes: Bytes,
    }
}

/// A log's unsynced bytes, if they are all at the end of one segment that was never rewritten.
pub(crate) struct Tail {
    pub folder: Weak<Folder>,
    /// The folder's count when the tail was taken. A later truncation voids the tail.
    pub truncations: u64,
    pub segment: Offset,
    pub range: FileRange,
}

#[derive(Default)]
struct Queue {
    tails: Vec<(Tail, oneshot::Sender<()>)>,
    bytes: usize,
}

/// Segments that may lack on disk what the redo file holds of them.
#[derive(Clone, Default)]
struct DirtySegments(BTreeMap<(PartitionId, Offset), DirtySegment>);

pub(crate) struct Redo {
    queue: parking_lot::Mutex<Queue>,
    writer: Mutex<Writer>,
    /// Held while the file is drained. Logs sync their own files meanwhile, so that none waits for all.
    draining: Mutex<()>,
}

struct Writer {
    file: Option<Arc<dyn File>>,
    pass: u64,
    /// Where the next frame goes. `None` if this pass takes no more: it is being drained, or a write is in doubt.
    end: Option<u64>,
    dirty: DirtySegments,
}

impl Redo {
    pub fn new(random: u64) -> Self {
        let writer = Writer { file: None, pass: random, end: None, dirty: DirtySegments::default() };
        Self { queue: Default::default(), writer: writer.into(), draining: Mutex::default() }
    }

    /// Whether the tail has been made durable. If not, the caller must sync its file.
    pub async fn cover(&self, dir: &LogDir, tail: Tail) -> bool {
        let (done, mut covered) = oneshot::channel();
        {
            let (mut queue, length) = (self.queue.lock(), tail.range.length);
            if length > MAX_PIECE || queue.bytes > MAX_QUEUED || self.draining.try_lock().is_err() {
                return false;
            }
            queue.bytes += length;
            queue.tails.push((tail, done));
        }
        // Yields, so that logs that were written together join the same sync.
        tokio::task::yield_now().await;
        let mut writer = tokio::select! {
            biased;
            outcome = &mut covered => return outcome.is_ok(),
            writer = self.writer.lock() => writer,
        };
        let Queue { tails, .. } = std::mem::take(&mut *self.queue.lock());
        if let Err(error) = writer.commit(dir, tails).await {
            dir.fail(&error);
        }
        drop(writer);
        covered.await.is_ok()
    }

    /// Syncs the segments that have bytes in the redo file, and empties the file.
    pub async fn drain(&self, dir: &LogDir) -> io::Result<()> {
        let _draining = self.draining.lock().await;
        *self.queue.lock() = Queue::default();
        let dirty = {
            let mut writer = self.writer.lock().await;
            if writer.dirty.0.is_empty() {
                return Ok(());
            }
            writer.end = None;
            writer.dirty.clone()
        };
        // The lock is not held, so that a log with no bytes in the file can be released meanwhile.
        dirty.sync(dir).await?;
        self.writer.lock().await.begin_pass(dir).await
    }

    /// Makes sure that no restart writes this log's old bytes back from the redo file. Call this once the
    /// bytes have been overwritten, the folder has been closed, or a truncation has been counted.
    pub async fn release(&self, folder: &Folder) -> io::Result<()> {
        let of_this_log = (folder.partition, Offset(0))..=(folder.partition, Offset(i64::MAX));
        let is_named = self.writer.lock().await.dirty.0.range(of_this_log).next().is_some();
        if is_named { self.drain(&folder.dir).await } else { Ok(()) }
    }
}

impl Writer {
    /// Writes and syncs the tails. Dropping a tail's sender tells its log to sync its own file.
    async fn commit(&mut self, dir: &LogDir, tails: Vec<(Tail, oneshot::Sender<()>)>) -> io::Result<()> {
        if self.end.is_none() && self.dirty.0.is_empty() {
            self.begin_pass(dir).await?;
        }
        let Some(end) = self.end.filter(|&end| end < MAX_FILE) else { return Ok(()) };
        let (mut pieces, mut waiting) = (Vec::new(), Vec::new());
        for (Tail { folder, truncations, segment, range }, done) in tails {
            if let Some(folder) = folder.upgrade()
                && folder.truncations() == truncations
                && !folder.is_closed()
                && let Ok(bytes) = range.read().await
            {
                pieces.push(Piece { partition: folder.partition, segment, position: range.position, bytes });
                self.dirty.add(&folder, segment, &range.file);
                waiting.push(done);
            }
        }
        if !pieces.is_empty() {
            self.end = Some(self.write(dir, end, pieces).await?);
        }
        waiting.into_iter().for_each(|done| _ = done.send(()));
        Ok(())
    }

    /// Voids every frame. The file keeps its length, since a sync costs half as much if that has not changed.
    async fn begin_pass(&mut self, dir: &LogDir) -> io::Result<()> {
        dir.check_healthy()?;
        if self.file.is_none() {
            let file = dir.disk().create(&dir.path().join(FILE)).await?;
            dir.disk().sync_dir(dir.path()).await?;
            self.file = Some(file);
        }
        self.pass = self.pass.wrapping_add(1);
        self.end = Some(self.write(dir, 0, Vec::new()).await?);
        self.dirty = DirtySegments::default();
        Ok(())
    }

    /// Returns where the frame ends.
    async fn write(&mut self, dir: &LogDir, at: u64, pieces: Vec<Piece>) -> io::Result<u64> {
        dir.check_healthy()?;
        self.end = None;
        let (file, frame) =
            (self.file.as_deref().expect("a pass has begun"), FRAME.seal(&Frame { pass: self.pass, pieces }));
        let length = (frame.len() as u32).to_be_bytes();
        file.write_at(at, &[IoSlice::new(&length), IoSlice::new(&frame)]).await?;
        dir.sync(file).await?;
        Ok(at + (length.len() + frame.len()) as u64)
    }
}

#[derive(Clone)]
struct DirtySegment {
    path: PathBuf,
    folder: Weak<Folder>,
    /// The log keeps the file open until it is synced through this very handle.
    file: Weak<dyn File>,
}

impl DirtySegments {
    fn add(&mut self, folder: &Arc<Folder>, segment: Offset, file: &Arc<dyn File>) {
        let key = (folder.partition, segment);
        let path = self.0.remove(&key).map_or_else(|| path_of(folder, segment), |it| it.path);
        self.0.insert(key, DirtySegment { path, folder: Arc::downgrade(folder), file: Arc::downgrade(file) });
    }

    async fn sync(&self, dir: &LogDir) -> io::Result<()> {
        let syncs: Vec<_> = self.0.values().map(|segment| sync(dir, segment)).collect();
        // One error must not cancel the others, since a failed sync is reported only once.
        let outcomes: Vec<_> = stream::iter(syncs).buffer_unordered(CONCURRENT_SYNCS).collect().await;
        outcomes.into_iter().collect()
    }
}

async fn sync(dir: &LogDir, DirtySegment { path, folder, file }: &DirtySegment) -> io::Result<()> {
    let file = if let Some(file) = file.upgrade() { Some(file) } else { open(dir, path).await? };
    let Some(file) = file else { return Ok(()) };
    match folder.upgrade() {
        Some(folder) => folder.sync(&*file).await,
        None => dir.sync(&*file).await,
    }
}

fn path_of(folder: &Folder, segment: Offset) -> PathBuf {
    folder.file(Name { base: segment, generation: 0 }, Kind::Batches)
}

/// `None` if there is no such file: cleaning may have removed a segment.
async fn open(dir: &LogDir, path: &Path) -> io::Result<Option<Arc<dyn File>>> {
    match dir.disk().open(path).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}

/// Writes back what the last process left in the directory's redo file, and removes that.
pub(crate) async fn replay(
    dir: &Arc<LogDir>,
    folders: &BTreeMap<PartitionId, Arc<Folder>>,
) -> io::Result<()> {
    let path = dir.path().join(FILE);
    let Some(redo) = open(dir, &path).await? else { return Ok(()) };
    let (mut at, mut pass, mut dirty) = (0, None, DirtySegments::default());
    let mut written = BTreeMap::new();
    while let Some(frame) = read_frame(&*redo, &mut at).await?
        && frame.pass == *pass.get_or_insert(frame.pass)
    {
        for Piece { partition, segment, position, bytes } in frame.pieces {
            // A hole would hide from recovery that a file has lost synced bytes.
            if let Some(folder) = folders.get(&partition).filter(|it| Arc::ptr_eq(&it.dir, dir))
                && let Some(file) = open(dir, &path_of(folder, segment)).await?
                && position <= file.size().await?
            {
                file.write_at(position, &[IoSlice::new(&bytes)]).await?;
                dirty.add(folder, segment, &file);
                written.insert((partition, segment), file);
            }
            // Each file stays open until it is synced, so that the kernel cannot forget a failed write-back.
            if written.len() >= MAX_OPEN_IN_REPLAY {
                std::mem::take(&mut dirty).sync(dir).await?;
                written.clear();
            }
        }
    }
    dirty.sync(dir).await?;
    dir.disk().remove_file(&path).await?;
    dir.disk().sync_dir(dir.path()).await
}

async fn read_frame(redo: &dyn File, at: &mut u64) -> io::Result<Option<Frame>> {
    let Some(&prefix) = redo.read_at(*at, 4).await?.first_chunk() else { return Ok(None) };
    let is_first = *at == 0;
    let (start, length) = (*at + 4, u64::from(u32::from_be_bytes(prefix)));
    *at = start + length;
    if *at > redo.size().await? {
        return Ok(None);
    }
    match FRAME.open(&redo.read_at(start, length as usize).await?) {
        // Only the first frame is certain to be real. Later bytes may be a client's records, left by an
        // earlier pass.
        Err(Unreadable::Newer(version)) if is_first => Err(io::Error::new(
            io::ErrorKind::Unsupported,
            format!("its file '{FILE}' has version {version}, so start the newer Highwater that wrote it"),
        )),
        frame => Ok(frame.ok()),
    }
}

//! Which segment files stay open. A node may have more logs than it may open files.
//!
//! A file is never closed with unsynced writes. The kernel may forget that it failed to write back a file which
//! nobody has open, and the next sync would then succeed.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use wire::platform::File;

use super::folder::{Folder, Kind, Name};

/// A file that knows whether it has been written since its last sync.
struct Tracked {
    file: Arc<dyn File>,
    writes: AtomicU64,
    synced_writes: AtomicU64,
}

impl Tracked {
    fn is_synced(&self) -> bool {
        self.writes.load(Ordering::SeqCst) == self.synced_writes.load(Ordering::SeqCst)
    }
}

#[async_trait]
impl File for Tracked {
    async fn size(&self) -> io::Result<u64> {
        self.file.size().await
    }

    async fn read_at(&self, position: u64, length: usize) -> io::Result<Bytes> {
        self.file.read_at(position, length).await
    }

    async fn write_at(&self, position: u64, parts: &[IoSlice<'_>]) -> io::Result<()> {
        let outcome = self.file.write_at(position, parts).await;
        self.writes.fetch_add(1, Ordering::SeqCst);
        outcome
    }

    async fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.truncate(size).await
    }

    async fn sync(&self) -> io::Result<()> {
        let writes = self.writes.load(Ordering::SeqCst);
        self.file.sync().await?;
        self.synced_writes.fetch_max(writes, Ordering::SeqCst);
        Ok(())
    }

    fn distrust_cache(&self, position: u64) -> io::Result<()> {
        self.file.distrust_cache(position)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.file.descriptor()
    }
}

struct Handle {
    /// `None` once the file has been closed to make room for another log's file.
    file: Option<Arc<Tracked>>,
    folder: Weak<Folder>,
    /// Whether the file was used since the last search for a file to close.
    was_used: bool,
}

/// The open segments of one directory, in the order in which they are considered for closing. Each directory has its
/// own, so that a disk that hangs holds up no other.
pub struct Handles {
    limit: usize,
    queue: Mutex<VecDeque<Weak<Mutex<Handle>>>>,
}

impl Handles {
    /// Connections may take seven eighths of the process's files, and some are opened only for a moment.
    pub fn new(open_file_limit: Option<usize>, directories: usize) -> Arc<Self> {
        let limit = (open_file_limit.unwrap_or(usize::MAX) / 10 / directories).max(1);
        Arc::new(Self { limit, queue: Mutex::default() })
    }

    async fn make_room(&self) {
        while let Some((folder, file)) = self.close_some() {
            // A failure takes the directory offline, which frees the file to be closed.
            _ = folder.sync(&*file).await;
        }
    }

    /// Closes synced files until there is room. If too few are synced, returns a file to sync first.
    fn close_some(&self) -> Option<(Arc<Folder>, Arc<Tracked>)> {
        let (mut queue, mut unsynced) = (self.queue.lock(), None);
        if queue.len() == queue.capacity() {
            queue.retain(|it| it.strong_count() > 0);
            let live = queue.len();
            queue.reserve(live);
        }
        for _ in 0..queue.len() * 2 {
            let place = if queue.len() >= self.limit { queue.pop_front() } else { None }?;
            let Some(oldest) = place.upgrade() else { continue };
            let handle = &mut *oldest.lock();
            let Some(file) = &handle.file else { continue };
            // Another holder keeps the file open anyway, and may be about to write.
            if std::mem::take(&mut handle.was_used) || Arc::strong_count(file) > 1 {
                queue.push_back(place);
                continue;
            }
            match handle.folder.upgrade().filter(|it| !file.is_synced() && it.check_writable().is_ok()) {
                Some(folder) => {
                    queue.push_back(place);
                    unsynced.get_or_insert_with(|| (folder, file.clone()));
                }
                None => handle.file = None,
            }
        }
        unsynced
    }
}

/// The segment files that one log keeps open: the active one, and those with unsynced writes. Readers open their own.
#[derive(Default)]
pub struct OpenSegments(Vec<(Name, Arc<Mutex<Handle>>)>);

impl OpenSegments {
    pub async fn get(&mut self, folder: &Arc<Folder>, name: Name) -> io::Result<Arc<dyn File>> {
        Ok(self.tracked(folder, name).await?)
    }

    /// For a segment to which an earlier process has written.
    pub async fn hold_until_synced(&mut self, folder: &Arc<Folder>, name: Name) -> io::Result<()> {
        self.tracked(folder, name).await?.writes.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }

    pub async fn create(&mut self, folder: &Arc<Folder>, name: Name) -> io::Result<()> {
        folder.dir.handles.make_room().await;
        self.insert(folder, name, folder.disk().create(&folder.file(name, Kind::Batches)).await?);
        Ok(())
    }

    async fn tracked(&mut self, folder: &Arc<Folder>, name: Name) -> io::Result<Arc<Tracked>> {
        if let Some((_, handle)) = self.0.iter().rfind(|&&(open, _)| open == name) {
            let handle = &mut *handle.lock();
            handle.was_used = true;
            if let Some(file) = &handle.file {
                return Ok(file.clone());
            }
        }
        folder.check_open()?;
        folder.dir.handles.make_room().await;
        Ok(self.insert(folder, name, folder.disk().open(&folder.file(name, Kind::Batches)).await?))
    }

    pub fn peek(&self, name: Name) -> Option<Arc<dyn File>> {
        Some(self.0.iter().find(|&&(open, _)| open == name)?.1.lock().file.clone()?)
    }

    fn insert(&mut self, folder: &Arc<Folder>, name: Name, file: Arc<dyn File>) -> Arc<Tracked> {
        self.discard(|open| open == name);
        // The newest segment stays open, so that repairing an old one never costs the writer its file.
        let newest = self.0.iter().map(|&(open, _)| open).max().max(Some(name));
        self.close_synced(|open| Some(open) != newest);
        let file = Arc::new(Tracked { file, writes: 0.into(), synced_writes: 0.into() });
        let handle = Handle { file: Some(file.clone()), folder: Arc::downgrade(folder), was_used: false };
        let (_, handle) = self.0.push_mut((name, Arc::new(handle.into())));
        folder.dir.handles.queue.lock().push_back(Arc::downgrade(handle));
        file
    }

    /// For files whose contents no longer matter.
    pub fn discard(&mut self, is_gone: impl Fn(Name) -> bool) {
        self.0.retain(|&(name, _)| !is_gone(name));
    }

    pub fn close_synced(&mut self, is_idle: impl Fn(Name) -> bool) {
        let is_unsynced =
            |handle: &Mutex<Handle>| handle.lock().file.as_ref().is_some_and(|it| !it.is_synced());
        self.0.retain(|(name, handle)| !is_idle(*name) || is_unsynced(handle));
    }
}

//! Files and directories.

use std::any::Any;
use std::fmt;
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

pub const SENDFILE_FROM: usize = 16 << 10;

/// Nothing is durable until it is synced: a file's bytes and length by [`File::sync`], and the
/// creation, renaming or removal of an entry by [`Disk::sync_dir`] on its directory.
#[async_trait]
pub trait Disk: Send + Sync {
    /// Opens an existing file for reading and writing.
    async fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;

    /// Creates an empty file, or truncates the existing file.
    async fn create(&self, path: &Path) -> io::Result<Arc<dyn File>>;

    async fn create_dir_all(&self, path: &Path) -> io::Result<()>;

    /// The entries of a directory, sorted by name.
    async fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>>;

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    async fn remove_file(&self, path: &Path) -> io::Result<()>;

    async fn remove_dir_all(&self, path: &Path) -> io::Result<()>;

    async fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    /// Takes an exclusive lock on a file, creating it. Fails with `WouldBlock` if it is held.
    async fn lock(&self, path: &Path) -> io::Result<DirLock>;

    async fn space(&self, dir: &Path) -> io::Result<Space>;
}

impl dyn Disk {
    /// A whole file, or `None` if there is no such file.
    pub async fn read(&self, path: &Path) -> io::Result<Option<Bytes>> {
        let file = match self.open(path).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let size = usize::try_from(file.size().await?).map_err(io::Error::other)?;
        file.read_at(0, size).await.map(Some)
    }

    /// Replaces a file durably. After a crash it holds the old contents or the new, never a mix.
    pub async fn write_atomically(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        let draft = path.with_added_extension("tmp");
        let file = self.create(&draft).await?;
        file.write_at(0, &[IoSlice::new(contents)]).await?;
        file.sync().await?;
        self.rename(&draft, path).await?;
        self.sync_dir(path.parent().expect("a file is in a directory")).await
    }
}

/// Why a read fails if the device cannot read those bytes, and works otherwise.
#[derive(Debug, thiserror::Error)]
#[error("a sector cannot be read")]
pub struct BadSector;

impl BadSector {
    pub fn caused(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
}

#[async_trait]
pub trait File: Send + Sync {
    async fn size(&self) -> io::Result<u64>;

    /// Up to `length` bytes; fewer only at the end of the file. See also [`BadSector`].
    async fn read_at(&self, position: u64, length: usize) -> io::Result<Bytes>;

    /// Writes all of `parts`, one after the other. After an error any prefix may have been written.
    async fn write_at(&self, position: u64, parts: &[IoSlice<'_>]) -> io::Result<()>;

    async fn truncate(&self, size: u64) -> io::Result<()>;

    async fn sync(&self) -> io::Result<()>;

    /// A write and then a sync, for which a commit is waiting. In one directory, such calls take turns.
    async fn write_and_sync(&self, position: u64, bytes: Bytes) -> io::Result<()> {
        self.write_at(position, &[IoSlice::new(&bytes)]).await?;
        self.sync().await
    }

    /// Drops the cached pages from `position` on, so that later reads return only what is on the device or
    /// waiting to be written. After a failed sync, the page cache can hold bytes that are neither.
    fn distrust_cache(&self, position: u64) -> io::Result<()>;

    /// The descriptor, if the file is one of the operating system's.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;
}

/// Bytes of a file that can be sent without copying them. They can change if the file is truncated.
#[derive(Clone)]
pub struct FileRange {
    pub file: Arc<dyn File>,
    pub position: u64,
    pub length: usize,
}

impl FileRange {
    /// Whether to send the range with `sendfile`. A small range is cheaper to copy, and a range outside the
    /// page cache would make the sender wait for the device.
    pub fn is_worth_sendfile(&self) -> bool {
        self.length >= SENDFILE_FROM && self.cached_descriptor().is_some()
    }

    pub(super) fn cached_descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.file
            .descriptor()
            .filter(|&file| super::page_cache::seems_cached(file, self.position, self.length as u64))
    }

    /// Fails with `UnexpectedEof` if the file no longer reaches the end of the range.
    pub async fn read(&self) -> io::Result<Bytes> {
        let bytes = self.file.read_at(self.position, self.length).await?;
        if bytes.len() < self.length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(bytes)
    }
}

impl fmt::Debug for FileRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {}", self.length, self.position)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DirEntry {
    pub name: String,
    pub is_dir: bool,
}

/// Held until dropped, or until the process dies.
pub type DirLock = Box<dyn Any + Send + Sync>;

/// A file system's size, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub total: u64,
    pub available: u64,
}

//! Real files. Calls that the page cache answers run inline; those that wait for the device do not.

use std::fs::{self, OpenOptions, TryLockError};
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::blocking;
use crate::platform::{DirEntry, DirLock, Disk, File, Space};

pub struct OsDisk;

fn open(path: &Path, options: &mut OpenOptions) -> io::Result<Arc<fs::File>> {
    options.read(true).write(true).open(path).map(Arc::new)
}

#[async_trait]
impl Disk for OsDisk {
    async fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(OsFile(open(path, &mut OpenOptions::new())?)))
    }

    async fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        // A new entry can wait for the device, behind all that is being written back.
        let path = path.to_owned();
        let file = blocking(move || open(&path, OpenOptions::new().create(true).truncate(false))).await?;
        // Not on that thread, where a call that was cancelled could empty its successor's file.
        if file.metadata()?.len() > 0 {
            file.set_len(0)?;
        }
        Ok(Arc::new(OsFile(file)))
    }

    async fn create_dir_all(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    async fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let kind = entry.file_type()?;
            let is_dir = match kind.is_symlink().then(|| fs::metadata(entry.path())) {
                None => kind.is_dir(),
                // It may lead to a disk that is not mounted. Whoever needs the folder then fails to open it.
                Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => true,
                Some(target) => target?.is_dir(),
            };
            entries.push(DirEntry { name, is_dir });
        }
        entries.sort();
        Ok(entries)
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (from.to_owned(), to.to_owned());
        blocking(move || fs::rename(from, to)).await
    }

    async fn remove_file(&self, path: &Path) -> io::Result<()> {
        let path = path.to_owned();
        blocking(move || fs::remove_file(path)).await
    }

    async fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        let path = path.to_owned();
        blocking(move || fs::remove_dir_all(path)).await
    }

    async fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let dir = dir.to_owned();
        blocking(move || fs::File::open(dir)?.sync_all()).await
    }

    async fn lock(&self, path: &Path) -> io::Result<DirLock> {
        let file = OpenOptions::new().create(true).truncate(false).write(true).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Box::new(file)),
            Err(TryLockError::WouldBlock) => Err(io::ErrorKind::WouldBlock.into()),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    async fn space(&self, dir: &Path) -> io::Result<Space> {
        let stat = rustix::fs::statvfs(dir)?;
        Ok(Space { total: stat.f_blocks * stat.f_frsize, available: stat.f_bavail * stat.f_frsize })
    }
}

struct OsFile(Arc<fs::File>);

#[async_trait]
impl File for OsFile {
    async fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    async fn read_at(&self, position: u64, length: usize) -> io::Result<Bytes> {
        // A long walk through cached bytes would otherwise never let another task run.
        tokio::task::consume_budget().await;
        let mut buffer = vec![0; length];
        let mut filled = read_cached(self.0.as_fd(), &mut buffer, position).unwrap_or(0);
        if filled == length {
            return Ok(buffer.into());
        }
        let file = self.0.clone();
        blocking(move || {
            while filled < length {
                match file.read_at(&mut buffer[filled..], position + filled as u64) {
                    Ok(0) => break,
                    Ok(read) => filled += read,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => return Err(error),
                }
            }
            buffer.truncate(filled);
            Ok(buffer.into())
        })
        .await
    }

    async fn write_at(&self, mut position: u64, parts: &[IoSlice<'_>]) -> io::Result<()> {
        let mut written = rustix::io::retry_on_intr(|| rustix::io::pwritev(&*self.0, parts, position))?;
        for part in parts {
            let done = written.min(part.len());
            self.0.write_all_at(&part[done..], position + done as u64)?;
            written -= done;
            position += part.len() as u64;
        }
        Ok(())
    }

    async fn truncate(&self, size: u64) -> io::Result<()> {
        let file = self.0.clone();
        blocking(move || file.set_len(size)).await
    }

    async fn sync(&self) -> io::Result<()> {
        let file = self.0.clone();
        blocking(move || file.sync_data()).await
    }

    fn distrust_cache(&self, position: u64) -> io::Result<()> {
        // Only whole pages are dropped, and they can be this large.
        const HUGE_PAGE: u64 = 2 << 20;
        drop_clean_pages(self.0.as_fd(), position - position % HUGE_PAGE)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.0.as_fd())
    }
}

/// Reads as much as the page cache holds, without waiting for the device.
#[cfg(target_os = "linux")]
pub(super) fn read_cached(file: BorrowedFd<'_>, buffer: &mut [u8], position: u64) -> io::Result<usize> {
    use rustix::io::{Errno, ReadWriteFlags, pread, preadv2};
    match preadv2(file, &mut [io::IoSliceMut::new(buffer)], position, ReadWriteFlags::NOWAIT) {
        // tmpfs, for one, cannot tell.
        Err(Errno::OPNOTSUPP) => Ok(pread(file, buffer, position)?),
        result => Ok(result?),
    }
}

#[cfg(not(target_os = "linux"))]
fn read_cached(file: BorrowedFd<'_>, buffer: &mut [u8], position: u64) -> io::Result<usize> {
    Ok(rustix::io::pread(file, buffer, position)?)
}

#[cfg(target_os = "linux")]
fn drop_clean_pages(file: BorrowedFd<'_>, from: u64) -> io::Result<()> {
    Ok(rustix::fs::fadvise(file, from, None, rustix::fs::Advice::DontNeed)?)
}

#[cfg(not(target_os = "linux"))]
fn drop_clean_pages(_: BorrowedFd<'_>, _: u64) -> io::Result<()> {
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[tokio::test]
    async fn an_entry_that_cannot_be_examined_never_passes_for_a_plain_file() {
        let dir = tempfile::tempdir().unwrap();
        symlink("unmounted", dir.path().join("orders")).unwrap();
        assert_eq!(
            OsDisk.list(dir.path()).await.unwrap(),
            [DirEntry { name: "orders".into(), is_dir: true }]
        );
        symlink("loop", dir.path().join("loop")).unwrap();
        assert!(OsDisk.list(dir.path()).await.is_err());
    }
}

//! Real files. Cached reads, writes to the page cache and opening a file run on the calling thread. Calls that
//! usually wait for the device run on other threads.

use std::fs::{self, OpenOptions, TryLockError};
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::lanes::Lanes;
use super::sectors::{read_or_blame, try_device};
use crate::platform::page_cache::{drop_clean_pages, read_cached};
use crate::platform::{DirEntry, DirLock, Disk, File, Space};

#[derive(Default)]
pub struct OsDisk {
    /// Each directory has its own threads, so that a slow device holds up no other.
    by_directory: Vec<(PathBuf, Arc<Lanes>)>,
    elsewhere: Arc<Lanes>,
}

impl OsDisk {
    pub fn with_lanes_for(directories: &[PathBuf]) -> Self {
        let by_directory =
            directories.iter().map(|path| (path.clone(), Arc::new(Lanes::of(path.clone())))).collect();
        Self { by_directory, ..Self::default() }
    }

    fn lanes(&self, path: &Path) -> &Arc<Lanes> {
        let around = self.by_directory.iter().filter(|(directory, _)| path.starts_with(directory));
        around
            .max_by_key(|(directory, _)| directory.as_os_str().len())
            .map_or(&self.elsewhere, |(_, lanes)| lanes)
    }

    async fn on_thread<T: Send + 'static>(
        &self,
        path: &Path,
        call: impl FnOnce(PathBuf) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let owned = path.to_owned();
        self.lanes(path).other(move || call(owned)).await
    }
}

fn open(path: &Path, options: &mut OpenOptions) -> io::Result<Arc<fs::File>> {
    options.read(true).write(true).open(path).map(Arc::new)
}

#[async_trait]
impl Disk for OsDisk {
    async fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(OsFile { file: open(path, &mut OpenOptions::new())?, lanes: self.lanes(path).clone() }))
    }

    async fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        // Creating a directory entry can wait for the device, behind all pending write-back.
        let file =
            self.on_thread(path, |path| open(&path, OpenOptions::new().create(true).truncate(false))).await?;
        // Truncate here and not on the disk thread, where a cancelled call could run late and empty a newer
        // file of the same name.
        if file.metadata()?.len() > 0 {
            file.set_len(0)?;
        }
        Ok(Arc::new(OsFile { file, lanes: self.lanes(path).clone() }))
    }

    async fn create_dir_all(&self, path: &Path) -> io::Result<()> {
        self.on_thread(path, fs::create_dir_all).await
    }

    async fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        self.on_thread(dir, list).await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let to = to.to_owned();
        self.on_thread(from, |from| fs::rename(from, to)).await
    }

    async fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.on_thread(path, fs::remove_file).await
    }

    async fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        self.on_thread(path, fs::remove_dir_all).await
    }

    async fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let owned = dir.to_owned();
        self.lanes(dir).sync(move || fs::File::open(owned)?.sync_all()).await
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

fn list(dir: PathBuf) -> io::Result<Vec<DirEntry>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let kind = entry.file_type()?;
        let is_dir = match kind.is_symlink().then(|| fs::metadata(entry.path())) {
            None => kind.is_dir(),
            // A dangling link may point to a disk that is not mounted. Report a directory, so that opening it
            // fails instead of the link being skipped.
            Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => true,
            Some(target) => target?.is_dir(),
        };
        entries.push(DirEntry { name, is_dir });
    }
    entries.sort();
    Ok(entries)
}

struct OsFile {
    file: Arc<fs::File>,
    lanes: Arc<Lanes>,
}

#[async_trait]
impl File for OsFile {
    async fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    async fn read_at(&self, position: u64, length: usize) -> io::Result<Bytes> {
        // Yield now and then, or a long scan of cached data would starve the other tasks.
        tokio::task::consume_budget().await;
        let mut buffer = vec![0; length];
        let mut filled = read_cached(self.file.as_fd(), &mut buffer, position).unwrap_or(0);
        if filled == length {
            return Ok(buffer.into());
        }
        let file = self.file.clone();
        let lanes = self.lanes.clone();
        self.lanes
            .other(move || {
                let try_device = || try_device(lanes.directory.as_deref().ok_or(io::ErrorKind::Unsupported)?);
                while filled < length {
                    let read = || file.read_at(&mut buffer[filled..], position + filled as u64);
                    match read_or_blame(read, try_device) {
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
        let mut written = rustix::io::retry_on_intr(|| rustix::io::pwritev(&*self.file, parts, position))?;
        for part in parts {
            let done = written.min(part.len());
            self.file.write_all_at(&part[done..], position + done as u64)?;
            written -= done;
            position += part.len() as u64;
        }
        Ok(())
    }

    async fn truncate(&self, size: u64) -> io::Result<()> {
        let file = self.file.clone();
        self.lanes.other(move || file.set_len(size)).await
    }

    async fn sync(&self) -> io::Result<()> {
        let file = self.file.clone();
        self.lanes.sync(move || file.sync_data()).await
    }

    async fn write_and_sync(&self, position: u64, bytes: Bytes) -> io::Result<()> {
        let file = self.file.clone();
        self.lanes.commit(move || file.write_all_at(&bytes, position).and_then(|()| file.sync_data())).await
    }

    fn distrust_cache(&self, position: u64) -> io::Result<()> {
        // Only whole pages are dropped, and they can be this large.
        const HUGE_PAGE: u64 = 2 << 20;
        drop_clean_pages(self.file.as_fd(), position - position % HUGE_PAGE)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.file.as_fd())
    }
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
            OsDisk::default().list(dir.path()).await.unwrap(),
            [DirEntry { name: "orders".into(), is_dir: true }]
        );
        symlink("loop", dir.path().join("loop")).unwrap();
        assert!(OsDisk::default().list(dir.path()).await.is_err());
    }
}

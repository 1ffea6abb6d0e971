//! Simulates a power cut for a node of the lab, by undoing its unsynced writes. The same disk can be slow or
//! full.
//!
//! Before the node changes a file, it notes how to undo the change, and a sync drops the notes that it
//! covers. The notes are kept in files, so that a frozen or killed node can lose power too. Changes of names
//! and truncations count as durable at once, as they may be on a real disk.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use wire::platform::{DirEntry, DirLock, Disk, File, Space};

use super::wiring::Wiring;

#[derive(Serialize, Deserialize)]
enum Undo {
    Length(u64),
    Bytes(u64, Vec<u8>),
}

/// One file's notes, stored under its inode number, which a rename keeps.
struct Notes {
    path: PathBuf,
    undo: Vec<Undo>,
    /// How many notes have been dropped from the front of `undo`.
    dropped: usize,
    /// The file's length at the first write since a sync began. Writes beyond that length need no further
    /// note.
    floor: Option<u64>,
}

impl Notes {
    fn load(path: PathBuf) -> io::Result<Self> {
        let undo = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            stored => serde_json::from_slice(&stored?)?,
        };
        Ok(Self { path, undo, dropped: 0, floor: None })
    }

    fn store(&self) -> io::Result<()> {
        if self.undo.is_empty() {
            return absent_is_fine(fs::remove_file(&self.path));
        }
        let draft = self.path.with_extension("tmp");
        fs::write(&draft, serde_json::to_vec(&self.undo)?)?;
        // Renaming over an existing file would make ext4 flush the draft. If the node is killed between these
        // two calls, its unsynced bytes merely survive.
        absent_is_fine(fs::remove_file(&self.path))?;
        fs::rename(draft, &self.path)
    }

    fn before_write(&mut self, file: BorrowedFd, position: u64, length: u64) -> io::Result<()> {
        let known = self.undo.len();
        let floor = match self.floor {
            Some(floor) => floor,
            None => {
                let size = rustix::fs::fstat(file)?.st_size as u64;
                self.undo.push(Undo::Length(size));
                *self.floor.insert(size)
            }
        };
        if position < floor {
            let mut old = vec![0; length.min(floor - position) as usize];
            let read = rustix::io::pread(file, &mut old[..], position)?;
            old.truncate(read);
            self.undo.push(Undo::Bytes(position, old));
        }
        if self.undo.len() > known { self.store() } else { Ok(()) }
    }

    fn drop_up_to(&mut self, mark: usize) -> io::Result<()> {
        let count = mark.saturating_sub(self.dropped);
        self.undo.drain(..count);
        self.dropped += count;
        if count > 0 { self.store() } else { Ok(()) }
    }

    /// Returns the number of notes so far, which a sync that begins now covers. Later writes get new notes.
    fn mark(&mut self) -> usize {
        self.floor = None;
        self.dropped + self.undo.len()
    }
}

pub fn absent_is_fine(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Undoes all that was not synced under `data`, whose node must be dead. Returns how many bytes that was.
pub fn discard(data: &Path, notes_dir: &Path) -> io::Result<u64> {
    let mut lost = 0;
    for entry in fs::read_dir(data)? {
        let (entry, path) = entry.and_then(|it| Ok((it.metadata()?, it.path())))?;
        if entry.is_dir() {
            lost += discard(&path, notes_dir)?;
            continue;
        }
        let mut notes = Notes::load(notes_dir.join(entry.ino().to_string()))?;
        let (file, mut size) = (OpenOptions::new().write(true).open(path)?, entry.len());
        for undo in notes.undo.drain(..).rev() {
            match undo {
                Undo::Length(length) if length < size => {
                    file.set_len(length)?;
                    lost += std::mem::replace(&mut size, length) - length;
                }
                Undo::Length(_) => {}
                Undo::Bytes(position, mut old) => {
                    old.truncate(size.saturating_sub(position) as usize);
                    file.write_all_at(&old, position)?;
                    lost += old.len() as u64;
                }
            }
        }
        notes.store()?;
    }
    Ok(lost)
}

pub struct NotingDisk {
    inner: Arc<dyn Disk>,
    notes_dir: PathBuf,
    wiring: watch::Receiver<Wiring>,
    open: Mutex<BTreeMap<u64, Weak<Mutex<Notes>>>>,
}

impl NotingDisk {
    pub fn new(inner: Arc<dyn Disk>, notes_dir: PathBuf, wiring: watch::Receiver<Wiring>) -> Self {
        Self { inner, notes_dir, wiring, open: Mutex::default() }
    }

    fn wrap(&self, inner: Arc<dyn File>) -> io::Result<Arc<NotingFile>> {
        let inode = rustix::fs::fstat(descriptor(&*inner))?.st_ino;
        let mut open = self.open.lock();
        let notes = match open.get(&inode).and_then(Weak::upgrade) {
            Some(notes) => notes,
            None => Arc::new(Mutex::new(Notes::load(self.notes_dir.join(inode.to_string()))?)),
        };
        if open.len().is_power_of_two() {
            open.retain(|_, it| it.strong_count() > 0);
        }
        open.insert(inode, Arc::downgrade(&notes));
        Ok(Arc::new(NotingFile { inner, notes, wiring: self.wiring.clone() }))
    }
}

fn descriptor(file: &dyn File) -> BorrowedFd<'_> {
    file.descriptor().expect("the lab runs on real files")
}

#[async_trait]
impl Disk for NotingDisk {
    async fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.wrap(self.inner.open(path).await?)?)
    }

    async fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let file = self.wrap(self.inner.create(path).await?)?;
        // The inode number may have been reused, so an earlier file's notes are dropped.
        let mark = file.notes.lock().mark();
        file.notes.lock().drop_up_to(mark)?;
        Ok(file)
    }

    async fn create_dir_all(&self, path: &Path) -> io::Result<()> {
        self.inner.create_dir_all(path).await
    }

    async fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        self.inner.list(dir).await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.inner.rename(from, to).await
    }

    async fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.inner.remove_file(path).await
    }

    async fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        self.inner.remove_dir_all(path).await
    }

    async fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.inner.sync_dir(dir).await
    }

    async fn lock(&self, path: &Path) -> io::Result<DirLock> {
        self.inner.lock(path).await
    }

    async fn space(&self, dir: &Path) -> io::Result<Space> {
        let space = self.inner.space(dir).await?;
        Ok(if self.wiring.borrow().disk.is_full { Space { available: 0, ..space } } else { space })
    }
}

struct NotingFile {
    inner: Arc<dyn File>,
    notes: Arc<Mutex<Notes>>,
    wiring: watch::Receiver<Wiring>,
}

#[async_trait]
impl File for NotingFile {
    async fn size(&self) -> io::Result<u64> {
        self.inner.size().await
    }

    async fn read_at(&self, position: u64, length: usize) -> io::Result<Bytes> {
        self.inner.read_at(position, length).await
    }

    async fn write_at(&self, position: u64, parts: &[IoSlice<'_>]) -> io::Result<()> {
        // A real write completes inline. The lock keeps a sync from beginning between the note and the write.
        let mut notes = self.notes.lock();
        let length = parts.iter().map(|it| it.len() as u64).sum();
        notes.before_write(descriptor(&*self.inner), position, length)?;
        futures_util::FutureExt::now_or_never(self.inner.write_at(position, parts))
            .expect("writes do not wait")
    }

    async fn truncate(&self, size: u64) -> io::Result<()> {
        let outcome = self.inner.truncate(size).await;
        self.notes.lock().mark();
        outcome
    }

    async fn sync(&self) -> io::Result<()> {
        let mark = self.notes.lock().mark();
        let delay = self.wiring.borrow().disk.sync_delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        self.inner.sync().await?;
        self.notes.lock().drop_up_to(mark)
    }

    fn distrust_cache(&self, position: u64) -> io::Result<()> {
        self.inner.distrust_cache(position)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.inner.descriptor()
    }
}

#[cfg(test)]
mod tests {
    use wire::platform::os::OsDisk;

    use super::*;

    #[tokio::test]
    async fn a_power_cut_keeps_exactly_what_was_synced() {
        let (data, notes) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (draft, path) = (data.path().join("draft"), data.path().join("log"));
        let boot = || {
            NotingDisk::new(
                Arc::new(OsDisk::default()),
                notes.path().into(),
                watch::channel(Wiring::default()).1,
            )
        };
        let write = async |file: &Arc<dyn File>, at, text: &str| {
            file.write_at(at, &[IoSlice::new(text.as_bytes())]).await.unwrap();
        };
        let cut = || (discard(data.path(), notes.path()).unwrap(), fs::read_to_string(&path).unwrap());

        let file = boot().create(&draft).await.unwrap();
        write(&file, 0, "synced").await;
        file.sync().await.unwrap();
        write(&file, 4, "XX and more").await;
        boot().rename(&draft, &path).await.unwrap();
        // A later process writes on, after a kill.
        write(&boot().open(&path).await.unwrap(), 0, "Y").await;
        assert_eq!(cut(), (12, "synced".into()));

        let file = boot().open(&path).await.unwrap();
        write(&file, 6, " twice").await;
        file.truncate(4).await.unwrap();
        write(&file, 4, "opated").await;
        assert_eq!(cut(), (6, "sync".into()));
        assert_eq!(cut(), (0, "sync".into()));
    }
}

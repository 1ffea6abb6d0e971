//! Batches that a replica had to truncate although they were committed, kept for an operator to salvage.

use std::io::{self, IoSlice};
use std::path::PathBuf;

use bytes::Bytes;
use wire::platform::BadSector;
use wire::{LeaderEpoch, Offset};

use crate::{ReadError, View};

const EXTENSION: &str = ".aside";
const STEP_BYTES: usize = 1 << 20;

/// The files beside a log that hold such batches.
pub struct SetAside<'a>(&'a View);

impl View {
    pub fn set_aside(&self) -> SetAside<'_> {
        SetAside(self)
    }
}

impl SetAside<'_> {
    /// Copies the view's batches from `from` on, durably, and returns the offset at which the copy ends. All copies
    /// together stay within `limit` bytes: the newest batches are left out, and earlier copies are deleted.
    pub async fn add(&self, from: Offset, lost_in: LeaderEpoch, limit: u64) -> io::Result<Offset> {
        let folder = &self.0.folder;
        let _turn = folder.set_aside_turn.lock().await;
        folder.check_writable()?;
        let mut next = from;
        let mut size = 0;
        let draft = folder.path.join("aside.tmp");
        let file = folder.disk().create(&draft).await?;
        while size < limit {
            let room = (limit - size).min(STEP_BYTES as u64) as usize;
            let slice = match self.0.read(next, self.0.end(), room, room == STEP_BYTES).await {
                Ok(Some(found)) => found,
                Ok(None) | Err(ReadError::Damaged) => break,
                Err(ReadError::Io(error)) => return Err(error),
            };
            let bytes = match slice.range.read().await {
                Err(error) if BadSector::caused(&error) => break,
                read => read?,
            };
            file.write_at(size, &[IoSlice::new(&bytes)]).await?;
            next = slice.end();
            size += bytes.len() as u64;
        }
        if size == 0 || self.0.is_truncated() {
            return folder.disk().remove_file(&draft).await.map(|()| from);
        }
        folder.sync(&*file).await?;
        let path = folder.path.join(format!("{:010}-{:020}{EXTENSION}", lost_in.0, from.0));
        for (older, older_size) in self.files().await?.into_iter().rev().filter(|it| it.0 != path) {
            size += older_size;
            if size > limit {
                folder.disk().remove_file(&older).await?;
            }
        }
        folder.disk().rename(&draft, &path).await?;
        folder.disk().sync_dir(&folder.path).await.map(|()| next)
    }

    /// Reads at `position` as if all the files were one.
    pub async fn read(&self, mut position: u64) -> io::Result<Bytes> {
        for (path, size) in self.files().await? {
            if position < size {
                return self.0.folder.disk().open(&path).await?.read_at(position, STEP_BYTES).await;
            }
            position -= size;
        }
        Ok(Bytes::new())
    }

    pub async fn delete(&self) -> io::Result<()> {
        let _turn = self.0.folder.set_aside_turn.lock().await;
        for (path, _) in self.files().await? {
            self.0.folder.disk().remove_file(&path).await?;
        }
        Ok(())
    }

    /// The paths and sizes, sorted by election and then by offset.
    async fn files(&self) -> io::Result<Vec<(PathBuf, u64)>> {
        let (disk, mut files) = (self.0.folder.disk(), Vec::new());
        if self.0.folder.exists() {
            for entry in
                disk.list(&self.0.folder.path).await?.iter().filter(|it| it.name.ends_with(EXTENSION))
            {
                let path = self.0.folder.path.join(&entry.name);
                files.push((path.clone(), disk.open(&path).await?.size().await?));
            }
        }
        Ok(files)
    }
}

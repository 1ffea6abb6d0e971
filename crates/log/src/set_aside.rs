//! Batches that a replica had to cut although they were committed, kept for an operator to salvage.

use std::io::{self, IoSlice};
use std::path::PathBuf;

use bytes::Bytes;
use wire::{LeaderEpoch, Offset};

use super::{Log, ReadError};

const EXTENSION: &str = ".aside";
const STEP_BYTES: usize = 1 << 20;

impl Log {
    /// Copies the batches from `from` on, durably, and returns where the copy ends. The oldest
    /// batches come first within `limit`, and earlier copies make room for them.
    pub async fn set_aside(&mut self, from: Offset, lost_in: LeaderEpoch, limit: u64) -> io::Result<Offset> {
        self.folder.check_writable()?;
        let (folder, mut next, mut size) = (self.folder.clone(), from, 0);
        let draft = folder.path.join("aside.tmp");
        let file = folder.disk().create(&draft).await?;
        while size < limit {
            let room = (limit - size).min(STEP_BYTES as u64) as usize;
            let excerpt = match self.locate(next, self.end(), room, room == STEP_BYTES).await {
                Ok(Some(found)) => found,
                Ok(None) | Err(ReadError::Damaged) => break,
                Err(ReadError::Io(error)) => return Err(error),
            };
            let bytes = excerpt.0.read().await?;
            file.write_at(size, &[IoSlice::new(&bytes)]).await?;
            (next, size) = (excerpt.2.offset, size + bytes.len() as u64);
        }
        if size == 0 {
            return folder.disk().remove_file(&draft).await.map(|()| from);
        }
        folder.sync(&*file).await?;
        let path = folder.path.join(format!("{:010}-{:020}{EXTENSION}", lost_in.0, from.0));
        for (older, older_size) in self.set_aside_files().await?.into_iter().rev().filter(|it| it.0 != path) {
            size += older_size;
            if size > limit {
                folder.disk().remove_file(&older).await?;
            }
        }
        folder.disk().rename(&draft, &path).await?;
        folder.disk().sync_dir(&folder.path).await.map(|()| next)
    }

    /// Some of all that is set aside, taken as one run of bytes.
    pub async fn read_set_aside(&self, mut position: u64) -> io::Result<Bytes> {
        for (path, size) in self.set_aside_files().await? {
            if position < size {
                return self.folder.disk().open(&path).await?.read_at(position, STEP_BYTES).await;
            }
            position -= size;
        }
        Ok(Bytes::new())
    }

    pub async fn drop_set_aside(&self) -> io::Result<()> {
        for (path, _) in self.set_aside_files().await? {
            self.folder.disk().remove_file(&path).await?;
        }
        Ok(())
    }

    /// By election, then by offset.
    async fn set_aside_files(&self) -> io::Result<Vec<(PathBuf, u64)>> {
        let (disk, mut files) = (self.folder.disk(), Vec::new());
        if self.folder.exists() {
            for entry in disk.list(&self.folder.path).await?.iter().filter(|it| it.name.ends_with(EXTENSION))
            {
                let path = self.folder.path.join(&entry.name);
                files.push((path.clone(), disk.open(&path).await?.size().await?));
            }
        }
        Ok(files)
    }
}

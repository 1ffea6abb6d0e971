//! Segments that may lack on disk what a redo file holds of them.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use futures_util::{StreamExt, stream};
use wire::platform::File;
use wire::{Offset, PartitionId};

use super::background_syncs;
use crate::directory::LogDir;
use crate::directory::folder::{Folder, Kind, Name};

#[derive(Clone, Default)]
pub struct DirtySegments(BTreeMap<(PartitionId, Offset), DirtySegment>);

#[derive(Clone)]
struct DirtySegment {
    path: PathBuf,
    folder: Weak<Folder>,
    /// The log keeps the file open until it is synced through this very handle.
    file: Weak<dyn File>,
    /// The file's name, and its folder's name, may not be on disk either.
    is_new: bool,
}

impl DirtySegments {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_any_of(&self, partition: PartitionId) -> bool {
        self.0.range((partition, Offset(0))..=(partition, Offset(i64::MAX))).next().is_some()
    }

    pub fn add(&mut self, folder: &Arc<Folder>, segment: Offset, position: u64, file: &Arc<dyn File>) {
        let dirty = self.0.entry((folder.partition, segment)).or_insert_with(|| DirtySegment {
            path: path_of(folder, segment),
            folder: Weak::new(),
            file: Arc::downgrade(file),
            is_new: false,
        });
        dirty.folder = Arc::downgrade(folder);
        dirty.file = Arc::downgrade(file);
        dirty.is_new |= position == 0;
    }

    pub async fn sync(&self, dir: &LogDir) -> io::Result<()> {
        let syncs: Vec<_> = self.0.values().map(|segment| segment.sync(dir)).collect();
        // One error must not cancel the others, since a failed sync is reported only once.
        let outcomes: Vec<_> =
            stream::iter(syncs).buffer_unordered(background_syncs(self.0.len())).collect().await;
        outcomes.into_iter().collect::<io::Result<()>>()?;
        if self.0.values().any(|segment| segment.is_new) {
            dir.disk().sync_dir(dir.path()).await?;
        }
        Ok(())
    }
}

impl DirtySegment {
    async fn sync(&self, dir: &LogDir) -> io::Result<()> {
        let file =
            if let Some(file) = self.file.upgrade() { Some(file) } else { open(dir, &self.path).await? };
        let Some(file) = file else { return Ok(()) };
        match self.folder.upgrade() {
            Some(folder) => folder.sync(&*file).await?,
            None => dir.sync(&*file).await?,
        }
        if self.is_new {
            dir.disk().sync_dir(self.path.parent().expect("a segment is in a folder")).await?;
        }
        Ok(())
    }
}

pub fn path_of(folder: &Folder, segment: Offset) -> PathBuf {
    folder.file(Name { base: segment, generation: 0 }, Kind::Batches)
}

/// `None` if there is no such file: cleaning may have removed a segment.
pub async fn open(dir: &LogDir, path: &Path) -> io::Result<Option<Arc<dyn File>>> {
    match dir.disk().open(path).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}

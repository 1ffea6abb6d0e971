//! Writes back what the last process left in a directory's redo files.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::sync::Arc;

use wire::platform::File;
use wire::{Offset, PartitionId};

use super::dirty::{DirtySegments, open, path_of};
use super::file::{FILES, Piece, read_frame};
use crate::directory::sectors::is_unreadable;
use crate::directory::{Folder, LogDir};

const MAX_OPEN: usize = 256;

struct Replay<'a> {
    dir: &'a Arc<LogDir>,
    folders: &'a mut BTreeMap<PartitionId, Arc<Folder>>,
    dirty: DirtySegments,
    /// Each file stays open until it is synced, so that the kernel cannot forget a failed write-back.
    open: BTreeMap<(PartitionId, Offset), Arc<dyn File>>,
}

/// Also removes the files. `folders` holds those of all directories, and gains those that a power cut took back.
pub async fn replay(dir: &Arc<LogDir>, folders: &mut BTreeMap<PartitionId, Arc<Folder>>) -> io::Result<()> {
    let mut found = Vec::new();
    let mut passes = Vec::new();
    for path in FILES.map(|name| dir.path().join(name)) {
        let Some(file) = open(dir, &path).await? else { continue };
        found.push(path);
        passes.extend(read_frame(&*file, &mut 0).await?.map(|first| (first.pass, file)));
    }
    // The numbers wrap around.
    if let [(first, _), (second, _)] = passes[..]
        && second.wrapping_sub(first).cast_signed() < 0
    {
        passes.reverse();
    }
    let mut replay = Replay { dir, folders, dirty: DirtySegments::default(), open: BTreeMap::new() };
    for (pass, file) in passes {
        let mut at = 0;
        while let Some(frame) = read_frame(&*file, &mut at).await?.filter(|frame| frame.pass == pass) {
            for piece in frame.pieces {
                replay.write(piece).await?;
            }
        }
    }
    replay.sync().await?;
    for path in found {
        dir.disk().remove_file(&path).await?;
        dir.disk().sync_dir(dir.path()).await?;
    }
    Ok(())
}

impl Replay<'_> {
    async fn write(&mut self, piece: Piece) -> io::Result<()> {
        let Piece { partition, segment, position, bytes, folder_name } = piece;
        let dir = self.dir;
        let begins_segment = Folder::parse_name(&folder_name) == Some(partition);
        if begins_segment && !self.folders.contains_key(&partition) {
            let path = dir.path().join(folder_name);
            self.folders.insert(partition, Folder::new(dir.clone(), partition, path.clone(), true));
            dir.disk().create_dir_all(&path).await?;
        }
        let Some(folder) = self.folders.get(&partition).filter(|it| Arc::ptr_eq(&it.dir, dir)) else {
            return Ok(());
        };
        // If cleaning had removed the segment, recovery removes it again.
        let file = match self.open.get(&(partition, segment)) {
            Some(file) => Some(file.clone()),
            None if begins_segment => Some(folder.open_or_create(&path_of(folder, segment)).await?),
            None => open(dir, &path_of(folder, segment)).await?,
        };
        // A hole would hide from recovery that a file has lost synced bytes.
        if let Some(file) = file
            && position <= file.size().await?
        {
            match file.write_at(position, &[IoSlice::new(&bytes)]).await {
                // The page has an unreadable sector. Recovery or the scrub finds that damage, and a peer repairs it.
                Err(error)
                    if is_unreadable(&error) && meets_bad_sector(&*file, position, bytes.len()).await => {}
                written => written?,
            }
            self.dirty.add(folder, segment, position, &file);
            self.open.insert((partition, segment), file);
        }
        if self.open.len() >= MAX_OPEN {
            self.sync().await?;
        }
        Ok(())
    }

    async fn sync(&mut self) -> io::Result<()> {
        std::mem::take(&mut self.dirty).sync(self.dir).await?;
        self.open.clear();
        Ok(())
    }
}

async fn meets_bad_sector(file: &dyn File, position: u64, length: usize) -> bool {
    file.read_at(position.saturating_sub(1), length + 1).await.is_err_and(|error| is_unreadable(&error))
}

//! Writes back what the last process left in a directory's redo files.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::path::PathBuf;
use std::sync::Arc;

use wire::platform::File;
use wire::{Offset, PartitionId};

use super::dirty::{DirtySegments, open, path_of};
use super::file::{FILES, Piece, read_frame};
use crate::directory::sectors::meets_bad_sector;
use crate::directory::{Folder, LogDir};

const MAX_OPEN: usize = 256;

struct Replay<'a> {
    dir: &'a Arc<LogDir>,
    folders: &'a BTreeMap<PartitionId, Arc<Folder>>,
    dirty: DirtySegments,
    /// Each file stays open until it is synced, so that the kernel cannot forget a failed write-back.
    open: BTreeMap<(PartitionId, Offset), Arc<dyn File>>,
}

/// What a directory's redo files hold.
pub struct Leftovers {
    /// The files that hold pieces, the older first, each with the number of its pass.
    passes: Vec<(u64, Arc<dyn File>)>,
    /// The files that are not known to be empty.
    to_remove: Vec<PathBuf>,
}

/// Changes nothing on disk. `folders` holds the folders of all directories, and gains those that a power cut took back.
pub async fn find_leftovers(
    dir: &Arc<LogDir>,
    folders: &mut BTreeMap<PartitionId, Arc<Folder>>,
) -> io::Result<Leftovers> {
    let mut to_remove = Vec::new();
    let mut passes = Vec::new();
    for path in FILES.map(|name| dir.path().join(name)) {
        let Some(file) = open(dir, &path).await? else { continue };
        let pass = read_frame(&*file, &mut 0).await?.map(|first| first.pass);
        let mut is_empty = pass.is_some();
        let mut at = 0;
        while let Some(frame) = read_frame(&*file, &mut at).await?.filter(|frame| Some(frame.pass) == pass) {
            is_empty &= frame.pieces.is_empty();
            for Piece { partition, folder_name, .. } in frame.pieces.into_iter().filter(Piece::begins_segment)
            {
                let folder = || Folder::new(dir.clone(), partition, dir.path().join(folder_name), true);
                folders.entry(partition).or_insert_with(folder);
            }
        }
        if !is_empty {
            to_remove.push(path);
            passes.extend(pass.map(|pass| (pass, file)));
        }
    }
    // The numbers wrap around.
    if let [(first, _), (second, _)] = passes[..]
        && second.wrapping_sub(first).cast_signed() < 0
    {
        passes.reverse();
    }
    Ok(Leftovers { passes, to_remove })
}

/// Writes the pieces back, and removes the files.
pub async fn replay(
    dir: &Arc<LogDir>,
    folders: &BTreeMap<PartitionId, Arc<Folder>>,
    Leftovers { passes, to_remove }: Leftovers,
) -> io::Result<()> {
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
    for path in to_remove {
        dir.disk().remove_file(&path).await?;
        dir.disk().sync_dir(dir.path()).await?;
    }
    Ok(())
}

impl Piece {
    fn begins_segment(&self) -> bool {
        Folder::parse_name(&self.folder_name) == Some(self.partition)
    }
}

impl Replay<'_> {
    async fn write(&mut self, piece: Piece) -> io::Result<()> {
        let begins_segment = piece.begins_segment();
        let Piece { partition, segment, position, bytes, .. } = piece;
        let dir = self.dir;
        let Some(folder) = self.folders.get(&partition).filter(|it| Arc::ptr_eq(&it.dir, dir)) else {
            return Ok(());
        };
        // If cleaning had removed the segment, recovery removes it again.
        let file = match self.open.get(&(partition, segment)) {
            Some(file) => Some(file.clone()),
            None if begins_segment => {
                dir.disk().create_dir_all(&folder.path).await?;
                Some(folder.open_or_create(&path_of(folder, segment)).await?)
            }
            None => open(dir, &path_of(folder, segment)).await?,
        };
        // A hole would hide from recovery that a file has lost synced bytes.
        if let Some(file) = file
            && position <= file.size().await?
        {
            match file.write_at(position, &[IoSlice::new(&bytes)]).await {
                // The page has an unreadable sector. Recovery or the scrub finds that damage, and a peer repairs it.
                Err(_) if meets_bad_sector(&*file, position.saturating_sub(1), bytes.len() + 1).await => {}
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

//! Moves a log to another of its node's directories, while appends go on (KIP-113).
//!
//! The files are copied to `NAME.arriving` in the target. With appends stopped, the rest is copied, the old folder is
//! renamed to `NAME.leaving`, and the copy is renamed to `NAME`. Each step is synced before the next.
//!
//! Invariant: after a crash, a folder called `NAME` is the log. If there is none, `NAME.leaving` is. So a start deletes
//! every `.arriving`, and either deletes or restores every `.leaving`.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use wire::platform::Disk;

use super::{DataDirs, Log, PendingTruncation, checkpoint};
use crate::directory::handles::OpenSegments;
use crate::directory::{Folder, Kind};
use crate::{LogDir, RewriteError, View};

pub(super) const ARRIVING: &str = "arriving";
pub(super) const LEAVING: &str = "leaving";
const PIECE_BYTES: u64 = 1 << 20;
/// Each step ends with a sync, so that the copy never piles up writes for the commits to wait behind.
const STEP_BYTES: u64 = 8 << 20;

pub struct Relocation {
    source: Arc<Folder>,
    target: Arc<LogDir>,
    /// The source's counts at the beginning. If either rises, bytes that were copied may have changed.
    truncations: u64,
    overwrites: u64,
    /// How many bytes of each file the copy holds.
    copied: BTreeMap<PathBuf, u64>,
    /// No segment is replaced or deleted while this is held, so files only grow.
    _rewriting: Arc<()>,
}

impl Log {
    /// `None` while a rewrite or a truncation is under way.
    pub fn begin_relocation(&self, target: Arc<LogDir>) -> Option<Relocation> {
        (!self.is_being_rewritten() && self.pending_truncation != PendingTruncation::Requested).then(|| {
            Relocation {
                source: self.folder.clone(),
                target,
                truncations: self.truncations,
                overwrites: self.folder.overwrites(),
                copied: BTreeMap::new(),
                _rewriting: self.rewriting.clone(),
            }
        })
    }

    /// Goes on in another folder, which holds all of the log and a checkpoint.
    fn move_into(&mut self, folder: Arc<Folder>) {
        folder.succeed(&self.folder, self.whole_log());
        self.view.truncations = folder.truncations();
        self.view.retirements = folder.retirements();
        self.view.folder = folder;
        self.view.recent = None;
        self.view.active_file = None;
        self.open = OpenSegments::default();
        self.unreadable_end = None;
        self.durable.forget_retired(|_| true);
        self.durable.note_change();
    }
}

impl Relocation {
    /// Copies some more of the view's files, and returns how many bytes that was.
    pub async fn step(&mut self, log: &View) -> Result<u64, RewriteError> {
        let outcome = self.copy_step(log).await;
        self.check(log)?;
        Ok(outcome?)
    }

    /// Whether a step has copied so little that the rest can be copied while appends wait.
    pub fn is_nearly_done(step_bytes: u64) -> bool {
        step_bytes < STEP_BYTES
    }

    fn check(&self, log: &View) -> Result<(), RewriteError> {
        let is_changed =
            self.source.truncations() != self.truncations || self.source.overwrites() != self.overwrites;
        if is_changed || log.is_truncated() {
            Err(RewriteError::Overtaken)
        } else if let Some(damage) = log.damage() {
            Err(RewriteError::Damaged(damage.start))
        } else if self.target.is_full() {
            Err(io::Error::from(io::ErrorKind::StorageFull).into())
        } else {
            Ok(self.target.check_healthy()?)
        }
    }

    fn destination(&self) -> PathBuf {
        self.target.path().join(self.source.own_name())
    }

    fn staging(&self) -> PathBuf {
        self.destination().with_added_extension(ARRIVING)
    }

    async fn copy_step(&mut self, log: &View) -> io::Result<u64> {
        if !self.source.exists() {
            return Ok(0);
        }
        if self.copied.is_empty() {
            remove_if_there(self.target.disk(), &self.staging()).await?;
            self.target.disk().create_dir_all(&self.staging()).await?;
        }
        let mut budget = STEP_BYTES;
        for segment in log.segments.iter() {
            let name = segment.name();
            budget -= self.copy(self.source.file(name, Kind::Batches), segment.size(), budget).await?;
            if segment.index.stored > 0 {
                match self
                    .copy(self.source.file(name, Kind::Index), segment.index.stored_bytes(), budget)
                    .await
                {
                    // The next search finds the index missing, and has it rebuilt.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    copied => budget -= copied?,
                }
            }
            if budget == 0 {
                return Ok(STEP_BYTES);
            }
        }
        for name in self.source.list().await?.kept_for_people() {
            let path = self.source.path.join(name);
            let size = self.source.disk().open(&path).await?.size().await?;
            budget -= self.copy(path, size, budget).await?;
        }
        Ok(STEP_BYTES - budget)
    }

    /// Extends a file's copy towards `size`, by at most `budget` bytes. Returns by how many.
    async fn copy(&mut self, path: PathBuf, size: u64, budget: u64) -> io::Result<u64> {
        let known = self.copied.get(&path).copied();
        if known.is_some_and(|copied| copied >= size) {
            return Ok(0);
        }
        let disk = self.target.disk();
        let original = disk.open(&path).await?;
        let copy_path = self.staging().join(path.file_name().expect("it is a file"));
        let copy =
            if known.is_some() { disk.open(&copy_path).await? } else { disk.create(&copy_path).await? };
        let from = known.unwrap_or(0);
        let to = size.min(from + budget);
        for position in (from..to).step_by(PIECE_BYTES as usize) {
            let bytes = original.read_at(position, (to - position).min(PIECE_BYTES) as usize).await?;
            copy.write_at(position, &[IoSlice::new(&bytes)]).await?;
        }
        self.target.sync(&*copy).await?;
        self.copied.insert(path, to);
        Ok(to - from)
    }

    /// Deletes the copy.
    pub async fn abandon(self) -> io::Result<()> {
        remove_if_there(self.target.disk(), &self.staging()).await
    }

    /// Deletes the old folder, once `DataDirs::finish_relocation` has succeeded.
    pub async fn tidy(self) -> io::Result<()> {
        if !self.source.exists() {
            return Ok(());
        }
        super::data_dirs::delete_folder(&self.source, &self.source.path.with_added_extension(LEAVING)).await
    }

    /// Makes the copy the log. After an error, either the old folder is still the log, or a directory has failed.
    async fn swap_folders(&self) -> io::Result<()> {
        let (source, disk) = (&self.source, self.target.disk());
        let leaving = source.path.with_added_extension(LEAVING);
        // A checkpoint that is being written must not lose its folder halfway.
        let _turn = source.checkpoint_turn.lock().await;
        disk.rename(&source.path, &leaving).await?;
        let arrival = async {
            disk.sync_dir(source.dir.path()).await?;
            disk.rename(&self.staging(), &self.destination()).await?;
            disk.sync_dir(self.target.path()).await
        };
        // Which name is durable is now unknown, so the log must take no write until a start has found out.
        arrival.await.inspect_err(|error| source.dir.take_offline(error))
    }
}

impl DataDirs {
    /// Copies what is left while appends wait, and has `log` go on in the target directory.
    pub async fn finish_relocation(
        &self,
        log: &mut Log,
        relocation: &mut Relocation,
    ) -> Result<(), RewriteError> {
        relocation.check(log)?;
        let source = relocation.source.clone();
        if source.exists() {
            log.finish_pending_truncation().await?;
            log.checkpoint().await?;
            let _no_setting_aside = source.set_aside_turn.lock().await;
            while relocation.step(log).await? > 0 {}
            // The copy has no summaries, so its checkpoint lists every segment.
            log.durable.summarized.clear();
            let described = log.describe(log.stored_high_watermark()).seal();
            source.disk().write_atomically(&relocation.staging().join(checkpoint::FILE), &described).await?;
            // As after a truncation, this voids the flushes and the reads that still use the old folder.
            log.view.truncations = source.count_truncation(log.whole_log());
            source.dir.redo.release(&source).await?;
            relocation.swap_folders().await?;
        }
        source.close().await;
        let folder = Folder::new(
            relocation.target.clone(),
            source.partition,
            relocation.destination(),
            source.exists(),
        );
        self.place(folder.clone());
        log.move_into(folder);
        Ok(())
    }
}

pub(super) async fn remove_if_there(disk: &dyn Disk, folder: &Path) -> io::Result<()> {
    match disk.remove_dir_all(folder).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

//! One of `log.dirs`, and its health.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::{fmt, io};

use rustix::io::Errno;
use wire::platform::{Disk, File, Space};

use super::handles::Handles;
use super::redo::{Redo, Tail};
use super::sectors::UnreadableEnd;

const MIN_RESERVE: u64 = 32 << 20;
const MAX_RESERVE: u64 = 1 << 30;

/// A log was used after its removal. That says nothing about the disk.
#[derive(Debug, thiserror::Error)]
#[error("the log in {0} has been removed or opened again")]
pub(crate) struct Closed(pub PathBuf);

impl Closed {
    pub fn caused(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
}

pub struct LogDir {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    pub(crate) handles: Arc<Handles>,
    pub(crate) redo: Redo,
    /// The memory in which its logs keep their newest bytes.
    pub(crate) recent_bytes: Arc<AtomicUsize>,
    is_failed: AtomicBool,
    is_full: AtomicBool,
    has_format_2: AtomicBool,
}

impl LogDir {
    pub(crate) fn new(disk: Arc<dyn Disk>, path: PathBuf, handles: Arc<Handles>, redo: Redo) -> Arc<Self> {
        Arc::new(Self {
            disk,
            path,
            handles,
            redo,
            recent_bytes: Arc::default(),
            is_failed: false.into(),
            is_full: false.into(),
            has_format_2: false.into(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A failed directory takes no writes until the node restarts.
    pub fn is_failed(&self) -> bool {
        self.is_failed.load(Ordering::SeqCst)
    }

    /// Advice to stop appending. Logs do not enforce it: checkpoints and repairs use the reserve.
    pub fn is_full(&self) -> bool {
        self.is_full.load(Ordering::SeqCst)
    }

    /// From now on, sealed segments get summaries, there are two redo files, and a redo file can stand in for a new
    /// segment. Release 0.1.0 cannot open such a directory.
    pub fn enable_format_2(&self) {
        self.has_format_2.store(true, Ordering::Relaxed);
    }

    pub(crate) fn has_format_2(&self) -> bool {
        self.has_format_2.load(Ordering::Relaxed)
    }

    /// Marks the directory as full or as failed, whichever `error` shows.
    pub fn fail(&self, error: &io::Error) {
        if is_out_of_space(error) {
            self.set_full(true);
        } else if matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE)) {
            tracing::warn!(
                "cannot open a file in {}: {error}; raise the limit on open files",
                self.path.display()
            );
        } else if !Closed::caused(error) && !error.get_ref().is_some_and(|cause| cause.is::<UnreadableEnd>())
        {
            self.take_offline(error);
        }
    }

    /// Whether the disk is within three times its reserve of having no room at all.
    pub async fn is_short_of_space(&self) -> bool {
        let space = self.disk.space(&self.path).await;
        self.is_full() || space.is_ok_and(|space| space.available < 3 * reserve_of(space.total))
    }

    /// Marks the directory full when it is down to its reserve, and clears that when there is room.
    pub async fn check_space(&self) {
        match self.disk.space(&self.path).await {
            Ok(Space { total, available }) => {
                let reserve = reserve_of(total);
                // The margin keeps a nearly full disk from flapping.
                let needed = if self.is_full() { reserve + reserve / 2 } else { reserve };
                self.set_full(available < needed);
            }
            Err(error) => self.fail(&error),
        }
    }

    /// Makes the tails durable with one sync, which raises their logs' synced ends. A log whose synced end has not
    /// risen afterwards must be flushed by itself.
    pub async fn sync_tails(&self, tails: Vec<Tail>) {
        self.redo.sync(self, tails).await;
    }

    /// Returns once a redo file holds so much that it should be drained.
    pub async fn redo_is_filling(&self) {
        self.redo.is_filling.notified().await;
    }

    /// Syncs the segments whose newest bytes are durable only in a redo file, and empties that file.
    pub async fn drain_redo(&self) -> io::Result<()> {
        self.redo.drain(self).await.inspect_err(|error| self.fail(error))
    }

    pub async fn space(&self) -> io::Result<Space> {
        self.disk.space(&self.path).await
    }

    pub(crate) fn disk(&self) -> &(dyn Disk + 'static) {
        &*self.disk
    }

    pub(crate) fn check_healthy(&self) -> io::Result<()> {
        if self.is_failed() {
            let path = self.path.display();
            return Err(io::Error::other(format!("{path} has failed; check its disk and restart the node")));
        }
        Ok(())
    }

    /// A sync that failed may have dropped the bytes, and the next would report success. So any
    /// error is final, even a lack of space.
    pub(crate) async fn sync(&self, file: &dyn File) -> io::Result<()> {
        self.check_healthy()?;
        file.sync().await.inspect_err(|error| self.take_offline(error))
    }

    pub(crate) fn take_offline(&self, error: &io::Error) {
        if !self.is_failed.swap(true, Ordering::SeqCst) {
            let path = self.path.display();
            tracing::error!("{path} is offline: {error}; check its disk, and restart the node");
        }
    }

    fn set_full(&self, is_full: bool) {
        let path = self.path.display();
        match (self.is_full.swap(is_full, Ordering::SeqCst), is_full) {
            (false, true) => tracing::warn!("{path} is full; writes resume when space is freed"),
            (true, false) => tracing::info!("{path} has space again"),
            _ => {}
        }
    }
}

impl fmt::Debug for LogDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}

pub(crate) fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

fn reserve_of(total: u64) -> u64 {
    (total / 100).clamp(MIN_RESERVE, MAX_RESERVE).min(total / 10)
}

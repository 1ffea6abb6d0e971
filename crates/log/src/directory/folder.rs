//! One log's folder and the names in it.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use tokio::sync::Mutex;
use wire::platform::{DirEntry, Disk, File};
use wire::{Offset, PartitionId, TopicId};

use super::log_dir::{Closed, LogDir};

/// Leaves room for the rest of a folder's name within 255 bytes.
const MAX_NAME_IN_FOLDER: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Batches,
    Index,
    /// Batches that are still being written, to replace a segment.
    Draft,
    Summary,
    /// An index that is being rebuilt.
    IndexDraft,
    /// What an interrupted write of a summary leaves.
    SummaryDraft,
}

impl Kind {
    fn extension(self) -> &'static str {
        match self {
            Self::Batches => "log",
            Self::Index => "idx",
            Self::Draft => "draft",
            Self::Summary => "sum",
            Self::IndexDraft => "idx.tmp",
            Self::SummaryDraft => "sum.tmp",
        }
    }
}

/// Which files hold a segment. A rewritten segment gets new files, since readers may hold the old.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub base: Offset,
    /// 0 for a segment as it was appended.
    pub generation: u64,
}

impl Name {
    fn parse(file: &str, kind: Kind) -> Option<Self> {
        let stem = file.strip_suffix(kind.extension())?.strip_suffix('.')?;
        let (digits, generation) = stem.split_once('.').unwrap_or((stem, "0"));
        let name = Self { base: Offset(digits.parse().ok()?), generation: generation.parse().ok()? };
        (name.with(kind) == file).then_some(name)
    }

    /// Kafka's tools read the base offset up to the first dot.
    fn with(self, kind: Kind) -> String {
        match self.generation {
            0 => format!("{:020}.{}", self.base.0, kind.extension()),
            generation => format!("{:020}.{generation}.{}", self.base.0, kind.extension()),
        }
    }
}

/// The files in a folder.
pub struct Listing(Vec<DirEntry>);

impl Listing {
    /// Sorted.
    pub fn of(&self, kind: Kind) -> Vec<Name> {
        let mut names: Vec<_> = self.0.iter().filter_map(|entry| Name::parse(&entry.name, kind)).collect();
        names.sort();
        names
    }

    /// The files that hold what the log had to drop, and that only a person reads.
    pub fn kept_for_people(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .map(|entry| &*entry.name)
            .filter(|name| name.ends_with(".aside") || name.ends_with(".cut"))
    }
}

/// How much of a log survives a power cut.
#[derive(Clone, Copy, Debug, Default)]
pub struct SyncedEnd {
    pub offset: Offset,
    /// Where that offset is in its segment. It means nothing if the offset begins a segment.
    pub position: u64,
}

/// Shared by a log, its flushes and [`crate::DataDirs`].
pub struct Folder {
    pub dir: Arc<LogDir>,
    pub partition: PartitionId,
    pub path: PathBuf,
    exists: AtomicBool,
    is_closed: AtomicBool,
    /// Counts truncations. Each one voids the flushes that began before it.
    truncations: AtomicU64,
    /// Kept here, so that a sync finishes without the log's writer. A truncation is counted under this lock.
    synced_end: parking_lot::Mutex<SyncedEnd>,
    /// Counts the segments that retention or a rewrite has taken out of the log.
    retirements: AtomicU64,
    /// Counts the files that were removed because no checkpoint needs them any more.
    removals: AtomicU64,
    /// Counts the repairs that changed bytes in place.
    overwrites: AtomicU64,
    /// The number of the newest flush that began to write a checkpoint. Held during the write.
    pub checkpoint_turn: Mutex<u64>,
    /// The kernel reports a failed sync only once, so no other sync may overlap it.
    sync_turn: Mutex<()>,
    /// Held while batches are set aside, or those files are deleted.
    pub set_aside_turn: Mutex<()>,
    /// The segments that readers have open, so that they share descriptors. A name can mean another file after a
    /// truncation, so the key holds the count of truncations too.
    being_read: parking_lot::Mutex<BTreeMap<(u64, Name), Weak<dyn File>>>,
}

impl Folder {
    pub fn new(dir: Arc<LogDir>, partition: PartitionId, path: PathBuf, exists: bool) -> Arc<Self> {
        Arc::new(Self {
            dir,
            partition,
            path,
            exists: exists.into(),
            is_closed: false.into(),
            truncations: 0.into(),
            synced_end: Default::default(),
            retirements: 0.into(),
            removals: 0.into(),
            overwrites: 0.into(),
            checkpoint_turn: Mutex::new(0),
            sync_turn: Mutex::new(()),
            set_aside_turn: Mutex::new(()),
            being_read: Default::default(),
        })
    }

    /// The topic's name is there for people. Only the index and the id identify the folder.
    pub fn name(partition: PartitionId, topic_name: &str) -> String {
        let is_safe = |c: &char| c.is_ascii_alphanumeric() || "._-".contains(*c);
        let name: String = topic_name.chars().filter(is_safe).take(MAX_NAME_IN_FOLDER).collect();
        format!("{name}-{}.{}", partition.index, partition.topic)
    }

    pub fn parse_name(name: &str) -> Option<PartitionId> {
        let (rest, topic) = name.rsplit_once('.')?;
        let (_, index) = rest.rsplit_once('-')?;
        Some(PartitionId { topic: TopicId(topic.parse().ok()?), index: index.parse().ok()? })
    }

    pub fn own_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn disk(&self) -> &(dyn Disk + 'static) {
        self.dir.disk()
    }

    pub fn file(&self, name: Name, kind: Kind) -> PathBuf {
        self.path.join(name.with(kind))
    }

    pub async fn list(&self) -> io::Result<Listing> {
        self.disk().list(&self.path).await.map(Listing)
    }

    /// For a view that was taken after that many truncations.
    pub async fn open_for_reading(&self, name: Name, truncations: u64) -> io::Result<Arc<dyn File>> {
        self.check_open()?;
        if let Some(file) = self.being_read.lock().get(&(truncations, name)).and_then(Weak::upgrade) {
            return Ok(file);
        }
        let file = self.disk().open(&self.file(name, Kind::Batches)).await?;
        let mut being_read = self.being_read.lock();
        being_read.retain(|_, file| file.strong_count() > 0);
        being_read.insert((truncations, name), Arc::downgrade(&file));
        Ok(file)
    }

    pub async fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        match self.disk().open(path).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.disk().create(path).await,
            opened => opened,
        }
    }

    pub fn exists(&self) -> bool {
        self.exists.load(Ordering::SeqCst)
    }

    pub async fn create(&self) -> io::Result<()> {
        if !self.exists() {
            let _turn = self.checkpoint_turn.lock().await;
            self.check_writable()?;
            self.disk().create_dir_all(&self.path).await?;
            // A log that the start has overlooked must not be taken for a new one, and emptied.
            if !self.disk().list(&self.path).await?.is_empty() {
                let why =
                    format!("{} holds files that were not there when the node started", self.path.display());
                return Err(io::Error::new(io::ErrorKind::AlreadyExists, why));
            }
            self.exists.store(true, Ordering::SeqCst);
        }
        Ok(())
    }

    pub async fn sync(&self, file: &dyn File) -> io::Result<()> {
        let _turn = self.sync_turn.lock().await;
        self.dir.sync(file).await
    }

    /// Ends all writing through this handle, before the folder is removed or opened again.
    pub async fn close(&self) {
        let _turn = self.checkpoint_turn.lock().await;
        self.is_closed.store(true, Ordering::SeqCst);
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }

    pub fn check_open(&self) -> io::Result<()> {
        if self.is_closed() { Err(io::Error::other(Closed(self.path.clone()))) } else { Ok(()) }
    }

    pub fn check_writable(&self) -> io::Result<()> {
        self.check_open()?;
        self.dir.check_healthy()
    }

    pub fn truncations(&self) -> u64 {
        self.truncations.load(Ordering::SeqCst)
    }

    pub fn removals(&self) -> u64 {
        self.removals.load(Ordering::SeqCst)
    }

    /// Removes a file, if it is there.
    pub async fn remove(&self, name: Name, kind: Kind) -> io::Result<()> {
        self.removals.fetch_add(1, Ordering::SeqCst);
        match self.disk().remove_file(&self.file(name, kind)).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    /// Removes a draft, and the index that was begun for it.
    pub async fn discard(&self, name: Name) -> io::Result<()> {
        self.remove(name, Kind::Index).await?;
        self.remove(name, Kind::Draft).await
    }

    pub fn synced_end(&self) -> SyncedEnd {
        *self.synced_end.lock()
    }

    /// A sync that began after `truncations` truncations has reached `end`. A later truncation voids it.
    pub fn raise_synced_end(&self, truncations: u64, end: SyncedEnd) {
        let mut synced = self.synced_end.lock();
        if truncations == self.truncations() && end.offset > synced.offset {
            *synced = end;
        }
    }

    /// The log now ends at `end`. Returns the new count.
    pub fn count_truncation(&self, end: SyncedEnd) -> u64 {
        let mut synced = self.synced_end.lock();
        if synced.offset >= end.offset {
            *synced = end;
        }
        self.truncations.fetch_add(1, Ordering::SeqCst) + 1
    }

    /// Takes over from the folder that held the same log. Whatever began on that folder counts as overtaken.
    pub fn succeed(&self, former: &Self, synced_end: SyncedEnd) {
        self.truncations.store(former.truncations() + 1, Ordering::SeqCst);
        *self.synced_end.lock() = synced_end;
    }

    pub fn overwrites(&self) -> u64 {
        self.overwrites.load(Ordering::SeqCst)
    }

    pub fn count_overwrite(&self) {
        self.overwrites.fetch_add(1, Ordering::SeqCst);
    }

    pub fn retirements(&self) -> u64 {
        self.retirements.load(Ordering::SeqCst)
    }

    /// Returns the new count.
    pub fn count_retirement(&self) -> u64 {
        self.retirements.fetch_add(1, Ordering::SeqCst) + 1
    }
}

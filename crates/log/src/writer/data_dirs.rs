//! A node's directories: claiming them, and placing logs in them.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use wire::platform::{DirLock, Disk, Host};
use wire::{BrokerEpoch, NodeId, Offset, PartitionId, Uuid, message};

use super::relocation::{ARRIVING, LEAVING, remove_if_there};
use super::{Log, LogConfig};
use crate::LogDir;
use crate::directory::envelope::Envelope;
use crate::directory::folder::Folder;
use crate::directory::handles::Handles;
use crate::directory::identity::{Identity, LOCK_FILE, OpenError};
use crate::directory::redo::{self, Redo};

/// The quorum's folder in the metadata directory.
const METADATA_FOLDER: &str = "metadata";
const REMOVED: &str = "removed";
const MARKER_FILE: &str = "clean-shutdown";
const MARKER: Envelope = Envelope { magic: *b"HWCS", version: 1 };

message! {
    /// Proof that the last process synced every log before it ended.
    #[derive(Eq)]
    pub struct CleanShutdown {
        broker_epoch: BrokerEpoch,
        log_ends: BTreeMap<PartitionId, Offset>,
    }
}

/// Directories that are blank or this node's. Nothing in them has been changed yet.
pub struct Inspected {
    disk: Arc<dyn Disk>,
    /// The log directories, then the metadata directory unless it is one of them.
    paths: Vec<PathBuf>,
    log_dir_count: usize,
    metadata_dir: PathBuf,
    node: NodeId,
    configured_cluster: Option<Uuid>,
}

pub struct DataDirs {
    setup: Inspected,
    /// One for each of the setup's paths.
    identities: tokio::sync::Mutex<Vec<Identity>>,
    directory_id: Uuid,
    /// What that id is without the directories that were blank.
    former_id: Uuid,
    cluster_id: Mutex<Option<Uuid>>,
    dirs: Vec<Arc<LogDir>>,
    placement: Mutex<Placement>,
    _locks: Vec<DirLock>,
}

#[derive(Default)]
struct Placement {
    folders: BTreeMap<PartitionId, Arc<Folder>>,
    counts: BTreeMap<PathBuf, usize>,
}

impl Placement {
    fn insert(&mut self, partition: PartitionId, folder: Arc<Folder>) {
        self.remove(partition);
        *self.counts.entry(folder.dir.path().to_owned()).or_default() += 1;
        self.folders.insert(partition, folder);
    }

    fn remove(&mut self, partition: PartitionId) -> Option<Arc<Folder>> {
        let folder = self.folders.remove(&partition)?;
        *self.counts.get_mut(folder.dir.path()).expect("it was counted") -= 1;
        Some(folder)
    }
}

impl Inspected {
    /// Creates and locks the directories, and marks the blank ones as this node's.
    pub async fn claim(self, host: &dyn Host) -> Result<DataDirs, OpenError> {
        let mut locks = Vec::new();
        for dir in &self.paths {
            self.disk.create_dir_all(dir).await.map_err(OpenError::io(dir))?;
            locks.push(self.disk.lock(&dir.join(LOCK_FILE)).await.map_err(|error| match error.kind() {
                io::ErrorKind::WouldBlock => OpenError::Locked { dir: dir.clone() },
                _ => OpenError::io(dir)(error),
            })?);
        }
        // Another process may have come and gone since the inspection.
        let found = self.identities().await?;
        let cluster = found.iter().flatten().find_map(|identity| identity.cluster);
        let former_id = combined_id(found.iter().flatten());
        let mut identities = Vec::new();
        for (dir, found) in self.paths.iter().zip(found) {
            let directory = found.map_or_else(|| Uuid::random(host), |identity| identity.directory);
            let identity = Identity { node: self.node, cluster, directory };
            if found.is_none() {
                self.sync_ancestors(dir).await?;
            }
            if found != Some(identity) {
                identity.write(&*self.disk, dir).await?;
            }
            // What a killed process left unsynced is about to be relied on.
            self.disk.sync_dir(dir).await.map_err(OpenError::io(dir))?;
            identities.push(identity);
        }

        let log_dirs = self.paths[..self.log_dir_count].iter();
        let new_dir = |path: &PathBuf| {
            let handles = Handles::new(host.open_file_limit(), self.log_dir_count);
            let redo = Redo::new(Uuid::random(host).0 as u64);
            LogDir::new(self.disk.clone(), path.clone(), handles, redo)
        };
        let dirs: Vec<_> = log_dirs.map(new_dir).collect();
        let mut folders = BTreeMap::new();
        let mut leaving = Vec::new();
        for dir in &dirs {
            leaving.extend(find_logs(dir, &mut folders).await?);
        }
        for folder in leaving {
            conclude_relocation(&folder, &mut folders).await.map_err(OpenError::io(&folder.path))?;
        }
        for dir in &dirs {
            // A node that cannot tell which logs a directory holds would open them empty in another.
            let leftovers =
                redo::find_leftovers(dir, &mut folders).await.map_err(OpenError::io(dir.path()))?;
            if let Err(error) = redo::replay(dir, &folders, leftovers).await {
                // Its logs must not open without those bytes, but the other directories can serve.
                dir.take_offline(&error);
            }
        }
        let mut placement = Placement::default();
        folders.into_iter().for_each(|(partition, folder)| placement.insert(partition, folder));
        Ok(DataDirs {
            setup: self,
            directory_id: combined_id(identities.iter()),
            former_id,
            identities: identities.into(),
            cluster_id: cluster.into(),
            dirs,
            placement: placement.into(),
            _locks: locks,
        })
    }

    async fn identities(&self) -> Result<Vec<Option<Identity>>, OpenError> {
        let (mut identities, mut cluster) = (Vec::<Option<Identity>>::new(), self.configured_cluster);
        for dir in &self.paths {
            let is_expected = |name: &str| {
                (*dir == self.metadata_dir && name == METADATA_FOLDER)
                    || self.paths.iter().any(|other| other.starts_with(dir.join(name)))
            };
            let identity = Identity::read(&*self.disk, dir, is_expected).await?;
            if let Some(identity) = identity {
                let dir = dir.clone();
                if identity.node != self.node {
                    return Err(OpenError::OtherNode { dir, found: identity.node, expected: self.node });
                }
                if let Some((found, expected)) = identity.cluster.zip(cluster).filter(|(a, b)| a != b) {
                    return Err(OpenError::OtherCluster { dir, found, expected });
                }
                let is_twin =
                    |other: &Option<Identity>| other.is_some_and(|it| it.directory == identity.directory);
                if let Some(twin) = identities.iter().position(is_twin) {
                    return Err(OpenError::SameDirectory { first: self.paths[twin].clone(), second: dir });
                }
                cluster = cluster.or(identity.cluster);
            }
            identities.push(identity);
        }
        Ok(identities)
    }

    /// Syncs the ancestors of `dir`, any of which may have just been created.
    async fn sync_ancestors(&self, dir: &Path) -> Result<(), OpenError> {
        use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
        for ancestor in dir.ancestors().skip(1) {
            let ancestor = if ancestor.as_os_str().is_empty() { Path::new(".") } else { ancestor };
            match self.disk.sync_dir(ancestor).await {
                // This process created nothing in such a place.
                Err(error)
                    if matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | InvalidInput) =>
                {
                    break;
                }
                synced => synced.map_err(OpenError::io(ancestor))?,
            }
        }
        Ok(())
    }
}

fn combined_id<'a>(identities: impl Iterator<Item = &'a Identity>) -> Uuid {
    Uuid::from_random(identities.fold(0, |bits, identity| bits ^ identity.directory.0))
}

/// Also finishes the removals that were interrupted. Returns the folders that a relocation has renamed, under their
/// former names.
async fn find_logs(
    dir: &Arc<LogDir>,
    folders: &mut BTreeMap<PartitionId, Arc<Folder>>,
) -> Result<Vec<Arc<Folder>>, OpenError> {
    let mut leaving = Vec::new();
    let entries = dir.disk().list(dir.path()).await.map_err(OpenError::io(dir.path()))?;
    for entry in entries.iter().filter(|entry| entry.is_dir) {
        let path = dir.path().join(&entry.name);
        if let Some(partition) = Folder::parse_name(&entry.name) {
            if let Some(twin) =
                folders.insert(partition, Folder::new(dir.clone(), partition, path.clone(), true))
            {
                return Err(OpenError::SamePartition { first: twin.path.clone(), second: path });
            }
        } else if let Some((name, extension)) = entry.name.rsplit_once('.')
            && let Some(partition) = Folder::parse_name(name)
        {
            match extension {
                REMOVED | ARRIVING => dir.disk().remove_dir_all(&path).await.map_err(OpenError::io(&path))?,
                LEAVING => leaving.push(Folder::new(dir.clone(), partition, dir.path().join(name), true)),
                _ => {}
            }
        }
    }
    Ok(leaving)
}

/// Deletes the folder if its copy has taken its place, and otherwise gives it back its name.
async fn conclude_relocation(
    folder: &Arc<Folder>,
    folders: &mut BTreeMap<PartitionId, Arc<Folder>>,
) -> io::Result<()> {
    let leaving = folder.path.with_added_extension(LEAVING);
    if folders.contains_key(&folder.partition) {
        return delete_folder(folder, &leaving).await;
    }
    folder.disk().rename(&leaving, &folder.path).await?;
    folders.insert(folder.partition, folder.clone());
    folder.disk().sync_dir(folder.dir.path()).await
}

/// Deletes a folder that is now at `path`. A crash leaves all of it or none.
pub(super) async fn delete_folder(folder: &Folder, path: &Path) -> io::Result<()> {
    let (disk, removed) = (folder.disk(), folder.path.with_added_extension(REMOVED));
    remove_if_there(disk, &removed).await?;
    match disk.rename(path, &removed).await {
        // An earlier attempt may have got past the rename.
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    disk.sync_dir(folder.dir.path()).await?;
    remove_if_there(disk, &removed).await
}

impl DataDirs {
    /// Checks that the directories are blank or this node's, and changes nothing.
    pub async fn inspect(
        disk: Arc<dyn Disk>,
        log_dirs: &[PathBuf],
        metadata_dir: &Path,
        node: NodeId,
        cluster_id: Option<Uuid>,
    ) -> Result<Inspected, OpenError> {
        let mut paths = Vec::new();
        for dir in log_dirs {
            if !paths.contains(dir) {
                paths.push(dir.clone());
            }
        }
        let (log_dir_count, metadata_dir) = (paths.len(), metadata_dir.to_owned());
        if !paths.contains(&metadata_dir) {
            paths.push(metadata_dir.clone());
        }
        let inspected =
            Inspected { disk, paths, log_dir_count, metadata_dir, node, configured_cluster: cluster_id };
        inspected.identities().await?;
        Ok(inspected)
    }

    /// Names this set of directories. It changes when one is wiped, replaced, added or left out.
    pub fn directory_id(&self) -> Uuid {
        self.directory_id
    }

    /// Whether a directory is gone from the set that had that id. One that was only added does not count.
    pub fn lacks_some_of(&self, directory_id: Uuid) -> bool {
        ![self.directory_id, self.former_id].contains(&directory_id)
    }

    /// `None` until the node has first joined a cluster.
    pub fn cluster_id(&self) -> Option<Uuid> {
        *self.cluster_id.lock()
    }

    /// Binds the directories to a cluster for good.
    pub async fn join_cluster(&self, cluster: Uuid) -> Result<(), OpenError> {
        let mut identities = self.identities.lock().await;
        for (dir, identity) in self.setup.paths.iter().zip(identities.iter()) {
            if let Some(found) = identity.cluster.filter(|&found| found != cluster) {
                return Err(OpenError::OtherCluster { dir: dir.clone(), found, expected: cluster });
            }
        }
        if let Some(expected) = self.setup.configured_cluster.filter(|&expected| expected != cluster) {
            return Err(OpenError::UnexpectedCluster { found: cluster, expected });
        }
        for (dir, identity) in self.setup.paths.iter().zip(identities.iter_mut()) {
            if identity.cluster.is_none() {
                let joined = Identity { cluster: Some(cluster), ..*identity };
                joined.write(&*self.setup.disk, dir).await?;
                *identity = joined;
            }
        }
        *self.cluster_id.lock() = Some(cluster);
        Ok(())
    }

    /// Removes the marker durably. Call it before opening any log. A marker that is damaged, or was
    /// written for other directories, counts as none.
    pub async fn take_clean_marker(&self) -> io::Result<Option<CleanShutdown>> {
        let Inspected { disk, metadata_dir, .. } = &self.setup;
        let path = metadata_dir.join(MARKER_FILE);
        let Some(bytes) = disk.read(&path).await? else { return Ok(None) };
        disk.remove_file(&path).await?;
        disk.sync_dir(metadata_dir).await?;
        let stored = MARKER.open::<(Uuid, CleanShutdown)>(&bytes).ok();
        Ok(stored.filter(|(id, _)| *id == self.directory_id).map(|(_, marker)| marker))
    }

    /// Call it once every log is flushed. It refuses if a directory has failed.
    pub async fn write_clean_marker(&self, marker: &CleanShutdown) -> io::Result<()> {
        for dir in &self.dirs {
            dir.drain_redo().await?;
            dir.check_healthy()?;
        }
        let bytes = MARKER.seal(&(self.directory_id, marker.clone()));
        self.setup.disk.write_atomically(&self.setup.metadata_dir.join(MARKER_FILE), &bytes).await
    }

    /// The partitions that have a folder.
    pub fn stored(&self) -> Vec<PartitionId> {
        let placement = self.placement.lock();
        placement
            .folders
            .iter()
            .filter(|(_, folder)| folder.exists())
            .map(|(&partition, _)| partition)
            .collect()
    }

    /// With the topic's name as the folder has it, which is cut short if it is very long.
    pub fn stored_with_names(&self) -> Vec<(PartitionId, String)> {
        let name = |id| {
            let folder = self.placement.lock().folders.get(&id)?.path.file_name()?.to_str()?.to_owned();
            Some((id, folder.rsplit_once('.')?.0.rsplit_once('-')?.0.to_owned()))
        };
        self.stored().into_iter().filter_map(name).collect()
    }

    /// Recovers a log, or starts one that touches no disk until it is written. An earlier `Log` of the
    /// partition stops working.
    pub async fn open_log(
        &self,
        partition: PartitionId,
        topic_name: &str,
        config: LogConfig,
    ) -> io::Result<Log> {
        let old = self.close(partition).await.filter(|old| old.exists());
        let folder = {
            let mut placement = self.placement.lock();
            let folder = match old {
                Some(old) => Folder::new(old.dir.clone(), partition, old.path.clone(), true),
                None => {
                    placement.remove(partition);
                    let dir = self.least_used(&placement)?;
                    Folder::new(
                        dir.clone(),
                        partition,
                        dir.path().join(Folder::name(partition, topic_name)),
                        false,
                    )
                }
            };
            placement.insert(partition, folder.clone());
            folder
        };
        if !folder.exists() {
            return Ok(Log::empty(folder, config));
        }
        folder.check_writable()?;
        let path = folder.path.clone();
        Log::recover(folder, config).await.inspect_err(|error| {
            tracing::error!("cannot open the log in {}: {error}", path.display());
        })
    }

    /// Deletes a log, if there is one. A crash leaves all of it or none.
    pub async fn remove_log(&self, partition: PartitionId) -> io::Result<()> {
        let Some(folder) = self.close(partition).await.filter(|folder| folder.exists()) else {
            self.placement.lock().remove(partition);
            return Ok(());
        };
        match folder.dir.redo.release(&folder).await {
            // A failed directory gets no new folder of this name until a start has removed its redo file.
            Err(error) if !folder.dir.is_failed() => return Err(error),
            _ => {}
        }
        delete_folder(&folder, &folder.path).await?;
        self.placement.lock().remove(partition);
        Ok(())
    }

    pub(super) fn place(&self, folder: Arc<Folder>) {
        self.placement.lock().insert(folder.partition, folder);
    }

    pub fn dirs(&self) -> &[Arc<LogDir>] {
        &self.dirs
    }

    async fn close(&self, partition: PartitionId) -> Option<Arc<Folder>> {
        let folder = self.placement.lock().folders.get(&partition).cloned()?;
        folder.close().await;
        Some(folder)
    }

    /// The working directory with the fewest logs, and a full one only if all are.
    fn least_used(&self, placement: &Placement) -> io::Result<&Arc<LogDir>> {
        let working = self.dirs.iter().filter(|dir| !dir.is_failed());
        working
            .min_by_key(|dir| (dir.is_full(), placement.counts.get(dir.path()).copied().unwrap_or(0)))
            .ok_or_else(|| io::Error::other("no log directory works; check the disks and restart the node"))
    }
}

//! What each call of [`Disk`] and [`File`] does to the tree.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rand::Rng;
use wire::platform::{BadSector, DirEntry, DirLock, Disk, File, Space};

use super::tree::{DirNode, FileChange, FileNode, Node};
use super::{Call, SimDisk, State, broken};

const UNLIMITED: u64 = 1 << 40;

fn names(path: &Path) -> impl Iterator<Item = String> {
    path.components().filter_map(|component| match component {
        Component::Normal(name) => Some(name.to_string_lossy().into_owned()),
        _ => None,
    })
}

impl Node {
    fn into_dir(self) -> io::Result<Arc<Mutex<DirNode>>> {
        match self {
            Self::Dir(dir) => Ok(dir),
            Self::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    pub(super) fn into_file(self) -> io::Result<Arc<Mutex<FileNode>>> {
        match self {
            Self::File(file) => Ok(file),
            Self::Dir(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }
}

impl State {
    pub(super) fn find(&self, path: &Path) -> io::Result<Node> {
        names(path).try_fold(self.root.clone(), |node, name| {
            node.into_dir()?.lock().entries.get(&name).cloned().ok_or(ErrorKind::NotFound.into())
        })
    }

    fn parent(&self, path: &Path) -> io::Result<(Arc<Mutex<DirNode>>, String)> {
        let (parent, name) = path.parent().zip(names(path).last()).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.find(parent)?.into_dir()?, name))
    }

    fn find_or_add(&self, path: &Path, new: Node) -> io::Result<Node> {
        let (parent, name) = self.parent(path)?;
        if let Some(node) = parent.lock().entries.get(&name) {
            return Ok(node.clone());
        }
        parent.lock().change(vec![(name, Some(new.clone()))]);
        Ok(new)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let (parent, name) = self.parent(path)?;
        parent.lock().change(vec![(name, None)]);
        Ok(())
    }

    fn space(&self) -> Space {
        let total = self.capacity.unwrap_or(UNLIMITED);
        Space { total, available: total.saturating_sub(self.root.size()) }
    }
}

impl SimDisk {
    fn handle(&self, state: &State, path: &Path, node: Arc<Mutex<FileNode>>) -> Arc<dyn File> {
        node.lock().handles += 1;
        Arc::new(SimFile { path: path.to_owned(), disk: self.clone(), node, _counted: state.handles.clone() })
    }
}

#[async_trait]
impl Disk for SimDisk {
    async fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.call(Call::Read, |state| Ok(self.handle(state, path, state.find(path)?.into_file()?))).await
    }

    async fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.call(Call::Change, |state| {
            let file = state.find_or_add(path, Node::File(Arc::default()))?.into_file()?;
            file.lock().change(FileChange::Resize(0));
            Ok(self.handle(state, path, file))
        })
        .await
    }

    async fn create_dir_all(&self, path: &Path) -> io::Result<()> {
        self.call(Call::Change, |state| {
            let mut dir = Path::new("/").to_owned();
            names(path).try_for_each(|name| {
                dir.push(name);
                state.find_or_add(&dir, Node::Dir(Arc::default()))?.into_dir().map(drop)
            })
        })
        .await
    }

    async fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        self.call(Call::Read, |state| {
            let entry = |(name, node): (&String, &Node)| DirEntry {
                name: name.clone(),
                is_dir: matches!(node, Node::Dir(_)),
            };
            Ok(state.find(dir)?.into_dir()?.lock().entries.iter().map(entry).collect())
        })
        .await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.call(Call::Change, |state| {
            let (node, (source, old), (target, new)) =
                (state.find(from)?, state.parent(from)?, state.parent(to)?);
            if matches!(state.find(to), Ok(Node::Dir(dir)) if !dir.lock().entries.is_empty()) {
                return Err(ErrorKind::DirectoryNotEmpty.into());
            }
            if Arc::ptr_eq(&source, &target) {
                source.lock().change(vec![(old, None), (new, Some(node))]);
                return Ok(());
            }
            // Syncing both keeps a move between directories atomic.
            for (dir, change) in [(source, (old, None)), (target, (new, Some(node)))] {
                dir.lock().change(vec![change]);
                dir.lock().sync();
            }
            Ok(())
        })
        .await
    }

    async fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.call(Call::Change, |state| state.find(path)?.into_file().and_then(|_| state.remove(path))).await
    }

    async fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        // Entry by entry, so that a crash can leave any of them.
        for entry in self.list(path).await? {
            let child = path.join(entry.name);
            if entry.is_dir { self.remove_dir_all(&child) } else { self.remove_file(&child) }.await?;
        }
        self.call(Call::Change, |state| state.remove(path)).await
    }

    async fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.call(Call::Sync, |state| state.find(dir)?.into_dir().map(|dir| dir.lock().sync())).await
    }

    async fn lock(&self, path: &Path) -> io::Result<DirLock> {
        self.call(Call::Change, |state| {
            state.find_or_add(path, Node::File(Arc::default()))?.into_file()?;
            if state.locks.get(path).is_some_and(|holder| holder.strong_count() > 0) {
                return Err(ErrorKind::WouldBlock.into());
            }
            let holder = Arc::new(());
            state.locks.insert(path.to_owned(), Arc::downgrade(&holder));
            Ok(Box::new(holder) as DirLock)
        })
        .await
    }

    async fn space(&self, dir: &Path) -> io::Result<Space> {
        self.call(Call::Read, |state| state.find(dir).map(|_| state.space())).await
    }
}

struct SimFile {
    disk: SimDisk,
    node: Arc<Mutex<FileNode>>,
    path: PathBuf,
    _counted: Arc<()>,
}

impl Drop for SimFile {
    fn drop(&mut self) {
        let is_forgotten = {
            let mut node = self.node.lock();
            node.handles -= 1;
            node.handles == 0 && node.has_unsynced_writes()
        };
        if is_forgotten && self.path.extension().is_some_and(|extension| extension == "log") {
            self.disk.state.lock().counts.closed_unsynced += 1;
        }
    }
}

#[async_trait]
impl File for SimFile {
    async fn size(&self) -> io::Result<u64> {
        self.disk.call(Call::Read, |_| Ok(self.node.lock().bytes.len() as u64)).await
    }

    async fn read_at(&self, position: u64, length: usize) -> io::Result<Bytes> {
        let hangs = |part: &Option<String>| {
            part.as_ref().is_some_and(|part| self.path.to_string_lossy().contains(part))
        };
        if hangs(&self.disk.hung_reads.borrow()) {
            _ = self.disk.hung_reads.subscribe().wait_for(|part| !hangs(part)).await;
        }
        let read = |state: &mut State| {
            let file = self.node.lock();
            let rest = file.bytes.get(position as usize..).unwrap_or_default();
            if file.meets_bad_page(position as usize, length.min(rest.len())) {
                return Err(io::Error::other(BadSector));
            }
            let bytes = Bytes::copy_from_slice(&rest[..length.min(rest.len())]);
            state.counts.bytes_read += bytes.len() as u64;
            Ok(bytes)
        };
        self.disk.call(Call::Read, read).await
    }

    async fn write_at(&self, position: u64, parts: &[IoSlice<'_>]) -> io::Result<()> {
        let write = |state: &mut State, fails: bool| {
            let mut bytes = parts.iter().map(|part| &part[..]).collect::<Vec<_>>().concat();
            if self.node.lock().meets_bad_page(position as usize, bytes.len()) {
                return Err(broken());
            }
            let mut outcome = Ok(());
            if state.capacity.is_some() {
                let size = self.node.lock().bytes.len() as u64;
                let room = (size + state.space().available).saturating_sub(position) as usize;
                if bytes.len() > room {
                    bytes.truncate(room);
                    outcome = Err(ErrorKind::StorageFull.into());
                }
            }
            if fails {
                bytes.truncate(state.random.random_range(0..=bytes.len()));
                outcome = Err(broken());
            }
            self.node.lock().change(FileChange::Write(position as usize, bytes));
            outcome
        };
        self.disk.call_or_fail(Call::Change, write).await
    }

    async fn truncate(&self, size: u64) -> io::Result<()> {
        let resize = |_: &mut State| {
            self.node.lock().change(FileChange::Resize(size as usize));
            Ok(())
        };
        self.disk.call(Call::Change, resize).await
    }

    async fn sync(&self) -> io::Result<()> {
        let sync = |state: &mut State, fails: bool| {
            let mut file = self.node.lock();
            if !fails {
                file.sync();
                return Ok(());
            }
            if state.dying.is_none() {
                state.counts.failed_syncs += 1;
                file.drop_unsynced();
            }
            Err(broken())
        };
        self.disk.call_or_fail(Call::Sync, sync).await
    }

    fn distrust_cache(&self, position: u64) -> io::Result<()> {
        self.node.lock().reread(position as usize);
        Ok(())
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

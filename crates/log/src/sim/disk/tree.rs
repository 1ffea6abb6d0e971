//! Files and directories that know which of their changes are not synced yet.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rand::Rng;
use rand::rngs::StdRng;

pub const PAGE: usize = 4096;

#[derive(Clone)]
pub enum Node {
    File(Arc<Mutex<FileNode>>),
    Dir(Arc<Mutex<DirNode>>),
}

#[derive(Default)]
pub struct FileNode {
    /// What a read sees.
    pub bytes: Vec<u8>,
    /// How many times the file is open.
    pub handles: usize,
    /// The pages that cannot be read, and so cannot be written in part either.
    pub bad_pages: BTreeSet<usize>,
    synced: Vec<u8>,
    unsynced: Vec<FileChange>,
}

pub enum FileChange {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl FileChange {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write(position, bytes) => write(file, *position, bytes),
            Self::Resize(size) => file.resize(*size, 0),
        }
    }
}

fn write(file: &mut Vec<u8>, position: usize, bytes: &[u8]) {
    if !bytes.is_empty() {
        file.resize(file.len().max(position + bytes.len()), 0);
        file[position..][..bytes.len()].copy_from_slice(bytes);
    }
}

impl FileNode {
    pub fn meets_bad_page(&self, position: usize, length: usize) -> bool {
        length > 0 && self.bad_pages.range(position / PAGE..=(position + length - 1) / PAGE).next().is_some()
    }

    pub fn change(&mut self, change: FileChange) {
        change.apply(&mut self.bytes);
        let size = self.bytes.len();
        self.bad_pages.retain(|page| page * PAGE < size);
        self.unsynced.push(change);
    }

    pub fn has_unsynced_writes(&self) -> bool {
        self.unsynced.iter().any(|it| matches!(it, FileChange::Write(..)))
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| change.apply(&mut self.synced));
    }

    /// As Linux does after a failed sync: the bytes stay readable, but no later sync writes them.
    pub fn drop_unsynced(&mut self) {
        self.unsynced.retain(|it| matches!(it, FileChange::Resize(_)));
    }

    /// Dropped bytes read as zeros from here on.
    pub fn reread(&mut self, from: usize) {
        let mut stored = self.synced.clone();
        self.unsynced.iter().for_each(|change| change.apply(&mut stored));
        stored.resize(self.bytes.len(), 0);
        self.bytes[from..].copy_from_slice(&stored[from..]);
    }

    pub fn flip(&mut self, position: usize, bit: u8) {
        self.bytes[position] ^= 1 << bit;
        if let Some(byte) = self.synced.get_mut(position) {
            *byte ^= 1 << bit;
        }
    }

    fn cut_power(&mut self, random: &mut StdRng, survival: f64) {
        for change in self.unsynced.drain(..) {
            if random.random_bool(survival) {
                change.apply(&mut self.synced);
            } else if let FileChange::Write(position, bytes) = change
                && survival > 0.0
            {
                let tear = random.random_range(0..=bytes.len());
                let hole_end = random.random_range(tear..=bytes.len());
                let (keeps_head, keeps_tail) = random.random();
                if keeps_head {
                    write(&mut self.synced, position, &bytes[..tear]);
                }
                if keeps_tail {
                    write(&mut self.synced, position + hole_end, &bytes[hole_end..]);
                }
            }
        }
        self.bytes.clone_from(&self.synced);
        self.bad_pages.retain(|page| page * PAGE < self.bytes.len());
    }
}

type Entries = BTreeMap<String, Node>;
/// Entries that are set or removed together.
type DirChange = Vec<(String, Option<Node>)>;

#[derive(Default)]
pub struct DirNode {
    pub entries: Entries,
    synced: Entries,
    unsynced: Vec<DirChange>,
}

fn apply(change: &DirChange, entries: &mut Entries) {
    for (name, node) in change {
        match node {
            Some(node) => entries.insert(name.clone(), node.clone()),
            None => entries.remove(name),
        };
    }
}

impl DirNode {
    pub fn change(&mut self, change: DirChange) {
        apply(&change, &mut self.entries);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| apply(&change, &mut self.synced));
    }
}

impl Node {
    /// Each unsynced change survives whole with the probability `survival`, whatever its order.
    pub fn cut_power(&self, random: &mut StdRng, survival: f64) {
        match self {
            Self::File(file) => file.lock().cut_power(random, survival),
            Self::Dir(dir) => {
                let dir = &mut *dir.lock();
                dir.unsynced.retain(|_| random.random_bool(survival));
                dir.sync();
                dir.entries = dir.synced.clone();
                dir.entries.values().for_each(|node| node.cut_power(random, survival));
            }
        }
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::File(file) => file.lock().bytes.len() as u64,
            Self::Dir(dir) => dir.lock().entries.values().map(Self::size).sum(),
        }
    }

    pub fn files(&self, path: &Path) -> Vec<(PathBuf, u64)> {
        match self {
            Self::File(_) => vec![(path.to_owned(), self.size())],
            Self::Dir(dir) => {
                dir.lock().entries.iter().flat_map(|(name, node)| node.files(&path.join(name))).collect()
            }
        }
    }
}

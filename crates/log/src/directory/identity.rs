//! Records which node and cluster own a data directory, and refuses a directory that is not this node's.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use wire::platform::Disk;
use wire::{NodeId, Uuid};

const FILE: &str = "highwater.json";
pub const LOCK_FILE: &str = "highwater.lock";
/// Covers the layout of a directory and the format of its segments.
const FORMAT: u32 = 1;
pub const KAFKA_FILE: &str = "meta.properties";
/// The first line of a `meta.properties` that a Highwater controller wrote for Kafka's tools.
pub const OWN_KAFKA_FILE: &str =
    "# Written by Highwater for kafka-metadata-quorum. This is no Kafka directory.";
/// What a directory can hold and still be blank.
const HARMLESS: [&str; 3] = ["lost+found", LOCK_FILE, "highwater.json.tmp"];

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{dir} is in use by another process; stop it, or choose a different directory")]
    Locked { dir: PathBuf },
    #[error(
        "{dir} belongs to node {found}, not to node {expected}; set node.id={found}, or choose an empty directory"
    )]
    OtherNode { dir: PathBuf, found: NodeId, expected: NodeId },
    #[error(
        "{dir} belongs to cluster {found}, not to cluster {expected}; point the node at its own cluster, or \
         choose an empty directory"
    )]
    OtherCluster { dir: PathBuf, found: Uuid, expected: Uuid },
    #[error(
        "this node is set up for cluster {expected} but reached cluster {found}; correct its cluster id or its controllers"
    )]
    UnexpectedCluster { found: Uuid, expected: Uuid },
    #[error(
        "{dir} has format {found} and this version reads up to {FORMAT}; run the newer Highwater that wrote it"
    )]
    NewerFormat { dir: PathBuf, found: u32 },
    #[error("{dir} holds Apache Kafka's data, which Highwater cannot take over; choose an empty directory")]
    Kafka { dir: PathBuf },
    #[error("{dir} holds '{entry}' but no {FILE}, so it is not Highwater's; choose an empty directory")]
    Foreign { dir: PathBuf, entry: String },
    #[error(
        "{file} is damaged ({reason}); restore it, or empty the directory to copy its data from other nodes"
    )]
    Unreadable { file: PathBuf, reason: String },
    #[error("{first} and {second} are the same directory, or copies of one; list only one of them")]
    SameDirectory { first: PathBuf, second: PathBuf },
    #[error("{first} and {second} hold the same partition; move one of them away")]
    SamePartition { first: PathBuf, second: PathBuf },
    #[error("cannot use {dir}: {source}; check the path, its permissions and its disk")]
    Io { dir: PathBuf, source: io::Error },
}

impl OpenError {
    pub(crate) fn io(dir: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Io { dir: dir.to_owned(), source }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub node: NodeId,
    pub cluster: Option<Uuid>,
    pub directory: Uuid,
}

/// Read first, since a newer format may differ in everything else.
#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

#[derive(Deserialize, Serialize)]
struct Stored {
    format: u32,
    node_id: i32,
    cluster_id: Option<String>,
    directory_id: String,
}

impl Identity {
    /// `None` for a directory that is blank or absent. Entries that are `expected` leave it blank.
    pub async fn read(
        disk: &(dyn Disk + 'static),
        dir: &Path,
        expected: impl Fn(&str) -> bool,
    ) -> Result<Option<Self>, OpenError> {
        let entries = match disk.list(dir).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            listed => listed.map_err(OpenError::io(dir))?,
        };
        if entries.iter().any(|entry| entry.name == KAFKA_FILE) {
            let file = disk.read(&dir.join(KAFKA_FILE)).await.map_err(OpenError::io(dir))?;
            if !file.is_some_and(|it| it.starts_with(OWN_KAFKA_FILE.as_bytes())) {
                return Err(OpenError::Kafka { dir: dir.to_owned() });
            }
        }
        if let Some(bytes) = disk.read(&dir.join(FILE)).await.map_err(OpenError::io(dir))? {
            return Self::parse(&bytes, dir).map(Some);
        }
        match entries.into_iter().find(|entry| !HARMLESS.contains(&&*entry.name) && !expected(&entry.name)) {
            Some(entry) => Err(OpenError::Foreign { dir: dir.to_owned(), entry: entry.name }),
            None => Ok(None),
        }
    }

    fn parse(bytes: &[u8], dir: &Path) -> Result<Self, OpenError> {
        let unreadable = |reason| OpenError::Unreadable { file: dir.join(FILE), reason };
        let not_json = |error: serde_json::Error| unreadable(error.to_string());
        let Versioned { format } = serde_json::from_slice(bytes).map_err(not_json)?;
        if format > FORMAT {
            return Err(OpenError::NewerFormat { dir: dir.to_owned(), found: format });
        }
        let stored: Stored = serde_json::from_slice(bytes).map_err(not_json)?;
        Ok(Self {
            node: NodeId(stored.node_id),
            cluster: stored.cluster_id.map(|id| id.parse()).transpose().map_err(unreadable)?,
            directory: stored.directory_id.parse().map_err(unreadable)?,
        })
    }

    pub async fn write(&self, disk: &(dyn Disk + 'static), dir: &Path) -> Result<(), OpenError> {
        let stored = Stored {
            format: FORMAT,
            node_id: self.node.0,
            cluster_id: self.cluster.map(|id| id.to_string()),
            directory_id: self.directory.to_string(),
        };
        let text = serde_json::to_string_pretty(&stored).expect("numbers and strings serialize") + "\n";
        disk.write_atomically(&dir.join(FILE), text.as_bytes()).await.map_err(OpenError::io(dir))
    }
}

//! Binds a broker's logs to one history of the metadata.
//!
//! A broker deletes the logs that its metadata does not name. Controllers that lost their disks and were
//! given the old cluster id would name no logs at all, so the cluster id alone does not identify the history.

use std::io;
use std::str::FromStr;

use cluster::membership::MetadataError;
use cluster::metadata::{Cluster, Image};

use super::{NodeError, Setup};

const ORIGIN: &str = "origin";
const GENERATION: &str = "generation";

/// The stored origin and generation. Both are zero if the broker has seen no metadata yet.
pub async fn read(setup: &Setup) -> Result<Cluster, NodeError> {
    Ok(Cluster {
        origin: load(setup, ORIGIN).await?,
        generation: load(setup, GENERATION).await?,
        ..Cluster::default()
    })
}

/// Refuses a history that would delete every log. A renewed quorum deletes none: it takes the logs that it lacks.
pub async fn adopt(setup: &Setup, image: &Image, is_renewed: bool) -> Result<(), NodeError> {
    let stored = setup.dirs.stored();
    if !is_renewed && !stored.is_empty() && !stored.iter().any(|id| image.partitions.contains_key(id)) {
        return Err(MetadataError::Foreign.into());
    }
    store(setup, ORIGIN, image.cluster.origin).await
}

/// Records that the quorum of `generation` knows this broker's logs. No older quorum is obeyed afterwards.
pub async fn enter_generation(setup: &Setup, generation: u64) -> Result<(), NodeError> {
    store(setup, GENERATION, generation).await
}

async fn load<T: FromStr + Default>(setup: &Setup, file: &str) -> Result<T, NodeError> {
    let dir = setup.metadata_folder();
    let parse = |bytes: bytes::Bytes| {
        let damaged = |_| io::Error::other(format!("the file `{file}` is damaged; remove it"));
        String::from_utf8_lossy(&bytes).trim().parse().map_err(damaged)
    };
    let stored = setup.platform.disk.read(&dir.join(file)).await;
    stored
        .and_then(|it| it.map_or(Ok(T::default()), parse))
        .map_err(|error| NodeError::Storage { dir, error })
}

async fn store(setup: &Setup, file: &str, value: impl ToString) -> Result<(), NodeError> {
    let (dir, line) = (setup.metadata_folder(), value.to_string() + "\n");
    let written = setup.platform.disk.write_atomically(&dir.join(file), line.as_bytes()).await;
    written.map_err(|error| NodeError::Storage { dir, error })
}

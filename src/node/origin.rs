//! Binds a broker's logs to one history of the metadata.
//!
//! A broker deletes the logs that its metadata does not name. Controllers that lost their disks and
//! were given the old cluster id would name none, so the id alone is not enough.

use std::io;

use super::{NodeError, Setup};
use crate::membership::MetadataError;
use crate::metadata::Image;
use crate::wire::Uuid;

const FILE: &str = "origin";

/// Zero if the broker has seen no metadata yet.
pub async fn read(setup: &Setup) -> Result<Uuid, NodeError> {
    let dir = setup.metadata_folder();
    let parse = |bytes: bytes::Bytes| {
        let damaged = |_| io::Error::other(format!("the file `{FILE}` is damaged; remove it"));
        String::from_utf8_lossy(&bytes).trim().parse().map_err(damaged)
    };
    let stored = setup.platform.disk.read(&dir.join(FILE)).await;
    stored.and_then(|it| it.map_or(Ok(Uuid::ZERO), parse)).map_err(|error| NodeError::Storage { dir, error })
}

pub async fn adopt(setup: &Setup, image: &Image) -> Result<(), NodeError> {
    let (dir, stored) = (setup.metadata_folder(), setup.dirs.stored());
    if !stored.is_empty() && !stored.iter().any(|id| image.partitions.contains_key(id)) {
        return Err(MetadataError::Foreign.into());
    }
    let line = format!("{}\n", image.cluster.origin);
    let written = setup.platform.disk.write_atomically(&dir.join(FILE), line.as_bytes()).await;
    written.map_err(|error| NodeError::Storage { dir, error })
}

//! Sectors that the device cannot read. They count as damage, which a peer can repair, and not as a failed disk.

use std::io;
use std::path::Path;

use bytes::Bytes;
use wire::platform::{BadSector, Disk, File};

/// The page cache reads nothing smaller.
const PAGE: u64 = 4096;

/// An append met an unreadable sector at the end of its segment. The next append goes to a new segment.
#[derive(Debug, thiserror::Error)]
#[error("the end of the active segment cannot be read")]
pub struct UnreadableEnd;

/// As `File::read_at`, but the bytes end where an unreadable sector begins. Whatever was to be read then fails its
/// checksum.
pub async fn read_sound_part(file: &dyn File, position: u64, length: usize) -> io::Result<Bytes> {
    match file.read_at(position, length).await {
        Err(error) if BadSector::caused(&error) => Box::pin(read_page_by_page(file, position, length)).await,
        outcome => outcome,
    }
}

/// As `Disk::read`, up to the first unreadable sector.
pub async fn read_sound_file(disk: &dyn Disk, path: &Path) -> io::Result<Option<Bytes>> {
    match disk.open(path).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => {
            let file = opened?;
            read_sound_part(&*file, 0, file.size().await? as usize).await.map(Some)
        }
    }
}

async fn read_page_by_page(file: &dyn File, mut position: u64, length: usize) -> io::Result<Bytes> {
    let end = position + length as u64;
    let mut sound = Vec::new();
    while position < end {
        let step = (PAGE - position % PAGE).min(end - position);
        match file.read_at(position, step as usize).await {
            Ok(bytes) if bytes.is_empty() => break,
            Ok(bytes) => sound.extend_from_slice(&bytes),
            Err(error) if BadSector::caused(&error) => {
                tracing::error!("a sector cannot be read, at byte {position} of a file; check the disk");
                break;
            }
            Err(error) => return Err(error),
        }
        position += step;
    }
    Ok(sound.into())
}

pub async fn meets_bad_sector(file: &dyn File, position: u64, length: usize) -> bool {
    file.read_at(position, length).await.is_err_and(|error| BadSector::caused(&error))
}

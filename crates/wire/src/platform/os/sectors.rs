//! Tells one bad sector from a device that fails every read. Linux reports both as EIO.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::io::Errno;

use crate::platform::BadSector;
use crate::platform::page_cache::drop_clean_pages;

/// Runs `read`. It blames a sector only if `read` fails both before and after a moment at which the device works, since
/// the caller may then give those bytes up.
pub fn read_or_blame<T>(
    mut read: impl FnMut() -> io::Result<T>,
    try_device: impl FnOnce() -> io::Result<()>,
) -> io::Result<T> {
    // A file system with checksums of its own reports a mismatch as either.
    let is_unreadable =
        |error: &io::Error| matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::BADMSG));
    match read() {
        Err(error) if is_unreadable(&error) && try_device().is_ok() => {
            read().map_err(|error| if is_unreadable(&error) { io::Error::other(BadSector) } else { error })
        }
        outcome => outcome,
    }
}

/// Writes a page to the device under `directory`, and reads it back from there.
pub fn try_device(directory: &Path) -> io::Result<()> {
    let (file, mut page) = (tempfile::tempfile_in(directory)?, [1; 4096]);
    file.write_all_at(&page, 0)?;
    file.sync_data()?;
    drop_clean_pages(file.as_fd(), 0)?;
    file.read_exact_at(&mut page, 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sector_is_blamed_only_if_it_keeps_failing_while_the_device_works() {
        let directory = tempfile::tempdir().unwrap();
        let outcome = |mut failures: u8, device: &Path| {
            let read = || match failures.checked_sub(1) {
                Some(left) => {
                    failures = left;
                    Err(Errno::IO.into())
                }
                None => Ok(()),
            };
            read_or_blame(read, || try_device(device)).map_err(|error| BadSector::caused(&error))
        };
        assert_eq!(outcome(1, directory.path()), Ok(()));
        assert_eq!(outcome(2, directory.path()), Err(true));
        assert_eq!(outcome(2, &directory.path().join("unmounted")), Err(false));
        assert_eq!(directory.path().read_dir().unwrap().count(), 0);
    }
}

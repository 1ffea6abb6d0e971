//! What the operating system's page cache holds of a file.

use std::io;
use std::os::fd::BorrowedFd;

/// Guesses whether a range is cached, from two bytes inside it. The ends would prove nothing, because the
/// batch headers there have just been read.
pub fn seems_cached(file: BorrowedFd<'_>, position: u64, length: u64) -> bool {
    let has = |at| read_cached(file, &mut [0], position + at).is_ok_and(|read| read == 1);
    has(length * 13 / 14) && has(length * 3 / 7)
}

/// Reads as much as the page cache holds, without waiting for the device.
#[cfg(target_os = "linux")]
pub fn read_cached(file: BorrowedFd<'_>, buffer: &mut [u8], position: u64) -> io::Result<usize> {
    use rustix::io::{Errno, ReadWriteFlags, pread, preadv2};
    match preadv2(file, &mut [io::IoSliceMut::new(buffer)], position, ReadWriteFlags::NOWAIT) {
        // Some file systems, such as tmpfs, do not support NOWAIT.
        Err(Errno::OPNOTSUPP) => Ok(pread(file, buffer, position)?),
        result => Ok(result?),
    }
}

#[cfg(not(target_os = "linux"))]
pub fn read_cached(file: BorrowedFd<'_>, buffer: &mut [u8], position: u64) -> io::Result<usize> {
    Ok(rustix::io::pread(file, buffer, position)?)
}

#[cfg(target_os = "linux")]
pub fn drop_clean_pages(file: BorrowedFd<'_>, from: u64) -> io::Result<()> {
    Ok(rustix::fs::fadvise(file, from, None, rustix::fs::Advice::DontNeed)?)
}

#[cfg(not(target_os = "linux"))]
pub fn drop_clean_pages(_: BorrowedFd<'_>, _: u64) -> io::Result<()> {
    Ok(())
}

//! A segment's sparse index, by offset, position and time.
//!
//! The newest entries stay in memory and go into checkpoints, so a small segment has no index file.
//! The count in the checkpoint says how much of the file is valid, so the file is never truncated.

use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use wire::platform::File;
use wire::{Offset, message};

use super::{NO_TIMESTAMP, OffsetPosition};
use crate::directory::sectors::{meets_bad_sector, read_sound_part};
use crate::directory::{Folder, Kind, Name};

/// The kind of file, and its version.
const HEADER: &[u8] = b"HWIX\0\x01";
const ENTRY_SIZE: usize = 28;
const ENTRIES_PER_WRITE: usize = 64;

message! {
    #[derive(Copy)]
    pub struct Entry {
        at: OffsetPosition,
        /// The greatest timestamp in the segment before `at`.
        earlier_timestamp: i64,
    }

    pub struct Index {
        /// How many entries the file holds.
        stored: u64,
        /// The entries that follow those.
        pending: Vec<Entry>,
        last_position: u64,
        /// Entries are missing or unreadable. Searches still work, but can be slow.
        needs_rebuild: bool,
    }
}

/// The outcome of a search.
pub struct Found {
    /// The last entry that qualifies, or the segment's start.
    pub floor: Entry,
    /// The entry after it, if there is a readable one.
    pub ceiling: Option<Entry>,
    /// The index file is missing, or an entry in it is damaged.
    pub met_damage: bool,
    /// How many entries there are up to and including `floor`.
    count: u64,
}

impl Index {
    pub fn offer(&mut self, entry: Entry, interval: u64) {
        if entry.at.position >= self.last_position.saturating_add(interval.max(1)) {
            self.last_position = entry.at.position;
            self.pending.push(entry);
        }
    }

    /// How much of the file is valid.
    pub fn stored_bytes(&self) -> u64 {
        position_of(self.stored)
    }

    pub fn is_due(&self) -> bool {
        self.pending.len() >= ENTRIES_PER_WRITE
    }

    /// Moves the pending entries to the index file at `path`.
    pub async fn store(&mut self, folder: &Folder, path: &Path) -> io::Result<()> {
        let (file, mut bytes, position) = if self.stored == 0 {
            (folder.disk().create(path).await?, HEADER.to_vec(), 0)
        } else {
            (folder.open_or_create(path).await?, Vec::new(), position_of(self.stored))
        };
        for Entry { at, earlier_timestamp } in &self.pending {
            let start = bytes.len();
            bytes.put_i64(at.offset.0);
            bytes.put_u64(at.position);
            bytes.put_i64(*earlier_timestamp);
            bytes.put_u32(crc32c::crc32c(&bytes[start..]));
        }
        match file.write_at(position, &[IoSlice::new(&bytes)]).await {
            Ok(()) => self.stored += self.pending.len() as u64,
            // The kernel cannot write part of a page that it cannot read. A rebuild makes a new file.
            Err(_) if meets_bad_sector(&*file, position.saturating_sub(1), bytes.len() + 1).await => {
                self.needs_rebuild = true;
            }
            Err(error) => return Err(error),
        }
        self.pending.clear();
        Ok(())
    }

    /// Finds the last entry that qualifies. Those that do must all precede those that do not.
    pub async fn search(
        &self,
        folder: &Folder,
        name: Name,
        qualifies: impl Fn(&Entry) -> bool,
    ) -> io::Result<Found> {
        let in_memory = self.pending.partition_point(&qualifies);
        let ceiling = self.pending.get(in_memory).copied();
        if let Some(&floor) = self.pending[..in_memory].last() {
            return Ok(Found { floor, ceiling, met_damage: false, count: self.stored + in_memory as u64 });
        }
        let floor =
            Entry { at: OffsetPosition { offset: name.base, position: 0 }, earlier_timestamp: NO_TIMESTAMP };
        let mut found = Found { floor, ceiling, met_damage: false, count: 0 };
        if self.stored == 0 {
            return Ok(found);
        }
        let file = match folder.disk().open(&folder.file(name, Kind::Index)).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Found { met_damage: true, ..found });
            }
            opened => opened?,
        };
        let mut above = self.stored;
        while found.count < above {
            let slot = found.count.midpoint(above);
            match read_entry(&file, slot).await? {
                Some(entry) if qualifies(&entry) => (found.floor, found.count) = (entry, slot + 1),
                Some(entry) => (found.ceiling, above) = (Some(entry), slot),
                // An earlier entry only makes the walk from it longer.
                None => (found.met_damage, above) = (true, slot),
            }
        }
        Ok(found)
    }

    /// Drops the entries after the floor of a search.
    pub fn truncate(&mut self, found: &Found) {
        self.pending.truncate(found.count.saturating_sub(self.stored) as usize);
        self.stored = self.stored.min(found.count);
        self.last_position = found.floor.at.position;
    }
}

fn position_of(slot: u64) -> u64 {
    HEADER.len() as u64 + slot * ENTRY_SIZE as u64
}

async fn read_entry(file: &Arc<dyn File>, slot: u64) -> io::Result<Option<Entry>> {
    let bytes = read_sound_part(&**file, position_of(slot), ENTRY_SIZE).await?;
    let Some((mut fields, mut crc)) = bytes.split_at_checked(ENTRY_SIZE - 4) else { return Ok(None) };
    if crc.try_get_u32() != Ok(crc32c::crc32c(fields)) {
        return Ok(None);
    }
    let at = OffsetPosition { offset: Offset(fields.get_i64()), position: fields.get_u64() };
    Ok(Some(Entry { at, earlier_timestamp: fields.get_i64() }))
}

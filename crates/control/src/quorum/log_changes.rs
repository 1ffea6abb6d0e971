//! The records in the Raft log's file, one for each frame.

use wire::wire_enum;

use super::types::{Entry, LogId, LogStart, Vote};

wire_enum! {
    pub enum Change {
        /// The first change in the file.
        0 => Begin(LogStart),
        1 => Vote(Vote),
        2 => Append(Vec<Entry>),
        3 => TruncateAfter(Option<LogId>),
        /// Written after the last synced frame, and overwritten by the next frame. Damage to the last synced
        /// frame is then not mistaken for a torn write.
        4 => Seal,
    }
}

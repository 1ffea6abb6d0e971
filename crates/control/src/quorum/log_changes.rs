//! What the frames of the log store's file hold.

use wire::wire_enum;

use super::types::{Entry, LogId, LogStart, Vote};

wire_enum! {
    pub enum Change {
        /// The first change in the file.
        0 => Begin(LogStart),
        1 => Vote(Vote),
        2 => Append(Vec<Entry>),
        3 => TruncateAfter(Option<LogId>),
        /// Follows the last synced frame until the next overwrites it, so that damage there is not
        /// taken for a torn write.
        4 => Seal,
    }
}

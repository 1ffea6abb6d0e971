//! The file in which a sealed segment describes itself, so that checkpoints need not.

use std::io;

use wire::message;

use super::{Epochs, Segment};
use crate::directory::envelope::Envelope;
use crate::directory::sectors::read_sound_file;
use crate::directory::{Folder, Kind, Name};

const ENVELOPE: Envelope = Envelope { magic: *b"HWSS", version: 1 };

message! {
    /// With the segment's batches and its index, this is all that a reader needs.
    pub struct Summary {
        segment: Segment,
        /// The leader epochs of its batches.
        epochs: Epochs,
    }
}

impl Summary {
    pub fn of(segment: &Segment, epochs: &Epochs) -> Self {
        Self { segment: segment.clone(), epochs: epochs.between(segment.base, segment.end.offset) }
    }

    pub async fn write(&self, folder: &Folder) -> io::Result<()> {
        folder
            .disk()
            .write_atomically(&folder.file(self.segment.name(), Kind::Summary), &ENVELOPE.seal(self))
            .await
    }

    /// `None` if the file is missing or damaged, or describes a segment of another history than `epochs`.
    pub async fn read(folder: &Folder, name: Name, epochs: &Epochs) -> io::Result<Option<Segment>> {
        let bytes = read_sound_file(folder.disk(), &folder.file(name, Kind::Summary)).await?;
        let summary = bytes.and_then(|bytes| ENVELOPE.open::<Self>(&bytes).ok());
        let belongs = |summary: &Self| {
            summary.segment.name() == name
                && summary.segment.end.offset > name.base
                && *summary == Self::of(&summary.segment, epochs)
        };
        Ok(summary.filter(belongs).map(|summary| summary.segment))
    }
}

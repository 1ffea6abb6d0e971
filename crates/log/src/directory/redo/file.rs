//! One redo file: frames, which are overwritten in passes.

use std::io::{self, IoSlice};
use std::sync::Arc;

use bytes::Bytes;
use wire::platform::File;
use wire::{Offset, PartitionId, message};

use crate::directory::LogDir;
use crate::directory::envelope::{Envelope, Unreadable};
use crate::directory::sectors::read_sound_part;

pub const FILES: [&str; 2] = ["redo", "redo.1"];
/// The versions share one layout. Release 0.1.0 refuses version 2, whose files it would write back only in part.
const FRAME: Envelope = Envelope { magic: *b"HWRD", version: 2 };
/// A sync costs about half as much if the file's length has not changed. So the file grows in steps, of up to this
/// many zeros, and never shrinks.
const MAX_GROWTH: u64 = 256 << 10;

message! {
    pub struct Frame {
        /// Tells the frames of this pass over the file from those of earlier passes. No client can know the
        /// number, so no client can send records that look like a frame. It rises with each pass of either file.
        pass: u64,
        pieces: Vec<Piece>,
    }

    pub struct Piece {
        partition: PartitionId,
        segment: Offset,
        position: u64,
        bytes: Bytes,
        /// Set at position 0, where a power cut may take back the segment's file and even the log's folder.
        folder_name: String [0..] tag 0,
    }
}

pub struct RedoFile {
    name: &'static str,
    file: Option<Arc<dyn File>>,
    size: u64,
    pass: u64,
    version: i16,
    end: Option<u64>,
}

impl RedoFile {
    pub fn new(name: &'static str) -> Self {
        Self { name, file: None, size: 0, pass: 0, version: 1, end: None }
    }

    /// Where the next frame goes. `None` before the first pass, and after a write that is in doubt.
    pub fn end(&self) -> Option<u64> {
        self.end
    }

    /// Whether this pass may hold the first bytes of a segment, whose file a start may then have to create.
    pub fn can_begin_segments(&self) -> bool {
        self.version >= 2
    }

    /// Voids every frame.
    pub async fn begin_pass(&mut self, dir: &LogDir, pass: u64) -> io::Result<()> {
        dir.check_healthy()?;
        if self.file.is_none() {
            let file = dir.disk().create(&dir.path().join(self.name)).await?;
            dir.disk().sync_dir(dir.path()).await?;
            self.file = Some(file);
        }
        self.pass = pass;
        self.version = if dir.has_format_2() { 2 } else { 1 };
        self.end = Some(0);
        self.append(dir, Vec::new()).await.map(drop)
    }

    /// Writes a frame and syncs it. Returns where the frame ends.
    pub async fn append(&mut self, dir: &LogDir, pieces: Vec<Piece>) -> io::Result<u64> {
        let (file, at) = self.file.as_ref().zip(self.end.take()).expect("a pass has begun");
        dir.check_healthy()?;
        let mut bytes = Envelope { version: self.version, ..FRAME }
            .seal_after(&[0; 4], &Frame { pass: self.pass, pieces });
        let length = bytes.len() as u32 - 4;
        bytes[..4].copy_from_slice(&length.to_be_bytes());
        let end = at + bytes.len() as u64;
        let mut size = self.size;
        if end > size {
            size = end + end.min(MAX_GROWTH);
            bytes.resize((size - at) as usize, 0);
        }
        if at == 0 {
            // No commit waits for the start of a pass, so it must not take the turn of one.
            file.write_at(at, &[IoSlice::new(&bytes)]).await?;
            file.sync().await?;
        } else {
            file.write_and_sync(at, bytes.into()).await?;
        }
        self.size = size;
        self.end = Some(end);
        Ok(end)
    }
}

/// Reads the frame at `at`, and moves `at` past it. `None` if it is damaged, or was never written.
pub async fn read_frame(redo: &dyn File, at: &mut u64) -> io::Result<Option<Frame>> {
    let Some(&prefix) = read_sound_part(redo, *at, 4).await?.first_chunk() else { return Ok(None) };
    let is_first = *at == 0;
    let (start, length) = (*at + 4, u64::from(u32::from_be_bytes(prefix)));
    *at = start + length;
    if *at > redo.size().await? {
        return Ok(None);
    }
    match FRAME.open(&read_sound_part(redo, start, length as usize).await?) {
        // Only the first frame is certain to be real. Later bytes may be a client's records, left by an
        // earlier pass.
        Err(Unreadable::Newer(version)) if is_first => Err(io::Error::new(
            io::ErrorKind::Unsupported,
            format!("its redo file has version {version}, so start the newer Highwater that wrote it"),
        )),
        frame => Ok(frame.ok()),
    }
}

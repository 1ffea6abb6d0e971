//! Checks stored batches against their CRCs, offsets and epochs.

use std::io;

use wire::Offset;

use super::{Finding, View};
use crate::segment::{Gap, LONG_READS, SHORT_READS};

/// One step of a scrub.
pub struct Scrubbed {
    /// The offset to go on from, which is the log's end once all is checked.
    pub end: Offset,
    pub bytes: u64,
}

impl View {
    /// Checks about `max_bytes` of batches, and at least one, from the batch that holds `from`. What it finds waits
    /// for [`crate::Log::record_findings`].
    pub async fn scrub(&self, from: Offset, max_bytes: usize) -> io::Result<Scrubbed> {
        let from = from.max(self.start);
        if from >= self.end() {
            return Ok(Scrubbed { end: self.end(), bytes: 0 });
        }
        let reader = self.reader_at(from).await?;
        let segment = reader.segment;
        let start = reader.seek_offset(from).await?.at;
        let limit = start.position.saturating_add(max_bytes as u64);
        let mut walk = reader.walk(start, max_bytes.clamp(SHORT_READS, LONG_READS));
        // An earlier read may have been at fault, or somebody may have restored the file.
        let mut healed: Vec<Gap> = Vec::new();
        while walk.at < segment.end && (walk.at.offset <= from || walk.at.position < limit) {
            let at = walk.at;
            let Some(header) = reader.sound_batch(&mut walk).await? else {
                walk.at = reader.gap_starting_at(at).await?.end;
                continue;
            };
            walk.pass(&header);
            match (segment.gap_at(at.offset), healed.last_mut()) {
                (Some(gap), _) if gap.start == at => healed.push(Gap { start: at, end: walk.at }),
                (Some(_), Some(run)) if run.end == at => run.end = walk.at,
                _ => {}
            }
        }
        healed.into_iter().for_each(|run| reader.report(Finding::Sound(run)));
        Ok(Scrubbed { end: walk.at.offset, bytes: walk.at.position.saturating_sub(start.position) })
    }
}

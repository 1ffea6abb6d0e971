//! Frees the space below the start when most of the log is one segment, which retention cannot delete as a whole.
//!
//! The segment is rewritten with empty batches in place of its deleted ones. That copies the live part, so it is done
//! only if it frees more than the log keeps.

use std::io;

use wire::Offset;
use wire::peer::Compaction;

use super::rewrite::{Replacement, Rewrite, RewriteError};
use crate::segment::{OffsetPosition, Segment};
use crate::{Log, View};

/// Fewer bytes are not worth a rewrite.
const LEAST_GAIN: u64 = 1 << 20;

#[must_use = "nothing is freed until it runs"]
pub struct Trim {
    rewrite: Rewrite,
    source: Segment,
    first_live: OffsetPosition,
}

impl View {
    /// A start inside the first segment that leaves at least `kept_bytes`, and is at most `below`. `None` unless a trim
    /// would then be worth its cost.
    pub async fn trim_point(&self, kept_bytes: u64, below: Offset) -> io::Result<Option<Offset>> {
        let surplus = self.size.saturating_sub(kept_bytes);
        if surplus < kept_bytes.max(LEAST_GAIN) || below <= self.first_stored() {
            return Ok(None);
        }
        let point = self.reader(0).await?.seek(|at| at.position <= surplus && at.offset <= below).await?.at;
        Ok(self.is_worth_trimming(point).then_some(point.offset))
    }

    /// The last batch from which on the log holds `kept_bytes`. Retention by size never cuts beyond it.
    pub async fn surplus_end(&self, kept_bytes: u64) -> io::Result<Offset> {
        let mut surplus = self.size.saturating_sub(kept_bytes);
        for (place, segment) in self.segments.iter().enumerate() {
            if surplus < segment.size() {
                return Ok(self.reader(place).await?.seek(|at| at.position <= surplus).await?.at.offset);
            }
            surplus -= segment.size();
        }
        Ok(self.end())
    }

    /// A quick test that lets most logs skip `begin_trim`.
    pub fn may_need_trim(&self) -> bool {
        self.segments
            .iter()
            .next()
            .is_some_and(|first| first.base < self.start && self.is_worth_trimming(first.end))
    }

    fn is_worth_trimming(&self, first_live: OffsetPosition) -> bool {
        first_live.position >= LEAST_GAIN.max(self.size - first_live.position)
    }

    /// Where the live batches of the first segment begin, if what lies before them is worth a trim.
    async fn trimmable(&self) -> io::Result<Option<OffsetPosition>> {
        if !self.may_need_trim() || self.start >= self.segments[0].end.offset {
            return Ok(None);
        }
        Ok(Some(self.reader(0).await?.first_live_batch().await?).filter(|&at| self.is_worth_trimming(at)))
    }
}

impl Log {
    /// `None` if there is too little to gain, too little room for the copy, or another rewrite is under way.
    pub async fn begin_trim(&mut self) -> io::Result<Option<Trim>> {
        let Some(first_live) = self.trimmable().await? else { return Ok(None) };
        let live_bytes = self.segments[0].size() - first_live.position;
        let has_room = live_bytes < self.dir().space().await?.available / 2;
        if !has_room || self.is_being_rewritten() || self.damage().is_some() {
            return Ok(None);
        }
        if self.segments.len() == 1 {
            self.roll().await?;
        }
        // Until the checkpoint after the trim, a crash brings the old file back.
        self.finish_pending_truncation().await?;
        self.checkpoint().await?;
        let source = self.segments[0].clone();
        Ok(self.begin_rewrite().map(|rewrite| Trim { rewrite, source, first_live }))
    }
}

impl Trim {
    /// Keep the trim alive until the log has taken the result.
    pub async fn run(&mut self) -> Result<Replacement, RewriteError> {
        let outcome = self.copy().await;
        self.rewrite.conclude(outcome).await
    }

    async fn copy(&mut self) -> Result<Replacement, RewriteError> {
        let Self { rewrite, source, first_live } = self;
        let mut draft = rewrite.begin(source).await?;
        rewrite.cover(&mut draft, first_live.offset).await?;
        let mut walk = rewrite.walk(source, *first_live).await?;
        while let Some((_, bytes)) = rewrite.read(&mut walk, source.end).await? {
            rewrite.push(&mut draft, &bytes).await?;
        }
        let compaction = Compaction { rewritten: first_live.offset, ..rewrite.view.compaction };
        rewrite.finish(draft, compaction).await
    }
}

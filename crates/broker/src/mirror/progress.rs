//! How far one partition's copy trails its source.

use std::time::Instant;

use wire::mirror::CopyStatus;
use wire::{LeaderEpoch, Offset, PartitionId};

use super::trouble::{Spell, Trouble};

#[derive(Default)]
pub struct Progress {
    source_end: Option<Offset>,
    /// When the source was seen to end at an offset that the copy has yet to commit.
    goal: Option<(i64, Offset)>,
    /// When the source last held nothing that the copy now lacks.
    level_ms: Option<i64>,
    /// The greatest timestamp in the copy, or else 0 or less.
    pub newest_ms: i64,
    /// The source's leader of whose log the copy is known to be a prefix.
    pub matches: Option<Option<LeaderEpoch>>,
    spell: Option<Spell>,
}

impl Progress {
    /// The source has just said where it ends. `copied` is the copy's high watermark.
    pub fn hear(&mut self, source_end: Offset, copied: Offset, now_ms: i64) {
        // A fetch that waits at the end returns as soon as there is more.
        let was_waiting = self.spell.is_none() && self.source_end.is_some_and(|end| copied >= end);
        if was_waiting || copied >= source_end {
            self.level_ms = Some(now_ms);
            self.goal = None;
        }
        self.level_ms = self.level_ms(copied);
        if self.goal.is_none_or(|(_, goal)| copied >= goal) {
            self.goal = Some((now_ms, source_end));
        }
        self.source_end = Some(source_end);
    }

    pub fn level_ms(&self, copied: Offset) -> Option<i64> {
        self.goal.filter(|&(_, goal)| copied >= goal).map(|(at_ms, _)| at_ms).or(self.level_ms)
    }

    /// Returns whether the trouble is another than before.
    pub fn fail(&mut self, trouble: Trouble, now: Instant) -> bool {
        let is_new = self.spell.as_ref().is_none_or(|spell| spell.trouble != trouble);
        self.spell = Some(Spell::after(self.spell.as_ref(), trouble, now));
        self.matches = None;
        is_new
    }

    pub fn succeed(&mut self) {
        self.spell = None;
    }

    pub fn describe(
        &self,
        partition: PartitionId,
        topic: &str,
        copied: Offset,
        now: Instant,
        now_ms: i64,
    ) -> CopyStatus {
        let is_level = self.spell.is_none() && self.source_end.is_some_and(|end| copied >= end);
        // A copy that has never been level has at least the records up to its newest one.
        let since_ms = self.level_ms(copied).or(Some(self.newest_ms).filter(|&newest_ms| newest_ms > 0));
        CopyStatus {
            partition,
            copied,
            source_end: self.source_end,
            lag_ms: if is_level { 0 } else { since_ms.map_or(-1, |since_ms| (now_ms - since_ms).max(0)) },
            troubles: Vec::from_iter(self.spell.as_ref().map(|spell| spell.describe(topic, now))),
            ..CopyStatus::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use wire::platform;

    use super::*;

    fn lag_ms(progress: &Progress, copied: i64, now_ms: i64) -> i64 {
        progress.describe(PartitionId::default(), "", Offset(copied), platform::now(), now_ms).lag_ms
    }

    #[test]
    fn the_lag_counts_from_the_last_moment_whose_records_are_all_copied() {
        let mut progress = Progress::default();
        assert_eq!(lag_ms(&progress, 0, 1000), -1);
        progress.hear(Offset(10), Offset(0), 1000);
        progress.hear(Offset(20), Offset(5), 2000);
        progress.hear(Offset(30), Offset(10), 3000);
        assert_eq!([10, 29, 30].map(|copied| lag_ms(&progress, copied, 3500)), [2500, 2500, 0]);

        progress.fail(Trouble::passing("the source is gone"), platform::now());
        assert_eq!(lag_ms(&progress, 30, 60_000), 57_000);
    }
}

//! How far one partition's copy trails its source.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use wire::mirror::CopyStatus;
use wire::{LeaderEpoch, Offset};

use super::trouble::{Spell, Trouble};

/// An idle source answers twice a second. A copy that was level this recently counts as level now.
const LEVEL_FOR_MS: i64 = 1500;

/// When a lane sent the last two fetches that the source has answered in full, the older one first.
pub type Pulse = Arc<Mutex<[i64; 2]>>;

/// At this time the source ended at this offset.
type Sighting = (i64, Offset);

#[derive(Default)]
pub struct Progress {
    latest: Option<Sighting>,
    /// An earlier sighting, which the copy has yet to reach.
    goal: Option<Sighting>,
    /// The time of a sighting that the copy has reached.
    level_ms: Option<i64>,
    /// Since this time the copier has been waiting on this lane. Each answer without news confirms `latest`.
    listening: Option<(i64, Pulse)>,
    /// The source's leader of whose log the copy is known to be a prefix.
    pub matches: Option<Option<LeaderEpoch>>,
    spell: Option<Spell>,
}

impl Progress {
    pub fn listen(&mut self, pulse: Pulse, now_ms: i64) {
        self.listening = Some((now_ms, pulse));
    }

    /// `latest`, as one of the lane's last two answers has confirmed it.
    fn confirmed(&self, answer: usize) -> Option<Sighting> {
        let asked = self.listening.as_ref().map(|(since_ms, pulse)| (*since_ms, pulse.lock()[answer]));
        let asked_ms =
            asked.filter(|(since_ms, asked_ms)| asked_ms >= since_ms).map(|(_, asked_ms)| asked_ms);
        self.latest.map(|(at_ms, end)| (at_ms.max(asked_ms.unwrap_or(at_ms)), end))
    }

    /// The lane's last answer may have brought the news or the trouble that ends the wait, and so confirms nothing.
    pub fn stop_listening(&mut self) {
        self.latest = self.confirmed(0);
        self.listening = None;
    }

    /// The source was asked at `asked_ms`, and has said where it ends. `copied` is the copy's high watermark.
    pub fn hear(&mut self, source_end: Offset, copied: Offset, asked_ms: i64) {
        self.level_ms = self.level_ms(copied);
        self.latest = Some((asked_ms, source_end));
        if self.goal.is_none_or(|(_, goal)| copied >= goal) {
            self.goal = self.latest;
        }
    }

    /// When the source last held nothing that the copy now lacks.
    pub fn level_ms(&self, copied: Offset) -> Option<i64> {
        let reached = [self.confirmed(1), self.goal].into_iter().flatten().filter(|&(_, end)| copied >= end);
        reached.map(|(at_ms, _)| at_ms).chain(self.level_ms).max()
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

    /// `newest_ms` is the greatest timestamp in the copy. A copy that has never been level has the records up to there.
    pub fn describe(
        &self,
        topic: &str,
        copied: Offset,
        newest_ms: i64,
        now: Instant,
        now_ms: i64,
    ) -> CopyStatus {
        let source_end = self.latest.map(|(_, end)| end);
        let is_level =
            self.spell.is_none() && self.matches.is_some() && source_end.is_some_and(|end| copied >= end);
        let lag_ms = match self.level_ms(copied) {
            Some(level_ms) if is_level && now_ms - level_ms < LEVEL_FOR_MS => 0,
            Some(level_ms) => (now_ms - level_ms).max(0),
            None if (1..=now_ms).contains(&newest_ms) => now_ms - newest_ms,
            None => -1,
        };
        let troubles = Vec::from_iter(self.spell.as_ref().map(|spell| spell.describe(topic, now)));
        CopyStatus { copied, source_end, lag_ms, troubles, ..CopyStatus::default() }
    }
}

#[cfg(test)]
mod tests {
    use wire::platform;

    use super::*;

    fn lag_ms(progress: &Progress, copied: i64, now_ms: i64) -> i64 {
        progress.describe("", Offset(copied), -1, platform::now(), now_ms).lag_ms
    }

    fn matched() -> Progress {
        Progress { matches: Some(None), ..Progress::default() }
    }

    #[test]
    fn the_lag_counts_from_the_last_moment_whose_records_are_all_copied() {
        let mut progress = matched();
        assert_eq!(lag_ms(&progress, 0, 1000), -1);
        progress.hear(Offset(10), Offset(0), 1000);
        progress.hear(Offset(20), Offset(5), 2000);
        progress.hear(Offset(30), Offset(10), 3000);
        assert_eq!([10, 29, 30].map(|copied| lag_ms(&progress, copied, 3500)), [2500, 2500, 0]);

        progress.fail(Trouble::passing("the source is gone"), platform::now());
        assert_eq!(lag_ms(&progress, 30, 60_000), 57_000);
    }

    #[test]
    fn a_level_copy_falls_behind_as_soon_as_its_source_is_silent() {
        let (mut progress, pulse) = (matched(), Pulse::default());
        progress.hear(Offset(10), Offset(10), 1000);
        progress.listen(pulse.clone(), 1000);
        *pulse.lock() = [8500, 9000];
        assert_eq!([9900, 20_000].map(|now_ms| lag_ms(&progress, 10, now_ms)), [0, 11_000]);

        *pulse.lock() = [9000, 9500];
        progress.stop_listening();
        progress.hear(Offset(50), Offset(10), 21_000);
        assert_eq!(lag_ms(&progress, 10, 21_000), 12_000);
    }

    #[test]
    fn a_timestamp_stands_in_for_the_source_unless_it_lies_in_the_future() {
        let lag_ms =
            |newest_ms| Progress::default().describe("", Offset(1), newest_ms, platform::now(), 5000).lag_ms;
        assert_eq!([3000, 9000, -1].map(lag_ms), [2000, -1, -1]);
    }
}

//! How long the latest syncs of one disk took.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Trouble;

/// A disk is lastingly slow once syncs in a row have each exceeded the stall limit, and together this many limits.
const LASTING: u32 = 10;

#[derive(Default)]
pub struct SyncTimes {
    /// The newest first.
    finished: VecDeque<Duration>,
    finished_at: Option<Instant>,
    began_at: Option<Instant>,
}

impl SyncTimes {
    pub fn begin(&mut self, now: Instant) {
        self.began_at = Some(now);
    }

    pub fn finish(&mut self, now: Instant) {
        self.record(self.running(now), now);
        self.began_at = None;
    }

    /// Adds a sync that ran beside those that `begin` announces.
    pub fn record(&mut self, took: Duration, now: Instant) {
        self.finished.truncate(LASTING as usize - 1);
        self.finished.push_front(took);
        self.finished_at = Some(now);
    }

    /// How long the present sync has taken, if there is one.
    pub fn running(&self, now: Instant) -> Duration {
        self.began_at.map_or(Duration::ZERO, |at| now - at)
    }

    /// How long the last sync took, or how long the present sync has taken if that is longer.
    pub fn latest(&self, now: Instant) -> Duration {
        self.running(now).max(self.finished.front().copied().unwrap_or_default())
    }

    /// `None` if the disk is quick, or has long been idle.
    pub fn slowness(&self, stall_limit: Duration, now: Instant) -> Option<Trouble> {
        let lasting = stall_limit * LASTING;
        let is_busy = self.began_at.is_some() || self.finished_at.is_some_and(|at| now < at + lasting);
        let run: Duration = self.finished.iter().take_while(|&&took| took >= stall_limit).sum();
        // One long sync may have been a pause of the whole process.
        let is_repeated = self.finished.iter().take(2).filter(|&&took| took >= stall_limit).count() == 2;
        let is_lasting = is_repeated && run >= lasting;
        let wait = self.latest(now);
        (is_busy && wait >= stall_limit / 2).then_some(Trouble { is_lasting, wait })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_disk_is_lastingly_slow_only_after_a_run_of_slow_syncs() {
        let judge = |syncs_ms: &[u64], idle_ms| {
            let (mut times, mut now) = (SyncTimes::default(), wire::platform::now());
            for &took in syncs_ms {
                times.begin(now);
                now += Duration::from_millis(took);
                times.finish(now);
            }
            times
                .slowness(Duration::from_millis(200), now + Duration::from_millis(idle_ms))
                .map(|it| it.is_lasting)
        };
        assert_eq!(judge(&[300; 7], 0), Some(true));
        assert_eq!(judge(&[300; 7], 2000), None);
        assert_eq!(judge(&[300, 300, 300, 1, 300, 300, 300, 300], 0), Some(false));
        assert_eq!(judge(&[1, 5000], 0), Some(false));
        assert_eq!(judge(&[5000, 1], 0), None);
    }
}

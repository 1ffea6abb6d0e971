//! How promptly one process answers a request that needs no work, such as a ping.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use tokio::time::timeout;
use wire::platform;

use super::Trouble;

const REMEMBERED: usize = 8;
/// Lateness is lasting once this many of the remembered answers were late.
const LASTING: usize = 3;

#[derive(Default)]
pub struct Punctuality {
    /// The shortest round trip so far. A node that has always been far away is not late.
    pub distance: Option<Duration>,
    /// By how much each of the last answers exceeded the distance.
    delays: VecDeque<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub struct Timed {
    pub elapsed: Duration,
    /// Leaves out the time for which this process was paused.
    pub waited: Duration,
}

impl Punctuality {
    pub fn record(&mut self, answer: Timed) {
        let distance = self.distance.map_or(answer.elapsed, |known| known.min(answer.elapsed));
        self.distance = Some(distance);
        if self.delays.len() == REMEMBERED {
            self.delays.pop_front();
        }
        self.delays.push_back(answer.waited.saturating_sub(distance));
    }

    /// Whether there have been enough answers to trust the distance.
    pub fn is_calibrated(&self) -> bool {
        self.delays.len() == REMEMBERED
    }

    /// An answer is late if it takes half of the stall limit longer than the distance.
    pub fn lateness(&self, stall_limit: Duration) -> Option<Trouble> {
        let late = self.delays.iter().copied().filter(|&delay| delay >= stall_limit / 2);
        Some(Trouble { is_lasting: late.clone().count() >= LASTING, wait: late.max()? })
    }
}

/// Awaits `call`, and tells `on_wait` after each `step` how long that has taken. A step that overran counts as only
/// two, because it shows that this process was paused, and says nothing of the other.
pub async fn time<T>(
    call: impl Future<Output = T>,
    step: Duration,
    mut on_wait: impl FnMut(Duration),
) -> (T, Timed) {
    let mut call = pin!(call);
    let began_at = platform::now();
    let mut timed = Timed { elapsed: Duration::ZERO, waited: Duration::ZERO };
    loop {
        let outcome = timeout(step, &mut call).await;
        let elapsed = platform::now() - began_at;
        timed = Timed { elapsed, waited: timed.waited + (elapsed - timed.elapsed).min(step * 2) };
        match outcome {
            Ok(outcome) => return (outcome, timed),
            Err(_) => on_wait(timed.waited),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lateness(round_trips_ms: &[u64]) -> Option<(bool, u128)> {
        let mut punctuality = Punctuality::default();
        for elapsed in round_trips_ms.iter().copied().map(Duration::from_millis) {
            punctuality.record(Timed { elapsed, waited: elapsed });
        }
        punctuality.lateness(Duration::from_millis(200)).map(|it| (it.is_lasting, it.wait.as_millis()))
    }

    #[test]
    fn only_a_node_that_has_been_quicker_is_late() {
        assert_eq!(lateness(&[300, 310, 305, 320]), None);
        assert_eq!(lateness(&[1, 301, 1, 151]), Some((false, 300)));
        assert_eq!(lateness(&[1, 301, 201, 151]), Some((true, 300)));
        assert_eq!(lateness(&[1, 301, 1, 1, 1, 1, 1, 1, 1, 1]), None);
    }
}

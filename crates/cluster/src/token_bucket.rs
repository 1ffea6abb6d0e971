//! The token bucket behind replication throttles, client quotas and the limit on new producers.

use std::time::{Duration, Instant};

/// Gains tokens at a steady rate. Taking always succeeds, and may leave a debt that the rate then pays off.
///
/// Amounts of tokens are given as the time in which the rate earns them, so they follow a change of the rate.
#[derive(Clone, Copy, Debug)]
pub struct TokenBucket {
    /// Tokens a second.
    rate: f64,
    /// The bucket is full once it has saved for this long. With zero, the bucket only tracks a debt.
    capacity: Duration,
    /// Negative while there is a debt.
    balance: f64,
    counted_at: Instant,
}

impl TokenBucket {
    /// An empty bucket without a debt.
    pub fn new(rate: f64, capacity: Duration, now: Instant) -> Self {
        Self { rate, capacity, balance: 0.0, counted_at: now }
    }

    pub fn balance(&self, now: Instant) -> f64 {
        let earned = self.rate * now.saturating_duration_since(self.counted_at).as_secs_f64();
        (self.balance + earned).min(self.rate * self.capacity.as_secs_f64())
    }

    pub fn is_in_debt(&self, now: Instant) -> bool {
        self.balance(now) < 0.0
    }

    pub fn take(&mut self, tokens: f64, now: Instant) {
        self.refill(now);
        self.balance -= tokens;
    }

    /// Changes the rate. The time up to `now` still earns tokens at the old rate.
    pub fn set_rate(&mut self, rate: f64, now: Instant) {
        self.refill(now);
        self.rate = rate;
    }

    /// How long until the bucket holds what the rate earns in `span`. At a rate of zero, that is never.
    pub fn time_until_saved(&self, span: Duration, now: Instant) -> Duration {
        if self.rate <= 0.0 {
            return Duration::MAX;
        }
        let seconds = (span.as_secs_f64() - self.balance(now) / self.rate).max(0.0);
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }

    /// How long until the debt is paid off.
    pub fn time_in_debt(&self, now: Instant) -> Duration {
        self.time_until_saved(Duration::ZERO, now)
    }

    fn refill(&mut self, now: Instant) {
        self.balance = self.balance(now);
        // Callers read the clock before they take a lock, so `now` can be older than the last call's.
        self.counted_at = self.counted_at.max(now);
    }
}

#[cfg(test)]
mod tests {
    use wire::platform;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_bucket_fills_at_its_rate_up_to_its_capacity() {
        let start = platform::now();
        let bucket = TokenBucket::new(10.0, SECOND * 2, start);
        assert_eq!(
            [0, 1, 2, 60].map(|seconds| bucket.balance(start + SECOND * seconds)),
            [0.0, 10.0, 20.0, 20.0]
        );
        assert_eq!(bucket.time_until_saved(SECOND * 2, start + SECOND), SECOND);
    }

    #[test]
    fn a_debt_is_paid_off_at_the_rate_of_each_moment() {
        let start = platform::now();
        let mut bucket = TokenBucket::new(10.0, Duration::ZERO, start);
        bucket.take(50.0, start);
        assert_eq!(bucket.time_in_debt(start), SECOND * 5);
        bucket.set_rate(0.0, start + SECOND);
        assert_eq!(bucket.time_in_debt(start + SECOND), Duration::MAX);
        bucket.set_rate(40.0, start + SECOND * 9);
        assert!(bucket.is_in_debt(start + SECOND * 9));
        assert!(!bucket.is_in_debt(start + SECOND * 10));
    }

    #[test]
    fn a_call_with_an_older_time_earns_nothing_twice() {
        let start = platform::now();
        let mut bucket = TokenBucket::new(10.0, SECOND * 60, start);
        bucket.take(0.0, start + SECOND * 2);
        bucket.take(0.0, start + SECOND);
        assert_eq!(bucket.balance(start + SECOND * 2), 20.0);
    }
}

//! The memory that all of a node's connections share, for requests on their way in and replies on their
//! way out.
//!
//! Nobody may take more than a part of what is free, so the smaller a need is, the surer it is met.
//! While any need is not met, a connection that waits long for its client must give way.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

/// Loans up to this size take at most an eighth of what is free. Larger ones leave a quarter of the whole.
const SMALL: usize = 5 << 20;
/// How long a client may keep its connection waiting while memory is short.
const GRACE: Duration = Duration::from_secs(5);
/// Long enough for those who hold the memory now to have given way.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub struct Pool {
    limit: usize,
    lent: AtomicUsize,
    shortage: Notify,
}

/// Returned when it is dropped.
pub struct Loan {
    pool: Arc<Pool>,
    bytes: usize,
}

impl Pool {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, lent: 0.into(), shortage: Notify::new() })
    }

    /// Counts memory that is in use already, whether there is room or not.
    pub fn force(self: &Arc<Self>, bytes: usize) -> Loan {
        if self.lent.fetch_add(bytes, Ordering::Relaxed) > self.limit {
            self.shortage.notify_waiters();
        }
        Loan { pool: self.clone(), bytes }
    }

    pub fn empty_loan(self: &Arc<Self>) -> Loan {
        Loan { pool: self.clone(), bytes: 0 }
    }

    /// Returns when a connection that has waited for its client since then must be closed.
    pub async fn recalls(&self, since: Instant) {
        sleep_until(since + GRACE).await;
        self.shortage.notified().await;
    }
}

impl Loan {
    /// One that is alone always succeeds, so that a low limit slows a node and does not stop it.
    pub fn try_grow(&mut self, total: usize) -> bool {
        let (Pool { limit, lent, shortage }, more) = (&*self.pool, total.saturating_sub(self.bytes));
        let fits = |lent: usize| match total <= SMALL {
            true => more <= limit.saturating_sub(lent) / 8,
            false => lent + more <= limit / 4 * 3,
        };
        let take = |lent| (more == 0 || lent == self.bytes || fits(lent)).then_some(lent + more);
        let has_grown = lent.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok();
        if has_grown {
            self.bytes += more;
        } else {
            shortage.notify_waiters();
        }
        has_grown
    }

    /// Waits for room, but not for long. Safe to cancel.
    pub async fn grow(&mut self, total: usize) -> bool {
        let (mut waited, mut pause) = (Duration::ZERO, Duration::from_millis(1));
        while !self.try_grow(total) {
            if waited >= LONGEST_WAIT {
                return false;
            }
            sleep(pause).await;
            (waited, pause) = (waited + pause, (pause * 2).min(LONGEST_PAUSE));
        }
        true
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.pool.lent.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(pool: &Arc<Pool>, bytes: usize) -> Vec<Loan> {
        std::iter::repeat_with(|| pool.empty_loan())
            .map_while(|mut it| it.try_grow(bytes).then_some(it))
            .collect()
    }

    #[test]
    fn large_loans_leave_room_for_smaller_ones() {
        let pool = Pool::new(256 << 20);
        let loans = [90 << 20, 4 << 20, 1 << 20, 64 << 10].map(|bytes| take_all(&pool, bytes));
        assert!(loans.iter().all(|it| !it.is_empty()) && pool.lent.load(Ordering::Relaxed) < pool.limit);
        drop(loans);
        assert_eq!(take_all(&pool, 1 << 30).len(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_holder_is_recalled_only_after_its_grace_and_only_for_a_need() {
        let (pool, start) = (Pool::new(100), Instant::now());
        assert!(tokio::time::timeout(GRACE * 10, pool.recalls(start)).await.is_err());
        let (held, start, mut wanted) = (pool.force(100), Instant::now(), pool.empty_loan());
        let give_way = async {
            pool.recalls(start).await;
            drop(held);
        };
        assert!(tokio::join!(give_way, wanted.grow(10)).1);
        assert!(Instant::now() >= start + GRACE);
        assert!(!pool.empty_loan().grow(50).await);
    }
}

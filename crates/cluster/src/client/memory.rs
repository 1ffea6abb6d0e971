//! The memory that all of a node's connections share: for requests on their way in, for the work on them, for
//! replies on their way out, and for what groups keep of their members.
//!
//! Nobody may take more than a part of what is free, so the smaller a need is, the surer it is met. Large needs
//! take turns. While any need is not met, a connection that waits long for its client must give way.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

/// Loans up to this size take at most an eighth of what is free. Larger ones leave a quarter of the whole.
const SMALL: usize = 5 << 20;
/// Each is for loans up to four times as large as the one before.
const QUEUES: usize = 3;
/// How long a client may keep its connection waiting while memory is short.
const GRACE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// A connection borrows in this order, so one that waits holds nothing that those before it wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Request,
    /// The arrays and strings that a request is decoded into.
    Decoded,
    /// It gets half of the memory at most, since a fetch can keep its share for as long as it likes.
    Work,
    Decompression,
    Reply,
    /// What groups keep of their members' subscriptions and assignments. Nobody waits for this.
    Subscriptions,
}

const PURPOSES: usize = Purpose::Subscriptions as usize + 1;

pub struct Pool {
    limit: usize,
    /// By purpose, the small loans and the large.
    lent: [[AtomicUsize; 2]; PURPOSES],
    /// Makes a large loan's check and its count one step. Small loans take no lock: several that are checked at the
    /// same moment can each take their eighth of the same free memory.
    lending_much: Mutex<()>,
    /// By purpose and size, for large loans, so that a crowd that asks for the most holds up no smaller need.
    turns: [[tokio::sync::Mutex<()>; QUEUES]; PURPOSES],
    shortage: Notify,
}

/// Returned when it is dropped.
pub struct Loan {
    pool: Arc<Pool>,
    purpose: Purpose,
    bytes: usize,
}

fn size_class(bytes: usize) -> usize {
    usize::from(bytes > SMALL)
}

impl Pool {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            lent: Default::default(),
            lending_much: Mutex::default(),
            turns: Default::default(),
            shortage: Notify::new(),
        })
    }

    /// Counts what is in memory already, whether there is room or not.
    pub fn force(self: &Arc<Self>, purpose: Purpose, bytes: usize) -> Loan {
        if self.total() > self.limit {
            self.shortage.notify_waiters();
        }
        self.lend(purpose, bytes)
    }

    fn total(&self) -> usize {
        self.lent.as_flattened().iter().map(|lent| lent.load(Ordering::Relaxed)).sum()
    }

    fn lend(self: &Arc<Self>, purpose: Purpose, bytes: usize) -> Loan {
        self.lent[purpose as usize][size_class(bytes)].fetch_add(bytes, Ordering::Relaxed);
        Loan { pool: self.clone(), purpose, bytes }
    }

    /// A loan always succeeds if no other of its purpose and size class is out, so that a low limit slows a node and does not stop it.
    /// Work must also wait for the unsent replies of its size class, or unread answers would pile up one at a time.
    pub fn try_borrow(self: &Arc<Self>, purpose: Purpose, bytes: usize) -> Option<Loan> {
        let _turn = (bytes > SMALL).then(|| self.lending_much.lock());
        let lent =
            |purpose: Purpose, class: usize| self.lent[purpose as usize][class].load(Ordering::Relaxed);
        let all = self.total();
        let mut free = self.limit.saturating_sub(all);
        if purpose == Purpose::Work {
            free = free.min((self.limit / 2).saturating_sub(lent(Purpose::Work, 0) + lent(Purpose::Work, 1)));
        }
        let fits = match bytes <= SMALL {
            true => bytes <= free / 8,
            false => bytes <= free && all + bytes <= self.limit / 4 * 3,
        };
        let has_unsent_replies = purpose == Purpose::Work && lent(Purpose::Reply, size_class(bytes)) > 0;
        if !fits && (lent(purpose, size_class(bytes)) > 0 || has_unsent_replies) {
            self.shortage.notify_waiters();
            return None;
        }
        Some(self.lend(purpose, bytes))
    }

    /// Waits until those who hold the memory have finished or given way. Safe to cancel.
    pub async fn borrow(self: &Arc<Self>, purpose: Purpose, bytes: usize) -> Loan {
        let queue = || &self.turns[purpose as usize][((bytes / SMALL).ilog(4) as usize).min(QUEUES - 1)];
        let _turn = if bytes > SMALL { Some(queue().lock().await) } else { None };
        let mut pause = Duration::from_millis(1);
        loop {
            if let Some(loan) = self.try_borrow(purpose, bytes) {
                return loan;
            }
            sleep(pause).await;
            pause = (pause * 2).min(if bytes > SMALL { LONGEST_PAUSE / 10 } else { LONGEST_PAUSE });
        }
    }

    /// Returns when a connection that has waited for its client since then must give way.
    pub async fn recalls(&self, since: Instant) {
        sleep_until(since + GRACE).await;
        self.shortage.notified().await;
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.pool.lent[self.purpose as usize][size_class(self.bytes)]
            .fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::Purpose::*;
    use super::*;

    fn take_all(pool: &Arc<Pool>, purpose: Purpose, bytes: usize) -> Vec<Loan> {
        std::iter::from_fn(|| pool.try_borrow(purpose, bytes)).collect()
    }

    #[test]
    fn large_loans_leave_room_for_smaller_ones() {
        let pool = Pool::new(256 << 20);
        let loans = [90 << 20, 4 << 20, 1 << 20, 64 << 10].map(|bytes| take_all(&pool, Request, bytes));
        assert!(loans.iter().all(|it| !it.is_empty()));
        assert!(loans.iter().flatten().map(|it| it.bytes).sum::<usize>() < pool.limit);
        drop(loans);
        assert_eq!(take_all(&pool, Request, 1 << 30).len(), 1);
    }

    #[test]
    fn work_leaves_half_of_the_memory_and_never_keeps_out_a_request_of_any_size() {
        let pool = Pool::new(64 << 20);
        let work = take_all(&pool, Work, 64 << 10);
        assert!((400..=512).contains(&work.len()));
        assert!(take_all(&pool, Request, 1 << 20).len() > 16);
        assert_eq!(take_all(&pool, Request, 100 << 20).len(), 1);
    }

    #[test]
    fn answers_that_nobody_reads_do_not_pile_up() {
        for bytes in [90 << 20, 4 << 20] {
            let pool = Pool::new(256 << 20);
            let answer = || pool.try_borrow(Work, bytes).map(|_| pool.force(Reply, bytes));
            let unread = Vec::from_iter(std::iter::from_fn(answer).take(1000));
            assert!((1..pool.limit / bytes + 1).contains(&unread.len()));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_need_that_fits_does_not_queue_behind_far_larger_ones() {
        let pool = Pool::new(256 << 20);
        let _held = pool.borrow(Request, 100 << 20).await;
        tokio::select! {
            biased;
            _ = pool.borrow(Request, 100 << 20) => panic!("there is no room for it"),
            smaller = timeout(GRACE, pool.borrow(Request, 11 << 20)) => assert!(smaller.is_ok()),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_holder_is_recalled_only_after_its_grace_and_only_for_a_need() {
        let (pool, start) = (Pool::new(100), Instant::now());
        assert!(timeout(GRACE * 10, pool.recalls(start)).await.is_err());
        let (held, start) = (pool.force(Reply, 100), Instant::now());
        let give_way = async {
            pool.recalls(start).await;
            drop(held);
        };
        tokio::join!(give_way, pool.borrow(Reply, 10));
        assert!(Instant::now() >= start + GRACE);
    }
}

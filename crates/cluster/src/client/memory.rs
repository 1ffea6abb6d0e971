//! The memory pool that all of a node's connections share: for incoming requests, for handling them, for
//! unsent responses, and for group members' subscriptions.
//!
//! A loan may take only a part of the free memory, so small loans succeed more easily than large loans. Large
//! loans wait in queues. While any loan is being refused, a connection that has waited long for its client
//! must give up its memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

/// A loan up to this size may take an eighth of the free memory. A larger loan must leave a quarter of
/// the pool free.
const SMALL: usize = 5 << 20;
/// The number of queues for large loans. Each queue takes loans four times as large as the previous queue.
const QUEUES: usize = 3;
/// How long a client may keep its connection waiting while memory is short.
const GRACE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// What a loan is for. A connection borrows in this order, which prevents deadlock: a waiting connection
/// holds only loans for earlier purposes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Request,
    /// The arrays and strings that a request is decoded into.
    Decoded,
    /// Handling a request. Limited to half of the pool, because a fetch holds its loan for as long as its
    /// client chooses.
    Work,
    Decompression,
    Reply,
    /// Group members' subscriptions and assignments. These loans are never waited for.
    Subscriptions,
}

const PURPOSES: usize = Purpose::Subscriptions as usize + 1;

pub struct Pool {
    limit: usize,
    /// The bytes on loan for each purpose, as `[small, large]`.
    lent: [[AtomicUsize; 2]; PURPOSES],
    /// Makes checking and counting a large loan atomic. Small loans take no lock, so concurrent small loans
    /// can each take an eighth of the same free memory.
    lending_much: Mutex<()>,
    /// The queues for large loans, by purpose and size, so that many very large loans cannot block a
    /// smaller loan.
    turns: [[tokio::sync::Mutex<()>; QUEUES]; PURPOSES],
    shortage: Notify,
}

/// Memory borrowed from the pool, and returned on drop.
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

    /// Accounts for memory that is already allocated, even beyond the limit.
    pub fn force(self: &Arc<Self>, purpose: Purpose, bytes: usize) -> Loan {
        if self.total() + bytes > self.limit {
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

    /// Borrows without waiting. A loan succeeds if no other loan of its purpose and size class is
    /// outstanding, so a low limit slows a node but cannot stop it. For `Work`, unsent replies of the same
    /// size class count as outstanding too, or unread responses would pile up one at a time.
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

    /// Waits until enough memory has been returned. Safe to cancel.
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

    /// Returns when a connection that has waited for its client since `since` must give up its memory.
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

//! A histogram of durations that takes no lock.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

const BOUNDS_MICROS: [u64; 17] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000, 10_000_000, 30_000_000,
];

#[derive(Default)]
pub struct Histogram {
    /// The count of each bucket. The last bucket is for durations above every bound.
    counts: [AtomicU64; BOUNDS_MICROS.len() + 1],
    sum_micros: AtomicU64,
}

impl Histogram {
    pub fn record(&self, duration: Duration) {
        let micros = duration.as_micros() as u64;
        self.counts[BOUNDS_MICROS.partition_point(|&it| it < micros)].fetch_add(1, Ordering::Relaxed);
        self.sum_micros.fetch_add(micros, Ordering::Relaxed);
    }

    /// Returns the sum, and each bucket's upper bound and non-cumulative count. Times are in seconds.
    pub(super) fn read(&self) -> (f64, Vec<(f64, u64)>) {
        let bounds = BOUNDS_MICROS.iter().map(|&it| it as f64 / 1e6).chain([f64::INFINITY]);
        let counts = self.counts.iter().map(|it| it.load(Ordering::Relaxed));
        (self.sum_micros.load(Ordering::Relaxed) as f64 / 1e6, bounds.zip(counts).collect())
    }
}

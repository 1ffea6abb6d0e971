//! What a node counts as it works, and the form in which Prometheus reads it.

mod histogram;
mod scrape;
mod traffic;

use std::sync::atomic::AtomicU64;

pub use histogram::Histogram;
pub use scrape::{Labels, Scrape};
pub use traffic::{Traffic, TrafficByTopic};

/// A broker's running totals. Every other metric is computed at the time of a scrape.
#[derive(Default)]
pub struct Meters {
    pub traffic: TrafficByTopic,
    pub isr_shrinks: AtomicU64,
    pub isr_expands: AtomicU64,
    /// `None` if the node serves no metrics, because each timing reads the clock.
    pub timings: Option<Timings>,
}

#[derive(Default)]
pub struct Timings {
    /// From a produce request's arrival to its response.
    pub produce: Histogram,
    /// From a fetch request's arrival, or from the end of its wait for new records, to its response.
    pub fetch: Histogram,
    /// From the append of a batch with acks=all to its commit.
    pub replication: Histogram,
}

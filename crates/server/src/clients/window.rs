//! Sums over the last few seconds.

use std::collections::VecDeque;
use std::ops::AddAssign;
use std::time::Instant;

/// Rates are averages over this many whole seconds, and the second that has begun.
const SECONDS: u64 = 10;
/// A client without connections, or a topic that a client no longer uses, is forgotten after this many seconds.
const MEMORY_SECONDS: u64 = 60;

/// Numbers the seconds, and knows when each recent second began.
pub struct Ticks {
    current: u64,
    starts: VecDeque<Instant>,
}

impl Ticks {
    pub fn new(now: Instant) -> Self {
        Self { current: 0, starts: [now].into() }
    }

    pub fn current(&self) -> u64 {
        self.current
    }

    pub fn advance(&mut self, now: Instant) {
        self.current += 1;
        self.starts.push_back(now);
        if self.starts.len() as u64 > SECONDS + 1 {
            self.starts.pop_front();
        }
    }

    /// The time that a window's sum covers, for a client that was first seen in the tick `first`. At least a second,
    /// so that a client's first request is no burst.
    pub fn seconds_since(&self, first: u64, now: Instant) -> f64 {
        let start = self.starts[first.saturating_sub(self.oldest()) as usize];
        now.saturating_duration_since(start).as_secs_f64().max(1.0)
    }

    fn oldest(&self) -> u64 {
        self.current.saturating_sub(SECONDS)
    }
}

/// Holds an amount only for the ticks that had one, so a quiet client takes little memory.
#[derive(Default)]
pub struct Window<T>(VecDeque<(u64, T)>);

impl<T: AddAssign + Copy + Default> Window<T> {
    pub fn add(&mut self, amount: T, ticks: &Ticks) {
        while self.0.front().is_some_and(|(tick, _)| *tick < ticks.oldest()) {
            self.0.pop_front();
        }
        match self.0.back_mut() {
            Some((tick, sum)) if *tick == ticks.current => *sum += amount,
            _ => self.0.push_back((ticks.current, amount)),
        }
    }

    pub fn sum(&self, ticks: &Ticks) -> T {
        let mut sum = T::default();
        self.0.iter().filter(|(tick, _)| *tick >= ticks.oldest()).for_each(|(_, amount)| sum += *amount);
        sum
    }

    /// Whether anything, even zero, was added in the last minute.
    pub fn is_recent(&self, ticks: &Ticks) -> bool {
        self.0.back().is_some_and(|(tick, _)| tick + MEMORY_SECONDS >= ticks.current)
    }
}

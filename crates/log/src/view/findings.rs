//! What readers find out about a log's files. A view cannot change, so the writer records it later.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::directory::Name;
use crate::segment::Gap;

/// Findings beyond this many are dropped. The next read or scrub finds them again.
const MAX_FINDINGS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Finding {
    Damaged(Gap),
    /// These batches begin a known gap, and are sound after all.
    Sound(Gap),
    BadIndex,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Report {
    /// The count of truncations in the reader's view. A later truncation voids the report.
    pub truncations: u64,
    pub segment: Name,
    pub finding: Finding,
}

#[derive(Default)]
pub struct Findings {
    reports: Mutex<Vec<Report>>,
    /// Lets every read ask without the lock.
    has_any: AtomicBool,
}

impl Findings {
    pub fn add(&self, report: Report) {
        let mut reports = self.reports.lock();
        if reports.len() < MAX_FINDINGS && !reports.contains(&report) {
            reports.push(report);
            self.has_any.store(true, Ordering::Relaxed);
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.has_any.load(Ordering::Relaxed)
    }

    pub fn take(&self) -> Vec<Report> {
        let mut reports = self.reports.lock();
        self.has_any.store(false, Ordering::Relaxed);
        std::mem::take(&mut reports)
    }
}

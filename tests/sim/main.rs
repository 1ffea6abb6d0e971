//! The production code on simulated hardware. A seed decides everything, so a failure can be replayed.

mod disk;
mod log_crashes;

//! A snapshot of the cluster as a client sees it, and the findings and predictions that follow from it.
//! The command line and the console share them.

mod check;
mod display;
mod prediction;
mod queue;
mod snapshot;
mod status;
mod verdict;

pub use check::{Finding, Severity, check};
pub use display::{bytes, event_json, time};
pub use prediction::{FailurePrediction, Target, survives};
pub use queue::QueueState;
pub use snapshot::{ClusterSnapshot, events};
pub use status::status;
pub use verdict::{Counts, Trouble, Verdict};

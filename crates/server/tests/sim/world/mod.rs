//! Machines, their network and their clock, all on one thread.

pub mod bucket;
mod cleaning;
mod cluster;
pub mod counts;
mod faults;
mod machine;
pub mod net;
mod operator;
pub mod seeds;
pub mod trace;

pub use cluster::{Cluster, Layout, Pending};
pub use operator::Topic;

/// Simulated milliseconds.
pub type Millis = u64;

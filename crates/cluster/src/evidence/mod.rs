//! How a node measures that another node, or its own disk, is slow. The controller draws the conclusions.

mod complaints;
mod punctuality;
mod sync_times;

pub use complaints::Complaints;
pub use punctuality::{Punctuality, Timed, time};
pub use sync_times::SyncTimes;

/// A wait that was too long. Only a lasting trouble is acted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trouble {
    pub is_lasting: bool,
    pub wait: std::time::Duration,
}

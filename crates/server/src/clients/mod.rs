//! Who uses the cluster, and how much.
//!
//! A connection counts on its own `Line`. Once a second, and when someone asks, the broker's `Registry` moves those
//! counts into the `Accounts` of the clients. So a request takes no lock that other connections share.

mod accounts;
mod line;
mod registry;
mod survey;
mod window;

pub use line::Line;
pub use registry::{Registry, Totals};
pub use survey::{Client, Survey, survey};

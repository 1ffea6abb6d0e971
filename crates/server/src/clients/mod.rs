//! Who uses the cluster, and how much.

mod survey;

pub use survey::{Client, Survey, survey};

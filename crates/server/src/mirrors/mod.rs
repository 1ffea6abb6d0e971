//! An operator's view of mirrors, and the steps that take more than one request. The command line, the console and
//! `check` share them. The copying itself is in `broker::mirror`.

mod promotion;
mod report;
mod survey;
mod verification;
mod wait;

pub use promotion::{Prepared, prepare_forced, prepare_whole};
pub use report::{Lag, Report};
pub use survey::{Statuses, Survey, Topics};
pub use verification::{Comparison, compare};
pub use wait::wait;

//! Long work on a log. Each job reads a view while appends go on, and the log then installs the result.

mod compact;
mod index_rebuild;
mod key_map;
mod repair;
mod rewrite;
mod set_aside;
mod splice;
mod trim;

pub use compact::{Budget, Pass, Policy};
pub use index_rebuild::{IndexRebuild, RebuiltIndex};
pub use rewrite::{Replacement, RewriteError};
pub use set_aside::SetAside;
pub use splice::Splice;
pub use trim::Trim;

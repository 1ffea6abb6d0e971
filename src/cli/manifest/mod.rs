//! `highwater export` and `apply`. A manifest is the file that describes a cluster; docs/git.md gives its format.

mod apply;
mod changes;
mod export;
mod live;
mod lockout;
mod plan;

pub use apply::Apply;
pub use export::Export;
use formats::manifest::{Mistake, VERSION, item, read, yaml};

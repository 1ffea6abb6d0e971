//! `highwater export` and `apply`. A manifest is the file that describes a cluster; docs/git.md gives its format.

mod apply;
mod changes;
mod export;
mod item;
mod live;
mod lockout;
mod plan;
mod read;
mod yaml;

pub use apply::Apply;
pub use export::Export;

/// The manifest's last line gives this number. The line also shows that the file is whole.
const VERSION: u32 = 1;

/// Something wrong in the manifest.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Mistake {
    line: usize,
    text: String,
}

impl Mistake {
    fn at(line: usize, text: impl ToString) -> Self {
        Self { line, text: text.to_string() }
    }
}

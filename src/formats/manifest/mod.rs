//! A manifest is the file that describes a cluster; docs/git.md gives its format.

pub mod item;
pub mod read;
pub mod yaml;

/// The manifest's last line gives this number. The line also shows that the file is whole.
pub const VERSION: u32 = 1;

/// Something wrong in the manifest.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mistake {
    pub line: usize,
    pub text: String,
}

impl Mistake {
    pub fn at(line: usize, text: impl ToString) -> Self {
        Self { line, text: text.to_string() }
    }
}

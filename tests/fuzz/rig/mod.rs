//! What the targets are made of.

pub mod bucket;
pub mod checksums;
pub mod fixture;
mod guards;
#[path = "../../cluster/harness/issuer.rs"]
pub mod issuer;
pub mod machine;
pub mod network;
pub mod node;
#[path = "../../cluster/security/rows.rs"]
#[expect(dead_code, reason = "the ACLs in the rows are for another test")]
pub mod rows;

use tokio::runtime::{Builder, Runtime};

/// Parts an input. Unlike a length, it survives an insertion.
const SEPARATOR: &[u8] = b"\xfe\xfd\xfc\xfb";

pub struct Target {
    pub seeds: Vec<Vec<u8>>,
    /// What one case may have allocated at a time.
    pub memory: usize,
    /// Pieces that mean something to this parser.
    pub words: &'static [&'static str],
    /// Tells whether the product has accepted the input.
    pub parse: Parser,
}

pub type Parser = Box<dyn FnMut(&[u8]) -> bool>;

/// Its clock jumps whenever every task waits.
pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

pub fn split<'a>(input: &'a [u8], at: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let bytes = rest.take()?;
        let end = bytes.windows(at.len()).position(|window| window == at);
        rest = end.map(|end| &bytes[end + at.len()..]);
        Some(&bytes[..end.unwrap_or(bytes.len())])
    })
}

pub fn parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    split(input, SEPARATOR)
}

pub fn join(parts: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    Vec::from_iter(parts.into_iter().map(|part| part.as_ref().to_vec())).join(SEPARATOR)
}

/// Where a target has several parsers, an input's first byte chooses one.
pub fn choose(input: &[u8], choices: u8) -> (u8, &[u8]) {
    input.split_first().map_or((0, input), |(choice, rest)| (choice % choices, rest))
}

pub fn chosen(choice: u8, rest: impl AsRef<[u8]>) -> Vec<u8> {
    [&[choice], rest.as_ref()].concat()
}

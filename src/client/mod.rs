//! Talks to nodes, for the command line and for other nodes.

mod connection;
mod frames;

pub use connection::{CallError, Connection};
pub use frames::{FrameError, Frames};

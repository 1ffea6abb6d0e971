//! Talks to nodes, for the command line and for other nodes.

mod cluster;
mod connection;
mod frames;
mod group;
mod link;

pub use cluster::{Cluster, ClusterError, Topic};
pub use connection::{CallError, Connection};
pub use frames::{FrameError, Frames};
pub use group::Group;
pub use link::Link;

//! Talks to nodes, for the command line and for other nodes.

mod cluster;
mod committed;
mod connection;
mod coordinator;
mod frames;
mod group;
mod link;
mod memory;
mod secured;

pub use cluster::{Cluster, ClusterError, Topic};
pub use committed::Sieve;
pub use connection::{CLIENT_ID, CallError, Connection};
pub use coordinator::Coordinator;
pub use frames::{FrameError, Frames};
pub use group::Group;
pub use link::Link;
pub use memory::{Loan, Pool};
pub use secured::Secured;

//! Talks to nodes, for the command line and for other nodes.

mod cluster;
mod connection;
mod coordinator;
mod dialer;
mod frames;
mod group;
mod link;
mod memory;
mod secured;
mod share_group;

pub use cluster::{Cluster, ClusterError, OnKafka, Topic};
pub use connection::{CallError, Connection, NODE_CLIENT_ID};
pub use coordinator::Coordinator;
pub use dialer::Dialer;
pub use frames::{FrameError, Frames};
pub use group::Group;
pub use link::Link;
pub use memory::{Loan, Pool, Purpose};
pub use secured::{PASSWORD_CHECK, Secured};

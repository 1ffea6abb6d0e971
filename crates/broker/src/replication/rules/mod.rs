//! The rules of replication. An event and the time go in, and a decision comes out. The model check runs them as
//! they are.

pub mod follower;
pub mod foreign;
pub mod gaps;
pub mod leader;
pub mod pace;
pub mod peers;
pub mod stalls;

/// How many fetches a follower keeps open, and so how many responses it may have to acknowledge. While it writes one
/// response, the leader can already answer the next fetch.
pub const OPEN_FETCHES: usize = 4;

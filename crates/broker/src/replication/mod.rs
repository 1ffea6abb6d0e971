//! A broker's replicas: who leads, who follows, and what is committed.
//!
//! - `rules` decides, with no lock, clock or I/O.
//! - `partition` holds one replica's log and role, and applies the rules to them.
//! - `fetcher` and `fetch_session` are the follower's and the leader's end of a replication connection.
//! - `shard` spreads all that over the cores, and `maintenance` is the background work on logs.

mod calls;
mod coordinator_log;
mod fetch_session;
mod fetcher;
mod inbox;
mod maintenance;
mod partition;
mod pings;
mod replicas;
mod reports;
pub mod rules;
mod shard;
mod shared;
mod syncer;
mod tasks;
mod throttle;

pub use calls::Calls;
pub use coordinator_log::CoordinatorLog;
pub use fetch_session::FetchSession;
pub use inbox::Inbox;
pub(crate) use inbox::Watchers;
use partition::ReplicaMap;
pub use partition::{
    Acks, Appended, Archive, Bound, FoundOffset, Isolation, MarkerOrder, Read, ReadOrder, Records, Replica,
    Snapshot,
};
pub(crate) use partition::{Copied, Piece};
pub use replicas::Replicas;
pub use rules::gaps::Doubts;
pub(crate) use throttle::Throttle;

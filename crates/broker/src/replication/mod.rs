//! A broker's replicas: who leads, who follows, and what is committed.
//!
//! `leader` and `follower` are the rules, with no lock, clock or I/O. `replica` holds one partition's
//! log and role, and the rest move records in and out of it.

mod append;
mod calls;
mod compaction;
mod copy;
mod disposal;
mod feed;
mod fetcher;
pub mod follower;
mod gaps;
mod inbox;
mod inspect;
mod journal;
pub mod leader;
mod losses;
mod markers;
mod measure;
pub mod peers;
mod read;
mod repair;
mod replica;
mod replicas;
mod reports;
mod retention;
mod shared;
mod throttle;
mod waiters;
mod writeback;

pub use append::{Acks, Appended};
pub use calls::Calls;
pub use feed::Feed;
pub use gaps::Doubts;
pub use inbox::Inbox;
pub use journal::Journal;
pub use markers::Order;
pub use read::{Bound, Isolation, Read, ReadOrder};
pub use replica::Replica;
pub use replicas::Replicas;

//! The data plane: replication, the coordinators that keep their state in replicated topics, mirrors, tiering and
//! share groups.

pub mod coordinator;
pub mod decompression;
pub mod mirror;
pub mod replication;
pub mod share;
pub mod tiering;

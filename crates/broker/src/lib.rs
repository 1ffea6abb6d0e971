//! The data plane: replication, the coordinators that keep their state in replicated topics, and mirrors.

pub mod coordinator;
pub mod mirror;
pub mod replication;
pub mod tiering;

//! The data plane: replication, and the coordinators that keep their state in replicated topics.

pub mod coordinator;
pub mod replication;

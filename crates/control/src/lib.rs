//! The control plane: the controller's decisions, and the Raft quorum that commits them.

pub mod controller;
pub mod quorum;

//! The fault budget: how many replicas may lose data before an election may lose commits.

use std::collections::BTreeMap;

use wire::NodeId;

/// Reached by every seed in which any partition is spared any check.
pub const SPARED: &str = "check spared beyond the fault budget";

/// The worst that a fault does to a node's replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    /// They keep their data, and can win only by a comparison of logs.
    UncleanStop,
    LossOfUnsyncedData,
    LossOfAnything,
}

pub type Harms = BTreeMap<NodeId, Harm>;

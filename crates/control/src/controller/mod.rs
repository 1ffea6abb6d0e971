//! The controller: which brokers are alive, who leads each partition, and where replicas go.
//!
//! Only `driver` has a clock, a lock or a socket. The rest are rules that write into a [`Draft`].

mod access;
mod administer;
mod brokers;
mod deletion;
mod diagnosis;
mod draft;
mod driver;
pub mod election;
mod explain;
mod impairments;
mod losses;
mod mirrors;
mod partitions;
mod placement;
pub mod plan;
mod reassignment;
pub mod recovery;
mod sessions;
mod stops;
#[cfg(test)]
mod tests;
mod tiering;
mod topics;
pub mod what_if;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cluster::config::NodeConfig;
use cluster::metadata::Impairment;
pub use draft::Draft;
pub use driver::{Driver, Presence};
use sessions::Sessions;
pub use stops::Voters;
use wire::peer::LogReport;
use wire::{BrokerEpoch, NodeId, PartitionId, TopicId};

/// How many session timeouts pass before a cancelled handover is retried. A handover blocks writes for up to
/// one session timeout, so a handover that keeps failing must not be retried sooner.
const SESSIONS_BETWEEN_REVISITS: u32 = 4;

/// The active controller's in-memory state besides the metadata. A new controller starts without this state.
pub struct Controller {
    config: NodeConfig,
    sessions: Sessions,
    /// The logs that brokers have reported for leaderless partitions. `None` means that the replica failed.
    logs: BTreeMap<PartitionId, BTreeMap<NodeId, (BrokerEpoch, Option<LogReport>)>>,
    next_rebalance: Instant,
    next_revisit: Instant,
    /// When the cluster last gained a broker, or this controller took over an empty one.
    grew_at: Option<Instant>,
    began_at: Instant,
    /// By topic, and by the metadata version of its deletion.
    graces: BTreeMap<(TopicId, u64), deletion::Grace>,
    /// When this controller first saw each topic with that `renamed_ms`.
    renamings: BTreeMap<(TopicId, i64), Instant>,
    /// How often this controller has found a broker to be in each state.
    impairments_found: BTreeMap<Impairment, u64>,
}

impl Controller {
    pub fn new(config: NodeConfig, image: &cluster::metadata::Image, now: Instant) -> Self {
        Self {
            sessions: Sessions::new(config.session_timeout, now),
            logs: BTreeMap::new(),
            next_rebalance: now + config.leader_imbalance_check_interval,
            next_revisit: now,
            grew_at: image.topics.is_empty().then_some(now),
            began_at: now,
            graces: BTreeMap::new(),
            renamings: BTreeMap::new(),
            impairments_found: BTreeMap::new(),
            config,
        }
    }

    /// Records the previous controller's node. The voters replaced that node because it was silent, and the
    /// silence counts towards the session timeout of the broker on the same node.
    pub fn succeed(&mut self, predecessor: NodeId) {
        let silence = self.config.election_timeout.min(self.config.session_timeout / 4);
        self.sessions.predecessor = Some((predecessor, silence));
    }

    /// Makes the decisions that follow from elapsed time and from heartbeats.
    pub fn tick(&mut self, draft: &mut Draft, now: Instant) {
        self.sessions.tick(now);
        self.update_brokers(draft, now);
        self.update_impairments(draft, now);
        if now >= self.next_revisit {
            self.next_revisit = now + self.config.session_timeout * SESSIONS_BETWEEN_REVISITS;
            self.sessions.forget_unless(|id| draft.image().brokers.contains_key(&id));
            self.revisit_moves(draft);
            self.revisit_stops(draft, now);
            self.revisit_impairments(draft);
            self.purge_expired(draft, now);
            self.end_renamings(draft, now);
        }
        self.end_recovery(draft, now);
        if self.config.auto_leader_rebalance && now >= self.next_rebalance {
            self.next_rebalance = now + self.config.leader_imbalance_check_interval;
            self.restore_preferred_leaders(draft);
        }
    }

    /// How recent a broker's heartbeat must be to show that the broker is alive now. This is stricter than
    /// the session timeout, and is used for decisions that can wait, such as replacing a leader that resigns.
    fn freshness(&self) -> Duration {
        let interval = self.config.heartbeat_interval;
        (self.config.session_timeout / 2).clamp(interval * 2, interval * 4)
    }
}

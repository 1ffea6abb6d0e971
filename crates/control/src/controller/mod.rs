//! The controller: which brokers are alive, who leads each partition, and where replicas go.
//!
//! Only `driver` has a clock, a lock or a socket. The rest are rules that write into a [`Draft`].

mod access;
mod administer;
mod brokers;
mod draft;
mod driver;
pub mod election;
mod explain;
mod losses;
mod partitions;
mod placement;
pub mod plan;
mod reassignment;
pub mod recovery;
mod sessions;
mod stops;
#[cfg(test)]
mod tests;
mod topics;
pub mod what_if;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cluster::config::NodeConfig;
pub use draft::Draft;
pub use driver::{Driver, Presence};
use sessions::Sessions;
pub use stops::Voters;
use wire::peer::LogReport;
use wire::{BrokerEpoch, NodeId, PartitionId};

/// A handover stops writes for up to a session, so one that keeps failing must leave most of the time free.
const SESSIONS_BETWEEN_REVISITS: u32 = 4;

/// What the active controller knows besides the metadata. Its successor starts without it.
pub struct Controller {
    config: NodeConfig,
    sessions: Sessions,
    /// What brokers have said of their replicas of leaderless partitions: `None` if one has failed.
    logs: BTreeMap<PartitionId, BTreeMap<NodeId, (BrokerEpoch, Option<LogReport>)>>,
    next_rebalance: Instant,
    next_revisit: Instant,
    /// When the cluster last gained a broker, or this controller took over an empty one.
    grew_at: Option<Instant>,
    began_at: Instant,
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
            config,
        }
    }

    /// The voters replaced that node because it was silent, which counts towards its broker's session.
    pub fn succeed(&mut self, predecessor: NodeId) {
        let silence = self.config.election_timeout.min(self.config.session_timeout / 4);
        self.sessions.predecessor = Some((predecessor, silence));
    }

    /// Does whatever the passing of time, or a heartbeat, calls for.
    pub fn tick(&mut self, draft: &mut Draft, now: Instant) {
        self.sessions.tick(now);
        self.update_brokers(draft, now);
        if now >= self.next_revisit {
            self.next_revisit = now + self.config.session_timeout * SESSIONS_BETWEEN_REVISITS;
            self.sessions.forget_unless(|id| draft.image().brokers.contains_key(&id));
            self.revisit_moves(draft);
            self.revisit_stops(draft, now);
        }
        self.end_recovery(draft, now);
        if self.config.auto_leader_rebalance && now >= self.next_rebalance {
            self.next_rebalance = now + self.config.leader_imbalance_check_interval;
            self.restore_preferred_leaders(draft);
        }
    }

    /// How recent a heartbeat must be for its broker to be given a leadership that need not move.
    fn freshness(&self) -> Duration {
        let interval = self.config.heartbeat_interval;
        (self.config.session_timeout / 2).clamp(interval * 2, interval * 4)
    }
}

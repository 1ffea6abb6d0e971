//! The controllers' consensus on the metadata log: openraft, with our storage and our network.

mod frames;
mod journal;
mod messages;
mod network;
pub mod renewal;
mod seats;
mod state;
mod succession;
mod ticks;
mod types;
mod voters;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use journal::Journal;
pub use messages::{JoinRequest, RaftRequest};
use network::{Fence, Peers, SNAPSHOT_TIMEOUT};
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::WatchReceiverOf;
use openraft::{Instant, Raft, RaftMetrics, ServerState, SnapshotPolicy};
pub use state::Applied;
use state::State;
use tokio::sync::{Notify, watch};
use types::{Payload, Runtime, Types, Voter};

use crate::config::NodeConfig;
use crate::metadata::{Batch, Image};
use crate::platform::{Address, Network, Platform};
use crate::wire::peer::ProbeResponse;
use crate::wire::{NodeId, Uuid};

const REPLACED: &str = "its copy of the metadata belongs to a quorum that `highwater quorum recover` has replaced; \
    delete `journal` and `snapshot` from its metadata folder and start it again, and it will join the new one";

const HEARTBEATS_PER_TIMEOUT: u32 = 5;

pub struct Quorum {
    me: Voter,
    address: Address,
    configured: BTreeMap<NodeId, Address>,
    raft: Raft<Types, State>,
    metrics: WatchReceiverOf<Types, RaftMetrics<Types>>,
    applied: watch::Receiver<Applied>,
    network: Arc<dyn Network>,
    /// How long another voter may take to answer.
    timeout: Duration,
    seed: u64,
    may_found: bool,
    fence: Arc<Fence>,
    /// When a leader's call was last accepted.
    led_at: parking_lot::Mutex<Option<std::time::Instant>>,
    /// Held while the members are being changed.
    changing: tokio::sync::Mutex<()>,
}

impl Quorum {
    /// Opens the log in `dir`. Openraft's tasks run on the caller's runtime.
    pub async fn open(
        platform: &Platform,
        config: &NodeConfig,
        dir: &Path,
        address: Address,
    ) -> io::Result<Self> {
        let state = State::open(platform.disk.clone(), dir).await?;
        let applied = state.applied.subscribe();
        let has_snapshot = applied.borrow().meta.last_log_id.is_some();
        let journal = Journal::open(platform, dir, has_snapshot).await?;
        let me = Voter { node: config.node_id, store: journal.store() };
        let (network, configured) = (platform.network.clone(), config.voters.clone());
        let timeout = config.election_timeout * 2;
        let fence = Arc::new(Fence { applied: applied.clone(), is_hit: Notify::new() });
        let peers =
            Peers { network: network.clone(), configured: configured.clone(), timeout, fence: fence.clone() };
        let seed = Uuid::random(&*platform.host).0 as u64;
        let raft = Runtime::scope(seed, Raft::new(me, Arc::new(raft_config(config)), peers, journal, state));
        let raft = raft.await.map_err(io::Error::other)?;
        let (metrics, changing) = (raft.metrics(), tokio::sync::Mutex::default());
        let may_found = config.may_found_cluster;
        Ok(Self {
            me,
            address,
            configured,
            metrics,
            raft,
            applied,
            network,
            timeout,
            seed,
            may_found,
            fence,
            led_at: Default::default(),
            changing,
        })
    }

    /// Keeps this node in the quorum, and returns only with the reason why it cannot go on.
    pub async fn run(&self, seeds: Vec<Address>, cluster: Option<Uuid>) -> String {
        let duties = async {
            tokio::select! {
                biased;
                Err(why) = self.take_seat(seeds, cluster.unwrap_or(Uuid::ZERO)) => why,
                () = self.fence.is_hit.notified() => REPLACED.into(),
                never = self.watch_leaders() => never,
                never = self.tidy_voters() => never,
                never = self.pace_ticks() => never,
            }
        };
        let failure = async {
            let mut metrics = self.metrics.clone();
            while metrics.borrow_watched().running_state.is_ok() && metrics.changed().await.is_ok() {}
            let state = metrics.borrow_watched().running_state.clone();
            state.map_or_else(|error| error.to_string(), |()| "it stopped unexpectedly".into())
        };
        tokio::select! {
            biased;
            why = failure => why,
            why = Runtime::scope(!self.seed, duties) => why,
        }
    }

    pub async fn stop(&self) {
        _ = self.raft.shutdown().await;
    }

    pub fn store(&self) -> Uuid {
        self.me.store
    }

    /// Reaches the other controllers.
    pub fn network(&self) -> Arc<dyn Network> {
        self.network.clone()
    }

    pub fn image(&self) -> Image {
        self.applied.borrow().image.clone()
    }

    pub fn applied(&self) -> watch::Receiver<Applied> {
        self.applied.clone()
    }

    /// The term in which this node leads, if it has applied all that earlier leaders committed and
    /// has heard from a majority lately.
    pub fn active_term(&self) -> Option<u64> {
        let applied = self.applied.borrow().meta.last_log_id?;
        let metrics = self.metrics.borrow_watched();
        let is_followed = metrics.membership_config.voter_ids().eq([self.me])
            || metrics.last_quorum_acked?.into_inner().elapsed() < self.timeout;
        let leads = metrics.state == ServerState::Leader && applied.leader_id == metrics.vote.leader_id;
        (leads && is_followed).then_some(applied.leader_id.term)
    }

    pub fn is_leader(&self) -> bool {
        self.metrics.borrow_watched().state == ServerState::Leader
    }

    /// Says whether the batch took effect. If it returns `false`, the batch still may.
    pub async fn commit(&self, batch: &Batch) -> bool {
        let deposed = async {
            while self.active_term().is_some() {
                tokio::time::sleep(self.timeout / 8).await;
            }
        };
        tokio::select! {
            biased;
            written = self.raft.client_write(Payload(batch.encode())) => written.is_ok_and(|it| it.data),
            () = deposed => false,
        }
    }

    pub fn voters(&self) -> Vec<(NodeId, Address)> {
        let members = self.metrics.borrow_watched().membership_config.clone();
        let address =
            |voter: Voter| self.configured.get(&voter.node).or(members.membership().get_node(&voter));
        let voters: BTreeMap<_, _> =
            members.voter_ids().filter_map(|voter| Some((voter.node, address(voter)?.clone()))).collect();
        voters.into_iter().collect()
    }

    /// Whether that node's seat is still held by a copy of the log that it has lost.
    pub fn is_unseated(&self, node: NodeId, store: Uuid) -> bool {
        let applied = self.applied.borrow();
        applied.meta.last_membership.voter_ids().any(|voter| voter.node == node && voter.store != store)
    }

    /// What this node says to a probe, but for whether it is the active controller.
    pub fn describe(&self) -> ProbeResponse {
        let Voter { node, store } = self.me;
        let (is_blank, voters, generation) = (self.is_blank(), self.voters(), self.fence.generation());
        ProbeResponse { node, store, is_blank, voters, generation, ..ProbeResponse::default() }
    }

    fn is_blank(&self) -> bool {
        let metrics = self.metrics.borrow_watched();
        metrics.last_log_index.is_none() && metrics.vote.leader_id.term == 0
    }
}

fn raft_config(config: &NodeConfig) -> openraft::Config {
    let election_timeout = config.election_timeout.as_millis() as u64;
    let raft = openraft::Config {
        election_timeout_min: election_timeout / 2,
        election_timeout_max: election_timeout,
        heartbeat_interval: election_timeout / u64::from(HEARTBEATS_PER_TIMEOUT),
        install_snapshot_timeout: SNAPSHOT_TIMEOUT.as_millis() as u64,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(config.snapshot_interval_records),
        max_in_snapshot_log_to_keep: config.snapshot_interval_records / 10,
        backoff: "50ms".into(),
        enable_pre_vote: Some(true),
        // A restarted leader does not know what it had committed, so it must be elected anew.
        enable_leader_restore: Some(false),
        // After a power cut a damaged last frame can pass for a torn one, and must be sent again.
        allow_log_reversion: Some(true),
        ..openraft::Config::default()
    };
    raft.validate().expect("the settings' bounds keep the timeouts in order")
}

//! The controllers' consensus on the metadata log: openraft, with our storage and our network.

mod answers;
mod clock;
mod connections;
mod encoding;
mod frames;
mod joining;
mod log_changes;
mod log_store;
mod log_writer;
mod messages;
mod network;
pub mod recovery;
mod state;
mod succession;
mod types;
mod voters;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use clock::Clock;
use cluster::config::NodeConfig;
use cluster::evidence::Trouble;
use cluster::metadata::{Batch, Image};
use connections::{Connections, LONGEST_CALL};
use log_store::LogStore;
pub use messages::{JoinRequest, RaftRequest};
use network::{Fence, Peers};
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::WatchReceiverOf;
use openraft::{Instant as _, Raft, RaftMetrics, ServerState, SnapshotPolicy};
use parking_lot::Mutex;
pub use state::Applied;
use state::State;
use tokio::sync::{Notify, watch};
use types::{LogId, Members, Payload, Runtime, Types, Voter};
use wire::peer::ProbeResponse;
use wire::platform::{self, Address, Host, Network, Platform};
use wire::{NodeId, Uuid};

const REPLACED: &str = "its copy of the metadata belongs to a quorum that `highwater quorum recover` has replaced; \
    delete `journal` and `snapshot` from its metadata folder and start it again, and it will join the new one";

const HEARTBEATS_PER_TIMEOUT: u32 = 5;
/// Once the log's entries take more than this, a snapshot replaces them, however few they are.
const MAX_LOG_BYTES: usize = 16 << 20;

pub struct Quorum {
    me: Voter,
    address: Address,
    configured: BTreeMap<NodeId, Address>,
    raft: Raft<Types, State>,
    metrics: WatchReceiverOf<Types, RaftMetrics<Types>>,
    applied: watch::Receiver<Applied>,
    host: Arc<dyn Host>,
    connections: Arc<Connections>,
    log_writes: Arc<log_writer::Queue>,
    entries: log_store::Reader,
    election_timeout: Duration,
    clock: Mutex<Clock>,
    seed: u64,
    may_found: bool,
    fence: Arc<Fence>,
    staged: Mutex<Option<answers::Staged>>,
    /// The image built from all that was on disk at start-up, committed or not. Dropped once this node
    /// has caught up.
    remembered: Mutex<Option<Image>>,
    /// The first commit index heard from a leader. This node has caught up once it has applied that entry.
    first_goal: OnceLock<LogId>,
    /// Held during a membership change.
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
        let state = State::open(platform, dir).await?;
        let applied = state.applied.subscribe();
        let has_snapshot = applied.borrow().meta.last_log_id.is_some();
        let log_store = LogStore::open(platform, dir, has_snapshot).await?;
        let me = Voter { node: config.node_id, store: log_store.store() };
        let (configured, election_timeout) = (config.voters.clone(), config.election_timeout);
        let connections = Arc::new(Connections::new(platform.network.clone(), election_timeout * 2));
        let (queue, entries, mut clock) =
            (log_store.queue.clone(), log_store.reader(), Clock::new(election_timeout));
        let remembered = applied.borrow().with_entries(entries.entries())?.image;
        let fence = Arc::new(Fence { applied: applied.clone(), is_hit: Notify::new() });
        let peers =
            Peers { connections: connections.clone(), configured: configured.clone(), fence: fence.clone() };
        let seed = Uuid::random(&*platform.host).0 as u64;
        let raft =
            Runtime::scope(seed, Raft::new(me, Arc::new(raft_config(config)), peers, log_store, state));
        let raft = raft.await.map_err(io::Error::other)?;
        clock.resume(raft.with_raft_state(|it| *it.vote_ref()).await.map_err(io::Error::other)?);
        let (metrics, changing) = (raft.metrics(), tokio::sync::Mutex::default());
        let may_found = config.may_found_cluster;
        Ok(Self {
            me,
            address,
            configured,
            metrics,
            raft,
            applied,
            host: platform.host.clone(),
            connections,
            log_writes: queue,
            entries,
            election_timeout,
            clock: clock.into(),
            seed,
            may_found,
            fence,
            staged: Mutex::default(),
            remembered: Some(remembered).into(),
            first_goal: OnceLock::new(),
            changing,
        })
    }

    /// Runs this node's part in the quorum. Returns only on a fatal error, with the reason.
    pub async fn run(&self, seeds: Vec<Address>, cluster: Option<Uuid>) -> String {
        let duties = async {
            tokio::select! {
                biased;
                Err(why) = self.join(seeds, cluster.unwrap_or(Uuid::ZERO)) => why,
                () = self.fence.is_hit.notified() => REPLACED.into(),
                never = self.watch_leaders() => never,
                never = self.tidy_voters() => never,
                never = self.keep_time() => never,
                never = self.bound_log() => never,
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

    async fn bound_log(&self) -> ! {
        let mut applied = self.applied();
        loop {
            _ = applied.changed().await;
            self.remembered();
            while self.entries.bytes() > MAX_LOG_BYTES {
                let saved = self.metrics.borrow_watched().snapshot;
                if saved < applied.borrow().meta.last_log_id {
                    _ = self.raft.trigger().snapshot().await;
                }
                if let Some(saved) = saved {
                    _ = self.raft.trigger().purge_log(saved.index).await;
                }
                tokio::time::sleep(self.election_timeout).await;
            }
            tokio::time::sleep(self.election_timeout).await;
        }
    }

    pub async fn stop(&self) {
        _ = self.raft.shutdown().await;
    }

    pub fn store(&self) -> Uuid {
        self.me.store
    }

    /// How long the latest write of the log took.
    pub fn sync_time(&self) -> Duration {
        self.log_writes.sync_time()
    }

    pub fn slow_syncs(&self, stall_limit: Duration) -> Option<Trouble> {
        self.log_writes.slowness(stall_limit)
    }

    /// Reaches the other controllers.
    pub fn network(&self) -> Arc<dyn Network> {
        self.connections.network.clone()
    }

    pub fn image(&self) -> Image {
        self.applied.borrow().image.clone()
    }

    /// The image from this node's disk, until the node has caught up after a start. Meanwhile `image()` can
    /// be older, because it holds only entries that are known to be committed.
    pub fn remembered(&self) -> Option<Image> {
        let mut remembered = self.remembered.lock();
        let has_caught_up = || {
            let applied = self.applied.borrow().meta.last_log_id;
            self.active_term().is_some() || self.first_goal.get().is_some_and(|&goal| applied >= Some(goal))
        };
        remembered.take_if(|_| has_caught_up());
        remembered.clone()
    }

    /// How long another voter may be silent and still count as following.
    fn patience(&self) -> Duration {
        self.election_timeout * 2 + self.lag()
    }

    /// How long to wait for an answer that needs one or two commits.
    fn patience_for_commit(&self) -> Duration {
        self.patience() + self.log_writes.sync_time() * 3
    }

    /// An allowance for network delay. Heartbeats are sent one at a time and are dated when sent, so the
    /// latest acknowledged heartbeat can be two round trips old.
    fn lag(&self) -> Duration {
        self.election_timeout.min(*self.connections.round_trip.lock()) * 2
    }

    /// When a majority last acknowledged this node as leader, allowing for network delay.
    fn followed_at(&self) -> Option<Instant> {
        let (metrics, now) = (self.metrics.borrow_watched(), platform::now());
        if metrics.membership_config.voter_ids().eq([self.me]) {
            return Some(now);
        }
        now.checked_sub(metrics.last_quorum_acked?.into_inner().elapsed().saturating_sub(self.lag()))
    }

    pub fn applied(&self) -> watch::Receiver<Applied> {
        self.applied.clone()
    }

    /// The term in which this node is the active controller. The node must be the leader, must have applied
    /// all that earlier leaders committed, and must have heard from a majority recently.
    pub fn active_term(&self) -> Option<u64> {
        let applied = self.applied.borrow().meta.last_log_id?;
        let is_followed = platform::now() < self.followed_at()? + self.election_timeout * 2;
        let metrics = self.metrics.borrow_watched();
        let leads = metrics.state == ServerState::Leader && applied.leader_id == metrics.vote.leader_id;
        (leads && is_followed).then_some(applied.leader_id.term)
    }

    pub fn is_leader(&self) -> bool {
        self.metrics.borrow_watched().state == ServerState::Leader
    }

    /// Commits a batch, and returns whether it took effect. After `false` the outcome is unknown: the batch
    /// may still take effect.
    pub async fn commit(&self, batch: &Batch) -> bool {
        let deposed = async {
            while self.active_term().is_some() {
                tokio::time::sleep(self.election_timeout / 4).await;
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
        self.voters_in(members.membership())
    }

    fn voters_in(&self, members: &Members) -> Vec<(NodeId, Address)> {
        let address = |voter: Voter| self.configured.get(&voter.node).or(members.get_node(&voter));
        let voters: BTreeMap<_, _> =
            members.voter_ids().filter_map(|voter| Some((voter.node, address(voter)?.clone()))).collect();
        voters.into_iter().collect()
    }

    /// Whether `node` is still a voter under a directory id other than `store`, as after losing its disk.
    pub fn has_outdated_voter(&self, node: NodeId, store: Uuid) -> bool {
        let applied = self.applied.borrow();
        applied.meta.last_membership.voter_ids().any(|voter| voter.node == node && voter.store != store)
    }

    /// This node's answer to a probe. The caller fills in `is_active` and the profile.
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
    // Openraft's timers are off, so its timeouts only limit calls. See the `clock` module.
    let longest = LONGEST_CALL.as_millis() as u64;
    let raft = openraft::Config {
        enable_tick: false,
        enable_elect: false,
        heartbeat_interval: longest,
        election_timeout_min: longest + 1,
        election_timeout_max: longest + 2,
        install_snapshot_timeout: longest,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(config.snapshot_interval_records),
        max_in_snapshot_log_to_keep: config.snapshot_interval_records / 10,
        backoff: Some("50ms".into()),
        enable_pre_vote: Some(true),
        // A restarted leader would stand without a pre-vote, and could depose its successor.
        enable_leader_restore: Some(false),
        // After a power cut, a follower can mistake a damaged last frame for a torn write and drop it. The
        // leader must then send those entries again.
        allow_log_reversion: Some(true),
        ..openraft::Config::default()
    };
    raft.validate().expect("the timeouts are in order")
}

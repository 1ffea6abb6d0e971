//! One partition on one broker: its log, and its role.
//!
//! A replica has two locks.
//!
//! - The state lock guards the role, the high watermark and the latest view of the log. It is not asynchronous, so
//!   the compiler ensures that nothing waits for a device while holding it. Reads, acknowledgements and timers need
//!   only this lock.
//! - The log lock orders the changes to the log: appends, truncations and changes of role. Its holder, a [`Writer`],
//!   shows its changes to others all at once, by putting a new view in the state.
//!
//! Whoever needs both takes the log lock first.

mod append;
mod copy;
mod cut;
mod follow;
mod lead;
mod losses;
mod read;
mod reconcile;
mod role;
mod snapshot;
mod suspects;
mod sync;
mod tier;
mod waiters;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Instant;

pub(super) use append::Appender;
pub use append::{Acks, Appended, MarkerOrder};
use cluster::config::TopicConfig;
use cluster::metadata::Partition;
use cluster::metrics::Traffic;
pub(crate) use copy::{Copied, Piece};
pub use follow::Next;
pub use lead::{Acknowledged, Offer, OfferedRecords, Room, Sent};
use log::{Log, OpenTransactions, View};
use parking_lot::{Mutex, RwLock};
pub use read::{Isolation, Read, ReadOrder, Records};
pub use role::log_config;
pub use snapshot::{Bound, FoundOffset, Serving, Snapshot};
pub use tier::Archive;
use tier::Tier;
use waiters::Waiters;
use wire::peer::Note;
use wire::platform::Task;
use wire::{ApiError, ErrorCode, LeaderEpoch, NodeId, Offset, PartitionId};
pub use writer::Writer;

use super::inbox::{Inbox, Watchers};
use super::reports::Report;
use super::rules::gaps::Gaps;
use super::rules::leader::{Ends, Leader};
use super::rules::pace::Pace;
use super::shared::{Shared, Signals};
use super::syncer::Syncer;

/// One shard's replicas.
pub type ReplicaMap = RwLock<BTreeMap<PartitionId, Arc<Replica>>>;

pub struct Replica {
    pub id: PartitionId,
    /// As in `orders:0`.
    pub name: String,
    pub traffic: Arc<Traffic>,
    pub(super) shared: Arc<Shared>,
    signals: Arc<Signals>,
    /// Kept apart from the state, so that batches are checked without the state lock.
    config: RwLock<TopicConfig>,
    log: tokio::sync::Mutex<Log>,
    state: Mutex<State>,
}

struct State {
    /// The log as its last writer left it.
    log: Arc<View>,
    /// What the last reconciliation saw of the synced end, and of the room on the disk.
    synced_end: Offset,
    is_full: bool,
    transactions: OpenTransactions,
    has_segments_to_delete: bool,
    /// What the leader's rules have decided since the last writer. The next writer puts it into the log.
    decided: Cleaning,
    partition: Arc<Partition>,
    role: Role,
    high_watermark: Offset,
    /// Consumers' fetches, which wait for the high watermark.
    consumers: Watchers,
    /// Followers' fetch sessions, which wait for the log's end too.
    followers: Watchers,
    has_served_as_follower: bool,
    write_back: sync::WriteBack,
    /// The syncer of the log's directory.
    syncer: Arc<Syncer>,
    /// Offsets at which a reader has met bad bytes, and the task that is checking them.
    suspects: BTreeSet<Offset>,
    investigation: Option<Task>,
    /// Whether the replica is in its shard's `needs_tick`.
    needs_tick: bool,
    /// What the controller was last told, and when.
    reported: Option<(Report, Instant)>,
}

#[derive(Default)]
struct Cleaning {
    start: Offset,
    tombstone_removal: Offset,
}

enum Role {
    /// The partition has no leader, or this replica's disk has failed.
    Idle,
    Leader(Box<Leadership>),
    Follower(Following),
    /// The node is stopping, or no longer has this replica.
    Closed,
}

struct Leadership {
    rules: Leader,
    awaiting_commit: Waiters,
    awaiting_sync: Waiters,
    awaiting_start: Waiters,
    gaps: Gaps,
    pace: Pace,
    /// Only a tiered partition has one.
    tier: Option<Box<Tier>>,
}

struct Following {
    leader: NodeId,
    /// The inbox of the task that fetches from the leader.
    fetcher: Arc<Inbox>,
    /// What the leader last said.
    leader_high_watermark: Offset,
    leader_needs_sync: bool,
}

impl State {
    fn ends(&self) -> Ends {
        Ends { end: self.log.end(), synced: self.log.synced_end() }
    }

    fn next_start(&self) -> Offset {
        self.log.next_start().max(self.decided.start)
    }

    fn last_stable(&self) -> Offset {
        self.transactions.last_stable(self.high_watermark).max(self.log.start())
    }

    fn leader(&self, epoch: Option<LeaderEpoch>) -> Result<&Leader, ErrorCode> {
        check_epoch(&self.log, &self.partition, epoch)?;
        match &self.role {
            Role::Leader(leadership) => Ok(&leadership.rules),
            _ => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
        }
    }

    fn leadership(&mut self, epoch: Option<LeaderEpoch>) -> Result<&mut Leadership, ErrorCode> {
        check_epoch(&self.log, &self.partition, epoch)?;
        match &mut self.role {
            Role::Leader(leadership) => Ok(leadership),
            _ => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
        }
    }

    fn wake_all(&mut self, id: PartitionId) {
        self.consumers.wake(id);
        self.followers.wake(id);
    }
}

/// Refuses a client whose idea of the leader epoch, if it has one, is not this replica's (KIP-320).
fn check_epoch(log: &View, partition: &Partition, epoch: Option<LeaderEpoch>) -> Result<(), ErrorCode> {
    match epoch {
        _ if log.dir().is_failed() => Err(ErrorCode::KAFKA_STORAGE_ERROR),
        Some(epoch) if epoch < partition.leader_epoch => Err(ErrorCode::FENCED_LEADER_EPOCH),
        Some(epoch) if epoch > partition.leader_epoch => Err(ErrorCode::UNKNOWN_LEADER_EPOCH),
        _ => Ok(()),
    }
}

impl Replica {
    pub(super) fn new(
        id: PartitionId,
        name: String,
        log: Log,
        config: TopicConfig,
        shared: Arc<Shared>,
        signals: Arc<Signals>,
        syncer: Arc<Syncer>,
    ) -> Self {
        let high_watermark = log.stored_high_watermark().clamp(log.start(), log.end());
        let state = State {
            log: Arc::new(View::clone(&log)),
            synced_end: log.synced_end(),
            is_full: false,
            transactions: log.producers().open_transactions(high_watermark),
            has_segments_to_delete: log.has_segments_to_delete(),
            decided: Cleaning::default(),
            partition: Arc::default(),
            role: Role::Idle,
            high_watermark,
            consumers: Watchers::default(),
            followers: Watchers::default(),
            has_served_as_follower: false,
            write_back: Default::default(),
            syncer,
            suspects: BTreeSet::new(),
            investigation: None,
            needs_tick: false,
            reported: None,
        };
        Self {
            id,
            name,
            traffic: shared.meters.traffic.of(id.topic),
            shared,
            signals,
            config: RwLock::new(config),
            log: log.into(),
            state: state.into(),
        }
    }

    pub fn config(&self) -> TopicConfig {
        self.config.read().clone()
    }

    pub(super) fn log_end(&self) -> Offset {
        self.state.lock().log.end()
    }

    pub fn snapshot(self: &Arc<Self>) -> Snapshot {
        self.snapshot_of(&self.state.lock())
    }

    fn snapshot_of(self: &Arc<Self>, state: &State) -> Snapshot {
        let serving = match &state.role {
            Role::Idle => Serving::Idle,
            Role::Leader(leadership) => {
                Serving::Leader { knows_high_watermark: leadership.rules.knows_high_watermark() }
            }
            Role::Follower(_) => Serving::Follower,
            Role::Closed => Serving::Closed,
        };
        Snapshot {
            replica: self.clone(),
            log: state.log.clone(),
            partition: state.partition.clone(),
            serving,
            high_watermark: state.high_watermark,
            last_stable: state.last_stable(),
            remote: self.remote(state),
        }
    }

    /// Takes the log's directory out of service, unless it is only full.
    pub(super) fn disk_failed(self: &Arc<Self>, error: &io::Error) -> ApiError {
        self.update(|state| {
            // The files of a deleted topic vanish under whatever still uses them.
            if !matches!(state.role, Role::Closed) {
                state.log.dir().fail(error);
            }
        });
        ErrorCode::KAFKA_STORAGE_ERROR.because(format!("the broker's disk refused: {error}"))
    }

    /// An event for the cluster's history. `text` says what this broker did.
    pub(in crate::replication) fn event(&self, kind: &str, text: &str) -> Note {
        let (node, time_ms) = (self.shared.config.node_id, self.shared.platform.host.wall_clock_ms());
        Note {
            partition: self.id,
            time_ms,
            kind: kind.into(),
            text: format!("broker {node} {text}"),
            ..Note::default()
        }
    }

    /// Adds an event to the history, and logs it, since the controller may not hear of the event for a while.
    pub(in crate::replication) fn tell(&self, kind: &str, text: &str) {
        tracing::info!("{}: {text}", self.name);
        self.shared.outbox.note(self.event(kind, text));
    }

    /// Shows the simulator's checker the log, the partition, the high watermark and the leader's rules. `None` while
    /// the log is being changed. It first gives the log what the next writer would, which nobody else can notice.
    pub fn try_inspect<T>(
        &self,
        look: impl FnOnce(&Log, &Partition, Offset, Option<&Leader>) -> T,
    ) -> Option<T> {
        let log = &mut *self.log.try_lock().ok()?;
        let state = self.state.lock();
        state.decided.apply(log);
        Some(look(log, &state.partition, state.high_watermark, state.leader(None).ok()))
    }
}

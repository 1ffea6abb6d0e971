//! What all of a broker's replicas have in common. A produce or a fetch takes no lock here.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use arc_swap::ArcSwap;
use cluster::client::{CallError, Connection, Dialer};
use cluster::config::NodeConfig;
use cluster::evidence::Complaints;
use cluster::membership::Line;
use cluster::metadata::Image;
use cluster::metrics::{Meters, Timings};
use parking_lot::Mutex;
use tokio::sync::Notify;
use wire::peer::AlterPartitionsRequest;
use wire::platform::Platform;
use wire::{BrokerEpoch, NodeId};

use super::Inbox;
use super::maintenance::relocation::Relocations;
use super::reports::Outbox;
use super::rules::peers::{Peer, Peers};
use super::rules::stalls::Stalls;
use super::throttle::Throttles;

const MAX_SHARDS: usize = 32;

pub struct Shared {
    pub platform: Platform,
    pub config: NodeConfig,
    pub shard_count: usize,
    pub peers: ArcSwap<Peers>,
    /// The newest image that any replica has acted on.
    pub image: ArcSwap<Image>,
    pub outbox: Outbox,
    pub throttles: Throttles,
    /// Replicas with damage to repair, or an index to rebuild.
    pub damaged: Inbox,
    /// Leaders of mirrored partitions that must cut off void records, or abort what a promotion left open.
    pub cutting: Inbox,
    /// Replicas with a new start to store, or with segments to delete.
    pub deleting: Inbox,
    /// Replicas whose first segment may be mostly deleted.
    pub trimming: Inbox,
    /// Leaders of partitions that have a replica on a full disk. Their retention does not wait for its interval.
    pub short_of_room: Inbox,
    pub relocations: Relocations,
    pub meters: Meters,
    pub complaints: Arc<Complaints>,
    /// Only the shards' timers use this.
    pub stalls: Mutex<Stalls>,
    dialers: Mutex<BTreeMap<NodeId, Arc<Dialer>>>,
}

/// How replicas call on their shard's tasks.
#[derive(Default)]
pub struct Signals {
    /// Replicas for which the passing of time may call for something, such as a shrink of the ISR.
    pub needs_tick: Inbox,
    /// Replicas with something to write back.
    pub dirty: Inbox,
    /// Bytes appended since the last write-back began.
    pub backlog: AtomicU64,
    pub must_write_back: Notify,
}

impl Shared {
    pub fn new(platform: Platform, config: NodeConfig) -> Self {
        let workers =
            config.worker_threads.unwrap_or(tokio::runtime::Handle::current().metrics().num_workers());
        Self {
            meters: Meters { timings: config.http.as_ref().map(|_| Timings::default()), ..Meters::default() },
            shard_count: workers.min(MAX_SHARDS),
            complaints: Arc::new(Complaints::new(config.stall)),
            stalls: Mutex::default(),
            platform,
            config,
            peers: ArcSwap::default(),
            image: ArcSwap::default(),
            outbox: Outbox::default(),
            throttles: Throttles::default(),
            damaged: Inbox::default(),
            cutting: Inbox::default(),
            deleting: Inbox::default(),
            trimming: Inbox::default(),
            short_of_room: Inbox::default(),
            relocations: Relocations::default(),
            dialers: Mutex::default(),
        }
    }

    /// Responses are ignored. A report's outcome arrives as metadata, in order with all other changes.
    pub async fn send_reports(&self, mut line: Line, epoch: BrokerEpoch) -> ! {
        loop {
            let request = self.outbox.next_request().await;
            let version = self.image.load().version;
            let request = AlterPartitionsRequest { node: self.config.node_id, epoch, version, ..request };
            line.ask(&request, self.config.session_timeout * 2).await;
        }
    }

    pub fn now_ms(&self) -> i64 {
        self.platform.host.wall_clock_ms()
    }

    /// This copies all peers. `change` runs again if another change has come between.
    pub fn update_peer(&self, id: NodeId, change: impl Fn(&mut Peer)) {
        self.peers.rcu(|peers| {
            let mut peers = Peers::clone(peers);
            change(peers.enter(id));
            peers
        });
    }

    /// How stale the time at which a peer was last heard may be. This spares most fetches an update of the
    /// peers.
    pub fn peer_precision(&self) -> Duration {
        self.config.session_timeout / 64
    }

    pub async fn connect(&self, broker: NodeId) -> Result<Connection, CallError> {
        let address = self.image.load().brokers.get(&broker).map(|broker| broker.peer_address.clone());
        let address = address.ok_or(CallError::Refused)?;
        let dialer = {
            let mut dialers = self.dialers.lock();
            if dialers.get(&broker).is_none_or(|dialer| *dialer.address() != address) {
                dialers.insert(broker, Arc::new(Dialer::new(self.platform.network.clone(), address)));
            }
            dialers[&broker].clone()
        };
        dialer.open(self.config.session_timeout / 2).await
    }
}

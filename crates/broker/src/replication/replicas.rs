//! All of a broker's replicas, kept in line with the metadata.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use cluster::client::{CallError, Connection};
use cluster::config::{NodeConfig, TopicConfig};
use cluster::evidence::Complaints;
use cluster::metadata::{BrokerState, Image};
use cluster::metrics::Meters;
use futures_util::{StreamExt, TryStreamExt, stream};
use imbl::ordmap::DiffItem;
use log::{CONCURRENT_SYNCS, CleanShutdown, DataDirs, Log, LogDir};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use wire::peer::Note;
use wire::platform::{self, Platform};
use wire::{BrokerEpoch, NodeId, PartitionId, TopicId};

use super::maintenance::disposal::Disposal;
use super::partition::log_config;
use super::reports::Report;
use super::rules::peers::Peers;
use super::shard::Shard;
use super::shared::Shared;
use super::{Inbox, Replica};

const REOPEN_INTERVAL: Duration = Duration::from_secs(5);
/// A replica that is in the middle of a truncation takes its role late. Other replicas are not held up while
/// fewer than this many are late.
const CONCURRENT_ROLE_CHANGES: usize = 64;

pub struct Replicas {
    pub(super) shared: Arc<Shared>,
    pub(super) dirs: Arc<DataDirs>,
    pub(super) shards: Vec<Arc<Shard>>,
    /// The image that every replica has acted on, without deleted topics. Clients are told of no newer one.
    image: ArcSwap<Image>,
    /// The same, for those who wait for a change. Reading it takes a lock.
    images: watch::Sender<Arc<Image>>,
    /// Logs that could not be opened, which the next image tries again.
    unopened: Inbox,
    disposal: Disposal,
}

impl Replicas {
    /// Recovers the stored logs. None has a role until an image is applied.
    pub async fn load(
        platform: Platform,
        config: NodeConfig,
        dirs: Arc<DataDirs>,
        image: &Image,
    ) -> Arc<Self> {
        let shared = Arc::new(Shared::new(platform, config));
        let replicas = Arc::new(Self {
            shards: (0..shared.shard_count).map(|_| Shard::new(shared.clone(), dirs.dirs())).collect(),
            shared,
            dirs,
            image: ArcSwap::default(),
            images: watch::Sender::default(),
            unopened: Inbox::default(),
            disposal: Disposal::default(),
        });
        let stored: Vec<_> =
            replicas.dirs.stored().into_iter().filter(|&id| replicas.hosts(image, id)).collect();
        let this = &*replicas;
        let open = |id| async move { _ = this.get_or_open(image, id).await };
        stream::iter(stored).for_each_concurrent(CONCURRENT_SYNCS, open).await;
        replicas
    }

    /// The replicas that do not hold what they did at a clean stop.
    pub async fn changed_since(&self, stop: &CleanShutdown) -> Vec<PartitionId> {
        let mut changed = Vec::new();
        for (&id, &end) in &stop.log_ends {
            let is_intact = match self.get(id) {
                Some(replica) => replica.with_log(|log| log.end() == end && !log.lost_synced_data()).await,
                None => end.0 == 0,
            };
            changed.extend((!is_intact).then_some(id));
        }
        changed
    }

    /// The replicas that have lost records which they had synced. After the loss of a directory, that may be every
    /// replica without a log.
    pub async fn depleted(&self, image: &Image) -> Vec<PartitionId> {
        let me = self.shared.config.node_id;
        let has_lost_a_disk = image.brokers.get(&me).is_some_and(|it| self.dirs.lacks_some_of(it.directory));
        let stored = self.dirs.stored();
        let mut depleted = Vec::new();
        for id in image.partitions_on(me) {
            let is_depleted = match self.get(id) {
                Some(replica) => replica.with_log(Log::lost_synced_data).await,
                None => has_lost_a_disk && stored.binary_search(&id).is_err(),
            };
            depleted.extend(is_depleted.then_some(id));
        }
        depleted
    }

    pub fn get(&self, id: PartitionId) -> Option<Arc<Replica>> {
        self.shard_of(id).get(id)
    }

    pub fn all(&self) -> Vec<Arc<Replica>> {
        let mut all = Vec::new();
        self.shards.iter().for_each(|shard| all.extend(shard.replicas.read().values().cloned()));
        all.sort_by_key(|replica| replica.id);
        all
    }

    /// A topic's partitions go round the shards, from a place that the topic's id picks.
    pub(super) fn shard_of(&self, id: PartitionId) -> &Arc<Shard> {
        let first = id.topic.0.0 as u32 as usize;
        &self.shards[(first + id.index.unsigned_abs() as usize) % self.shards.len()]
    }

    pub(crate) fn config(&self) -> &NodeConfig {
        &self.shared.config
    }

    pub fn meters(&self) -> &Meters {
        &self.shared.meters
    }

    pub fn complaints(&self) -> Arc<Complaints> {
        self.shared.complaints.clone()
    }

    pub fn dirs(&self) -> &[Arc<LogDir>] {
        self.dirs.dirs()
    }

    pub fn image(&self) -> Arc<Image> {
        self.image.load_full()
    }

    /// The newest image that any replica has acted on. It explains that replica's refusals, and has the deleted topics too.
    pub fn newest_image(&self) -> Arc<Image> {
        self.shared.image.load_full()
    }

    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.images.subscribe()
    }

    /// Adds an event to the cluster's history.
    pub fn note(&self, note: Note) {
        self.shared.outbox.note(note);
    }

    /// Gives each replica its role. The image must hold this process's registration, `epoch`.
    pub async fn apply(&self, image: Image, epoch: BrokerEpoch) {
        let image = Arc::new(image);
        let old = self.shared.image.swap(image.clone());
        if image.cluster.format >= 2 {
            self.dirs().iter().for_each(|dir| dir.enable_format_2());
        }
        self.update_peers(&old, &image);
        let mut changed = image.changed_since(&old);
        // The partitions that may have a log on disk which is not open.
        let mut unopened = self.unopened.take();
        if old.version == 0 {
            unopened.extend(self.dirs.stored());
        }
        changed.extend(&unopened);
        self.shared.throttles.follow(&image, &changed, &self.shared.config, platform::now());
        let shown = Arc::new(image.without_deleted_from(&self.image(), changed.iter().copied()));
        let apply = |id| self.apply_partition(&image, id, epoch, unopened.contains(&id));
        stream::iter(changed).for_each_concurrent(CONCURRENT_ROLE_CHANGES, apply).await;
        for item in old.losses.diff(&image.losses) {
            if let DiffItem::Remove(&(id, _), _) = item
                && let Some(replica) = self.get(id).filter(|_| image.losses_of(id).next().is_none())
                && let Err(error) = replica.snapshot().log.set_aside().delete().await
            {
                replica.disk_failed(&error);
            }
        }
        let has_new_peers = image.brokers != old.brokers;
        self.image.store(shown.clone());
        self.images.send_replace(shown);
        if has_new_peers {
            // A follower that has caught up may have been waiting only to be declared up.
            for shard in &self.shards {
                shard.tick().await;
            }
        }
    }

    async fn apply_partition(&self, image: &Image, id: PartitionId, epoch: BrokerEpoch, may_be_stored: bool) {
        if !self.hosts(image, id) {
            return self.remove(id, may_be_stored).await;
        }
        let me = self.shared.config.node_id;
        let partition = image.partitions[&id].clone();
        let Some(replica) = self.get_or_open(image, id).await else {
            Report::of_failure(&partition, me)
                .into_iter()
                .for_each(|report| self.shared.outbox.post(id, report));
            return self.unopened.post(id);
        };
        let leader = partition.leader.filter(|&leader| leader != me);
        let fetcher = leader.map(|leader| self.shard_of(id).fetcher(leader, epoch));
        replica.take_role(partition, self.topic_config(image, id), fetcher).await;
    }

    fn update_peers(&self, old: &Image, image: &Image) {
        let now = platform::now();
        self.shared.peers.rcu(|peers| {
            let mut peers = Peers::clone(peers);
            for broker in image.brokers.values() {
                let peer = peers.enter(broker.id);
                let is_active = broker.state == BrokerState::Active;
                if is_active && !peer.is_active {
                    // A broker that has just become active counts as silent only from now.
                    peer.fetched_at = Some(now);
                }
                // After a restart, this broker cannot know since when another has been down.
                let was_needed = || {
                    old.version == 0
                        || old.state_of(broker.id) != BrokerState::Fenced
                        || old.is_awaited(broker.id)
                };
                if broker.state == BrokerState::Fenced && was_needed() {
                    peer.needed_at = Some(now);
                }
                peer.epoch = broker.epoch;
                peer.is_active = is_active;
                peer.is_impaired = broker.impairment.is_some();
                peer.is_left_out = broker.impairment.leaves_isrs();
                peer.rack.clone_from(&broker.rack);
            }
            peers
        });
    }

    /// Whether a broker that could take over one of this broker's partitions has stopped fetching.
    pub fn may_be_replaced(&self) -> bool {
        let (config, image, peers) = (&self.shared.config, self.image(), self.shared.peers.load());
        let is_heard = |&id: &NodeId| {
            id == config.node_id
                || peers.get(id).fetched_at.is_some_and(|at| platform::now() < at + config.session_timeout)
        };
        image.partitions.values().any(|it| it.leader == Some(config.node_id) && !it.isr.iter().all(is_heard))
    }

    /// If a leader seems to have just died, waits briefly for the controller to replace it. A client that was
    /// sent back to the dead leader would not ask again for a second or more.
    pub async fn await_failover(&self) {
        let patience = self.shared.config.session_timeout / 4;
        let give_up_at = platform::now() + patience;
        let is_expected = || {
            let (image, now) = (self.image(), platform::now());
            now < give_up_at
                && self.shared.peers.load().lost(|at| now < at + patience).any(|id| image.is_active(id))
        };
        while is_expected() {
            sleep(patience / 100).await;
        }
    }

    /// Whether clients may still count on a broker that is down.
    pub fn was_needed_within(&self, broker: NodeId, span: Duration) -> bool {
        let needed_at = self.shared.peers.load().get(broker).needed_at;
        needed_at.is_some_and(|at| platform::now() < at + span) || self.image().is_awaited(broker)
    }

    /// Returns when the same image is worth applying again.
    pub async fn wants_retry(&self) {
        self.unopened.filled().await;
        _ = timeout(REOPEN_INTERVAL, self.disposal.has_cleared.notified()).await;
    }

    fn hosts(&self, image: &Image, id: PartitionId) -> bool {
        image.partitions.get(&id).is_some_and(|it| it.replicas.contains(&self.shared.config.node_id))
    }

    fn topic_config(&self, image: &Image, id: PartitionId) -> TopicConfig {
        image.topic_config(&image.topics[&id.topic], self.shared.config.node_id, &self.shared.config.explicit)
    }

    async fn get_or_open(&self, image: &Image, id: PartitionId) -> Option<Arc<Replica>> {
        if let Some(replica) = self.get(id) {
            return Some(replica);
        }
        if self.disposal.is_doomed(id) {
            return None;
        }
        let (name, config) = (image.name_of(id), self.topic_config(image, id));
        let log = self
            .dirs
            .open_log(id, &image.topics[&id.topic].name, log_config(&config, &self.shared.config))
            .await;
        let log =
            log.inspect_err(|error| tracing::error!("{name}: its log cannot be opened: {error}")).ok()?;
        let shard = self.shard_of(id);
        let syncer = shard.syncer_of(log.dir()).clone();
        let replica =
            Arc::new(Replica::new(id, name, log, config, self.shared.clone(), shard.signals.clone(), syncer));
        shard.replicas.write().insert(id, replica.clone());
        Some(replica)
    }

    async fn remove(&self, id: PartitionId, may_be_stored: bool) {
        let removed = self.shard_of(id).replicas.write().remove(&id);
        if let Some(replica) = &removed {
            replica.close().await;
        }
        if removed.is_some() || may_be_stored {
            self.disposal.doom(id);
        }
    }

    pub async fn connect(&self, broker: NodeId) -> Result<Connection, CallError> {
        self.shared.connect(broker).await
    }

    /// The oldest deleted topic that takes up space on a disk which is short of space.
    pub async fn deleted_topic_in_the_way(&self) -> Option<TopicId> {
        // The logs that are being deleted may free enough.
        if !self.disposal.is_idle() {
            return None;
        }
        for dir in self.dirs().iter().filter(|dir| !dir.is_failed()) {
            if !dir.is_short_of_space().await {
                continue;
            }
            let takes_space = |(id, _)| {
                let log = self.get(id).map(|replica| replica.snapshot().log.clone());
                log.is_some_and(|log| Arc::ptr_eq(log.dir(), dir) && log.size() > 0)
            };
            let image = self.newest_image();
            let mut topics = image.deleted.oldest_first().into_iter().map(|topic| topic.id);
            if let Some(topic) = topics.find(|&topic| image.partitions_of(topic).any(takes_space)) {
                return Some(topic);
            }
        }
        None
    }

    /// Deletes the logs of the replicas that this broker no longer has.
    pub(super) async fn dispose(&self) -> ! {
        self.disposal.run(&self.dirs).await
    }

    /// Ends all service, syncs every log, and records that the stop was clean.
    pub async fn close(&self, broker_epoch: BrokerEpoch) -> io::Result<()> {
        let mut log_ends = BTreeMap::new();
        for replica in self.all() {
            replica.close().await;
            log_ends.insert(replica.id, replica.snapshot().log.end());
        }
        self.shards.iter().for_each(|shard| shard.stop_fetching());
        let flush = |replica: Arc<Replica>| async move { replica.checkpoint().await };
        stream::iter(self.all()).map(Ok).try_for_each_concurrent(CONCURRENT_SYNCS, flush).await?;
        if self.dirs.dirs().iter().any(|dir| dir.is_failed()) {
            return Err(io::Error::other("a log directory has failed"));
        }
        self.dirs.write_clean_marker(&CleanShutdown { broker_epoch, log_ends }).await
    }
}

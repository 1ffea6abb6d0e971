//! All of a broker's replicas, kept in line with the metadata.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use cluster::client::{CallError, Connection, Dialer};
use cluster::config::{NodeConfig, TopicConfig};
use cluster::membership::Line;
use cluster::metadata::{BrokerState, Image};
use cluster::metrics::Meters;
use futures_util::{StreamExt, TryStreamExt, stream};
use imbl::ordmap::DiffItem;
use log::{CONCURRENT_SYNCS, CleanShutdown, DataDirs, LogDir};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use wire::platform::{self, Platform, Task};
use wire::{BrokerEpoch, NodeId, PartitionId};

use super::Inbox;
use super::disposal::Disposal;
use super::fetcher::Fetcher;
use super::replica::{Replica, log_config};
use super::reports::Report;
use super::shared::Shared;

const SPACE_CHECK_INTERVAL: Duration = Duration::from_millis(250);

const REOPEN_INTERVAL: Duration = Duration::from_secs(5);

pub struct Replicas {
    pub(super) shared: Arc<Shared>,
    dirs: Arc<DataDirs>,
    open: RwLock<BTreeMap<PartitionId, Arc<Replica>>>,
    /// The image that every replica has acted on. Clients are told of no newer one.
    image: watch::Sender<Arc<Image>>,
    /// The inbox of the task that fetches from each broker.
    fetchers: Mutex<BTreeMap<NodeId, (Arc<Inbox>, Task)>>,
    dialers: Mutex<BTreeMap<NodeId, Arc<Dialer>>>,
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
        let replicas = Arc::new(Self {
            shared: Arc::new(Shared::new(platform, config)),
            dirs,
            open: RwLock::default(),
            image: watch::Sender::default(),
            fetchers: Mutex::default(),
            dialers: Mutex::default(),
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
                Some(replica) => {
                    let log = &replica.state.lock().await.log;
                    log.end() == end && !log.lost_synced_data()
                }
                None => end.0 == 0,
            };
            changed.extend((!is_intact).then_some(id));
        }
        changed
    }

    pub fn get(&self, id: PartitionId) -> Option<Arc<Replica>> {
        self.open.read().get(&id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Replica>> {
        self.open.read().values().cloned().collect()
    }

    pub fn meters(&self) -> &Meters {
        &self.shared.meters
    }

    pub fn dirs(&self) -> &[Arc<LogDir>] {
        self.dirs.dirs()
    }

    pub fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    /// The newest image that any replica has acted on. It explains that replica's refusals.
    pub fn newest_image(&self) -> Arc<Image> {
        self.shared.image.lock().clone()
    }

    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.image.subscribe()
    }

    /// Gives each replica its role. The image must hold this process's registration, `epoch`.
    pub async fn apply(self: &Arc<Self>, image: Image, epoch: BrokerEpoch) {
        let (old, me) = (self.image(), self.shared.config.node_id);
        let image = Arc::new(image);
        *self.shared.image.lock() = image.clone();
        for broker in image.brokers.values() {
            let mut peers = self.shared.peers.write();
            let peer = peers.enter(broker.id);
            let is_active = broker.state == BrokerState::Active;
            if is_active && !peer.is_active {
                // Its silence counts only from now.
                peer.fetched_at = Some(platform::now());
            }
            // After a restart, this broker cannot know since when another has been down.
            let was_needed = || {
                old.version == 0
                    || old.state_of(broker.id) != BrokerState::Fenced
                    || old.is_awaited(broker.id)
            };
            if broker.state == BrokerState::Fenced && was_needed() {
                peer.needed_at = Some(platform::now());
            }
            (peer.epoch, peer.is_active) = (broker.epoch, is_active);
            peer.rack.clone_from(&broker.rack);
        }
        let mut changed = image.changed_since(&old);
        // Those that may have a log on disk without being open.
        let mut unopened = self.unopened.take();
        if old.version == 0 {
            unopened.extend(self.dirs.stored());
        }
        changed.extend(&unopened);
        self.shared.throttles.follow(&image, &changed, &self.shared.config, platform::now());
        for id in changed {
            if !self.hosts(&image, id) {
                self.remove(id, unopened.contains(&id)).await;
                continue;
            }
            let partition = image.partitions[&id].clone();
            let fetcher = partition.leader.filter(|&it| it != me).map(|leader| self.fetcher(leader, epoch));
            match self.get_or_open(&image, id).await {
                Some(replica) => replica.assume(partition, self.topic_config(&image, id), fetcher).await,
                None => {
                    Report::of_failure(&partition, me)
                        .into_iter()
                        .for_each(|report| self.shared.outbox.post(id, report));
                    self.unopened.post(id);
                }
            }
        }
        for item in old.losses.diff(&image.losses) {
            if let DiffItem::Remove(&(id, _), _) = item
                && let Some(replica) = self.get(id).filter(|_| image.losses_of(id).next().is_none())
            {
                replica.drop_set_aside().await;
            }
        }
        let has_new_peers = image.brokers != old.brokers;
        self.image.send_replace(image);
        if has_new_peers {
            // A follower that has caught up may have been waiting only to be declared up.
            self.tick_restless().await;
        }
    }

    /// Whether a broker that could lead one of this one's partitions has stopped fetching.
    pub fn may_be_replaced(&self) -> bool {
        let (config, image, peers) = (&self.shared.config, self.image(), self.shared.peers.read());
        let is_heard = |&id: &NodeId| {
            id == config.node_id
                || peers.get(id).fetched_at.is_some_and(|at| platform::now() < at + config.session_timeout)
        };
        image.partitions.values().any(|it| it.leader == Some(config.node_id) && !it.isr.iter().all(is_heard))
    }

    /// Waits a little if a leader seems to have just died, for the controller to replace it. A client that was sent
    /// back to it would not ask again for a second or more.
    pub async fn await_failover(&self) {
        let patience = self.shared.config.session_timeout / 4;
        let give_up_at = platform::now() + patience;
        let is_expected = || {
            let (image, now) = (self.image(), platform::now());
            now < give_up_at
                && self.shared.peers.read().lost(|at| now < at + patience).any(|id| image.is_active(id))
        };
        while is_expected() {
            sleep(patience / 100).await;
        }
    }

    /// Whether clients may still count on a broker that is down.
    pub fn was_needed_within(&self, broker: NodeId, span: Duration) -> bool {
        let needed_at = self.shared.peers.read().get(broker).needed_at;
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
        let replica = Arc::new(Replica::new(id, name, log, config, self.shared.clone()));
        self.open.write().insert(id, replica.clone());
        Some(replica)
    }

    async fn remove(&self, id: PartitionId, may_be_stored: bool) {
        let removed = self.open.write().remove(&id);
        if let Some(replica) = &removed {
            replica.close().await;
        }
        if removed.is_some() || may_be_stored {
            self.disposal.doom(id);
        }
    }

    fn fetcher(self: &Arc<Self>, leader: NodeId, epoch: BrokerEpoch) -> Arc<Inbox> {
        let start = || {
            let inbox = Arc::<Inbox>::default();
            (inbox.clone(), Task::spawn(Fetcher::new(self, leader, epoch, inbox).run()))
        };
        self.fetchers.lock().entry(leader).or_insert_with(start).0.clone()
    }

    pub async fn connect(&self, broker: NodeId) -> Result<Connection, CallError> {
        let address = self.image.borrow().brokers.get(&broker).map(|it| it.peer_address.clone());
        let address = address.ok_or(CallError::Refused)?;
        let dialer = {
            let mut dialers = self.dialers.lock();
            if dialers.get(&broker).is_none_or(|it| *it.address() != address) {
                dialers.insert(broker, Arc::new(Dialer::new(self.shared.platform.network.clone(), address)));
            }
            dialers[&broker].clone()
        };
        dialer.open(self.shared.config.session_timeout / 2).await
    }

    /// Does the background work. It returns only if every log directory has failed.
    pub async fn run(&self, line: Line, epoch: BrokerEpoch) {
        tokio::select! {
            biased;
            () = self.watch_dirs() => {}
            never = self.send_reports(line, epoch) => never,
            never = self.keep_time() => never,
            never = self.write_back() => never,
            never = self.disposal.run(&self.dirs) => never,
            never = self.repair() => never,
            never = self.scrub() => never,
            never = self.apply_retention() => never,
            never = self.tidy_logs() => never,
            never = self.compact_logs() => never,
        }
    }

    async fn keep_time(&self) -> ! {
        let config = &self.shared.config;
        loop {
            self.shared.restless.filled().await;
            sleep(config.session_timeout.min(config.replica_lag_time_max) / 8).await;
            self.tick_restless().await;
        }
    }

    async fn tick_restless(&self) {
        for replica in self.shared.restless.take().into_iter().filter_map(|id| self.get(id)) {
            replica.tick().await;
        }
    }

    async fn watch_dirs(&self) {
        let (dirs, mut known_failures) = (self.dirs.dirs(), 0);
        while known_failures < dirs.len() {
            sleep(SPACE_CHECK_INTERVAL).await;
            for dir in dirs.iter().filter(|dir| !dir.is_failed()) {
                dir.check_space().await;
            }
            let failures = dirs.iter().filter(|dir| dir.is_failed()).count();
            if std::mem::replace(&mut known_failures, failures) != failures {
                self.all().iter().for_each(|replica| self.shared.restless.post(replica.id));
            }
        }
    }

    /// Ends all service, syncs every log, and leaves the mark of a clean stop.
    pub async fn close(&self, broker_epoch: BrokerEpoch) -> io::Result<()> {
        let mut log_ends = BTreeMap::new();
        for replica in self.all() {
            replica.close().await;
            log_ends.insert(replica.id, replica.state.lock().await.log.end());
        }
        self.fetchers.lock().clear();
        let flush = |replica: Arc<Replica>| async move { replica.checkpoint().await };
        stream::iter(self.all()).map(Ok).try_for_each_concurrent(CONCURRENT_SYNCS, flush).await?;
        if self.dirs.dirs().iter().any(|dir| dir.is_failed()) {
            return Err(io::Error::other("a log directory has failed"));
        }
        self.dirs.write_clean_marker(&CleanShutdown { broker_epoch, log_ends }).await
    }
}

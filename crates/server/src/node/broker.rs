//! The broker role, from its first metadata to its clean stop.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use broker::replication::Replicas;
use cluster::config::{
    CLUSTER_WIDE, OFFSETS_REPLICATION_FACTOR, SHARE_STATE_REPLICATION_FACTOR, TRANSACTIONS_REPLICATION_FACTOR,
};
use cluster::membership::{self, Controllers, Pulse};
use cluster::metadata::{BrokerState, Cluster, FORMAT, Image};
use log::CleanShutdown;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use wire::peer::{RegisterRequest, Wish};
use wire::platform::{self, Platform, Task, Watchdog};
use wire::{BrokerEpoch, Uuid};

use super::listeners::{self, Bound};
use super::monitor::Serving;
use super::{NodeError, Parts, Setup, origin};
use crate::api::Broker;

/// A disk call counts as hung after this many session timeouts. A busy disk can take several seconds to sync.
const SESSIONS_UNTIL_HUNG: u32 = 5;
const SESSIONS_BETWEEN_DISMISSALS: u32 = 3;
const SESSIONS_TO_HAND_OVER: u32 = 5;

struct Member<'a> {
    setup: &'a Setup,
    controllers: Arc<Controllers>,
    replicas: Arc<Replicas>,
    epoch: BrokerEpoch,
    pulse: watch::Sender<Pulse>,
    /// Each send closes the broker's connections. The value is true while the disk hangs.
    dismissal: watch::Sender<bool>,
    is_stopping: Arc<AtomicBool>,
}

pub async fn run(
    setup: &Setup,
    listeners: Vec<Bound>,
    store: Uuid,
    watchdog: Watchdog,
    stop: impl Future<Output = ()>,
    parts: &Parts,
) -> Result<(), NodeError> {
    let Setup { platform, config, .. } = setup;
    let controllers = Arc::new(Controllers::new(
        setup.security.to_controllers.clone(),
        setup.config.quorum_seeds(),
        config.session_timeout,
    ));
    let (known, (publisher, images)) = (origin::read(setup).await?, watch::channel(Image::default()));
    let (own, platform_of_follower) = (controllers.clone(), platform.clone());
    let mut follower = Task::spawn_on(&platform.control, async move {
        tokio::select! {
            biased;
            never = own.locate() => never,
            error = membership::follow_metadata(&platform_of_follower, own.vital_line(), known, &publisher) => error,
        }
    });
    let mut stop = pin!(stop);
    let (replicas, epoch) = tokio::select! {
        biased;
        error = follower.join() => return Err(error.into()),
        joined = join(setup, &controllers, images.clone(), known, store) => joined?,
        () = &mut stop => return Ok(()),
    };
    parts.replicas.get_or_init(|| replicas.clone());

    let pulse = watch::Sender::new(Pulse { version: 0, wish: Wish::Serve });
    let (dismissal, is_stopping) = (watch::Sender::new(false), Arc::default());
    let member = Member { setup, controllers, replicas, epoch, pulse, dismissal, is_stopping };
    let _vital_signs = member.show_life(watchdog, &listeners);
    let mut work = pin!(async {
        tokio::select! {
            biased;
            error = follower.join() => error.into(),
            error = member.apply(images) => error,
            () = member.replicas.run(member.controllers.line(), epoch) => NodeError::NoDisk,
            never = member.serve(listeners) => never,
            never = member.dismiss_when_cut_off() => never,
        }
    });
    let leave = async {
        stop.await;
        member.hand_over().await;
        member.replicas.close(epoch).await.map_err(NodeError::Unsynced)
    };
    // The background work goes on while the logs are closed, because it may hold their locks.
    tokio::select! {
        biased;
        error = &mut work => Err(error),
        outcome = leave => outcome,
    }
}

/// Recovers the logs and registers.
async fn join(
    setup: &Setup,
    controllers: &Arc<Controllers>,
    mut images: watch::Receiver<Image>,
    known: Cluster,
    store: Uuid,
) -> Result<(Arc<Replicas>, BrokerEpoch), NodeError> {
    let Setup { platform, config, dirs, security, .. } = setup;
    let image = image_where(&mut images, |it| it.version > 0).await;
    dirs.join_cluster(image.cluster.id).await?;
    let is_renewed = image.cluster.generation > known.generation;
    if known.origin == Uuid::ZERO {
        origin::adopt(setup, &image, is_renewed).await?;
    }
    // The clean-shutdown marker is removed before any log is touched, so that a later crash counts as
    // unclean.
    let clean_stop: Option<CleanShutdown> = dirs
        .take_clean_marker()
        .await
        .map_err(|error| NodeError::Storage { dir: config.metadata_dir.clone(), error })?;
    let calling_brokers = Platform { network: security.to_brokers.clone(), ..platform.clone() };
    let replicas = Replicas::load(calling_brokers, config.clone(), dirs.clone(), &image).await;
    let advertised = config.listeners.iter().filter(|it| !it.is_controller);
    let mut request = RegisterRequest {
        node: config.node_id,
        incarnation: Uuid::random(&*platform.host),
        directory: dirs.directory_id(),
        store,
        rack: config.rack.clone(),
        listeners: advertised.map(|it| (it.name.clone(), it.advertised.clone())).collect(),
        defaults: config
            .explicit
            .clone()
            .into_iter()
            .filter(|(name, _)| is_for_the_controller(name))
            .collect(),
        format: FORMAT,
        release: config.release.into(),
        ..RegisterRequest::default()
    };
    request.peer_address = request.listeners[&config.inter_broker_listener].clone();
    if let Some(stop) = clean_stop {
        (request.clean_epoch, request.changed) =
            (Some(stop.broker_epoch), replicas.changed_since(&stop).await);
    }
    request.depleted = replicas.depleted(&image).await;
    if is_renewed {
        request.found = dirs.stored_with_names();
    }
    let epoch = membership::register(&mut controllers.vital_line(), config, request, &images).await;
    let epoch = epoch.map_err(NodeError::Refused)?;
    if is_renewed {
        origin::enter_generation(setup, image.cluster.generation).await?;
    }
    Ok((replicas, epoch))
}

fn is_for_the_controller(setting: &str) -> bool {
    CLUSTER_WIDE.contains(&setting)
        || [OFFSETS_REPLICATION_FACTOR, SHARE_STATE_REPLICATION_FACTOR, TRANSACTIONS_REPLICATION_FACTOR]
            .contains(&setting)
        || [
            "log.cleanup.policy",
            "log.deletion.grace.ms",
            "log.flush.interval.messages",
            "log.write.caching",
            "remote.log.storage.system.enable",
        ]
        .contains(&setting)
}

async fn image_where(images: &mut watch::Receiver<Image>, test: impl FnMut(&Image) -> bool) -> Image {
    match images.wait_for(test).await.map(|image| image.clone()) {
        Ok(image) => image,
        // The task that publishes the images has ended, and is about to report its own error.
        Err(_) => std::future::pending().await,
    }
}

impl Member<'_> {
    /// Sends heartbeats and watches the disk, each from a thread that serves no client.
    fn show_life(&self, mut watchdog: Watchdog, listeners: &[Bound]) -> [Task; 2] {
        let listeners: Vec<_> = listeners.iter().map(|it| it.listener.clone()).collect();
        let config = &self.setup.config;
        let (interval, limit) = (config.heartbeat_interval, config.session_timeout * SESSIONS_UNTIL_HUNG);
        let (pulse, dismissal, is_stopping) =
            (self.pulse.clone(), self.dismissal.clone(), self.is_stopping.clone());
        let heartbeats = membership::send_heartbeats(
            self.controllers.vital_line(),
            (config.node_id, self.epoch),
            interval,
            pulse.subscribe(),
            self.replicas.complaints(),
        );
        let watch_disk = async move {
            let mut lasted = Duration::ZERO;
            loop {
                sleep(interval).await;
                // Time for which the whole process was paused says nothing about the disk.
                lasted = watchdog.longest_call(platform::now()).min(lasted + interval * 2);
                let hangs = lasted > limit;
                if hangs {
                    listeners.iter().for_each(|listener| listener.sever());
                }
                if dismissal.send_if_modified(|was| std::mem::replace(was, hangs) != hangs) {
                    match hangs {
                        true => tracing::error!(
                            "a disk call has hung for {} s; giving up all work",
                            limit.as_secs()
                        ),
                        false => tracing::info!("the disk answers again"),
                    }
                    pulse.send_modify(|it| {
                        let otherwise =
                            if is_stopping.load(Ordering::SeqCst) { Wish::Stop } else { Wish::Serve };
                        it.wish = if hangs { Wish::Rest } else { otherwise };
                    });
                }
            }
        };
        let platform = &self.setup.platform;
        [Task::spawn_on(&platform.control, heartbeats), Task::spawn_on(&platform.sentry, watch_disk)]
    }

    /// Applies each new image. Images from before this registration are skipped, because they hold the roles
    /// of the broker's previous process.
    async fn apply(&self, mut images: watch::Receiver<Image>) -> NodeError {
        let (me, mut wanted) = (self.setup.config.node_id, self.epoch.0.cast_unsigned());
        loop {
            let image = tokio::select! {
                biased;
                image = image_where(&mut images, |it| it.version >= wanted) => image,
                () = self.replicas.wants_retry() => Image::clone(&self.replicas.newest_image()),
            };
            match image.epoch_of(me) {
                None => return NodeError::Unregistered(me),
                Some(epoch) if epoch != self.epoch => return NodeError::Replaced(me),
                Some(_) => {}
            }
            let version = image.version;
            self.replicas.apply(image, self.epoch).await;
            self.pulse.send_modify(|it| it.version = version);
            wanted = version + 1;
        }
    }

    /// Clients wait in the listeners' queues until the cluster counts this broker as up.
    async fn serve(&self, listeners: Vec<Bound>) -> ! {
        let Setup { platform, config, .. } = self.setup;
        let broker = Arc::new(Broker::new(
            platform.clone(),
            config.clone(),
            self.setup.bucket.clone(),
            self.replicas.clone(),
            self.controllers.clone(),
        ));
        _ = self.replicas.images().wait_for(|it| it.is_active(config.node_id)).await;
        self.setup.roles.serving.get_or_init(|| Serving {
            broker: broker.clone(),
            replicas: self.replicas.clone(),
            controllers: self.controllers.clone(),
            disk_hangs: self.dismissal.subscribe(),
        });
        let addresses: Vec<_> =
            listeners.iter().map(|it| format!("{}://{}", it.config.name, it.config.advertised)).collect();
        tracing::info!("broker {} is ready, at {}", config.node_id, addresses.join(", "));
        tokio::select! {
            biased;
            never = broker.groups.run() => never,
            never = broker.transactions.run() => never,
            never = broker.shares.run() => never,
            never = broker.mirrors.run() => never,
            never = broker.tiering.run() => never,
            never = broker.subscriptions.keep_counting() => never,
            never = broker.clients.keep_counting() => never,
            never = broker.purge_for_space() => never,
            never = broker.name_readers_of_lost_records() => never,
            never = listeners::serve(listeners, &broker, self.setup, broker.pool.clone(), &self.dismissal) => never,
        }
    }

    /// Closes client connections while no controller answers. A broker that is cut off cannot learn that it
    /// was replaced as leader, and its clients would have no reason to ask another broker.
    async fn dismiss_when_cut_off(&self) -> ! {
        loop {
            self.controllers
                .absent_for(self.setup.config.session_timeout * SESSIONS_BETWEEN_DISMISSALS)
                .await;
            if self.replicas.may_be_replaced() {
                tracing::warn!(
                    "other brokers may have taken over; closing connections, so that clients look for them"
                );
                self.dismissal.send_modify(|_| ());
            }
        }
    }

    /// Controlled shutdown. Returns once the controller has moved all leaderships away, or has failed to.
    async fn hand_over(&self) {
        let config = &self.setup.config;
        if !config.controlled_shutdown {
            return;
        }
        self.is_stopping.store(true, Ordering::SeqCst);
        // A broker whose disk hangs cannot hand over, and must be fenced.
        self.pulse.send_modify(|it| it.wish = if it.wish == Wish::Rest { it.wish } else { Wish::Stop });
        let mut images = self.replicas.images();
        let is_down =
            async { images.wait_for(|it| it.state_of(config.node_id) == BrokerState::Fenced).await.is_ok() };
        let is_done = tokio::select! {
            biased;
            done = timeout(config.session_timeout * SESSIONS_TO_HAND_OVER, is_down) => done.is_ok(),
            () = self.controllers.absent_for(config.election_timeout * 3) => false,
        };
        if !is_done {
            tracing::warn!("stopping without a handover, because no controller has arranged one");
        }
    }
}

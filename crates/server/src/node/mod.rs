//! One process: its directories, its listeners, and the start and end of its roles.

mod admissions;
mod broker;
mod connection;
mod controller;
mod error;
mod listeners;
mod monitor;
mod observer;
mod origin;
mod outgoing;
mod recovery;
mod request_reader;
mod security;
mod setup;
mod terms;
mod wakes;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use cluster::config::NodeConfig;
use controller::Controller;
pub use error::NodeError;
use futures_util::future::BoxFuture;
use log::DataDirs;
use monitor::{Monitor, Roles};
pub use recovery::QuorumRecovery;
pub use security::Security;
pub use setup::Parts;
use setup::Setup;
use wire::platform::{Platform, Watchdog};

/// Runs a node until `stop`, or until it cannot go on.
pub async fn run(
    platform: Platform,
    config: NodeConfig,
    stop: impl Future<Output = ()> + Send,
    parts: &Parts,
) -> Result<(), NodeError> {
    boxed(platform, config, Box::pin(stop), parts).await
}

/// A future is compiled in each crate that polls it. This future is most of the product, so it is boxed here.
#[inline(never)]
fn boxed<'a>(
    platform: Platform,
    config: NodeConfig,
    stop: BoxFuture<'a, ()>,
    parts: &'a Parts,
) -> BoxFuture<'a, Result<(), NodeError>> {
    Box::pin(live(platform, config, stop, parts))
}

async fn live(
    mut platform: Platform,
    mut config: NodeConfig,
    stop: BoxFuture<'_, ()>,
    parts: &Parts,
) -> Result<(), NodeError> {
    let watchdog;
    (watchdog, platform.disk) = Watchdog::over(platform.disk);
    for listener in config.listeners.iter_mut().filter(|it| it.advertised.host.is_empty()) {
        listener.advertised.host = platform.host.name();
    }
    // Whatever can refuse the start comes before the first change to the disk.
    let security = Arc::new(Security::load(&platform, &config).map_err(NodeError::Security)?);
    security.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    parts.security.get_or_init(|| security.clone());
    let tiering = config.tiering.as_ref().filter(|_| config.is_broker);
    let bucket = tiering
        .map(|it| cluster::bucket::open(&platform, &it.bucket))
        .transpose()
        .map_err(NodeError::Bucket)?;
    let (disk, id) = (platform.disk.clone(), config.node_id);
    let inspected =
        DataDirs::inspect(disk, &config.log_dirs, &config.metadata_dir, id, config.cluster_uuid()).await?;
    let (for_controller, for_broker) = listeners::bind(&platform, &config).await?;
    let roles = Arc::<Roles>::default();
    let _http = Monitor::start(&platform, &config, &security, &roles, &watchdog).await?;
    let setup = Setup {
        dirs: Arc::new(inspected.claim(&*platform.host).await?),
        platform,
        config,
        roles,
        security,
        bucket,
    };
    let stop = async {
        stop.await;
        setup.roles.is_stopping.store(true, Ordering::Relaxed);
    };
    let folder = setup.metadata_folder();
    setup.create_metadata_folder().await.map_err(|error| NodeError::Storage { dir: folder, error })?;

    let mut controller = match setup.config.is_controller {
        true => Some(Controller::start(&setup, for_controller, parts).await?),
        false => None,
    };
    let store = controller.as_ref().map(Controller::store).unwrap_or_default();
    let life = async {
        if setup.config.is_broker {
            return broker::run(&setup, for_broker, store, watchdog, stop, parts).await;
        }
        stop.await;
        Ok(())
    };
    let outcome = tokio::select! {
        biased;
        Some(error) = async { Some(controller.as_mut()?.failure().await) } => Err(error),
        outcome = life => outcome,
    };
    if let Some(controller) = controller {
        controller.stop().await;
    }
    outcome.inspect(|()| tracing::info!("node {id} has stopped"))
}

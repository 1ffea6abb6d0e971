//! The controller role. All of it runs on the control thread, where clients' load cannot starve it.

use std::sync::Arc;

use cluster::client::Pool;
use control::controller::Driver;
use control::quorum::Quorum;
use tokio::sync::watch;
use wire::Uuid;
use wire::platform::{Platform, Task};

use super::listeners::{self, Bound};
use super::{NodeError, Parts, Setup, observer};

pub struct Controller {
    driver: Arc<Driver>,
    task: Task<NodeError>,
}

impl Controller {
    pub async fn start(setup: &Setup, listeners: Vec<Bound>, parts: &Parts) -> Result<Self, NodeError> {
        let (own, control) = (setup.clone(), &setup.platform.control);
        let address =
            setup.config.voters.get(&setup.config.node_id).unwrap_or(&listeners[0].config.advertised).clone();
        let calling_controllers =
            Platform { network: setup.security.to_controllers.clone(), ..setup.platform.clone() };
        let open = async move {
            Quorum::open(&calling_controllers, &own.config, &own.metadata_folder(), address).await
        };
        let quorum =
            Task::spawn_on(control, open).join().await.map_err(|it| NodeError::Quorum(it.to_string()))?;
        let driver = Arc::new(Driver::new(setup.platform.clone(), setup.config.clone(), quorum));
        parts.driver.get_or_init(|| driver.clone());
        setup.roles.driver.get_or_init(|| driver.clone());
        Ok(Self { task: Task::spawn_on(control, run(setup.clone(), driver.clone(), listeners)), driver })
    }

    pub fn store(&self) -> Uuid {
        self.driver.quorum.store()
    }

    pub async fn failure(&mut self) -> NodeError {
        self.task.join().await
    }

    pub async fn stop(self) {
        drop(self.task);
        self.driver.quorum.stop().await;
    }
}

async fn run(setup: Setup, driver: Arc<Driver>, listeners: Vec<Bound>) -> NodeError {
    let never_hangs = watch::Sender::new(false);
    // The controller has its own memory pool, so that the broker's clients cannot crowd out the quorum.
    let pool = Pool::new(setup.config.limits.buffered_bytes);
    tokio::select! {
        biased;
        why = driver.quorum.run(setup.config.quorum_seeds(), setup.dirs.cluster_id().or(setup.config.cluster_uuid())) => NodeError::Quorum(why),
        Err(error) = join_cluster(&setup, &driver) => error,
        never = driver.run() => never,
        never = observer::keep_card(&setup, &driver.quorum) => never,
        never = listeners::serve(listeners, &driver, &setup, pool, &never_hangs) => never,
    }
}

async fn join_cluster(setup: &Setup, driver: &Driver) -> Result<(), NodeError> {
    let mut applied = driver.quorum.applied();
    let Ok(image) = applied.wait_for(|it| it.image.version > 0).await.map(|it| it.image.clone()) else {
        return Ok(());
    };
    setup.dirs.join_cluster(image.cluster.id).await?;
    if !setup.config.is_broker {
        tracing::info!("controller {} of cluster {} is ready", setup.config.node_id, image.cluster_id());
    }
    Ok(())
}

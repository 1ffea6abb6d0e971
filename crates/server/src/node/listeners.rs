//! Binds the listeners, and gives each connection a task.

use std::sync::Arc;
use std::time::Duration;

use cluster::client::Pool;
use cluster::config::{ListenerConfig, NodeConfig};
use cluster::metadata::Access;
use futures_util::future::select_all;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use wire::platform::{self, Listener, Platform, Task};

use super::admissions::Admissions;
use super::terms::Terms;
use super::{NodeError, Setup, connection};
use crate::api::{Service, stall};

const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);
const BETWEEN_LOOKS_AT_PASSWORDS: Duration = Duration::from_millis(250);

pub struct Bound {
    pub config: ListenerConfig,
    pub listener: Arc<dyn Listener>,
}

/// The controller's listeners, and the broker's.
pub async fn bind(platform: &Platform, config: &NodeConfig) -> Result<(Vec<Bound>, Vec<Bound>), NodeError> {
    let mut bound = Vec::new();
    for config in config.listeners.clone() {
        let (network, address) = (platform.network.clone(), config.bind.clone());
        let listen = async move { network.listen(&address).await };
        // A socket is served by the runtime on which it was made.
        let listener = if config.is_controller {
            Task::spawn_on(&platform.control, listen).join().await
        } else {
            listen.await
        };
        let refused =
            |error| NodeError::Listen { name: config.name.clone(), address: config.bind.clone(), error };
        bound.push(Bound { listener: listener.map_err(refused)?.into(), config });
    }
    Ok(bound.into_iter().partition(|it| it.config.is_controller))
}

/// Accepts and serves connections. Each send on `dismissal` closes every connection, and new connections are
/// closed while its value is true. A client that loses its connection looks for the leaders again.
pub(super) async fn serve(
    listeners: Vec<Bound>,
    service: &Arc<impl Service>,
    setup: &Setup,
    pool: Arc<Pool>,
    dismissal: &watch::Sender<bool>,
) -> ! {
    let limits = &setup.config.limits;
    let shared = Shared {
        admissions: Admissions::new(
            limits.clone(),
            setup.platform.host.open_file_limit(),
            listeners[0].config.is_controller,
        ),
        pool,
        has_several: listeners.len() > 1,
        passwords: watch::Sender::default(),
    };
    let accept = |bound| Box::pin(accept(bound, service, setup, &shared, dismissal));
    let takes_logins =
        listeners.iter().any(|it| setup.security.doors[&it.config.name].listener_security.sasl.is_some());
    tokio::select! {
        biased;
        (never, ..) = select_all(listeners.into_iter().map(accept)) => never,
        never = publish_passwords(&**service, &shared.passwords), if takes_logins => never,
    }
}

/// Tells connections of changed passwords only, so that other changes of the metadata do not wake them all.
async fn publish_passwords(service: &impl Service, passwords: &watch::Sender<Access>) -> ! {
    loop {
        sleep(BETWEEN_LOOKS_AT_PASSWORDS).await;
        let access = &service.image().access;
        let is_same = |it: &Access| {
            it.credentials.ptr_eq(&access.credentials) && it.deletions.ptr_eq(&access.deletions)
        };
        if !is_same(&passwords.borrow()) {
            passwords.send_replace(access.clone());
        }
    }
}

/// What the listeners of one role share. The roles share nothing, so that clients cannot crowd out the
/// quorum.
struct Shared {
    admissions: Arc<Admissions>,
    pool: Arc<Pool>,
    has_several: bool,
    passwords: watch::Sender<Access>,
}

async fn accept(
    bound: Bound,
    service: &Arc<impl Service>,
    setup: &Setup,
    shared: &Shared,
    dismissal: &watch::Sender<bool>,
) -> ! {
    let (name, limits) = (bound.config.name, Arc::new(setup.config.limits.clone()));
    let is_reserved = shared.has_several && name == setup.config.inter_broker_listener;
    let door = &setup.security.doors[&name];
    let (mut connections, mut warn_at) = (JoinSet::new(), platform::now());
    let admit = |address| {
        let admitted = shared.admissions.admit(address, is_reserved, door.has_handshake());
        if let (Err(_), Some(broker)) = (&admitted, service.as_broker()) {
            broker.clients.count_refusal_by_limit(&door.listener_security.listener);
        }
        admitted
    };
    let early_until = platform::now() + stall::WINDOW;
    loop {
        match bound.listener.accept().await {
            Ok(raw) => match admit(raw.peer.ip()) {
                Ok(ticket) => {
                    let terms = Terms {
                        limits: limits.clone(),
                        pool: shared.pool.clone(),
                        ticket,
                        is_early: platform::now() < early_until,
                        passwords: shared.passwords.subscribe(),
                    };
                    let (door, service) = (door.clone(), service.clone());
                    let dismissal = dismissal.subscribe();
                    connections
                        .spawn(async move { connection::serve(raw, &door, service, terms, dismissal).await });
                }
                Err(why) if platform::now() >= warn_at => {
                    tracing::warn!(
                        "listener {name} turns away connections, such as one from {}: {why}",
                        raw.peer
                    );
                    warn_at = platform::now() + BETWEEN_WARNINGS;
                }
                Err(_) => {}
            },
            Err(error) => {
                tracing::warn!(
                    "listener {name} cannot accept a connection: {error}; check the limit on open files"
                );
                sleep(Duration::from_millis(100)).await;
            }
        }
        while connections.try_join_next().is_some() {}
    }
}

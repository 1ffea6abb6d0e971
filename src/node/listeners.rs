//! Binds the listeners, and gives each connection a task.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::NodeError;
use super::connection::{self, Limits};
use crate::api::{Caller, Service};
use crate::config::{ListenerConfig, NodeConfig};
use crate::platform::{Listener, Platform, Task};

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

/// Each send of `dismissal` closes every connection, and so do new ones while it is true. A client that
/// loses its connection looks for the leaders again.
pub async fn serve(
    listeners: Vec<Bound>,
    service: &Arc<impl Service>,
    config: &NodeConfig,
    dismissal: &watch::Sender<bool>,
) -> ! {
    select_all(listeners.into_iter().map(|bound| Box::pin(accept(bound, service, config, dismissal)))).await.0
}

async fn accept(
    bound: Bound,
    service: &Arc<impl Service>,
    config: &NodeConfig,
    dismissal: &watch::Sender<bool>,
) -> ! {
    let name: Arc<str> = bound.config.name.into();
    let may_be_peer = bound.config.is_controller || *name == config.inter_broker_listener;
    let limits = Limits { request_bytes: config.max_request_bytes, idle: config.connections_max_idle };
    let mut connections = JoinSet::new();
    loop {
        match bound.listener.accept().await {
            Ok(connection) => {
                let caller = Caller::new(connection.peer.ip(), name.clone(), may_be_peer);
                connections.spawn(connection::serve(
                    connection,
                    service.clone(),
                    caller,
                    limits,
                    dismissal.subscribe(),
                ));
            }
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

//! The roles of a node, as the monitor sees them.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use broker::replication::Replicas;
use cluster::membership::Controllers;
use control::controller::Driver;
use tokio::sync::watch;

use crate::api::Broker;

/// The monitor starts before the roles do, so each role is filled in here as it starts.
#[derive(Default)]
pub struct Roles {
    pub driver: OnceLock<Arc<Driver>>,
    pub serving: OnceLock<Serving>,
    pub is_stopping: AtomicBool,
}

/// A broker that accepts clients.
pub struct Serving {
    pub broker: Arc<Broker>,
    pub replicas: Arc<Replicas>,
    pub controllers: Arc<Controllers>,
    pub disk_hangs: watch::Receiver<bool>,
}

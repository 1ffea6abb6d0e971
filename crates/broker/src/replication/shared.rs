//! What all of a broker's replicas have in common.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cluster::config::NodeConfig;
use cluster::metadata::Image;
use cluster::metrics::{Meters, Timings};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use wire::platform::Platform;

use super::Inbox;
use super::peers::Peers;
use super::reports::Outbox;
use super::throttle::Throttles;

pub struct Shared {
    pub platform: Platform,
    pub config: NodeConfig,
    pub peers: RwLock<Peers>,
    /// The newest that any replica has acted on.
    pub image: Mutex<Arc<Image>>,
    pub outbox: Outbox,
    pub throttles: Throttles,
    /// Replicas for which the passing of time may call for something.
    pub restless: Inbox,
    /// Replicas with something to write back.
    pub dirty: Inbox,
    /// Replicas with damage to repair.
    pub damaged: Inbox,
    /// Replicas with a start to store, or with files to remove.
    pub untidy: Inbox,
    /// Bytes appended since the last write-back began.
    pub backlog: AtomicU64,
    pub must_write_back: Notify,
    pub meters: Meters,
}

impl Shared {
    pub fn new(platform: Platform, config: NodeConfig) -> Self {
        Self {
            meters: Meters { timings: config.http.as_ref().map(|_| Timings::default()), ..Meters::default() },
            platform,
            config,
            peers: RwLock::default(),
            image: Mutex::default(),
            outbox: Outbox::default(),
            throttles: Throttles::default(),
            restless: Inbox::default(),
            dirty: Inbox::default(),
            damaged: Inbox::default(),
            untidy: Inbox::default(),
            backlog: AtomicU64::new(0),
            must_write_back: Notify::new(),
        }
    }
}

//! What a node's roles share.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use ::broker::replication::Replicas;
use cluster::config::NodeConfig;
use control::controller::Driver;
use log::DataDirs;
use wire::platform::{Bucket, Platform};

use super::Security;
use super::monitor::Roles;

/// A running node's parts, each set as it starts, for code that inspects the node from outside.
#[derive(Default)]
pub struct Parts {
    pub driver: OnceLock<Arc<Driver>>,
    pub replicas: OnceLock<Arc<Replicas>>,
    pub security: OnceLock<Arc<Security>>,
}

/// What both roles start from.
#[derive(Clone)]
pub struct Setup {
    pub(super) platform: Platform,
    pub(super) config: NodeConfig,
    pub(super) dirs: Arc<DataDirs>,
    pub(super) roles: Arc<Roles>,
    pub(super) security: Arc<Security>,
    pub(super) bucket: Option<Arc<dyn Bucket>>,
}

impl Setup {
    pub(super) fn metadata_folder(&self) -> PathBuf {
        self.config.metadata_folder()
    }

    pub(super) async fn create_metadata_folder(&self) -> io::Result<()> {
        self.platform.disk.create_dir_all(&self.metadata_folder()).await?;
        self.platform.disk.sync_dir(&self.config.metadata_dir).await
    }
}

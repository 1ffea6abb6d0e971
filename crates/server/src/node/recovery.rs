//! `quorum recover`: makes a stopped controller the only voter of a new quorum.

use std::sync::Arc;

use cluster::config::NodeConfig;
use cluster::metadata::Image;
use control::controller::recovery;
use control::quorum::recovery::{SurvivingMetadata, found};
use log::{DataDirs, OpenError};
use wire::NodeId;
use wire::platform::Platform;

use super::{NodeError, Security, Setup};

/// A planned recovery. It locks the node's directories, so that the node cannot start meanwhile.
pub struct QuorumRecovery {
    setup: Setup,
    pub remains: SurvivingMetadata,
}

impl QuorumRecovery {
    pub async fn prepare(
        platform: Platform,
        config: NodeConfig,
        backup: Option<SurvivingMetadata>,
    ) -> Result<Self, NodeError> {
        let refusal = |why: &str| NodeError::Quorum(why.into());
        if !config.is_controller {
            return Err(refusal("it is no controller; use a controller's settings, and if need be a backup"));
        }
        let (disk, id) = (platform.disk.clone(), config.node_id);
        let inspected =
            DataDirs::inspect(disk, &config.log_dirs, &config.metadata_dir, id, config.cluster_uuid())
                .await?;
        let dirs = Arc::new(inspected.claim(&*platform.host).await?);
        let security = Arc::new(Security::load(&platform, &config).map_err(NodeError::Security)?);
        let setup = Setup { bucket: None, dirs, platform, config, roles: Arc::default(), security };
        let dir = setup.metadata_folder();
        let remains = match backup {
            Some(backup) => Some(backup),
            None => SurvivingMetadata::of_voter(&setup.platform, &dir)
                .await
                .map_err(|error| NodeError::Storage { dir, error })?,
        };
        let remains =
            remains.ok_or_else(|| refusal("it holds no metadata; use another controller, or a backup"))?;
        let expected = remains.image.cluster.id;
        if let Some(found) = setup.dirs.cluster_id().filter(|&it| it != expected) {
            return Err(OpenError::OtherCluster { dir: setup.config.metadata_dir, found, expected }.into());
        }
        Ok(Self { setup, remains })
    }

    /// The other voters, which vote again when they return with an empty metadata folder.
    pub fn other_voters(&self) -> Vec<NodeId> {
        let mut voters = self.remains.voters.clone();
        // An earlier recovery may still be waiting for some voters to return.
        voters.extend(&self.remains.image.recovery.returning_voters);
        voters.into_iter().filter(|&id| id != self.setup.config.node_id).collect()
    }

    /// Founds the new quorum. No partition will wait for its replicas on the `lost` nodes.
    pub async fn carry_out(self, lost: &[NodeId]) -> Result<Image, NodeError> {
        let Setup { platform, config, dirs, .. } = &self.setup;
        let image =
            recovery::renew(&self.remains.image, lost, self.other_voters(), platform.host.wall_clock_ms());
        let own = config.listeners.iter().find(|it| it.is_controller).map(|it| &it.advertised);
        let address =
            config.voters.get(&config.node_id).or(own).expect("a controller has a listener").clone();
        dirs.join_cluster(image.cluster.id).await?;
        let dir = self.setup.metadata_folder();
        let founded = async {
            self.setup.create_metadata_folder().await?;
            found(platform, &dir, (config.node_id, address), &image).await
        };
        let founded = founded.await;
        founded.map(|()| image).map_err(|error| NodeError::Storage { dir, error })
    }
}

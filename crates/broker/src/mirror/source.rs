//! What a mirror copies from: a cluster that runs, or the bucket that a cluster writes its restore points to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use cluster::config::Settings;
use wire::kafka::{DescribeConfigsResourceResult, OffsetFetchResponseGroup};
use wire::{LeaderEpoch, NodeId, Offset};

use super::access::Access;
use super::backup::{Backup, Replay};
use super::client::{Client, Edge, Layout, Route};
use super::lane::{Fetched, Lane};
use super::progress::Pulse;
use super::trouble::Trouble;

pub enum Source {
    Cluster(Arc<Client>),
    Bucket(Arc<Backup>),
}

/// Where one copier gets its records.
pub enum Feed {
    Lane(Arc<Lane>),
    Bucket(Replay),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupKind {
    Consumer,
    Share,
}

pub type Described = Result<Vec<DescribeConfigsResourceResult>, Trouble>;

impl Source {
    /// The metadata as it was at some moment from `since` on.
    pub async fn layout(&self, since: Instant) -> Result<Arc<Layout>, Trouble> {
        match self {
            Self::Cluster(client) => client.layout(since).await,
            Self::Bucket(backup) => Ok(backup.point().await?.layout.clone()),
        }
    }

    /// One offset for each route.
    pub async fn offsets(&self, routes: &[&Route], edge: Edge) -> Vec<Result<Offset, Trouble>> {
        match self {
            Self::Cluster(client) => client.offsets(routes, edge).await,
            Self::Bucket(backup) => {
                let point = backup.point().await;
                routes.iter().map(|route| point.as_ref()?.offset(route, edge)).collect()
            }
        }
    }

    /// Some batches from the one that holds `offset`.
    pub async fn read(&self, route: &Route, offset: Offset) -> Result<Bytes, Trouble> {
        match self {
            Self::Cluster(client) => client.read(route, offset).await,
            Self::Bucket(backup) => Replay::new(backup.clone()).read(route, offset).await,
        }
    }

    /// The settings of each of these topics.
    pub async fn settings(&self, names: &[String]) -> Result<Vec<Described>, Trouble> {
        match self {
            Self::Cluster(client) => client.settings(names).await,
            Self::Bucket(backup) => {
                let point = backup.point().await?;
                Ok(names.iter().map(|name| point.settings(name)).collect())
            }
        }
    }

    /// What a new copy takes besides the mirrored settings, and then keeps as its own.
    pub async fn first_settings(&self, topic: &str) -> Result<Settings, Trouble> {
        match self {
            Self::Cluster(_) => Ok(Settings::new()),
            Self::Bucket(backup) => backup.first_settings(topic).await,
        }
    }

    /// The size of one replica of each topic, as far as it is known.
    pub async fn sizes(&self, layout: &Layout) -> BTreeMap<String, i64> {
        match self {
            Self::Cluster(client) => client.sizes(layout).await,
            Self::Bucket(backup) => backup.point().await.map(|point| point.sizes()).unwrap_or_default(),
        }
    }

    /// The groups of one of the layout's brokers.
    pub async fn groups(&self, broker: NodeId) -> Result<Vec<(String, GroupKind)>, Trouble> {
        match self {
            Self::Cluster(client) => client.groups(broker).await,
            Self::Bucket(backup) => Ok(backup.point().await?.group_ids()),
        }
    }

    /// The offsets of the first of these groups, and perhaps of more. A share group's are its start offsets.
    pub async fn group_offsets(
        &self,
        broker: NodeId,
        kind: GroupKind,
        ids: &[String],
        requires_stable: bool,
    ) -> Result<Vec<OffsetFetchResponseGroup>, Trouble> {
        match self {
            Self::Cluster(client) if kind == GroupKind::Share => client.share_offsets(broker, ids).await,
            Self::Cluster(client) => client.group_offsets(broker, ids, requires_stable).await,
            Self::Bucket(backup) => {
                let point = backup.point().await?;
                Ok(ids.iter().map(|id| point.group_offsets(id, kind)).collect())
            }
        }
    }

    pub async fn access(&self, enforces_acls: bool) -> Result<Access, Trouble> {
        match self {
            Self::Cluster(client) => Access::of(client, enforces_acls).await,
            Self::Bucket(backup) => backup.access(enforces_acls).await,
        }
    }
}

impl Feed {
    pub fn pulse(&self) -> Pulse {
        match self {
            Self::Lane(lane) => lane.pulse.clone(),
            Self::Bucket(_) => Pulse::default(),
        }
    }

    pub async fn log_start(&self, route: &Route) -> Result<Offset, Trouble> {
        match self {
            Self::Lane(lane) => lane.log_start(route).await,
            Self::Bucket(replay) => replay.log_start(route).await,
        }
    }

    pub async fn end_of_epoch(
        &self,
        route: &Route,
        epoch: LeaderEpoch,
    ) -> Result<(LeaderEpoch, Offset), Trouble> {
        match self {
            Self::Lane(lane) => lane.end_of_epoch(route, epoch).await,
            Self::Bucket(replay) => replay.end_of_epoch(route, epoch).await,
        }
    }

    /// Waits until the partition has news, or else for a few seconds.
    pub async fn fetch(&self, route: &Route, offset: Offset) -> Result<Fetched, Trouble> {
        match self {
            Self::Lane(lane) => lane.fetch(route, offset).await,
            Self::Bucket(replay) => replay.fetch(route, offset).await,
        }
    }
}

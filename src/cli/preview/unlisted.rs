//! The topics that a change of defaults reaches although Metadata does not list them.

use cluster::client::Cluster;
use wire::deleted::ListDeletedTopicsRequest;
use wire::{ErrorCode, NodeId};

use super::Proposal;
use super::layers::TopicLayers;
use super::losses::Tightening;
use crate::cli::output::counted;
use crate::cli::{acls, configs};

const DEFAULTS: [&str; 5] = [
    "log.cleanup.policy",
    "log.retention.bytes",
    "log.retention.ms",
    "log.retention.minutes",
    "log.retention.hours",
];

/// A topic inherits all of these defaults, or has some settings of its own and inherits the rest.
const OWN_SETTINGS: [&[(&str, &str)]; 3] = [&[], &[("cleanup.policy", "delete")], &[("retention.ms", "1")]];

impl Proposal {
    /// Describes each kind of such topics that there may be, unless they would keep as much as before.
    pub(super) async fn unlisted_topics(
        &self,
        cluster: &Cluster,
        brokers: impl Iterator<Item = NodeId>,
    ) -> Vec<String> {
        let mut lowers = false;
        for broker in brokers.filter(|&broker| self.broker.is_none_or(|only| only == broker)) {
            lowers = lowers || self.lowers_defaults_of(cluster, broker).await.unwrap_or(true);
        }
        let mut kinds = Vec::new();
        if !lowers {
            return kinds;
        }
        if !matches!(acls::ask(cluster).await, Ok(Err(error)) if error.code == ErrorCode::SECURITY_DISABLED) {
            kinds.push("any topics that ACLs hide from this user".into());
        }
        if !cluster.is_kafka().await.unwrap_or_default() {
            // The first release closes the connection, and keeps nothing.
            let kept =
                cluster.call_any(&ListDeletedTopicsRequest::default()).await.unwrap_or_default().topics;
            if !kept.is_empty() {
                kinds.push(format!("{} that can still be restored", counted(kept.len(), "deleted topic")));
            }
        }
        kinds
    }

    /// `None` if the broker's defaults cannot be read.
    async fn lowers_defaults_of(&self, cluster: &Cluster, broker: NodeId) -> Option<bool> {
        let name = broker.to_string();
        let described = configs::describe(cluster, Some(broker), configs::BROKER, &[&name], &DEFAULTS).await;
        let defaults = TopicLayers::of(&described.ok()?.remove(&name)?.ok()?);
        Some(OWN_SETTINGS.into_iter().any(|own| {
            let before = defaults.with_own(own);
            Tightening::between(&before, &before.after(self, "")).is_some()
        }))
    }
}

//! The cluster as it is, in a manifest's terms.

use std::collections::{BTreeMap, BTreeSet};

use cluster::client::{Cluster, ClusterError, Topic};
use cluster::config::Source;
use cluster::metadata::{Image, MirrorState, is_internal};
use server::diagnostics::ClusterSnapshot;
use wire::ErrorCode;
use wire::kafka::{DescribeClientQuotasRequest, DescribeConfigsResourceResult, QuotaComponent};

use super::item::{Entity, Item, Items, Part, Section};
use crate::cli::options::verdict;
use crate::cli::{Outcome, acls, configs, kafka, output};

const ANY_NAME: i8 = 2;

#[derive(Default)]
pub struct Live {
    pub items: Items,
    /// The sections that were asked for, less the ACLs of a cluster that has no authorizer.
    pub sections: Vec<Section>,
    pub is_kafka: bool,
    /// The topics among the items.
    pub topics: BTreeMap<String, Topic>,
    /// The mirror of each copy. A copy is no item, since it follows its source.
    pub copies: BTreeMap<String, String>,
    /// A mirror that keeps ACLs and quotas as its source has them.
    pub mirror_of_access: Option<String>,
    /// The user may not describe the cluster, so the two fields above are empty.
    pub lacks_mirrors: bool,
    /// The settings whose values the cluster does not tell. They are no items.
    pub secrets: BTreeSet<Item>,
}

impl Live {
    pub async fn ask(cluster: &Cluster, sections: &[Section]) -> Outcome<Self> {
        let mut live =
            Self { sections: sections.into(), is_kafka: cluster.is_kafka().await?, ..Self::default() };
        let image = live.ask_image(cluster).await?;
        for section in sections {
            match section {
                Section::Settings => live.ask_settings(cluster).await?,
                Section::Topics => live.ask_topics(cluster, &image).await?,
                Section::Acls => live.ask_acls(cluster).await?,
                Section::Quotas => live.ask_quotas(cluster).await?,
            }
        }
        Ok(live)
    }

    /// The image tells of mirrors, and of the replicas that a move is adding.
    async fn ask_image(&mut self, cluster: &Cluster) -> Outcome<Image> {
        if self.is_kafka {
            return Ok(kafka::outline(cluster, None).await?.image);
        }
        let snapshot = match cluster.retry(async || ClusterSnapshot::outline(cluster).await).await {
            Err(ClusterError::Refused(error)) if error.code == ErrorCode::CLUSTER_AUTHORIZATION_FAILED => {
                self.lacks_mirrors = true;
                return Ok(Image::default());
            }
            snapshot => snapshot?,
        };
        if snapshot.quorum.is_none() {
            output::warn_stale(snapshot.answered_by);
        }
        let mut at_work = snapshot.image.mirrors.values().filter(|it| it.state != MirrorState::Promoted);
        self.mirror_of_access = at_work.find(|it| it.settings.copies_access).map(|it| it.name.clone());
        Ok(snapshot.image)
    }

    async fn ask_settings(&mut self, cluster: &Cluster) -> Outcome {
        let described =
            cluster.retry(async || configs::describe(cluster, None, configs::BROKER, &[""], &[]).await);
        for settings in described.await?.into_values() {
            self.add_settings(settings?, Source::Cluster, Item::Setting);
        }
        Ok(())
    }

    async fn ask_topics(&mut self, cluster: &Cluster, image: &Image) -> Outcome {
        let metadata = cluster.retry(async || cluster.metadata(None, false).await).await?;
        for topic in metadata.topics.into_iter().filter(|topic| !topic.is_internal) {
            let topic = Topic::try_from(topic)?;
            if let Some(mirror) = image.topics.get(&topic.id).and_then(|it| it.source.mirror()) {
                self.copies.insert(topic.name, mirror.into());
            } else if !is_internal(&topic.name) {
                self.topics.insert(topic.name.clone(), topic);
            }
        }
        let names = Vec::from_iter(self.topics.keys().map(String::as_str));
        let described =
            cluster.retry(async || configs::describe(cluster, None, configs::TOPIC, &names, &[]).await);
        for (name, settings) in described.await? {
            self.add_settings(settings?, Source::Topic, |key| Item::Topic(name.clone(), Part::Setting(key)));
        }
        for (name, topic) in &self.topics {
            let after_moves =
                image.partitions_of(topic.id).map(|(_, partition)| partition.target().len()).max();
            let copies = after_moves.unwrap_or(topic.partitions[0].replica_nodes.len());
            let parts = [
                (Part::Itself, String::new()),
                (Part::Partitions, topic.partitions.len().to_string()),
                (Part::ReplicationFactor, copies.to_string()),
            ];
            self.items.extend(parts.map(|(part, value)| (Item::Topic(name.clone(), part), value)));
        }
        Ok(())
    }

    fn add_settings(
        &mut self,
        described: Vec<DescribeConfigsResourceResult>,
        source: Source,
        item: impl Fn(String) -> Item,
    ) {
        for setting in
            described.into_iter().filter(|it| it.config_source == source as i8 && !is_of_a_move(&it.name))
        {
            let item = item(setting.name);
            match setting.value.filter(|_| !setting.is_sensitive) {
                Some(value) => _ = self.items.insert(item.clone(), item.canonical(&value)),
                None => _ = self.secrets.insert(item),
            }
        }
    }

    async fn ask_acls(&mut self, cluster: &Cluster) -> Outcome {
        match acls::ask(cluster).await? {
            Err(error) if error.code == ErrorCode::SECURITY_DISABLED => {
                self.sections.retain(|&it| it != Section::Acls)
            }
            acls => self.items.extend(acls?.into_iter().map(|acl| (Item::Acl(acl), String::new()))),
        }
        Ok(())
    }

    /// A filter without components need not match the quotas of addresses, so those are asked for apart.
    async fn ask_quotas(&mut self, cluster: &Cluster) -> Outcome {
        let of_addresses = QuotaComponent { entity_type: "ip".into(), match_type: ANY_NAME, _match: None };
        for components in [Vec::new(), vec![of_addresses]] {
            let request = DescribeClientQuotasRequest { components, strict: false };
            let response = cluster.retry(async || cluster.call_any(&request).await).await?;
            verdict(response.error_code, response.error_message)?;
            for quota in response.entries.into_iter().flatten() {
                let Some(entity) = Entity::of(quota.entity) else { continue };
                let limits = quota.values.into_iter();
                self.items
                    .extend(limits.map(|it| (Item::Quota(entity.clone(), it.key), it.value.to_string())));
            }
        }
        Ok(())
    }
}

/// `kafka-reassign-partitions` lists broker ids in these settings for as long as a move lasts.
pub fn is_of_a_move(setting: &str) -> bool {
    setting.ends_with(".replication.throttled.replicas")
}

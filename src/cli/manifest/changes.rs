//! Turns a plan into Kafka's requests, which the cluster first validates and then carries out.

use std::collections::{BTreeMap, BTreeSet};

use cluster::client::Cluster;
use cluster::metadata::check_topic_name;
use wire::access::{Permission, Resource, WILDCARD};
use wire::kafka::{
    Acl, AlterClientQuotasRequest, CreatableTopic, CreatableTopicConfig, CreatableTopicResult,
    CreatePartitionsRequest, CreatePartitionsTopic, CreateTopicsRequest, DeleteTopicState,
    DeleteTopicsRequest, IncrementalAlterConfigsRequest, QuotaAlteration, QuotaOperation,
};
use wire::{ErrorCode, Request};

use super::item::{Entity, Item, Part};
use super::live::Live;
use super::plan::{Change, Plan};
use crate::cli::options::verdict;
use crate::cli::preview::Proposal;
use crate::cli::{Failure, Outcome, acls, configs};

/// Highwater and Kafka both limit a request to about 10,000 new partitions.
const PARTITIONS_AT_ONCE: usize = 2000;
const ENTRIES_AT_ONCE: usize = 1000;

#[derive(Default)]
pub struct Changes {
    pub settings: Proposal,
    pub new_topics: BTreeMap<String, CreatableTopic>,
    /// The new replication factors of existing topics. The command moves their replicas.
    pub copies: BTreeMap<String, usize>,
    /// Each with the number of partitions that it adds.
    growths: Vec<(CreatePartitionsTopic, usize)>,
    quotas: BTreeMap<Entity, Vec<QuotaOperation>>,
    deleted_topics: Vec<DeleteTopicState>,
    new_acls: Vec<Acl>,
    deleted_acls: Vec<Acl>,
}

/// What the cluster has answered.
#[derive(Default)]
pub struct Answers {
    /// Each with some item of the topic, the quota or the settings that the refusal is about.
    pub refusals: Vec<(Item, Failure)>,
    pub new_topics: Vec<CreatableTopicResult>,
    /// The first change that the ACLs forbid this user. It is no mistake in the file.
    pub denial: Option<String>,
}

impl Answers {
    fn note(&mut self, item: Item, code: ErrorCode, message: Option<String>) -> Outcome {
        if matches!(code, ErrorCode::REQUEST_TIMED_OUT | ErrorCode::NOT_CONTROLLER) {
            return Err(Failure::unreachable("no controller answered; see `highwater status`"));
        }
        if matches!(code, ErrorCode::TOPIC_AUTHORIZATION_FAILED | ErrorCode::CLUSTER_AUTHORIZATION_FAILED) {
            self.denial
                .get_or_insert(format!("no ACL lets this user change the {} ({code})", item.subject()));
            return Ok(());
        }
        self.refusals.extend(verdict(code, message).err().map(|failure| (item, failure)));
        Ok(())
    }

    /// Fails with the first refusal.
    fn check(mut self) -> Outcome {
        if let Some(denial) = self.denial {
            return Err(Failure::refused(denial));
        }
        self.refusals.drain(..).next().map_or(Ok(()), |(item, failure)| {
            Err(Failure::refused(format!("{}: {}", item.subject(), failure.into_message())))
        })
    }
}

impl Changes {
    pub fn of(plan: &Plan, live: &Live) -> Self {
        let mut changes = Self::default();
        for change @ Change { item, to, .. } in &plan.changes {
            match item {
                Item::Setting(name) => changes.settings.defaults.0.push((name.clone(), to.clone())),
                Item::Topic(name, part) if live.topics.contains_key(name) => {
                    changes.edit_topic(live, name, part, change)
                }
                Item::Topic(name, part) => changes.define_topic(name, part, to),
                Item::Acl(acl) if to.is_some() => changes.new_acls.push(acl.clone()),
                Item::Acl(acl) => changes.deleted_acls.push(acl.clone()),
                Item::Quota(entity, key) => {
                    let operation =
                        QuotaOperation { key: key.clone(), value: number(to), remove: to.is_none() };
                    changes.quotas.entry(entity.clone()).or_default().push(operation);
                }
            }
        }
        // The rights on the cluster come first, so that the user keeps them between two requests.
        let is_on_cluster = |acl: &Acl| acl.resource_type == Resource::Cluster as i8;
        changes
            .new_acls
            .sort_by_key(|acl| (!is_on_cluster(acl), acl.permission_type == Permission::Deny as i8));
        changes
    }

    fn edit_topic(&mut self, live: &Live, name: &str, part: &Part, Change { from, to, .. }: &Change) {
        match part {
            // By id, so that a topic that was created anew under this name during the prompt is safe.
            Part::Itself => {
                self.deleted_topics.push(DeleteTopicState { name: None, topic_id: live.topics[name].id })
            }
            Part::Partitions => {
                let growth =
                    CreatePartitionsTopic { name: name.into(), count: number(to), assignments: None };
                self.growths.push((growth, number::<usize>(to) - number::<usize>(from)));
            }
            Part::ReplicationFactor => _ = self.copies.insert(name.into(), number(to)),
            Part::Setting(key) => {
                self.settings.topics.entry(name.into()).or_default().0.push((key.clone(), to.clone()))
            }
        }
    }

    fn define_topic(&mut self, name: &str, part: &Part, value: &Option<String>) {
        let blank = || CreatableTopic {
            name: name.into(),
            num_partitions: -1,
            replication_factor: -1,
            ..Default::default()
        };
        let topic = self.new_topics.entry(name.into()).or_insert_with(blank);
        match part {
            Part::Itself => {}
            Part::Partitions => topic.num_partitions = number(value),
            Part::ReplicationFactor => topic.replication_factor = number(value),
            Part::Setting(key) => {
                topic.configs.push(CreatableTopicConfig { name: key.clone(), value: value.clone() })
            }
        }
    }

    /// One sentence for each new ACL whose name no topic can have, such as `shop-*`.
    pub fn acls_without_effect(&self) -> BTreeSet<String> {
        let of_topics = self.new_acls.iter().filter(|acl| acl.resource_type == Resource::Topic as i8);
        let names = of_topics.map(|acl| &acl.resource_name).filter(|&name| name != WILDCARD);
        let odd = names.filter(|name| check_topic_name(name).is_err());
        odd.map(|name| format!("an ACL on topic {name:?} has no effect: no topic has such a name. For a prefix, use `pattern: Prefixed`")).collect()
    }

    /// Kafka's protocol has no dry run for ACLs and deletions.
    pub async fn validate(&self, cluster: &Cluster) -> Outcome<Answers> {
        let mut answers = Answers::default();
        self.alter_settings(cluster, true, &mut answers).await?;
        self.add_partitions(cluster, true, &mut answers).await?;
        self.alter_quotas(cluster, true, &mut answers).await?;
        Ok(answers)
    }

    /// Stops at the first step that is refused. Nothing is removed until everything has been added.
    pub async fn carry_out(&self, cluster: &Cluster) -> Outcome {
        let mut answers = Answers::default();
        self.alter_settings(cluster, false, &mut answers).await?;
        std::mem::take(&mut answers).check()?;
        self.add_partitions(cluster, false, &mut answers).await?;
        std::mem::take(&mut answers).check()?;
        self.alter_quotas(cluster, false, &mut answers).await?;
        answers.check()?;
        acls::create(cluster, &self.new_acls).await?;
        for topics in self.deleted_topics.chunks(ENTRIES_AT_ONCE) {
            let request = DeleteTopicsRequest {
                topics: topics.into(),
                topic_names: Vec::new(),
                timeout_ms: timeout_ms(cluster),
            };
            send(cluster, &request)
                .await?
                .responses
                .into_iter()
                .try_for_each(|it| verdict(it.error_code, it.error_message))?;
        }
        acls::delete(cluster, &self.deleted_acls).await
    }

    /// One request holds the defaults and the topics' own settings. Between two requests, a topic could be left with a
    /// retention that neither the old nor the new settings give it.
    async fn alter_settings(&self, cluster: &Cluster, validate_only: bool, answers: &mut Answers) -> Outcome {
        let of_topics = self.settings.topics.iter().map(|(name, edits)| edits.resource(configs::TOPIC, name));
        let resources = of_topics.chain([self.settings.defaults.resource(configs::BROKER, "")]);
        let resources = Vec::from_iter(resources.filter(|resource| !resource.configs.is_empty()));
        if resources.is_empty() {
            return Ok(());
        }
        for result in
            send(cluster, &IncrementalAlterConfigsRequest { resources, validate_only }).await?.responses
        {
            let item = match result.resource_type {
                configs::TOPIC => Item::Topic(result.resource_name, Part::Itself),
                _ => Item::Setting(String::new()),
            };
            answers.note(item, result.error_code, result.error_message)?;
        }
        Ok(())
    }

    async fn add_partitions(&self, cluster: &Cluster, validate_only: bool, answers: &mut Answers) -> Outcome {
        let timeout_ms = timeout_ms(cluster);
        for topics in
            batches(self.new_topics.values().map(|it| (it.clone(), it.num_partitions.max(1) as usize)))
        {
            for result in
                send(cluster, &CreateTopicsRequest { topics, timeout_ms, validate_only }).await?.topics
            {
                answers.note(
                    Item::Topic(result.name.clone(), Part::Itself),
                    result.error_code,
                    result.error_message.clone(),
                )?;
                answers.new_topics.push(result);
            }
        }
        for topics in batches(self.growths.iter().cloned()) {
            for result in
                send(cluster, &CreatePartitionsRequest { topics, timeout_ms, validate_only }).await?.results
            {
                answers.note(
                    Item::Topic(result.name, Part::Partitions),
                    result.error_code,
                    result.error_message,
                )?;
            }
        }
        Ok(())
    }

    async fn alter_quotas(&self, cluster: &Cluster, validate_only: bool, answers: &mut Answers) -> Outcome {
        let all = self
            .quotas
            .iter()
            .map(|(entity, ops)| QuotaAlteration { entity: entity.parts(), ops: ops.clone() });
        for entries in Vec::from_iter(all).chunks(ENTRIES_AT_ONCE) {
            for result in send(cluster, &AlterClientQuotasRequest { entries: entries.into(), validate_only })
                .await?
                .entries
            {
                let item = Item::Quota(Entity::of(result.entity).unwrap_or_default(), String::new());
                answers.note(item, result.error_code, result.error_message)?;
            }
        }
        Ok(())
    }
}

/// The values were checked when they were read.
fn number<T: std::str::FromStr + Default>(value: &Option<String>) -> T {
    value.as_ref().and_then(|text| text.parse().ok()).unwrap_or_default()
}

fn timeout_ms(cluster: &Cluster) -> i32 {
    cluster.patience().as_millis() as i32
}

/// Takes topics, each with the number of partitions that it adds.
fn batches<T>(topics: impl Iterator<Item = (T, usize)>) -> Vec<Vec<T>> {
    let (mut batches, mut room) = (Vec::<Vec<T>>::new(), 0);
    for (topic, partitions) in topics {
        if partitions > room {
            batches.push(Vec::new());
            room = PARTITIONS_AT_ONCE;
        }
        room = room.saturating_sub(partitions);
        batches.last_mut().expect("the first topic begins a batch").push(topic);
    }
    batches
}

async fn send<R: Request>(cluster: &Cluster, request: &R) -> Outcome<R::Response> {
    let answer = cluster.retry(async || cluster.call_once(request).await).await?;
    answer.map_err(|error| Failure::unreachable(format!("the broker did not answer: {error}")))
}

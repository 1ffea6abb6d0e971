use std::sync::Arc;

use cluster::config::{Described, Settings};
use wire::kafka::{
    CreatableTopic, CreatableTopicConfigs, CreatableTopicResult, CreateTopicsRequest, CreateTopicsResponse,
};
use wire::peer::{Change, Outcome};
use wire::{ApiError, ErrorCode};

use super::broker::refuse_repeats;
use super::describe_configs::topic_settings;
use super::mutations::Excess;
use super::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for CreateTopicsRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        version: i16,
    ) -> Reply<CreateTopicsResponse> {
        let once = refuse_repeats(self.topics.iter().map(|it| &it.name));
        let changes =
            self.topics.iter().map(|topic| once(&&topic.name).and_then(|()| change(broker, topic))).collect();
        let outcomes = broker
            .mutate(caller, changes, self.validate_only, self.timeout_ms, Excess::refused_if(version >= 6))
            .await;
        let topics = self.topics.iter().zip(outcomes).map(|(topic, outcome)| result(broker, topic, &outcome));
        Reply::Now(CreateTopicsResponse { topics: topics.collect(), ..CreateTopicsResponse::default() })
    }
}

fn settings(topic: &CreatableTopic) -> Result<Settings, ApiError> {
    let no_value =
        |name| ErrorCode::INVALID_CONFIG.because(format!("{name} has no value; give one or leave it out"));
    topic
        .configs
        .iter()
        .map(|it| Ok((it.name.clone(), it.value.clone().ok_or_else(|| no_value(&it.name))?)))
        .collect()
}

fn change(broker: &Broker, topic: &CreatableTopic) -> Result<Change, ApiError> {
    let mut new = broker.new_topic(topic.name.clone());
    new.settings.extend(settings(topic)?);
    if topic.num_partitions != -1 {
        new.partitions = topic.num_partitions;
    }
    if topic.replication_factor != -1 {
        new.replication_factor = topic.replication_factor;
    }
    let mut assignments: Vec<_> = topic.assignments.iter().collect();
    assignments.sort_by_key(|it| it.partition_index);
    if !assignments.is_empty() && (topic.num_partitions, topic.replication_factor) != (-1, -1) {
        return Err(
            ErrorCode::INVALID_REQUEST.because("give either an assignment or the two counts, not both")
        );
    }
    if !assignments.iter().zip(0..).all(|(it, index)| it.partition_index == index) {
        return Err(ErrorCode::INVALID_REPLICA_ASSIGNMENT
            .because("the partitions must be numbered 0, 1, 2 and so on"));
    }
    new.assignments = assignments.into_iter().map(|it| it.broker_ids.clone()).collect();
    Ok(Change::CreateTopic(new))
}

fn result(broker: &Broker, topic: &CreatableTopic, outcome: &Outcome) -> CreatableTopicResult {
    let (name, error_code, error_message) = (topic.name.clone(), outcome.error_code, outcome.message());
    let result = CreatableTopicResult { name, error_code, error_message, ..CreatableTopicResult::default() };
    let Some(settings) = settings(topic).ok().filter(|_| !error_code.is_error()) else { return result };
    let config = |Described { name, value, read_only, source, .. }| CreatableTopicConfigs {
        name: name.into(),
        value,
        read_only,
        config_source: source as i8,
        is_sensitive: false,
    };
    let described = topic_settings(broker, &broker.replicas.image(), &settings, outcome.min_isr);
    CreatableTopicResult {
        topic_id: outcome.topic_id,
        num_partitions: outcome.partitions,
        replication_factor: outcome.replication_factor,
        configs: Some(described.into_iter().map(config).collect()),
        ..result
    }
}

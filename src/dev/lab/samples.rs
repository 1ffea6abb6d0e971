//! What the console of `dev` can do for someone who is trying the cluster out: create a topic, and write a record.

use std::time::Duration;

use cluster::client::Cluster;
use serde::Deserialize;
use wire::Records;
use wire::batch::{BatchBuilder, Codec};
use wire::kafka::{
    CreatableTopic, CreateTopicsRequest, PartitionProduceData, ProduceRequest, TopicProduceData,
};
use wire::platform::os;

use crate::cli::output::{counted, or_dash};
use crate::cli::producer::partition_of_key;
use crate::cli::topics::only;
use crate::cli::{Failure, Outcome, options};
use crate::dev::plan::Plan;

const PATIENCE: Duration = Duration::from_secs(5);

/// A count that is left out is the cluster's default.
#[derive(Deserialize)]
pub struct NewTopic {
    topic: String,
    partitions: Option<i32>,
    replicas: Option<i16>,
}

#[derive(Deserialize)]
pub struct NewRecord {
    topic: String,
    partition: Option<u16>,
    key: Option<String>,
    value: String,
}

fn client(plan: &Plan) -> Cluster {
    Cluster::new(os::platform().network, plan.peer_addresses(), PATIENCE)
}

impl NewTopic {
    pub async fn create(self, plan: &Plan) -> Outcome<String> {
        let topic = CreatableTopic {
            name: self.topic,
            num_partitions: self.partitions.unwrap_or(-1),
            replication_factor: self.replicas.unwrap_or(-1),
            ..Default::default()
        };
        let timeout_ms = PATIENCE.as_millis() as i32;
        let request = CreateTopicsRequest { topics: vec![topic], timeout_ms, validate_only: false };
        let response = client(plan).call_once(&request).await?.map_err(Failure::unreachable)?;
        let result = only(response.topics)?;
        options::verdict(result.error_code, result.error_message)?;
        let partitions = counted(result.num_partitions, "partition");
        let replicas = counted(result.replication_factor, "replica");
        Ok(format!("Created topic {}: {partitions}, {replicas} of each.", result.name))
    }
}

impl NewRecord {
    /// Sends the record once, so that it is never written twice.
    pub async fn write(self, plan: &Plan) -> Outcome<String> {
        let (cluster, now_ms) = (client(plan), os::platform().host.wall_clock_ms());
        let topic = cluster.topic(&self.topic, false).await?;
        let count = topic.partitions.len();
        let index = match (self.partition, &self.key) {
            (Some(index), _) if usize::from(index) >= count => {
                return Err(Failure::usage(format!("choose a partition from 0 to {}", count - 1)));
            }
            (Some(index), _) => index.into(),
            (None, Some(key)) => partition_of_key(key.as_bytes(), count),
            (None, None) => now_ms.rem_euclid(count as i64) as i32,
        };
        let mut batch = BatchBuilder::new(Codec::None);
        batch.push(now_ms, self.key.as_ref().map(String::as_bytes), Some(self.value.as_bytes()), &[]);
        let partition_data = vec![PartitionProduceData { index, records: Records::Memory(batch.build()) }];
        let request = ProduceRequest {
            transactional_id: None,
            acks: -1,
            timeout_ms: PATIENCE.as_millis() as i32,
            topic_data: vec![TopicProduceData {
                name: topic.name.clone(),
                topic_id: topic.id,
                partition_data,
            }],
        };
        let response = cluster.call(topic.leader(index)?, &request, PATIENCE).await?;
        let result = only(only(response.responses)?.partition_responses)?;
        options::verdict(result.error_code, result.error_message)?;
        Ok(format!("Wrote a record to {}:{index}, at offset {}.", self.topic, or_dash(result.base_offset)))
    }
}

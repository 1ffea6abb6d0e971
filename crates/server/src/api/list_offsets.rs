use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use broker::replication::{Bound, FoundOffset, Isolation};
use cluster::metadata::Image;
use futures_util::future::join_all;
use tokio::time::timeout;
use wire::ErrorCode;
use wire::kafka::{
    ListOffsetsPartition, ListOffsetsPartitionResponse, ListOffsetsRequest, ListOffsetsResponse,
    ListOffsetsTopicResponse,
};

use super::{Broker, Caller, Handler, Reply};

const LONGEST_SYNC: Duration = Duration::from_secs(2);

impl Handler<Broker> for ListOffsetsRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        version: i16,
    ) -> Reply<ListOffsetsResponse> {
        let image = broker.replicas.image();
        await_lone_commits(broker, &image, &self).await;
        let isolation = self.isolation_level.into();
        let mut response = ListOffsetsResponse::default();
        // A search by time can be slow, so a search that a request repeats is done only once.
        let mut searched = BTreeMap::new();
        for topic in &self.topics {
            let mut partitions = Vec::new();
            for asked in &topic.partitions {
                let partition_index = asked.partition_index;
                let search = (&topic.name, partition_index, asked.timestamp, asked.current_leader_epoch);
                let found = match searched.get(&search) {
                    Some(&found) => found,
                    None => {
                        let found = find(broker, &image, &topic.name, asked, version, isolation);
                        let Some(found) = caller.unless_gone(found).await else { return Reply::Close };
                        found
                    }
                };
                if matches!(asked.timestamp, 0.. | -3) {
                    searched.insert(search, found);
                }
                let mut answer = ListOffsetsPartitionResponse { partition_index, ..Default::default() };
                match found {
                    Ok(None) => {}
                    Ok(Some(found)) => {
                        answer.offset = Some(found.offset);
                        answer.timestamp = found.timestamp.unwrap_or(-1);
                        answer.leader_epoch = found.leader_epoch;
                    }
                    Err(ErrorCode::OFFSET_NOT_AVAILABLE) if version < 5 => {
                        answer.error_code = ErrorCode::LEADER_NOT_AVAILABLE;
                    }
                    Err(code) => answer.error_code = code,
                }
                partitions.push(answer);
            }
            response.topics.push(ListOffsetsTopicResponse { name: topic.name.clone(), partitions });
        }
        Reply::Now(response)
    }
}

/// In Kafka, a lone replica's end offset shows a write as soon as `acks=1` has answered it, and programs count on that.
/// Here the write must be synced first.
async fn await_lone_commits(broker: &Broker, image: &Image, request: &ListOffsetsRequest) {
    let asked = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|it| (&topic.name, it.partition_index)));
    let replicas = BTreeSet::from_iter(asked)
        .into_iter()
        .filter_map(|(name, index)| broker.replica_named(image, name, index).ok());
    let commits = Vec::from_iter(replicas.filter_map(|replica| replica.lone_commit()));
    _ = timeout(LONGEST_SYNC, join_all(commits)).await;
}

async fn find(
    broker: &Broker,
    image: &Image,
    topic: &str,
    asked: &ListOffsetsPartition,
    version: i16,
    isolation: Isolation,
) -> Result<Option<FoundOffset>, ErrorCode> {
    let snapshot = broker.replica_named(image, topic, asked.partition_index)?.snapshot();
    let find = |bound| {
        broker.tiering.find_offset(
            &snapshot,
            (bound, isolation),
            asked.current_leader_epoch,
            &broker.decompression,
        )
    };
    match (asked.timestamp, version) {
        (0.., _) => find(Bound::AtOrAfter(asked.timestamp)).await,
        (-1, _) => find(Bound::Latest).await,
        (-2, _) => find(Bound::Earliest).await,
        (-3, 7..) => find(Bound::LatestTimestamp).await,
        (-4, 8..) => find(Bound::EarliestLocal).await,
        (-5, 9..) => find(Bound::LatestTiered).await,
        (-6, 11..) => find(Bound::EarliestPending).await,
        _ => Err(ErrorCode::UNSUPPORTED_VERSION),
    }
}

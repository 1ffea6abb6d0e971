//! Requests sent one by one, at every version and with what no client library would send.

use std::time::Duration;

use cluster::client::{CallError, Connection};
use wire::batch::{self, BatchBuilder, Codec};
use wire::kafka::*;
use wire::platform::os::OsNetwork;
use wire::{ErrorCode, LeaderEpoch, NodeId, Offset, Records, Request, TopicId, Uuid};

use crate::harness::{Cluster, PATIENCE};

const TOPIC: &str = "orders";

struct Client {
    connection: Connection,
    topic_id: TopicId,
}

impl Client {
    async fn connect(cluster: &mut Cluster, id: i32) -> Self {
        let connection = Connection::open(&OsNetwork, &cluster.node(id).address().parse().unwrap(), PATIENCE)
            .await
            .unwrap();
        let mut client = Self { connection, topic_id: TopicId::ZERO };
        client.topic_id = client.call(13, &MetadataRequest::default()).await.topics[0].topic_id;
        client
    }

    async fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.connection.call_at(version, request, PATIENCE).await.unwrap()
    }

    fn produce(&self, index: i32, codec: Codec) -> ProduceRequest {
        let records =
            Records::Memory(BatchBuilder::new(codec).push(1000, None, Some(&[7; 100]), &[]).build());
        let partition_data = vec![PartitionProduceData { index, records }];
        let topic_data =
            vec![TopicProduceData { name: TOPIC.into(), topic_id: self.topic_id, partition_data }];
        ProduceRequest { acks: -1, timeout_ms: 60_000, topic_data, transactional_id: None }
    }

    fn fetch(&self, positions: &[(i32, i64)]) -> FetchRequest {
        let asked = |&(partition, offset)| FetchPartition {
            partition,
            fetch_offset: Offset(offset),
            partition_max_bytes: 1 << 20,
            ..Default::default()
        };
        let topic = FetchTopic {
            topic: TOPIC.into(),
            topic_id: self.topic_id,
            partitions: positions.iter().map(asked).collect(),
        };
        FetchRequest { min_bytes: 1, topics: vec![topic], ..Default::default() }
    }
}

async fn lone_node() -> (Cluster, Client) {
    let mut cluster = Cluster::start_combined(1, &[]);
    cluster.run("topics create orders --partitions 3 --replication-factor 1").succeeds();
    let client = Client::connect(&mut cluster, 1).await;
    (cluster, client)
}

/// Each partition's index, and the base offsets of its batches.
fn offsets(response: FetchResponse) -> Vec<(i32, Vec<i64>)> {
    let partitions = response.responses.into_iter().flat_map(|it| it.partitions);
    let bases =
        |bytes: bytes::Bytes| batch::batches(&bytes).map(|it| it.unwrap().header.base_offset.0).collect();
    partitions.map(|it| (it.partition_index, bases(it.records.into_bytes()))).collect()
}

#[tokio::test]
async fn records_are_written_found_and_read_at_every_version() {
    let (_cluster, mut client) = lone_node().await;
    let mut written = Vec::new();
    for (version, codec) in ProduceRequest::VERSIONS.zip(Codec::ALL.into_iter().cycle()) {
        let response = client.call(version, &client.produce(0, codec)).await;
        assert_eq!(
            response.responses[0].partition_responses[0].base_offset,
            Some(Offset(written.len() as i64))
        );
        written.push(codec);
    }
    for version in FetchRequest::VERSIONS {
        let mut response = client.call(version, &client.fetch(&[(0, 0)])).await;
        let records = response.responses.remove(0).partitions.remove(0).records.into_bytes();
        assert_eq!(batch::batches(&records).map(|it| it.unwrap().header.codec).collect::<Vec<_>>(), written);
    }
    let end = Some(Offset(written.len() as i64));
    for version in ListOffsetsRequest::VERSIONS {
        let partitions =
            [-2, -1, 1000, 1001].map(|timestamp| ListOffsetsPartition { timestamp, ..Default::default() });
        let topics = vec![ListOffsetsTopic { name: TOPIC.into(), partitions: partitions.into() }];
        let response = client.call(version, &ListOffsetsRequest { topics, ..Default::default() }).await;
        let found: Vec<_> = response.topics[0].partitions.iter().map(|it| it.offset).collect();
        assert_eq!(found, [Some(Offset(0)), end, Some(Offset(0)), None]);
    }
    for version in OffsetForLeaderEpochRequest::VERSIONS {
        let partitions = [0, 1].map(|epoch| OffsetForLeaderPartition {
            leader_epoch: Some(LeaderEpoch(epoch)),
            ..Default::default()
        });
        let topics = vec![OffsetForLeaderTopic { topic: TOPIC.into(), partitions: partitions.into() }];
        let response =
            client.call(version, &OffsetForLeaderEpochRequest { topics, ..Default::default() }).await;
        assert_eq!(
            response.topics[0].partitions.iter().map(|it| it.end_offset).collect::<Vec<_>>(),
            [end, None]
        );
    }
    for version in MetadataRequest::VERSIONS {
        let response = client
            .call(version, &MetadataRequest { topics: (version == 0).then(Vec::new), ..Default::default() })
            .await;
        assert_eq!(
            (response.brokers.len(), response.topics[0].partitions[2].leader_id),
            (1, Some(NodeId(1)))
        );
    }
}

#[tokio::test]
async fn a_fetch_session_reports_only_what_has_changed_and_wakes_for_it() {
    let (mut cluster, mut reader) = lone_node().await;
    let mut writer = Client::connect(&mut cluster, 1).await;
    let first =
        reader.call(18, &FetchRequest { session_epoch: 0, ..reader.fetch(&[(0, 0), (1, 0), (2, 0)]) }).await;
    let session_id = first.session_id;
    assert_eq!(offsets(first), [(0, vec![]), (1, vec![]), (2, vec![])]);

    let waiting = FetchRequest { session_id, session_epoch: 1, max_wait_ms: 60_000, ..reader.fetch(&[]) };
    let write = writer.produce(1, Codec::ALL[0]);
    let (second, _) = tokio::join!(reader.call(18, &waiting), writer.call(13, &write));
    assert_eq!(offsets(second), [(1, vec![0])]);

    let unmoved = reader.call(18, &FetchRequest { session_id, session_epoch: 2, ..reader.fetch(&[]) }).await;
    assert_eq!(offsets(unmoved), [(1, vec![0])], "what was not consumed is sent again");
    let moved =
        reader.call(18, &FetchRequest { session_id, session_epoch: 3, ..reader.fetch(&[(1, 1)]) }).await;
    assert_eq!(offsets(moved), []);
}

#[tokio::test]
async fn only_the_first_batch_may_exceed_a_fetchs_limit_and_no_partition_starves() {
    let (_cluster, mut client) = lone_node().await;
    for index in [1, 1, 2] {
        client.call(13, &client.produce(index, Codec::ALL[0])).await;
    }
    let first = FetchRequest { max_bytes: 1, session_epoch: 0, ..client.fetch(&[(0, 0), (1, 0), (2, 0)]) };
    let first = client.call(12, &first).await;
    let second = FetchRequest {
        max_bytes: 1,
        session_id: first.session_id,
        session_epoch: 1,
        ..client.fetch(&[(1, 1)])
    };
    assert_eq!(offsets(first), [(0, vec![]), (1, vec![0]), (2, vec![])]);
    assert_eq!(offsets(client.call(12, &second).await), [(2, vec![0])]);
}

#[tokio::test]
async fn a_follower_names_the_leader_and_closes_on_a_write_that_wants_no_answer() {
    let mut cluster = Cluster::start(&[]);
    cluster.run("topics create orders").succeeds();
    let leader = cluster.leader(TOPIC);
    let mut client = Client::connect(&mut cluster, leader % 3 + 1).await;
    let write = client.produce(0, Codec::ALL[0]);

    let response = client.call(13, &write).await;
    let refused = &response.responses[0].partition_responses[0];
    assert_eq!((refused.error_code, refused.base_offset), (ErrorCode::NOT_LEADER_OR_FOLLOWER, None));
    assert_eq!(refused.current_leader.leader_id, Some(NodeId(leader)));
    assert_eq!(response.node_endpoints[0].port, i32::from(cluster.node(leader).port.number));

    let unanswered = client.connection.call_at(13, &ProduceRequest { acks: 0, ..write }, PATIENCE).await;
    assert!(matches!(unanswered, Err(CallError::Broken(_))));
}

#[tokio::test]
async fn partitions_are_described_a_page_at_a_time() {
    let (cluster, mut client) = lone_node().await;
    cluster.run("topics create refunds --partitions 2 --replication-factor 1").succeeds();
    let (mut request, mut pages) =
        (DescribeTopicPartitionsRequest { response_partition_limit: 2, ..Default::default() }, Vec::new());
    while pages.is_empty() || request.cursor.is_some() {
        let response = client.call(0, &request).await;
        let name = |topic: &DescribeTopicPartitionsResponseTopic| {
            topic
                .partitions
                .iter()
                .map(|it| format!("{}:{} ", topic.name.as_ref().unwrap(), it.partition_index))
                .collect::<String>()
        };
        pages.push(response.topics.iter().map(name).collect::<String>());
        request.cursor = response.next_cursor;
    }
    assert_eq!(pages, ["orders:0 orders:1 ", "orders:2 refunds:0 ", "refunds:1 "]);
}

#[tokio::test]
async fn a_small_request_cannot_demand_a_huge_response() {
    let (_cluster, mut client) = lone_node().await;
    let topics =
        (1..1000).map(|id| MetadataRequestTopic { topic_id: TopicId(Uuid(id)), name: Some(TOPIC.into()) });
    let response =
        client.call(13, &MetadataRequest { topics: Some(topics.collect()), ..Default::default() }).await;
    assert_eq!(response.topics.len(), 1);

    let spelled = |zeros| DescribeConfigsResource {
        resource_type: 4,
        resource_name: "0".repeat(zeros) + "1",
        configuration_keys: None,
    };
    let response = client
        .call(4, &DescribeConfigsRequest { resources: (0..100).map(spelled).collect(), ..Default::default() })
        .await;
    assert_eq!(response.results.len(), 1);

    let topic_partitions =
        Some(vec![TopicPartitions { topic: "x".repeat(32_000), partitions: (0..70_000).collect() }]);
    let response = client.call(2, &ElectLeadersRequest { topic_partitions, ..Default::default() }).await;
    assert_eq!(response.error_code, ErrorCode::INVALID_REQUEST);
}

#[tokio::test]
async fn an_idle_connection_is_closed() {
    let mut cluster = Cluster::start_combined(1, &["connections.max.idle.ms=3000"]);
    let address = cluster.node(1).address().parse().unwrap();
    let mut connection = Connection::open(&OsNetwork, &address, Duration::from_secs(60)).await.unwrap();
    tokio::time::timeout(PATIENCE, connection.closed()).await.unwrap();
}

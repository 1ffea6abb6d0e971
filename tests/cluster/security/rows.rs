//! For each request, one that would have an effect, and the ACLs that it needs. `tests/fuzz` starts from these too.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use bytes::Bytes;
use wire::access::Operation::{self, *};
use wire::access::{CLUSTER, Pattern, Permission, Resource};
use wire::batch::{BatchBuilder, Codec};
use wire::clients::{ClientFilter, DescribeClientsRequest, DisconnectClientsRequest};
use wire::deleted::ListDeletedTopicsRequest;
use wire::inspect::*;
use wire::kafka::*;
use wire::mirror::{DescribeMirrorsRequest, PlanMirrorRequest, VerifyMirrorRequest};
use wire::peer::Order;
use wire::share::DescribeShareStateRequest;
use wire::tiering::{CreateBackupRequest, ListBackupsRequest};
use wire::{NodeId, Offset, PartitionId, ProducerId, Records, Request, TopicId, frame};

pub type Need = (Operation, Resource, &'static str);

pub enum Refusal {
    /// The error for the kind of resource that is denied.
    OfResource,
    /// The answer lacks this text, which an allowed one has.
    LeavesOut(&'static str),
}

pub struct Row {
    pub key: i16,
    pub name: &'static str,
    pub versions: RangeInclusive<i16>,
    pub encode: Box<dyn Fn(i16) -> Bytes>,
    pub decode: fn(Bytes, i16) -> String,
    pub needs: Vec<Need>,
    pub refusal: Refusal,
    /// What it fails with for reasons of its own, once it is allowed.
    pub error: Option<&'static str>,
    pub is_administrative: bool,
}

fn row<R: Request<Response: Debug>>(needs: &[Need], request: R) -> Row {
    Row {
        key: R::KEY,
        name: R::NAME,
        versions: R::VERSIONS,
        encode: Box::new(move |version| frame::encode_request(&request, version, 0, "test")),
        decode: |answer, version| format!("{:?}", frame::decode_response::<R>(answer, version).unwrap().1),
        needs: needs.into(),
        refusal: Refusal::OfResource,
        error: None,
        is_administrative: false,
    }
}

impl Row {
    fn at(self, versions: RangeInclusive<i16>) -> Self {
        Self { versions, ..self }
    }

    fn refused(self, refusal: Refusal) -> Self {
        Self { refusal, ..self }
    }

    fn failing(self, error: &'static str) -> Self {
        Self { error: Some(error), ..self }
    }

    fn audited(self) -> Self {
        Self { is_administrative: true, ..self }
    }
}

/// A message with these fields, and defaults for the rest. Text becomes a string.
macro_rules! m {
    ($name:ident $(, $field:ident = $value:expr)*) => {{
        #[allow(unused_mut)]
        let mut message = $name::default();
        $(message.$field = $value.into();)*
        message
    }};
}

pub const ORDERS: &str = "orders";
pub const GROUP: &str = "billing";
const QUEUE: &str = "packers";
pub const TXN: &str = "checkout";

pub fn allow(user: &str, operation: Operation, resource: Resource, name: &str) -> Acl {
    Acl {
        resource_type: resource as i8,
        resource_name: name.into(),
        resource_pattern_type: Pattern::Literal as i8,
        principal: format!("User:{user}"),
        host: "*".into(),
        operation: operation as i8,
        permission_type: Permission::Allow as i8,
    }
}

pub fn batch(codec: Codec, value: &[u8]) -> BatchBuilder {
    let mut builder = BatchBuilder::new(codec);
    builder.push(1000, None, Some(value), &[]);
    builder
}

pub fn produce(name: &str, topic_id: TopicId, batch: &BatchBuilder) -> ProduceRequest {
    let partition_data = vec![PartitionProduceData { index: 0, records: Records::Memory(batch.build()) }];
    let topic_data = vec![TopicProduceData { name: name.into(), topic_id, partition_data }];
    ProduceRequest { acks: -1, timeout_ms: 60_000, topic_data, transactional_id: None }
}

pub fn fetch(name: &str, topic_id: TopicId) -> FetchRequest {
    let partitions = vec![FetchPartition { partition_max_bytes: 1 << 20, ..Default::default() }];
    FetchRequest {
        topics: vec![FetchTopic { topic: name.into(), topic_id, partitions }],
        ..Default::default()
    }
}

pub fn commit(group: &str, id: TopicId, offset: i64) -> OffsetCommitRequest {
    let partition = m!(OffsetCommitRequestPartition, committed_offset = Offset(offset));
    let topic = m!(OffsetCommitRequestTopic, name = ORDERS, topic_id = id, partitions = [partition]);
    m!(OffsetCommitRequest, group_id = group, topics = [topic])
}

pub fn find(key_type: i8, key: &str) -> FindCoordinatorRequest {
    m!(FindCoordinatorRequest, key_type = key_type, key = key, coordinator_keys = [key.into()])
}

pub fn claim(id: &str) -> InitProducerIdRequest {
    m!(InitProducerIdRequest, transactional_id = id.to_owned(), transaction_timeout_ms = 600_000)
}

/// In an order in which they can succeed. `id` is that of `ORDERS`, and the producer is that of `TXN`.
#[rustfmt::skip]
pub fn all(id: TopicId, (producer, epoch): (ProducerId, i16)) -> Vec<Row> {
    let partition = PartitionId { topic: id, index: 0 };
    let mut in_transaction = batch(Codec::None, b"shipped");
    in_transaction.producer(producer, epoch, 0).transactional();
    let added = vec![m!(AddPartitionsToTxnTopic, name = ORDERS, partitions = [0])];
    let add = m!(AddPartitionsToTxnRequest, v3_and_below_transactional_id = TXN, v3_and_below_producer_id = producer, v3_and_below_producer_epoch = epoch, v3_and_below_topics = added.clone(),
        transactions = [m!(AddPartitionsToTxnTransaction, transactional_id = TXN, producer_id = producer, producer_epoch = epoch, topics = added)]);
    let offsets = vec![m!(OffsetFetchRequestTopic, name = ORDERS, topic_id = id, partition_indexes = [0])];
    let setting = |kind: i8, name: &str, setting: &str| m!(IncrementalAlterConfigsRequest, resources = [m!(IncrementalAlterConfigsResource, resource_type = kind, resource_name = name, configs = [m!(IncrementalAlterableConfig, name = setting, value = "60000".to_owned())])]);
    let settings_of = |kind: i8, name: &str| m!(DescribeConfigsRequest, resources = [m!(DescribeConfigsResource, resource_type = kind, resource_name = name)]);

    let topic = |operation| (operation, Resource::Topic, ORDERS);
    let group = |operation| (operation, Resource::Group, GROUP);
    let queue = |operation| (operation, Resource::Group, QUEUE);
    let txn = |operation| (operation, Resource::TransactionalId, TXN);
    let all = |operation| (operation, Resource::Cluster, CLUSTER);
    vec![
        row(&[], m!(ApiVersionsRequest)),
        row(&[], m!(SaslHandshakeRequest, mechanism = "PLAIN")),
        row(&[], m!(SaslAuthenticateRequest)).failing("ILLEGAL_SASL_STATE"),
        row(&[], m!(DescribeClusterRequest)),

        row(&[topic(Describe)], m!(MetadataRequest, topics = vec![m!(MetadataRequestTopic, name = ORDERS.to_owned())])),
        row(&[topic(Describe)], m!(MetadataRequest, topics = vec![m!(MetadataRequestTopic, topic_id = id)])).at(12..=13),
        row(&[topic(Describe)], m!(MetadataRequest)).refused(Refusal::LeavesOut(ORDERS)),
        row(&[topic(Describe)], m!(DescribeTopicPartitionsRequest, topics = [m!(TopicRequest, name = ORDERS)])),
        row(&[topic(Describe)], m!(DescribeTopicPartitionsRequest)).refused(Refusal::LeavesOut(ORDERS)),
        row(&[topic(Write)], produce(ORDERS, id, &batch(Codec::None, b"packed"))),
        row(&[topic(Read)], fetch(ORDERS, id)),
        row(&[topic(Describe)], m!(ListOffsetsRequest, topics = [m!(ListOffsetsTopic, name = ORDERS, partitions = [m!(ListOffsetsPartition)])])),
        row(&[topic(Describe)], m!(OffsetForLeaderEpochRequest, topics = [m!(OffsetForLeaderTopic, topic = ORDERS, partitions = [m!(OffsetForLeaderPartition)])])),
        row(&[topic(Read)], m!(DescribeProducersRequest, topics = [m!(DescribeProducersTopic, name = ORDERS, partition_indexes = [0])])),
        row(&[topic(Describe)], m!(DescribeReplicasRequest, topics = [id])),
        row(&[topic(Describe)], m!(FindSurplusRequest, limits = [(partition, 0u64)])),
        row(&[topic(Describe)], m!(MeasureLagRequest, positions = [(partition, Offset(0))])),
        row(&[topic(Describe)], m!(DescribeLogsRequest, partitions = [partition])).refused(Refusal::LeavesOut("log_end")),
        row(&[topic(Read)], m!(FingerprintRequest, partition = partition)),
        row(&[topic(Read)], m!(ReadSetAsideRequest, partition = partition)),
        row(&[topic(Delete)], m!(DeleteRecordsRequest, topics = [m!(DeleteRecordsTopic, name = ORDERS, partitions = [m!(DeleteRecordsPartition, offset = 1)])])).audited(),

        row(&[group(Describe)], find(0, GROUP)),
        row(&[group(Read), topic(Read)], commit(GROUP, id, 1)),
        row(&[group(Describe), topic(Describe)], m!(OffsetFetchRequest, group_id = GROUP, topics = offsets.clone(), groups = [m!(OffsetFetchRequestGroup, group_id = GROUP, topics = offsets)])),
        row(&[group(Describe), topic(Describe)], m!(OffsetFetchRequest, group_id = GROUP, groups = [m!(OffsetFetchRequestGroup, group_id = GROUP)])).at(2..=10).refused(Refusal::LeavesOut("committed_offset")),
        row(&[group(Describe)], m!(ListGroupsRequest)).refused(Refusal::LeavesOut(GROUP)),
        row(&[group(Describe)], m!(DescribeGroupsRequest, groups = [GROUP.into()])),
        row(&[group(Delete), topic(Read)], m!(OffsetDeleteRequest, group_id = GROUP, topics = [m!(OffsetDeleteRequestTopic, name = ORDERS, partitions = [m!(OffsetDeleteRequestPartition)])])).audited(),
        row(&[(Delete, Resource::Group, "unwanted")], m!(DeleteGroupsRequest, groups_names = ["unwanted".into()])).audited(),

        row(&[txn(Describe)], find(1, TXN)).at(1..=6),
        row(&[all(IdempotentWrite)], m!(InitProducerIdRequest)),
        row(&[(Write, Resource::TransactionalId, "another")], claim("another")),
        row(&[txn(Write), topic(Write)], add.clone()).at(0..=3),
        row(&[all(ClusterAction)], add).at(4..=5),
        row(&[txn(Write), topic(Write)], ProduceRequest { transactional_id: Some(TXN.into()), ..produce(ORDERS, id, &in_transaction) }).at(3..=11),
        row(&[txn(Write), group(Read)], m!(AddOffsetsToTxnRequest, transactional_id = TXN, producer_id = producer, producer_epoch = epoch, group_id = GROUP)),
        row(&[txn(Write), group(Read), topic(Read)], m!(TxnOffsetCommitRequest, transactional_id = TXN, producer_id = producer, producer_epoch = epoch, group_id = GROUP,
            topics = [m!(TxnOffsetCommitRequestTopic, name = ORDERS, topic_id = id, partitions = [m!(TxnOffsetCommitRequestPartition)])])),
        row(&[txn(Describe)], m!(DescribeTransactionsRequest, transactional_ids = [TXN.into()])),
        row(&[txn(Describe)], m!(ListTransactionsRequest)).refused(Refusal::LeavesOut(TXN)),
        row(&[all(Alter)], m!(WriteTxnMarkersRequest, markers = [m!(WritableTxnMarker, producer_id = producer, producer_epoch = epoch, topics = [m!(WritableTxnMarkerTopic, name = ORDERS, partition_indexes = [0])])])).audited(),
        row(&[txn(Write)], m!(EndTxnRequest, transactional_id = TXN, producer_id = producer, producer_epoch = epoch)),

        row(&[group(Read)], m!(JoinGroupRequest, group_id = GROUP, session_timeout_ms = 600_000, protocol_type = "consumer", protocols = [m!(JoinGroupRequestProtocol, name = "range")])).failing("MEMBER_ID_REQUIRED"),
        row(&[group(Read)], m!(SyncGroupRequest, group_id = GROUP, member_id = "stranger")).failing("UNKNOWN_MEMBER_ID"),
        row(&[group(Read)], m!(GroupHeartbeatRequest, group_id = GROUP, member_id = "stranger")).failing("UNKNOWN_MEMBER_ID"),
        row(&[group(Read)], m!(LeaveGroupRequest, group_id = GROUP, members = [m!(MemberIdentity, member_id = "stranger")])).failing("UNKNOWN_MEMBER_ID"),
        row(&[(Read, Resource::Group, "modern"), topic(Describe)], m!(ConsumerGroupHeartbeatRequest, group_id = "modern", member_id = "one", rebalance_timeout_ms = 60_000, subscribed_topic_names = vec![ORDERS.into()], topic_partitions = vec![])),
        row(&[(Describe, Resource::Group, "modern"), topic(Describe)], m!(ConsumerGroupDescribeRequest, group_ids = ["modern".into()])).refused(Refusal::LeavesOut(ORDERS)),
        row(&[group(Describe)], m!(ConsumerGroupDescribeRequest, group_ids = [GROUP.into()])).failing("GROUP_ID_NOT_FOUND"),

        row(&[queue(Describe), topic(Describe)], m!(DescribeShareGroupOffsetsRequest, groups = [m!(ShareOffsetsQuestion, group_id = QUEUE, topics = vec![m!(ShareOffsetsQuestionTopic, topic_name = ORDERS, partitions = [0])])])),
        row(&[queue(Describe), topic(Describe)], m!(DescribeShareGroupOffsetsRequest, groups = [m!(ShareOffsetsQuestion, group_id = QUEUE)])).refused(Refusal::LeavesOut(ORDERS)),
        row(&[queue(Describe)], m!(DescribeShareStateRequest, group_id = QUEUE)),
        row(&[queue(Describe), topic(Describe)], m!(DescribeShareStateRequest, group_id = QUEUE)).refused(Refusal::LeavesOut("in_flight")),
        row(&[queue(Delete), topic(Read)], m!(DeleteShareGroupOffsetsRequest, group_id = QUEUE, topics = [m!(DoomedShareTopic, topic_name = ORDERS)])).audited(),
        row(&[queue(Read), topic(Read)], m!(AlterShareGroupOffsetsRequest, group_id = QUEUE, topics = [m!(NewShareOffsets, topic_name = ORDERS, partitions = [m!(NewShareOffset)])])).audited(),
        row(&[queue(Read), topic(Describe)], m!(ShareGroupHeartbeatRequest, group_id = QUEUE, member_id = "one", subscribed_topic_names = vec![ORDERS.into()])),
        row(&[queue(Describe)], m!(ShareGroupDescribeRequest, group_ids = [QUEUE.into()])).failing("TOPIC_AUTHORIZATION_FAILED"),
        row(&[queue(Describe), topic(Describe)], m!(ShareGroupDescribeRequest, group_ids = [QUEUE.into()])).refused(Refusal::LeavesOut(ORDERS)),
        row(&[queue(Read), topic(Read)], m!(ShareFetchRequest, group_id = QUEUE.to_owned(), member_id = "one".to_owned(), max_records = 1,
            topics = [m!(ShareTopic, topic_id = id, partitions = [m!(SharePartitionAcknowledgements)])])),
        // `queues` has the topic's ACL, which needs a session.
        row(&[queue(Read)], m!(ShareAcknowledgeRequest, group_id = QUEUE.to_owned(), member_id = "stranger".to_owned(), share_session_epoch = 1)).failing("SHARE_SESSION_NOT_FOUND"),

        // It is created, and only its settings are withheld.
        row(&[(Create, Resource::Topic, "new")], m!(CreateTopicsRequest, topics = [m!(CreatableTopic, name = "new", num_partitions = 1, replication_factor = 1i16)])).failing("TOPIC_AUTHORIZATION_FAILED").audited(),
        row(&[(Delete, Resource::Topic, "doomed")], m!(DeleteTopicsRequest, topic_names = ["doomed".into()], topics = [m!(DeleteTopicState, name = "doomed".to_owned())])).audited(),
        row(&[(Describe, Resource::Topic, "doomed")], m!(ListDeletedTopicsRequest)).refused(Refusal::LeavesOut("doomed")),
        row(&[topic(Alter)], m!(CreatePartitionsRequest, topics = [m!(CreatePartitionsTopic, name = ORDERS, count = 2)])).audited(),
        row(&[topic(DescribeConfigs)], settings_of(2, ORDERS)),
        row(&[group(DescribeConfigs)], settings_of(32, GROUP)),
        row(&[all(DescribeConfigs)], settings_of(4, "1")),
        row(&[topic(AlterConfigs)], m!(AlterConfigsRequest, resources = [m!(AlterConfigsResource, resource_type = 2i8, resource_name = ORDERS)])).audited(),
        row(&[topic(AlterConfigs)], setting(2, ORDERS, "flush.ms")).audited(),
        row(&[group(AlterConfigs)], setting(32, GROUP, "consumer.session.timeout.ms")).audited(),
        row(&[all(AlterConfigs)], setting(4, "", "message.max.bytes")).audited(),
        row(&[all(DescribeConfigs)], settings_of(8, "1")),
        row(&[all(AlterConfigs)], m!(IncrementalAlterConfigsRequest, resources = [m!(IncrementalAlterConfigsResource, resource_type = 8i8, resource_name = "1", configs = [m!(IncrementalAlterableConfig, name = "tiering", value = "WARN".to_owned())])])).audited(),
        row(&[all(DescribeConfigs)], m!(ListConfigResourcesRequest)),

        row(&[all(Alter)], m!(ElectLeadersRequest, topic_partitions = vec![m!(TopicPartitions, topic = ORDERS, partitions = [0])])).failing("ELECTION_NOT_NEEDED"),
        row(&[all(Alter)], m!(AlterPartitionReassignmentsRequest, topics = [m!(ReassignableTopic, name = ORDERS, partitions = [m!(ReassignablePartition, replicas = vec![NodeId(1)])])])).audited(),
        row(&[all(Describe)], m!(ListPartitionReassignmentsRequest)),
        row(&[all(Alter)], m!(AlterReplicaLogDirsRequest, dirs = [m!(AlterReplicaLogDir, topics = [m!(AlterReplicaLogDirTopic, name = ORDERS, partitions = [0])])])).failing("LOG_DIR_NOT_FOUND"),
        row(&[all(Describe)], m!(DescribeLogDirsRequest)).at(1..=2).refused(Refusal::LeavesOut(ORDERS)),
        row(&[all(Describe)], m!(DescribeLogDirsRequest)).at(3..=5),
        row(&[all(Describe)], m!(DescribeQuorumRequest, topics = [m!(QuorumTopic, topic_name = "__cluster_metadata", partitions = [m!(QuorumPartition)])])),
        row(&[all(Alter)], m!(AddRaftVoterRequest, voter_id = NodeId(1))).failing("DUPLICATE_VOTER"),
        row(&[all(Alter)], m!(RemoveRaftVoterRequest, voter_id = NodeId(9))).failing("VOTER_NOT_FOUND"),
        row(&[all(Alter)], m!(UnregisterBrokerRequest, broker_id = NodeId(9))).failing("BROKER_ID_NOT_REGISTERED"),
        row(&[all(Alter)], m!(UnregisterControllerRequest, controller_id = NodeId(9))).failing("CONTROLLER_ID_NOT_REGISTERED"),
        row(&[all(Alter)], m!(UpdateFeaturesRequest)),

        row(&[all(Describe)], m!(DescribeAclsRequest)),
        row(&[all(Alter)], m!(CreateAclsRequest, creations = [allow("bob", Write, Resource::Topic, ORDERS)])).audited(),
        row(&[all(Alter)], m!(DeleteAclsRequest, filters = [m!(AclFilter, principal_filter = "User:bob".to_owned())])).audited(),
        row(&[all(DescribeConfigs)], m!(DescribeClientQuotasRequest)),
        row(&[all(AlterConfigs)], m!(AlterClientQuotasRequest, entries = [m!(QuotaAlteration, entity = [m!(QuotaEntity, entity_type = "user")], ops = [m!(QuotaOperation, key = "producer_byte_rate", value = 1e9)])])).audited(),
        row(&[all(Describe)], m!(DescribeUserScramCredentialsRequest)),
        row(&[all(Alter)], m!(AlterUserScramCredentialsRequest, deletions = [m!(ScramCredentialDeletion, name = "former", mechanism = 1i8)])).audited(),

        row(&[all(Describe)], m!(DescribeClientsRequest)),
        row(&[all(Describe), topic(Describe)], m!(DescribeClientsRequest)).refused(Refusal::LeavesOut(ORDERS)),
        row(&[all(Alter)], m!(DisconnectClientsRequest, filter = m!(ClientFilter, user = "nobody".to_owned()))).audited(),
        row(&[all(Describe)], m!(DescribeStatusRequest)),
        row(&[all(Describe)], m!(DescribeBrokerRequest)),
        row(&[all(Describe)], m!(SummaryRequest)),
        row(&[all(Describe)], m!(DescribeImageRequest)),
        row(&[all(Describe), topic(Describe)], m!(DescribeImageRequest, format = 1i16)).refused(Refusal::LeavesOut(r"\x07orders")),
        row(&[all(Alter)], m!(PlanMirrorRequest)).failing("INVALID_REQUEST"),
        row(&[all(Describe)], m!(DescribeMirrorsRequest)),
        row(&[all(Alter)], m!(DescribeMirrorsRequest, refresh = "move".to_owned())),
        row(&[topic(Read)], m!(VerifyMirrorRequest, partition = partition)).failing("NOT_LEADER_OR_FOLLOWER"),
        row(&[all(Alter)], m!(CreateBackupRequest)).failing("INVALID_REQUEST"),
        row(&[all(Describe)], m!(ListBackupsRequest)).failing("INVALID_REQUEST"),
        row(&[all(Alter)], m!(ListBackupsRequest, bucket = "none".to_owned())).failing("INVALID_REQUEST"),
        row(&[all(ClusterAction)], m!(BackupRequest)).audited(),
        row(&[all(Alter)], m!(OperateRequest, orders = [Order::Finalize(1)])).audited(),
    ]
}

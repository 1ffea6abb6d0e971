//! Compares every message with the `kafka-protocol` crate, which is generated from Kafka's schemas.

use std::fmt::Debug;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages as reference;
use kafka_protocol::protocol::{self, Decodable, Encodable, HeaderVersion, Message};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::sample::Sample;
use crate::{Chunk, DecodeError, NodeId, Reader, Request, Wire, Writer, frame};

const SEEDS: u64 = 100;
/// The reference has these for InitProducerId 6, which Kafka does not serve yet.
const UNSTABLE_FIELDS: [&str; 2] = ["enable_2_pc", "keep_prepared_txn"];
/// The reference stops short of the versions that have these.
const NEWER_FIELDS: [&str; 5] =
    ["ack_when_committed", "is_cordoned", "is_renew_ack", "share_acquire_mode", "transaction_version"];
/// Only one side has these, in a version that the other lacks. Other messages have fields of the same names.
const ONE_SIDED_FIELDS: [(&str, &str); 2] = [
    ("ShareAcknowledgeResponse", "acquisition_lock_timeout_ms"),
    ("ShareFetchRequest", "partition_max_bytes"),
];

#[derive(Clone, Copy, Debug)]
struct Layout {
    version: i16,
    flexible: bool,
}

impl Layout {
    fn of<R: Request>(version: i16) -> Self {
        Self { version, flexible: version >= R::FIRST_FLEXIBLE }
    }

    fn encode(self, message: &impl Wire) -> Bytes {
        let mut writer = Writer::new(self.version, self.flexible);
        message.write(&mut writer);
        writer.into_bytes()
    }

    fn decode<T: Wire>(self, bytes: &[u8]) -> Result<T, DecodeError> {
        T::read(&mut Reader::new(Bytes::copy_from_slice(bytes), self.version, self.flexible))
    }
}

/// Every number, flag and string in a message with the name of its field, in order. Equal bytes alone
/// would not show two fields of one type swapped, or a wrong default.
fn named_values(message: &impl Debug) -> Vec<(String, String)> {
    let (mut field, mut values) = (String::new(), Vec::new());
    for line in format!("{message:#?}").lines() {
        let mut value = line.trim().trim_end_matches(',');
        if let Some((name, rest)) = value.split_once(": ") {
            (field, value) = (name.to_owned(), rest);
        }
        let value = if value == "NONE" { "0" } else { value.trim_start_matches("error ") };
        let is_plain = value.parse::<i64>().is_ok() || value.parse::<bool>().is_ok() || value.ends_with('"');
        // The two sides spell "none" differently; the bytes compare it.
        let is_shared = !UNSTABLE_FIELDS.contains(&&*field) && !NEWER_FIELDS.contains(&&*field);
        if is_plain && !["-1", "\"\""].contains(&value) && is_shared {
            values.push((field.clone(), value.to_owned()));
        }
    }
    values
}

fn compare<Ours, Theirs>(layout: Layout)
where
    Ours: Wire + Sample + Debug,
    Theirs: Encodable + Decodable + Debug,
{
    for seed in 0..SEEDS {
        let case = format!("{} v{}, seed {seed}", std::any::type_name::<Ours>(), layout.version);
        let bytes = layout.encode(&Ours::sample(&mut SmallRng::seed_from_u64(seed)));
        let theirs = Theirs::decode(&mut bytes.clone(), layout.version).expect(&case);
        let mut their_bytes = BytesMut::new();
        theirs.encode(&mut their_bytes, layout.version).expect(&case);
        assert_eq!(bytes, their_bytes, "{case}");

        let ours: Ours = layout.decode(&their_bytes).expect(&case);
        let [our_values, their_values] = [named_values(&ours), named_values(&theirs)].map(|mut values| {
            values.retain(|(name, _)| !ONE_SIDED_FIELDS.iter().any(|it| case.contains(it.0) && name == it.1));
            values
        });
        assert_eq!(our_values, their_values, "{case}");
        assert_eq!(layout.encode(&ours), bytes, "{case}");
        // The reference keeps tags that it does not know, and would write them back.
        assert!(!format!("{theirs:?}").replace("fields: {}", "").contains("unknown_tagged_fields"), "{case}");
    }
}

fn compare_headers<R: Request + Default, Theirs: protocol::Request>(version: i16)
where
    R::Response: Default,
{
    let layout = Layout::of::<R>(version);
    let mut rest = frame::encode_request(&R::default(), version, 7, "me").split_off(4);
    let header = reference::RequestHeader::decode(&mut rest, Theirs::header_version(version)).unwrap();
    assert_eq!((header.request_api_key, header.request_api_version), (Theirs::KEY, version));
    assert_eq!((header.correlation_id, header.client_id.as_deref()), (7, Some("me")));
    assert_eq!(rest, layout.encode(&R::default()));

    let chunks = frame::encode_response::<R>(&Default::default(), version, 7);
    let [Chunk::Memory(whole)] = &chunks[..] else { panic!("{chunks:?}") };
    let mut rest = whole.slice(4..);
    let header = reference::ResponseHeader::decode(&mut rest, Theirs::Response::header_version(version));
    assert_eq!(header.unwrap().correlation_id, 7);
    assert_eq!(rest, layout.encode(&R::Response::default()));
}

fn damage<T: Wire + Sample + Debug>(layout: Layout) {
    let random = &mut SmallRng::seed_from_u64(layout.version as u64);
    for _ in 0..10 {
        let bytes = layout.encode(&T::sample(random));
        assert_eq!(layout.encode(&layout.decode::<T>(&bytes).unwrap()), bytes);
        if bytes.is_empty() {
            continue;
        }
        for _ in 0..50 {
            let cut = &bytes[..random.random_range(0..bytes.len())];
            assert_eq!(layout.decode::<T>(cut).unwrap_err(), DecodeError::Truncated);

            let mut damaged = bytes.to_vec();
            let start = random.random_range(0..bytes.len());
            for byte in damaged[start..].iter_mut().take(random.random_range(1..9)) {
                *byte = [0, 0x7f, 0x80, 0xff, random.random()][random.random_range(0..5)];
            }
            // Whatever is accepted must be fit to send on.
            if let Ok(accepted) = layout.decode::<T>(&damaged) {
                layout.decode::<T>(&layout.encode(&accepted)).unwrap();
            }
        }
    }
}

macro_rules! check {
    ($($module:ident: $request:ident,)*) => {$(
        mod $module {
            use super::*;

            type Response = <$request as Request>::Response;
            type Reference = reference::$request;

            #[test]
            fn agrees_with_the_reference_at_every_shared_version() {
                let known = <Reference as Message>::VERSIONS;
                assert_eq!(*$request::VERSIONS.start(), known.min);
                for version in $request::VERSIONS.take_while(|&version| version <= known.max) {
                    let layout = Layout::of::<$request>(version);
                    compare::<$request, Reference>(layout);
                    compare::<Response, <Reference as protocol::Request>::Response>(layout);
                    compare_headers::<$request, Reference>(version);
                }
            }

            #[test]
            fn survives_truncation_and_damage() {
                for layout in $request::VERSIONS.map(Layout::of::<$request>) {
                    damage::<$request>(layout);
                    damage::<Response>(layout);
                }
            }
        }
    )*};
}

/// Ours has another name, since brokers send heartbeats too.
use GroupHeartbeatRequest as HeartbeatRequest;

check! {
    add_offsets_to_txn: AddOffsetsToTxnRequest,
    add_partitions_to_txn: AddPartitionsToTxnRequest,
    add_raft_voter: AddRaftVoterRequest,
    alter_client_quotas: AlterClientQuotasRequest,
    alter_configs: AlterConfigsRequest,
    alter_partition_reassignments: AlterPartitionReassignmentsRequest,
    alter_replica_log_dirs: AlterReplicaLogDirsRequest,
    alter_share_group_offsets: AlterShareGroupOffsetsRequest,
    alter_user_scram_credentials: AlterUserScramCredentialsRequest,
    api_versions: ApiVersionsRequest,
    consumer_group_describe: ConsumerGroupDescribeRequest,
    consumer_group_heartbeat: ConsumerGroupHeartbeatRequest,
    create_acls: CreateAclsRequest,
    create_partitions: CreatePartitionsRequest,
    create_topics: CreateTopicsRequest,
    delete_acls: DeleteAclsRequest,
    delete_groups: DeleteGroupsRequest,
    delete_records: DeleteRecordsRequest,
    delete_share_group_offsets: DeleteShareGroupOffsetsRequest,
    delete_topics: DeleteTopicsRequest,
    describe_acls: DescribeAclsRequest,
    describe_client_quotas: DescribeClientQuotasRequest,
    describe_cluster: DescribeClusterRequest,
    describe_configs: DescribeConfigsRequest,
    describe_groups: DescribeGroupsRequest,
    describe_log_dirs: DescribeLogDirsRequest,
    describe_producers: DescribeProducersRequest,
    describe_quorum: DescribeQuorumRequest,
    describe_share_group_offsets: DescribeShareGroupOffsetsRequest,
    describe_topic_partitions: DescribeTopicPartitionsRequest,
    describe_transactions: DescribeTransactionsRequest,
    describe_user_scram_credentials: DescribeUserScramCredentialsRequest,
    elect_leaders: ElectLeadersRequest,
    end_txn: EndTxnRequest,
    fetch: FetchRequest,
    find_coordinator: FindCoordinatorRequest,
    heartbeat: HeartbeatRequest,
    incremental_alter_configs: IncrementalAlterConfigsRequest,
    init_producer_id: InitProducerIdRequest,
    join_group: JoinGroupRequest,
    leave_group: LeaveGroupRequest,
    list_config_resources: ListConfigResourcesRequest,
    list_groups: ListGroupsRequest,
    list_offsets: ListOffsetsRequest,
    list_partition_reassignments: ListPartitionReassignmentsRequest,
    list_transactions: ListTransactionsRequest,
    metadata: MetadataRequest,
    offset_commit: OffsetCommitRequest,
    offset_delete: OffsetDeleteRequest,
    offset_fetch: OffsetFetchRequest,
    offset_for_leader_epoch: OffsetForLeaderEpochRequest,
    produce: ProduceRequest,
    remove_raft_voter: RemoveRaftVoterRequest,
    sasl_authenticate: SaslAuthenticateRequest,
    sasl_handshake: SaslHandshakeRequest,
    share_acknowledge: ShareAcknowledgeRequest,
    share_fetch: ShareFetchRequest,
    share_group_describe: ShareGroupDescribeRequest,
    share_group_heartbeat: ShareGroupHeartbeatRequest,
    sync_group: SyncGroupRequest,
    txn_offset_commit: TxnOffsetCommitRequest,
    unregister_broker: UnregisterBrokerRequest,
    update_features: UpdateFeaturesRequest,
    write_txn_markers: WriteTxnMarkersRequest,
}

#[test]
fn a_claimed_count_allocates_nothing_beyond_the_bytes_sent() {
    let decoded = Layout::of::<MetadataRequest>(1).decode::<MetadataRequest>(&i32::MAX.to_be_bytes());
    assert_eq!(decoded, Err(DecodeError::Truncated));

    // Each byte of filler claims a whole topic structure.
    let mut body = 1_000_000i32.to_be_bytes().to_vec();
    body.resize(1_000_004, 0);
    let decoded = Layout::of::<CreateTopicsRequest>(2).decode::<CreateTopicsRequest>(&body);
    assert_eq!(decoded, Err(DecodeError::TooLarge));
}

#[test]
fn a_null_is_neither_read_nor_written_before_its_version() {
    let [old, new] = [0, 1].map(Layout::of::<MetadataRequest>);
    let all_topics = MetadataRequest { topics: None, ..Default::default() };
    assert_eq!(old.encode(&all_topics), [0; 4][..]);
    assert_eq!(new.encode(&all_topics), [0xff; 4][..]);
    assert_eq!(old.decode::<MetadataRequest>(&[0xff; 4]), Err(DecodeError::Invalid("null topics")));
    assert_eq!(new.decode(&[0xff; 4]), Ok(all_topics));
}

#[test]
fn unknown_tagged_fields_are_skipped() {
    let body = [1, 2, 0, 2, 40, 3, 9, 9, 9, 41, 0];
    let expected = DescribeClusterRequest {
        include_cluster_authorized_operations: true,
        endpoint_type: 2,
        include_fenced_brokers: false,
    };
    assert_eq!(Layout::of::<DescribeClusterRequest>(2).decode(&body), Ok(expected));
}

#[test]
fn api_versions_5_which_the_reference_lacks_names_the_expected_node() {
    let request = ApiVersionsRequest {
        client_software_name: "a".into(),
        client_software_version: "1".into(),
        cluster_id: Some("c".into()),
        node_id: Some(NodeId(3)),
    };
    assert_eq!(Layout::of::<ApiVersionsRequest>(5).encode(&request), b"\x02a\x021\x02c\0\0\0\x03\0"[..]);
}

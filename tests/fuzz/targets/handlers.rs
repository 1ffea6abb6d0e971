//! What a broker does with the values in the requests of clients, tools and other brokers.
//!
//! An input is a series of frames for a node that runs on the fixture's data.

use std::time::Duration;

use bytes::Bytes;
use cluster::client::Frames;
use server::api::Audience;
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};
use wire::consumer_protocol::{self, Subscription};
use wire::frame::{self, RequestHeader};
use wire::inspect::OperateRequest;
use wire::kafka::*;
use wire::mirror::MirrorOrder;
use wire::peer::Order;
use wire::{Offset, ProducerId, Request, TopicId, Uuid};

use super::requests::{CODECS, blind_seeds};
use crate::rig::checksums::mend_batches;
use crate::rig::node::{Node, reusing, wait_for};
use crate::rig::rows::{self, GROUP, ORDERS, TXN};
use crate::rig::{Target, join, parts, split};

// These stand for the ids that the node has chosen, so that an input outlasts them.
const TOPIC: TopicId = TopicId(Uuid(u128::from_be_bytes(*b"the id of orders")));
const PRODUCER: ProducerId = ProducerId(i64::from_be_bytes(*b"producer"));
const MEMBER: &str = "stranger";

const MAX_FRAMES: usize = 16;
const PATIENCE: Duration = Duration::from_millis(50);

struct Prepared {
    node: Node,
    /// Each stand-in, and the id that it stands for.
    ids: [(Vec<u8>, Vec<u8>); 4],
}

fn join_group(member_id: &str) -> JoinGroupRequest {
    let metadata =
        consumer_protocol::encode(&Subscription { topics: vec![ORDERS.into()], ..Default::default() }, 3);
    JoinGroupRequest {
        group_id: GROUP.into(),
        member_id: member_id.into(),
        session_timeout_ms: 60_000,
        rebalance_timeout_ms: 10,
        protocol_type: "consumer".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "range".into(), metadata }],
        ..Default::default()
    }
}

async fn prepare() -> Prepared {
    let node = Node::stocked().await;
    let topics = node.ask(&MetadataRequest::default()).await.unwrap().topics;
    let topic = topics.iter().find(|topic| topic.name.as_deref() == Some(ORDERS)).unwrap().topic_id;
    let producer = wait_for("a producer", async || node.ask(&rows::claim(TXN)).await?.producer_id).await;
    let member = wait_for("a member", async || {
        Some(node.ask(&join_group("")).await?.member_id).filter(|id| !id.is_empty())
    });
    let member = member.await;
    assert_eq!(node.ask(&join_group(&member)).await.unwrap().leader, member);
    let classic = |text: &str| [&[0, text.len() as u8], text.as_bytes()].concat();
    let flexible = |text: &str| [&[text.len() as u8 + 1], text.as_bytes()].concat();
    let ids = [
        (TOPIC.0.0.to_be_bytes().into(), topic.0.0.to_be_bytes().into()),
        (PRODUCER.0.to_be_bytes().into(), producer.0.to_be_bytes().into()),
        (classic(MEMBER), classic(&member)),
        (flexible(MEMBER), flexible(&member)),
    ];
    Prepared { node, ids }
}

/// Every answer must be one that a client can read.
async fn converse(Prepared { node, ids }: &Prepared, input: &[u8]) -> bool {
    let mut connection = node.platform.network.connect(&node.address).await.unwrap();
    let mut answers = Frames::new(connection.source, usize::MAX);
    let mut is_answered = true;
    for frame in parts(input).take(MAX_FRAMES) {
        let fill_in = |frame: Vec<u8>, (stand_in, id): &(Vec<u8>, Vec<u8>)| {
            Vec::from_iter(split(&frame, stand_in)).join(&id[..])
        };
        let mut frame = ids.iter().fold(frame.to_vec(), fill_in);
        mend_batches(&mut frame);
        _ = connection.sink.write_all(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat()).await;
        let Ok(Ok(answer)) = timeout(PATIENCE, answers.next()).await else {
            is_answered = false;
            break;
        };
        let (header, _) = RequestHeader::split(Bytes::from(frame)).unwrap();
        if let Some(codec) = CODECS.get(&(header.key, header.version)) {
            assert!((codec.is_response)(answer, header.version), "the answer to {header:?} cannot be read");
        }
    }
    // Some of the work follows the answer.
    sleep(Duration::from_millis(1)).await;
    is_answered
}

fn encode<R: Request>(request: R) -> Vec<u8> {
    frame::encode_request(&request, *R::VERSIONS.end(), 0, "")[4..].into()
}

/// What the rows leave out, since it needs no other ACL.
fn stories() -> [Vec<u8>; 3] {
    let (group_id, member_id) = (Some("mailers".to_owned()), Some("one".to_owned()));
    let topics = |acknowledgement_batches| {
        let partitions = vec![SharePartitionAcknowledgements { partition_index: 0, acknowledgement_batches }];
        vec![ShareTopic { topic_id: TOPIC, partitions }]
    };
    let verdicts = AcknowledgementBatch {
        first_offset: Offset(0),
        last_offset: Offset(2),
        acknowledge_types: vec![1, 2, 3],
    };
    let queue = [
        encode(ShareGroupHeartbeatRequest {
            group_id: "mailers".into(),
            member_id: "one".into(),
            subscribed_topic_names: Some(vec![ORDERS.into()]),
            ..Default::default()
        }),
        encode(ShareFetchRequest {
            group_id: group_id.clone(),
            member_id: member_id.clone(),
            max_wait_ms: 20,
            max_records: 3,
            topics: topics(Vec::new()),
            ..Default::default()
        }),
        encode(ShareAcknowledgeRequest {
            group_id,
            member_id,
            share_session_epoch: 1,
            topics: topics(vec![verdicts]),
            ..Default::default()
        }),
    ];
    let assignments =
        vec![SyncGroupRequestAssignment { member_id: MEMBER.into(), assignment: vec![0; 10].into() }];
    let migration = [
        encode(join_group(MEMBER)),
        encode(SyncGroupRequest {
            group_id: GROUP.into(),
            generation_id: 1,
            member_id: MEMBER.into(),
            assignments,
            ..Default::default()
        }),
        encode(ConsumerGroupHeartbeatRequest {
            group_id: GROUP.into(),
            member_id: "one".into(),
            rebalance_timeout_ms: 10,
            subscribed_topic_regex: Some(r"\Qor\E[\w-.]+".into()),
            topic_partitions: Some(Vec::new()),
            ..Default::default()
        }),
    ];
    let orders = [MirrorOrder::Resume, MirrorOrder::Promote(Default::default()), MirrorOrder::Delete(true)];
    let mut orders = Vec::from(orders.map(|order| Order::Mirror(("standby".into(), order))));
    orders.extend([Order::RestoreTopic((TOPIC, "back".into())), Order::Move(Default::default())]);
    [join(queue), join(migration), encode(OperateRequest { orders, validate_only: false, timeout_ms: 10 })]
}

pub fn target() -> Target {
    let rows = rows::all(TOPIC, (PRODUCER, 0));
    let frame = |row: &rows::Row, version| (row.encode)(version)[4..].to_vec();
    let mut seeds = Vec::from(stories());
    seeds.extend(rows.iter().flat_map(|row| row.versions.clone().map(|version| frame(row, version))));
    seeds.extend(rows.chunks(6).map(|rows| join(rows.iter().map(|row| frame(row, *row.versions.end())))));
    let of_peers = CODECS.iter().filter(|(_, codec)| codec.audience == Audience::Brokers);
    seeds.extend(of_peers.flat_map(|(kind, _)| blind_seeds(kind)));
    let words = &[
        "the id of orders",
        "producer",
        "\x08archive",
        "\x09payments",
        "\x08refunds",
        "\x05till",
        "\x06audit",
    ];
    Target { seeds, memory: 768 << 20, words, parse: reusing(prepare, converse) }
}

use std::sync::Arc;

use tokio::time::timeout;
use wire::ErrorCode;
use wire::kafka::{
    DescribeQuorumRequest, DescribeQuorumResponse, QuorumListener, QuorumNode, QuorumPartition,
    QuorumPartitionResult, QuorumReplica, QuorumTopicResult,
};
use wire::peer::{DescribeVotersRequest, DescribeVotersResponse, MetadataFollower};

use super::broker::{ADMIN_TIMEOUT_MS, admin_timeout};
use super::{Broker, Caller, Handler, Reply};

/// Kafka's name for the metadata log.
const TOPIC: &str = "__cluster_metadata";

impl Handler<Broker> for DescribeQuorumRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<DescribeQuorumResponse> {
        let refusal = |error_code, why: &str| {
            Reply::Now(DescribeQuorumResponse {
                error_code,
                error_message: Some(why.into()),
                ..Default::default()
            })
        };
        let only = [QuorumPartition { partition_index: 0 }];
        if !matches!(&self.topics[..], [topic] if topic.topic_name == TOPIC && topic.partitions == only) {
            return refusal(
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                "ask for partition 0 of __cluster_metadata alone",
            );
        }
        let (mut line, request) = (broker.controllers.line(), DescribeVotersRequest::default());
        match timeout(admin_timeout(ADMIN_TIMEOUT_MS), line.ask(&request, broker.config.session_timeout))
            .await
        {
            Ok(quorum) => Reply::Now(describe(&quorum, broker.platform.host.wall_clock_ms())),
            Err(_) => refusal(
                ErrorCode::REQUEST_TIMED_OUT,
                "no controller is active; start a majority of the voters",
            ),
        }
    }
}

fn describe(quorum: &DescribeVotersResponse, now_ms: i64) -> DescribeQuorumResponse {
    let replica = |it: &MetadataFollower| {
        let heard_ms = if it.silence_ms < 0 { -1 } else { now_ms - it.silence_ms };
        QuorumReplica {
            replica_id: it.node,
            replica_directory_id: it.store,
            log_end_offset: it.end,
            last_fetch_timestamp: heard_ms,
            last_caught_up_timestamp: if it.end >= quorum.committed.cast_signed() { heard_ms } else { -1 },
        }
    };
    let (voters, observers): (Vec<_>, Vec<_>) = quorum.followers.iter().partition(|it| it.votes);
    let node = |voter: &&MetadataFollower| QuorumNode {
        node_id: voter.node,
        listeners: (voter.addresses.iter())
            .map(|it| QuorumListener { name: quorum.listener.clone(), host: it.host.clone(), port: it.port })
            .collect(),
    };
    let mut nodes: Vec<_> = voters.iter().map(node).collect();
    // A voter that has lost its disk is listed twice until its new copy of the log replaces the old one.
    nodes.dedup_by_key(|it| it.node_id);
    let partition = QuorumPartitionResult {
        leader_id: Some(quorum.leader),
        leader_epoch: quorum.term.try_into().unwrap_or(i32::MAX),
        high_watermark: quorum.committed.cast_signed(),
        current_voters: voters.into_iter().map(replica).collect(),
        observers: observers.into_iter().map(replica).collect(),
        ..QuorumPartitionResult::default()
    };
    let topics = vec![QuorumTopicResult { topic_name: TOPIC.into(), partitions: vec![partition] }];
    DescribeQuorumResponse { topics, nodes, ..DescribeQuorumResponse::default() }
}

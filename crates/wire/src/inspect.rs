//! Highwater's own requests for the command line. A broker answers from its own state, so they work while the
//! quorum is down. The exception is `Operate`, the only request here that changes anything.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::peer::{DescribeVotersResponse, Order, Outcome};
use super::{
    ErrorCode, LeaderEpoch, NodeId, Offset, PartitionId, TopicId, Uuid, message, request, wire_enum,
};
use crate::platform::Address;
use crate::share::StuckDeadLetters;
use crate::tiering::TieringStatus;

request!("DescribeReplicas", key 10100, versions 0..=0, flexible from 0,
    DescribeReplicasRequest => DescribeReplicasResponse);

message! {
    /// Asks a broker about its own replicas of these topics.
    pub struct DescribeReplicasRequest {
        topics: Vec<TopicId>,
    }

    pub struct DescribeReplicasResponse {
        error_code: ErrorCode,
        replicas: Vec<ReplicaDescription>,
    }

    pub struct ReplicaDescription {
        partition: PartitionId,
        log_start: Offset,
        log_end: Offset,
        high_watermark: Offset,
        size_bytes: u64,
        /// Why the replica cannot serve or follow, if it cannot.
        problem: Option<String>,
        last_epoch: Option<LeaderEpoch> [0..] tag 0,
        /// Below this offset, compaction may have made the replicas' batches differ.
        compacted_to: Offset [0..] tag 1,
        /// From the leader of a tiered partition: the start that clients see, and about how much the bucket holds.
        tiered_start: Option<Offset> [0..] tag 10,
        tiered_bytes: u64 [0..] tag 11,
        /// The directory's place in the broker's `log.dirs`.
        directory: u16 [0..] tag 2,
        /// The replica is being copied to another of its broker's directories.
        is_relocating: bool [0..] tag 3,
    }
}

request!("FindSurplus", key 10180, versions 0..=0, flexible from 0,
    FindSurplusRequest => FindSurplusResponse);

message! {
    /// Asks a leader how far `retention.bytes` could cut its logs.
    pub struct FindSurplusRequest {
        limits: Vec<(PartitionId, u64)>,
    }

    pub struct FindSurplusResponse {
        error_code: ErrorCode,
        /// The first offset that each limit is sure to keep. A log that cannot be read is left out.
        first_kept: Vec<(PartitionId, Offset)>,
    }
}

request!("DescribeStatus", key 10101, versions 0..=0, flexible from 0,
    DescribeStatusRequest => DescribeStatusResponse);

message! {
    pub struct DescribeStatusRequest {}

    /// A partition counts in at most one of `offline`, `under_min_isr`, `stalled` and `under_replicated`: the worst.
    pub struct DescribeStatusResponse {
        error_code: ErrorCode,
        cluster_id: Uuid,
        answered_by: NodeId,
        /// `None` if this broker cannot reach an active controller, so that its view may be stale.
        active_controller: Option<NodeId>,
        voters: Vec<(NodeId, Address)>,
        brokers: Vec<BrokerStatus>,
        topics: u32,
        partitions: u32,
        offline: u32,
        under_min_isr: u32,
        under_replicated: u32,
        /// The worst first. The list is bounded, so it may be shorter than the counts.
        troubled: Vec<TroubledPartition>,
        /// The format that the cluster uses.
        format: i16 [0..] tag 0,
        /// All controllers, including those that are not brokers. Known only while a controller is active.
        controllers: Vec<ControllerStatus> [0..] tag 1,
        /// The cluster id that clients see.
        cluster_name: String [0..] tag 2,
        stalled: u32 [0..] tag 3,
        /// What is wrong besides the partitions' health.
        problems: Vec<String> [0..] tag 4,
    }

    pub struct ControllerStatus {
        id: NodeId,
        is_live: bool,
        release: String,
    }

    pub struct BrokerStatus {
        id: NodeId,
        rack: Option<String>,
        address: Address,
        /// "up", "stopping" or "down".
        state: String,
        leaders: u32,
        replicas: u32,
        release: String [0..] tag 0,
        /// Empty unless the broker is up, and yet slow or silent.
        impairment: String [0..] tag 1,
    }

    pub struct TroubledPartition {
        topic: String,
        index: i32,
        reason: String,
        remedy: String [0..] tag 0,
    }
}

impl DescribeStatusResponse {
    pub fn cluster(&self) -> String {
        if self.cluster_name.is_empty() { self.cluster_id.to_string() } else { self.cluster_name.clone() }
    }
}

request!("DescribeImage", key 10102, versions 0..=0, flexible from 0,
    DescribeImageRequest => DescribeImageResponse);

message! {
    pub struct DescribeImageRequest {
        /// The newest format that the caller reads. Records of a newer format are left out.
        format: i16,
        /// Asks only for the events after this metadata version. `u64::MAX` asks for no events.
        events_after: u64,
        /// If not 0, asks only for events, and waits this long for an event.
        events_wait_ms: u32,
    }

    pub struct DescribeImageResponse {
        error_code: ErrorCode,
        answered_by: NodeId,
        /// A snapshot of the metadata, without secrets and without topics that the caller may not see.
        snapshot: Bytes,
        voters: Vec<(NodeId, Address)>,
        /// Has an error code if no controller is active.
        quorum: DescribeVotersResponse,
        /// The caller lacks DescribeConfigs on the cluster, or on a topic that it sees.
        withholds_settings: bool [0..] tag 0,
    }
}

request!("DescribeBroker", key 10103, versions 0..=0, flexible from 0,
    DescribeBrokerRequest => DescribeBrokerResponse);

message! {
    /// Asks a broker for its local state: its disks, its producers with weak acks, and the brokers it
    /// cannot reach.
    pub struct DescribeBrokerRequest {}

    pub struct DescribeBrokerResponse {
        error_code: ErrorCode,
        /// `replica.lag.time.max.ms`, or `u64::MAX` if the caller may not see settings.
        lag_limit_ms: u64,
        disks: Vec<DiskDescription>,
        weak_acks_producers: Vec<WeakAcksProducer>,
        /// The unfenced brokers to which this broker cannot connect.
        unreachable: Vec<(NodeId, String)>,
        /// As in [`super::peer::Profile`]. False if the caller may not see settings.
        tolerates_silence: bool [0..] tag 0,
        tolerates_slowness: bool [0..] tag 1,
        tiering: TieringStatus [0..] tag 2,
        /// The first few, of the share groups whose states this broker coordinates.
        stuck_dead_letters: Vec<StuckDeadLetters> [0..] tag 3,
    }

    pub struct DiskDescription {
        path: String,
        is_failed: bool,
        total_bytes: u64,
        available_bytes: u64,
    }

    /// The last client that wrote to a topic with acks=0 or acks=1.
    pub struct WeakAcksProducer {
        topic: TopicId,
        client_id: String,
        acks: i16,
        age_ms: u64,
    }
}

request!("Fingerprint", key 10104, versions 0..=0, flexible from 0, FingerprintRequest => FingerprintResponse);

message! {
    /// Asks a broker for checksums of some of its replica's batches, starting with the batch that
    /// holds `from`.
    pub struct FingerprintRequest {
        partition: PartitionId,
        from: Offset,
    }

    pub struct FingerprintResponse {
        error_code: ErrorCode,
        /// Each committed batch's end offset, and a checksum of all its bytes. Empty if there is
        /// no such batch.
        batches: Vec<(Offset, u32)>,
        /// The data after these batches fails its checks.
        is_damaged: bool,
    }
}

request!("ReadSetAside", key 10105, versions 0..=0, flexible from 0,
    ReadSetAsideRequest => ReadSetAsideResponse);

message! {
    /// Asks a broker for the batches that it truncated and set aside, as one stream of bytes.
    pub struct ReadSetAsideRequest {
        partition: PartitionId,
        position: u64,
    }

    pub struct ReadSetAsideResponse {
        error_code: ErrorCode,
        /// Empty at the end.
        bytes: Bytes,
    }
}

request!("Operate", key 10106, versions 0..=0, flexible from 0, OperateRequest => OperateResponse);

message! {
    pub struct OperateRequest {
        orders: Vec<Order>,
        validate_only: bool,
        timeout_ms: i32,
    }

    pub struct OperateResponse {
        /// One for each order.
        outcomes: Vec<Outcome>,
    }
}

request!("Backup", key 10107, versions 0..=0, flexible from 0, BackupRequest => BackupResponse);

message! {
    pub struct BackupRequest {}

    pub struct BackupResponse {
        error_code: ErrorCode,
        /// All the metadata, secrets included.
        snapshot: Bytes,
        voters: Vec<NodeId>,
    }
}

// Logs show this request as "Glance".
request!("Glance", key 10120, versions 0..=0, flexible from 0, SummaryRequest => SummaryResponse);

message! {
    /// Asks for a summary of a broker's view. The answer is cheap enough to ask of every broker each second.
    pub struct SummaryRequest {
        /// The broker then asks all other brokers, and may wait for one that is frozen.
        wants_observation: bool [0..] tag 0,
    }

    pub struct SummaryResponse {
        error_code: ErrorCode,
        answered_by: NodeId,
        /// The version of the broker's metadata.
        version: u64,
        active_controller: Option<NodeId>,
        /// All brokers, even those that are down, at their addresses for the caller's listener.
        brokers: Vec<(NodeId, Address)>,
        traffic: Vec<TopicTraffic>,
        observation: Observation [0..] tag 0,
    }

    /// A topic's totals since the broker started.
    pub struct TopicTraffic {
        topic: TopicId,
        records_in: u64,
        bytes_in: u64,
        bytes_out: u64,
    }
}

request!("Observe", key 10123, versions 0..=0, flexible from 0, ObserveRequest => Observation);

message! {
    /// One broker asks another what keeps it from taking writes.
    pub struct ObserveRequest {}

    /// What one broker, or all of them, can see now and the metadata does not show.
    pub struct Observation {
        lacks_controller: bool,
        /// Brokers that the metadata counts as running, and that have not answered.
        unanswered: Vec<NodeId>,
        obstacles: BTreeMap<PartitionId, Obstacle>,
        full_disks: Vec<(NodeId, String)>,
        failed_disks: Vec<(NodeId, String)>,
    }
}

wire_enum! {
    /// Why a partition's leader does not commit writes.
    pub enum Obstacle {
        0 => NoLog,
        /// The leader's own disk is full, or those of followers that the minimum ISR needs.
        1 => FullDisks(Vec<NodeId>),
        /// These members of the ISR have stopped fetching.
        2 => Unheard(Vec<NodeId>),
        3 => SlowCommit,
    }
}

request!("MeasureLag", key 10121, versions 0..=0, flexible from 0, MeasureLagRequest => MeasureLagResponse);

message! {
    /// Asks a leader for the lag of consumers at these offsets. The response reveals no record contents.
    pub struct MeasureLagRequest {
        positions: Vec<(PartitionId, Offset)>,
    }

    pub struct MeasureLagResponse {
        /// One for each position.
        lags: Vec<Lag>,
    }

    pub struct Lag {
        error_code: ErrorCode,
        high_watermark: Offset,
        records: i64,
        /// The age of the first unread batch; -1 if the batch has no timestamp or cannot be read.
        age_ms: i64 = -1,
        /// The position lies beyond the log's end, so records have been lost. `records` then means nothing.
        is_beyond_end: bool [0..] tag 0,
    }
}

impl Lag {
    pub fn seconds(&self) -> Option<f64> {
        (self.age_ms >= 0).then(|| self.age_ms as f64 / 1000.0)
    }
}

request!("DescribeLogs", key 10122, versions 0..=0, flexible from 0, DescribeLogsRequest => DescribeLogsResponse);

message! {
    /// As `DescribeReplicas`, for a few partitions of topics that may have thousands.
    pub struct DescribeLogsRequest {
        partitions: Vec<PartitionId>,
    }

    pub struct DescribeLogsResponse {
        logs: Vec<LogDescription>,
    }

    pub struct LogDescription {
        replica: ReplicaDescription,
        synced_end: Offset,
    }
}

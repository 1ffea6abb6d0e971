//! What operators, brokers and the controller say to each other about mirrors. All of it needs format 2.

use std::collections::BTreeMap;

use crate::access::{Credential, Hidden, Quota, QuotaSubject, Scram};
use crate::kafka::Acl;
use crate::peer::NewTopic;
use crate::platform::Address;
use crate::tiering::PointId;
use crate::{ErrorCode, LeaderEpoch, Offset, PartitionId, TopicId, Uuid, message, request, wire_enum};

message! {
    /// What an operator chooses for a mirror.
    pub struct MirrorSettings {
        bootstrap: Vec<Address>,
        /// A Kafka client's properties for TLS and SASL. They name no file. For a bucket, its endpoint and keys.
        security: BTreeMap<String, Hidden>,
        /// Regular expressions. An empty one selects everything.
        topics: String,
        groups: String,
        /// Bytes a second for each broker, or 0 for no limit.
        rate: u64,
        /// Whether ACLs and quotas are copied.
        copies_access: bool = true,
        /// If not empty, the source is the bucket at this URL.
        bucket: String [0..] tag 0,
        /// The mirror stays at its first restore point.
        is_pinned: bool [0..] tag 1,
    }

    pub struct NewMirror {
        /// Chosen by the sender, so that the controller recognises a retried request.
        id: Uuid,
        settings: MirrorSettings,
        source_cluster: String,
        failbacks: Vec<Failback>,
        point: PointId [0..] tag 0,
    }

    /// A topic of this cluster that becomes a copy of its own promoted copy.
    pub struct Failback {
        topic: TopicId,
        source_topic: TopicId,
        /// When the source's topic was promoted.
        promoted_ms: i64,
        partitions: Vec<Fork>,
    }

    /// Where a partition and its promoted copy parted.
    #[derive(Copy)]
    pub struct Fork {
        shared_end: Offset,
        /// This cluster's end. The offsets from `shared_end` up to here were never copied.
        own_end: Offset,
        /// The source no longer has all that followed, so the shared records go too, and the copy begins anew.
        starts_over: bool,
        source_leader_epoch: LeaderEpoch,
    }

    /// Creates a copy of a topic, or gives the copy its source's partitions and settings.
    pub struct TopicCopy {
        mirror_id: Uuid,
        topic: NewTopic,
        source_topic: TopicId,
        /// The highest among the source's partitions.
        source_leader_epoch: LeaderEpoch,
    }

    pub struct AccessCopy {
        mirror_id: Uuid,
        added: Vec<Acl>,
        removed: Vec<Acl>,
        /// A quota without any rate is removed.
        quotas: Vec<(QuotaSubject, Quota)>,
        /// Only a restore point has these.
        set_passwords: Vec<((String, Scram), Credential)> [0..] tag 0,
        removed_passwords: Vec<(String, Scram)> [0..] tag 1,
    }

    pub struct Promotion {
        /// Each topic, with the offset up to which each of its partitions is copied.
        topics: Vec<(TopicId, Vec<Offset>)>,
        /// The source may hold more, so every partition gets a loss receipt.
        is_forced: bool,
        /// These are all of the mirror's topics, and the mirror ends.
        is_final: bool,
    }

    /// What a partition's leader has the controller record before the leader copies on.
    #[derive(Copy, Eq, Hash)]
    pub struct CopyPoint {
        /// The leader's log end.
        from: Offset,
        /// The source's leader epoch in the batches from there on.
        source_epoch: Option<LeaderEpoch>,
        /// The epoch of the source's leader that sends those batches.
        source_leader_epoch: Option<LeaderEpoch>,
        level_ms: i64,
    }
}

wire_enum! {
    /// Every order is safe to repeat.
    pub enum MirrorOrder {
        0 => Create(NewMirror),
        /// Without bootstrap servers or a bucket, the source and the login stay as they are.
        1 => Alter(MirrorSettings),
        2 => Pause,
        3 => Resume,
        4 => Promote(Promotion),
        /// With `true`, the topics that are still copies are deleted too.
        5 => Delete(bool),
        6 => CopyTopic(TopicCopy),
        7 => CopyAccess(AccessCopy),
        /// Moves the mirror with this id on to a later restore point.
        8 => Advance((Uuid, PointId)),
        /// Keeps the mirror at its restore point, until a promotion or `Resume`.
        9 => Hold,
    }
}

request!("PlanMirror", key 10130, versions 0..=0, flexible from 0, PlanMirrorRequest => MirrorPlan);

message! {
    /// Asks a broker to look at a source, and to say what a mirror would do. It changes nothing.
    pub struct PlanMirrorRequest {
        name: String,
        settings: MirrorSettings,
        is_failback: bool,
        /// For a bucket: the restore point must be no later than this. Negative for the newest.
        until_ms: i64 [0..] tag 0 = -1,
    }

    pub struct MirrorPlan {
        error_code: ErrorCode,
        error_message: String,
        source_cluster: String,
        topics: Vec<PlannedTopic>,
        groups: u32,
        acls: u32,
        quotas: u32,
        failbacks: Vec<Failback>,
        /// What would not be copied.
        omissions: Vec<String>,
        /// What must change before the mirror can be created.
        conflicts: Vec<String>,
        point: PointId [0..] tag 0,
        users: u32 [0..] tag 1,
    }

    pub struct PlannedTopic {
        name: String,
        partitions: i32,
        /// The size of one replica, or -1 if the source does not tell.
        bytes: i64,
    }
}

request!("DescribeMirrors", key 10131, versions 0..=0, flexible from 0,
    DescribeMirrorsRequest => DescribeMirrorsResponse);

message! {
    /// Asks a broker for its own part in each mirror.
    pub struct DescribeMirrorsRequest {
        /// The broker first asks this mirror's source for its ends, and copies the topics' settings and the groups.
        refresh: Option<String>,
    }

    pub struct DescribeMirrorsResponse {
        error_code: ErrorCode,
        mirrors: Vec<MirrorStatus>,
    }

    pub struct MirrorStatus {
        name: String,
        /// The partitions that this broker leads.
        partitions: Vec<CopyStatus>,
        /// What keeps topics, ACLs or groups from being copied.
        troubles: Vec<MirrorTrouble>,
        /// What the source has and Highwater cannot take.
        omissions: Vec<String>,
        /// If not 0, this broker has just copied the list of topics, and the metadata of this version shows the result.
        topics_version: u64,
        groups: GroupsStatus,
        /// Since the broker took up the mirror.
        copied_bytes: u64,
        /// The restore point that the mirror was at before the broker looked.
        point: PointId [0..] tag 0,
    }

    pub struct CopyStatus {
        partition: PartitionId,
        /// The copy's high watermark.
        copied: Offset,
        /// The source's high watermark, as last heard.
        source_end: Option<Offset>,
        /// The copy lacks nothing that the source had this long ago. -1 if that is not known.
        lag_ms: i64,
        /// `source_end` was asked for just now, of a leader whose log the copy is a prefix of.
        is_fresh: bool,
        has_open_transaction: bool,
        /// One item, or none.
        troubles: Vec<MirrorTrouble>,
    }

    /// The last round in which a broker copied the groups that it coordinates.
    pub struct GroupsStatus {
        /// The partitions of `__consumer_offsets` whose groups a refresh has all copied.
        shards: Vec<i32>,
        /// How many partitions that topic has.
        shard_count: i32,
        /// The metadata version whose topics the round knew.
        version: u64,
        copied: u32,
        /// Groups that keep their own offsets, because they run on this cluster. The list is bounded.
        running: Vec<String>,
        /// For each topic, a sum over the source's offsets, which changes when a group commits.
        checksums: BTreeMap<TopicId, u32>,
        /// Topics in which some group is beyond what has been copied, or has offsets in an open transaction.
        behind: Vec<TopicId>,
    }

    #[derive(Eq, PartialOrd, Ord)]
    pub struct MirrorTrouble {
        /// Empty unless the trouble is with one topic.
        topic: String,
        cause: String,
        remedy: String,
        /// Retrying will not end it.
        needs_operator: bool,
        /// It has lasted longer than a failover does.
        is_stuck: bool,
    }
}

request!("VerifyMirror", key 10132, versions 0..=0, flexible from 0, VerifyMirrorRequest => VerifyMirrorResponse);

message! {
    /// Asks a copy's leader to compare some of its batches with the source's.
    pub struct VerifyMirrorRequest {
        partition: PartitionId,
        from: Offset,
    }

    pub struct VerifyMirrorResponse {
        error_code: ErrorCode,
        error_message: String,
        /// The offsets that were compared. They begin above `from` if either log does.
        start: Offset,
        end: Offset,
        /// The copy's high watermark.
        copied: Offset,
        /// How many more offsets the source has.
        uncopied: i64,
        /// The first difference among those offsets.
        difference: Option<String>,
    }
}

request!("FindEnds", key 10133, versions 0..=0, flexible from 0, FindEndsRequest => FindEndsResponse);

message! {
    /// A broker asks another where the logs end that the other leads.
    pub struct FindEndsRequest {
        questions: Vec<EndQuestion>,
    }

    #[derive(Copy)]
    pub struct EndQuestion {
        partition: PartitionId,
        /// Only the leader of this epoch may answer.
        leader_epoch: LeaderEpoch,
        /// Asks where this epoch ends. `None` asks for the high watermark.
        epoch: Option<LeaderEpoch>,
    }

    /// It leaves out the partitions for which the broker cannot answer.
    pub struct FindEndsResponse {
        ends: Vec<FoundEnd>,
    }

    pub struct FoundEnd {
        partition: PartitionId,
        epoch: LeaderEpoch,
        end: Offset,
    }
}

//! What a bucket holds, and what brokers and operators say to each other about it. All of it needs format 2.

use std::collections::BTreeMap;

use crate::access::{Credential, Hidden, Quota, QuotaSubject, Scram};
use crate::kafka::Acl;
use crate::peer::CoordinatorPosition;
use crate::{
    ErrorCode, LeaderEpoch, Offset, PartitionId, ProducerId, TopicId, Uuid, message, request, wire_enum,
};

message! {
    /// One partition's records in the bucket. A topic that is tiered anew gets new archives.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    pub struct ArchiveId {
        partition: PartitionId,
        /// The metadata version in which the topic became tiered.
        since: u64,
    }

    /// The root of the tree that lists an archive's objects.
    pub struct Manifest {
        /// Rises whenever records of the archive are replaced by others, or by a compacted copy.
        branch: u32,
        /// Rises with every change. It is 0 until the first.
        sequence: u64,
        /// The leader epoch of the last change.
        written_in: LeaderEpoch,
        /// The partition's log start offset.
        start: Offset,
        /// The objects from which consumers read, in order.
        sealed: Vec<Entry>,
        /// Small objects with the newest records. They serve only a restore, and sealed objects replace them.
        tail: Vec<Entry>,
        /// Where each leader epoch begins.
        epochs: Vec<(LeaderEpoch, Offset)>,
        /// The topic's `retention.ms`, or -1. It still applies once the topic is deleted.
        retention_ms: i64 = -1,
        /// The first upload of the whole log has ended.
        has_caught_up: bool,
        /// The log stays whole on the disks, and the fields below apply.
        is_compacted: bool,
        /// The cleaner has thinned some of the uploaded batches, in favour of records below this offset.
        rewritten: Offset,
        /// The branch has taken no more than one value for each key from below this offset.
        clean_to: Offset,
        /// When the branch began, and when it last held all that was committed.
        began_ms: i64,
        level_ms: i64,
    }

    /// A node of a manifest's tree.
    pub struct Entry {
        /// 0 for a chunk of batches, 1 for an object of chunks, and more for a page of lower entries.
        level: i8,
        object: ObjectName,
        /// Where in the object the chunk's batches are, or else the list of lower entries.
        extent: Extent,
        start: Offset,
        /// Whatever the object holds from here on is void.
        end: Offset,
        /// The size of the batches.
        bytes: u64,
        max_timestamp: i64,
        /// What retention goes by: `max_timestamp`, or the time of the upload if the records have none.
        newest_ms: i64,
        /// For a chunk of a sealed object: the aborted transactions that have records in it.
        aborts: Vec<Abort>,
    }

    #[derive(Copy, Eq, PartialOrd, Ord)]
    pub struct ObjectName {
        start: Offset,
        /// The sequence number of the manifest at the upload. Only the next manifest can take the object in.
        base: u64,
        salt: u64,
    }

    #[derive(Copy, Eq, PartialOrd, Ord)]
    pub struct Extent {
        position: u64,
        length: u32,
        crc: u32,
    }

    #[derive(Copy)]
    pub struct Abort {
        first: Offset,
        producer: ProducerId,
        marker: Offset,
    }

    /// Restore points are ordered by the catalog's log, since clocks can jump.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    pub struct PointId {
        position: CoordinatorPosition,
        time_ms: i64,
        /// An operator has asked for the point, so it is not thinned out.
        is_manual: bool,
    }

    /// A cluster at one moment. The records themselves are found through the manifests.
    pub struct RestorePoint {
        cluster_id: String,
        /// Tells the cluster from one that was founded anew with the same id.
        origin: Uuid,
        topics: Vec<PointTopic>,
        uncovered: Vec<Uncovered>,
        groups: Vec<GroupOffsets>,
        acls: Vec<Acl>,
        quotas: Vec<(QuotaSubject, Quota)>,
        credentials: Vec<((String, Scram), Credential)>,
    }

    pub struct PointTopic {
        id: TopicId,
        since: u64,
        name: String,
        settings: BTreeMap<String, String>,
        /// What the topic took from the cluster's or a node's settings, under the topic's names.
        inherited: BTreeMap<String, String>,
        partitions: Vec<PointEnd>,
    }

    /// A transaction has its commit marker below `end` in all its partitions, or in none.
    #[derive(Copy)]
    pub struct PointEnd {
        partition: PartitionId,
        leader_epoch: LeaderEpoch,
        end: Offset,
        last_stable: Offset,
        /// These three come from the manifest that first reached `end`.
        branch: u32,
        start: Offset,
        bytes: u64,
    }

    pub struct Uncovered {
        topic: String,
        why: String,
    }

    pub struct GroupOffsets {
        id: String,
        /// A share group's offsets are its start offsets.
        is_share: bool,
        offsets: Vec<GroupOffset>,
    }

    pub struct GroupOffset {
        partition: PartitionId,
        offset: Offset,
        metadata: String,
    }
}

request!("Catalog", key 10140, versions 0..=0, flexible from 0, CatalogRequest => CatalogResponse);

message! {
    /// A partition's leader reads its manifest from the catalog, or replaces it.
    pub struct CatalogRequest {
        archive: ArchiveId,
        leader_epoch: LeaderEpoch,
        order: CatalogOrder = CatalogOrder::Claim,
    }

    pub struct CatalogResponse {
        error_code: ErrorCode,
        /// The token for the next commit.
        token: u64,
        manifest: Manifest,
    }
}

wire_enum! {
    pub enum CatalogOrder {
        /// Fences every commit that is still on its way.
        0 => Claim,
        /// Needs the latest token.
        1 => Commit((u64, Manifest)),
    }
}

request!("PointStep", key 10141, versions 0..=0, flexible from 0, PointStepRequest => PointStepResponse);

message! {
    /// One step of taking a restore point. It fails unless the broker leads each partition in the given epoch.
    pub struct PointStepRequest {
        step: PointStep = PointStep::FindEnds,
        partitions: Vec<PointEnd>,
    }

    pub struct PointStepResponse {
        error_code: ErrorCode,
        error_message: String,
        /// The broker's metadata version after the step.
        version: u64,
        /// It leaves out the partitions whose first upload has far to go.
        ends: Vec<PointEnd>,
        groups: Vec<GroupOffsets>,
        /// For `Create`.
        point: PointId,
    }
}

wire_enum! {
    #[derive(Copy)]
    pub enum PointStep {
        /// Has transaction coordinators finish the commits that are under way, and begin no others. It names a token, and
        /// the curator's metadata version.
        0 => Hold((u64, u64)),
        1 => ListOffsets,
        2 => FindEnds,
        /// Fails unless the hold with this token has lasted until now.
        3 => Release(u64),
        /// Returns once the bucket holds each partition up to its `end`.
        4 => Upload,
        /// Has the curator take a point for an operator.
        5 => Create,
    }
}

request!("CreateBackup", key 10142, versions 0..=0, flexible from 0, CreateBackupRequest => BackupsResponse);
request!("ListBackups", key 10143, versions 0..=0, flexible from 0, ListBackupsRequest => BackupsResponse);

message! {
    pub struct CreateBackupRequest {}

    pub struct ListBackupsRequest {
        /// The URL of another cluster's bucket, with its endpoint and keys. Empty for this cluster's own.
        bucket: String,
        properties: BTreeMap<String, Hidden>,
    }

    pub struct BackupsResponse {
        error_code: ErrorCode,
        error_message: String,
        url: String,
        /// The oldest first. After a creation, only the new one.
        points: Vec<PointId>,
        /// The last of `points`, without its groups, users, ACLs, quotas and settings.
        newest: RestorePoint,
    }

    /// A broker's part in tiering.
    pub struct TieringStatus {
        is_enabled: bool,
        /// What has been failing for longer than a failover takes. The list is bounded.
        troubles: Vec<TieringTrouble>,
    }

    pub struct TieringTrouble {
        /// The partitions that it holds up, if it is not the whole broker's.
        partitions: Vec<PartitionId>,
        cause: String,
        remedy: String,
    }
}

impl Manifest {
    /// Consumers can read from the bucket up to here.
    pub fn sealed_end(&self) -> Offset {
        self.sealed.last().map_or(self.start, |last| last.end.max(self.start))
    }

    /// A restore can reach up to here.
    pub fn end(&self) -> Offset {
        self.tail.last().map_or(self.start, |last| last.end).max(self.sealed_end())
    }

    /// It may count some objects that retention has deleted.
    pub fn bytes(&self) -> u64 {
        self.sealed.iter().chain(&self.tail).fold(0, |sum, entry| sum.saturating_add(entry.bytes))
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.iter().rfind(|&&(_, start)| start <= offset).map(|&(epoch, _)| epoch)
    }

    /// The latest known epoch that is not after `epoch`, and where the next one begins if the archive has a next one.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> (Option<LeaderEpoch>, Option<Offset>) {
        let (up_to, later) = self.epochs.split_at(self.epochs.partition_point(|&(known, _)| known <= epoch));
        (up_to.last().map(|&(epoch, _)| epoch), later.first().map(|&(_, start)| start))
    }
}

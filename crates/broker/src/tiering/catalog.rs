//! The internal topic that holds each archive's manifest. An object counts once a manifest here lists it.
//!
//! Each change names the token of the one before, and the leader epoch of its sender. So a deposed leader, or a request
//! that arrives late, can change nothing.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytes::Bytes;
use cluster::config::NodeConfig;
use cluster::metadata::{CATALOG_TOPIC, Image};
use wire::peer::CoordinatorPosition;
use wire::tiering::{ArchiveId, CatalogOrder, CatalogRequest, CatalogResponse, Manifest};
use wire::{ApiError, DecodeError, ErrorCode, LeaderEpoch, PartitionId, Reader, Wire, message};

use crate::coordinator::{Machine, Stored, WriteBatch};

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

message! {
    struct Claimed {
        leader_epoch: LeaderEpoch,
        token: u64,
        manifest: Manifest,
    }

    /// The cluster has marked its bucket. A bucket without the mark is then not the one that it has used.
    struct Marked {}
}

impl Stored for Claimed {
    type Key = ArchiveId;
    const KIND: i16 = 0;
    const VERSION: i16 = 0;
}

impl Stored for Marked {
    /// True. The record for false is the blank one.
    type Key = bool;
    const KIND: i16 = 1;
    const VERSION: i16 = 0;
}

pub struct Catalog {
    archives: BTreeMap<ArchiveId, Claimed>,
    has_marked_bucket: bool,
    next_sweep: Option<Instant>,
}

/// The catalog's partition for an archive. The first also has the curator.
pub fn home_of(image: &Image, archive: Option<ArchiveId>) -> Option<PartitionId> {
    let topic = image.topics_by_name.get(CATALOG_TOPIC)?;
    let hash = archive.map_or(0, |it| it.partition.topic.0.0.wrapping_add(it.partition.index as u128));
    Some(PartitionId { topic: topic.id, index: (hash % topic.partitions as u128) as i32 })
}

/// Whether the archive's topic has been purged, or is no longer tiered. An image from before the archive cannot tell.
pub fn is_closed(image: &Image, archive: ArchiveId) -> bool {
    let topic = image.kept_topic(archive.partition.topic);
    archive.since <= image.version && topic.is_none_or(|topic| topic.tiered_since != archive.since)
}

impl Catalog {
    pub(super) fn answer(
        &mut self,
        batch: &mut WriteBatch,
        request: CatalogRequest,
    ) -> Result<CatalogResponse, ApiError> {
        batch.check_can_commit()?;
        let CatalogRequest { archive, leader_epoch, order } = request;
        let blank = Claimed::default();
        let known = self.archives.get(&archive).unwrap_or(&blank);
        let (manifest, answer) = match order {
            CatalogOrder::Claim if leader_epoch >= known.leader_epoch => {
                (known.manifest.clone(), known.manifest.clone())
            }
            CatalogOrder::Commit((token, manifest))
                if (leader_epoch, token) == (known.leader_epoch, known.token) =>
            {
                (manifest, Manifest::default())
            }
            _ => return Err(ErrorCode::FENCED_LEADER_EPOCH.because("a later claim has the archive")),
        };
        let claimed = Claimed { leader_epoch, token: known.token + 1, manifest };
        let response =
            CatalogResponse { error_code: ErrorCode::NONE, token: claimed.token, manifest: answer };
        Claimed::write_under(&archive, Some(&claimed), batch);
        self.archives.insert(archive, claimed);
        Ok(response)
    }

    /// Proves that this broker is still the curator, and returns a position above that of every earlier proof.
    pub(super) fn confirm(&mut self, batch: &mut WriteBatch) -> Result<CoordinatorPosition, ApiError> {
        batch.check_can_commit()?;
        Self::write_blank(batch);
        Ok(batch.coordinator_position)
    }

    pub(super) fn has_marked_bucket(&self) -> bool {
        self.has_marked_bucket
    }

    pub(super) fn note_mark(&mut self, batch: &mut WriteBatch) -> Result<(), ApiError> {
        if !self.has_marked_bucket {
            batch.check_can_commit()?;
            Marked::write_under(&true, Some(&Marked {}), batch);
            self.has_marked_bucket = true;
        }
        Ok(())
    }
}

impl Machine for Catalog {
    const TOPIC: &str = CATALOG_TOPIC;
    type Effect = Infallible;

    fn new(_: &NodeConfig) -> Self {
        Self { archives: BTreeMap::new(), has_marked_bucket: false, next_sweep: None }
    }

    fn replay(&mut self, key: Bytes, value: Option<Bytes>) -> Result<(), DecodeError> {
        let key = &mut Reader::new(key, 0, false);
        match i16::read(key)? {
            Claimed::KIND => match Claimed::decode(key, value)? {
                (archive, Some(claimed)) => _ = self.archives.insert(archive, claimed),
                (archive, None) => _ = self.archives.remove(&archive),
            },
            Marked::KIND => self.has_marked_bucket |= Marked::decode(key, value)?.1.is_some(),
            _ => return Err(DecodeError::Invalid("kind of record")),
        }
        Ok(())
    }

    fn begin(&mut self, batch: &mut WriteBatch) {
        self.next_sweep = Some(batch.now + SWEEP_INTERVAL);
    }

    fn next_alarm(&self) -> Option<Instant> {
        self.next_sweep
    }

    fn wake(&mut self, batch: &mut WriteBatch) {
        if self.next_sweep.is_some_and(|at| at <= batch.now) {
            self.begin(batch);
            let (image, can_commit) = (batch.image.clone(), batch.can_commit);
            for (archive, _) in
                self.archives.extract_if(.., |&archive, _| can_commit && is_closed(&image, archive))
            {
                Claimed::write_under(&archive, None, batch);
                batch.part();
            }
        }
    }

    fn write_blank(batch: &mut WriteBatch) {
        Marked::write_under(&false, None, batch);
    }
}

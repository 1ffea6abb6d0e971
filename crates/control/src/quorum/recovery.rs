//! The files of `quorum recover`: creates a new single-voter quorum from a stopped voter's files or a backup.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use bytes::Bytes;
use cluster::metadata::{Batch, Image};
use openraft::StoredMembership;
use openraft::vote::leader_id_adv::LeaderId;
use wire::platform::{Address, Platform};
use wire::{NodeId, Uuid};

use super::frames;
use super::log_store::{self, Contents};
use super::state::State;
use super::types::{EncodedSnapshot, LogId, Members, SnapshotMeta, Vote, Voter};

/// A surviving copy of the metadata, and the voters of its quorum.
pub struct SurvivingMetadata {
    pub image: Image,
    pub voters: BTreeSet<NodeId>,
}

impl SurvivingMetadata {
    /// Reads a stopped voter's files. Every entry is applied, because any entry may have been committed.
    pub async fn of_voter(platform: &Platform, dir: &Path) -> io::Result<Option<Self>> {
        let state = State::open(platform, dir).await?;
        let contents = Contents::read(&*platform.disk, &dir.join(log_store::FILE)).await?.unwrap_or_default();
        let applied = state.applied.borrow().with_entries(contents.entries.into_values())?;
        let voters = applied.meta.last_membership.voter_ids().map(|it| it.node).collect();
        Ok((applied.image.version > 0).then_some(Self { image: applied.image, voters }))
    }

    pub fn of_backup(file: &Bytes, path: &Path) -> io::Result<Self> {
        let unreadable =
            |_| io::Error::other(format!("{} is no backup of this release, or is damaged", path.display()));
        let (voters, snapshot): (Vec<NodeId>, Bytes) =
            frames::decode(file, path).map_err(unreadable)?.0.remove(0);
        let image = Image::from_snapshot(Batch::decode(snapshot).map_err(io::Error::other)?);
        Ok(Self { image, voters: voters.into_iter().collect() })
    }
}

pub fn backup_file(voters: Vec<NodeId>, snapshot: Bytes) -> Vec<u8> {
    frames::encode(&(voters, snapshot), 0)
}

/// Writes the new quorum's files, and keeps copies of the old files beside them. Safe to repeat after an
/// interruption.
pub async fn found(
    platform: &Platform,
    dir: &Path,
    (node, address): (NodeId, Address),
    image: &Image,
) -> io::Result<()> {
    let disk = &platform.disk;
    for name in [log_store::FILE, "snapshot"] {
        if let Some(bytes) = disk.read(&dir.join(name)).await? {
            disk.write_atomically(&dir.join(format!("{name}.before-{}", image.cluster.generation)), &bytes)
                .await?;
        }
    }
    // A new directory id makes this a different voter, which ignores the old quorum's requests.
    let me = Voter { node, store: Uuid::random(&*platform.host) };
    // Start beyond every old entry, so that no old entry is replayed on top of the new snapshot.
    let (term, index) = (image.version, image.version);
    let last = Some(LogId { leader_id: LeaderId { term, node_id: me }, index });
    let members = Members::new(vec![[me].into()], std::collections::BTreeMap::from([(me, address)]));
    let last_membership = StoredMembership::new(last, members.map_err(io::Error::other)?);
    let meta = SnapshotMeta { last_log_id: last, last_membership };
    let snapshot = frames::encode(&EncodedSnapshot { meta, image: image.snapshot().encode() }, 0);
    disk.write_atomically(&dir.join("snapshot"), &snapshot).await?;
    let contents =
        Contents { store: me.store, purged: last, vote: Some(Vote::new(term, me)), ..Contents::default() };
    disk.write_atomically(&dir.join(log_store::FILE), &contents.encode()).await
}

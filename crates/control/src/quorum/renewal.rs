//! Makes a new quorum of one, from a stopped voter's files or from a backup.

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

/// A copy of the metadata, and who voted on it.
pub struct Remains {
    pub image: Image,
    pub voters: BTreeSet<NodeId>,
}

impl Remains {
    /// Takes every entry that the voter holds, since any of them may have been committed.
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

/// Replaces the voter's files, and keeps the old ones beside them. If it is interrupted, it can be repeated.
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
    // As another voter, it heeds nothing that the old quorum sends.
    let me = Voter { node, store: Uuid::random(&*platform.host) };
    // Beyond every old entry, so that none is replayed on the new snapshot.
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

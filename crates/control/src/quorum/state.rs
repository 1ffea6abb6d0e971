//! The Raft state machine: replays committed entries into the image, and stores the image's snapshot.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use cluster::metadata::{Batch, Image};
use futures_util::{Stream, StreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership};
use tokio::sync::{Mutex, watch};
use wire::platform::Platform;
use wire::{NodeId, Uuid};

use super::frames;
use super::types::{EncodedSnapshot, Entry, LogId, SnapshotMeta, Types, Voter};

/// A broker that is further behind than this gets a snapshot.
const RECENT_BATCHES: usize = 128;
const RECENT_BYTES: usize = 4 << 20;

/// The state that results from the committed entries.
#[derive(Default)]
pub struct Applied {
    pub image: Image,
    pub(super) meta: SnapshotMeta,
    /// The leader that wrote the last entry before the current term.
    pub former_leader: Option<NodeId>,
    /// The latest batches that were applied to `image`, oldest first.
    recent: VecDeque<Bytes>,
}

impl Applied {
    /// The batches that bring an image at `version` up to date, or `None` if they are no longer all kept.
    pub fn batches_since(&self, version: u64) -> Option<Vec<Bytes>> {
        let missing = usize::try_from(self.image.version.checked_sub(version)?).ok()?;
        Some(self.recent.range(self.recent.len().checked_sub(missing)?..).cloned().collect())
    }

    /// Rises with every change of the quorum's members.
    pub fn members_version(&self) -> Option<u64> {
        self.meta.last_membership.log_id().map(|it| it.index)
    }

    /// Whether `node`, with this copy of the log, is a member of the quorum and is not a voter
    /// under any copy.
    pub fn is_observer(&self, node: NodeId, store: Uuid) -> bool {
        let members = self.meta.last_membership.membership();
        members.get_node(&Voter { node, store }).is_some() && members.voter_ids().all(|it| it.node != node)
    }

    fn from_snapshot(meta: SnapshotMeta, data: Bytes) -> io::Result<Self> {
        let image = Image::from_snapshot(Batch::decode(data).map_err(io::Error::other)?);
        Ok(Self { image, meta, ..Self::default() })
    }

    /// The state that would result if all of `entries` were committed.
    pub(super) fn with_entries(&self, entries: impl IntoIterator<Item = Entry>) -> io::Result<Self> {
        let mut applied = Self { image: self.image.clone(), meta: self.meta.clone(), ..Self::default() };
        for entry in entries {
            if applied.meta.last_log_id.is_none_or(|last| entry.log_id.index > last.index) {
                applied.apply(entry)?;
            }
        }
        Ok(applied)
    }

    /// Returns false if the entry is a batch that was decided on another version, and so has no effect.
    fn apply(&mut self, entry: Entry) -> io::Result<bool> {
        let last = self.meta.last_log_id.replace(entry.log_id).map(|it| it.leader_id);
        if let Some(former) = last.filter(|&it| it != entry.log_id.leader_id) {
            self.former_leader = Some(former.node_id.node);
        }
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => {
                self.meta.last_membership = StoredMembership::new(Some(entry.log_id), members);
            }
            EntryPayload::Normal(payload) => {
                if !self.image.replay(Batch::decode(payload.0.clone()).map_err(io::Error::other)?) {
                    return Ok(false);
                }
                self.recent.push_back(payload.0);
                while self.recent.len() > RECENT_BATCHES
                    || self.recent.iter().rev().skip(1).map(Bytes::len).sum::<usize>() > RECENT_BYTES
                {
                    self.recent.pop_front();
                }
            }
        }
        Ok(true)
    }
}

#[derive(Clone)]
pub struct State {
    pub applied: watch::Sender<Applied>,
    platform: Platform,
    path: PathBuf,
    /// The last entry in the stored snapshot. The lock keeps an older snapshot from overwriting a
    /// newer snapshot.
    saved: Arc<Mutex<Option<LogId>>>,
}

impl State {
    pub async fn open(platform: &Platform, dir: &Path) -> io::Result<Self> {
        let (applied, saved) = (watch::Sender::default(), Arc::default());
        let mut state = Self { applied, platform: platform.clone(), path: dir.join("snapshot"), saved };
        if let Some(Snapshot { meta, snapshot }) = state.get_current_snapshot().await? {
            *state.saved.lock().await = meta.last_log_id;
            state.applied.send_replace(Applied::from_snapshot(meta, snapshot)?);
        }
        Ok(state)
    }

    async fn save(&self, meta: &SnapshotMeta, data: &Bytes) -> io::Result<()> {
        let mut saved = self.saved.lock().await;
        if meta.last_log_id > *saved {
            let snapshot = EncodedSnapshot { meta: meta.clone(), image: data.clone() };
            let file = self.platform.compute(move || frames::encode(&snapshot, 0)).await;
            self.platform.disk.write_atomically(&self.path, &file).await?;
            *saved = meta.last_log_id;
        }
        Ok(())
    }
}

impl RaftSnapshotBuilder<Types> for State {
    type SnapshotData = Bytes;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Bytes>> {
        let (meta, image) = {
            let applied = self.applied.borrow();
            (applied.meta.clone(), applied.image.clone())
        };
        let snapshot = self.platform.compute(move || image.snapshot().encode()).await;
        self.save(&meta, &snapshot).await?;
        Ok(Snapshot { meta, snapshot })
    }
}

impl RaftStateMachine<Types> for State {
    type SnapshotData = Bytes;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let meta = self.applied.borrow().meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.next().await.transpose()? {
            let mut outcome = Ok(false);
            self.applied.send_modify(|applied| outcome = applied.apply(entry));
            let took_effect = outcome?;
            if let Some(responder) = responder {
                responder.send(took_effect);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, data: Bytes) -> io::Result<()> {
        let (own_meta, own_data) = (meta.clone(), data.clone());
        let applied = self.platform.compute(|| Applied::from_snapshot(own_meta, own_data)).await?;
        self.save(meta, &data).await?;
        self.applied.send_replace(applied);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Bytes>>> {
        let Some(file) = self.platform.disk.read(&self.path).await? else { return Ok(None) };
        let EncodedSnapshot { meta, image: snapshot } = frames::decode(&file, &self.path)?.0.remove(0);
        Ok(Some(Snapshot { meta, snapshot }))
    }
}

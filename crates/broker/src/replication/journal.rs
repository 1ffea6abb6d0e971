//! An internal topic's partition, as the coordinator that leads it sees it.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;
use wire::batch::{self, CheckedBatch};
use wire::peer::CoordinatorPosition;
use wire::{ErrorCode, LeaderEpoch, Offset, platform};

use super::replica::{Replica, Role};

const READ_BYTES: usize = 1 << 20;

/// Every call fails once that leadership has ended.
pub struct Journal {
    pub replica: Arc<Replica>,
    pub epoch: LeaderEpoch,
}

impl Journal {
    /// Intact batches, committed or not, from the one that holds `from`. `None` at the log's end.
    pub async fn read(&self, from: Offset) -> Result<Option<Bytes>, ErrorCode> {
        let replica = &self.replica;
        let (from, excerpt) = {
            let state = &mut *replica.state.lock().await;
            state.leader(Some(self.epoch))?;
            let (from, end) = (from.max(state.log.start()), state.log.end());
            let excerpt = state.log.excerpt(from, end, READ_BYTES, true).await;
            let Some(excerpt) = excerpt.map_err(|error| replica.read_failed(state, &error))? else {
                return Ok(None);
            };
            (from, excerpt)
        };
        replica.vouch_for(&excerpt).await?;
        let bytes = excerpt.range.read().await;
        let state = &mut *replica.state.lock().await;
        if state.log.has_overtaken(&excerpt) {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        let bytes = bytes.map_err(|error| replica.read_failed(state, &error.into()))?;
        let is_damaged = |batch: &Result<batch::Batch, _>| !batch.as_ref().is_ok_and(|it| it.has_valid_crc());
        let Some(damaged) = batch::batches(&bytes).find(is_damaged) else { return Ok(Some(bytes)) };
        replica.verify(state, damaged.map_or(from, |it| it.header.base_offset)).await;
        Err(ErrorCode::KAFKA_STORAGE_ERROR)
    }

    /// Whether a producer's write with acks=all would be taken now, and where it would go.
    pub async fn outlook(&self) -> (bool, CoordinatorPosition) {
        let state = self.replica.state.lock().await;
        let peers = self.replica.shared.peers.read();
        let can_commit = !state.log.dir().is_full()
            && state.leader(Some(self.epoch)).is_ok_and(|it| it.admit(true, &peers, platform::now()).is_ok());
        (can_commit, CoordinatorPosition { epoch: self.epoch, offset: state.log.end() })
    }

    /// Appends even where a producer would be refused, because the coordinator has already acted on
    /// these records. The receiver hears once the whole log, as it then is, has been committed.
    pub async fn append(&self, batches: &[CheckedBatch]) -> Result<oneshot::Receiver<()>, ErrorCode> {
        let (replica, now) = (&self.replica, platform::now());
        let state = &mut *replica.state.lock().await;
        let leader = state.leader(Some(self.epoch))?;
        leader.admit(false, &replica.shared.peers.read(), now).map_err(|error| error.code)?;
        for batch in batches {
            let now_ms = replica.shared.platform.host.wall_clock_ms();
            let appended = state.log.append(batch, self.epoch, now_ms).await;
            appended.map_err(|error| replica.disk_failed(state, &error).code)?;
            replica.grew(state, batch.header().size);
            state.feeds.wake(replica.id);
        }
        let Role::Leader(leadership) = &mut state.role else { unreachable!("the lock is held") };
        let committed = leadership.awaiting_commit.add(state.log.end());
        replica.settle(state, platform::now());
        Ok(committed)
    }
}

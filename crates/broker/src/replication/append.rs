//! A producer's batch, on the leader.

use std::sync::Arc;

use cluster::config::TopicConfig;
use log::{Sequence, Verification};
use tokio::sync::oneshot;
use wire::batch::CheckedBatch;
use wire::{ApiError, ErrorCode, Offset, platform};

use super::Doubts;
use super::replica::{Replica, Role, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    None,
    Leader,
    All,
}

pub struct Appended {
    pub base_offset: Offset,
    pub log_start: Offset,
    /// The batch's latest timestamp, as it was first stored.
    pub timestamp: i64,
    /// What the producer's answer must wait for. It fails if this leadership ends first.
    pub durable: Option<oneshot::Receiver<()>>,
}

impl Replica {
    pub fn config(&self) -> TopicConfig {
        self.config.read().clone()
    }

    /// Appends a batch, unless it repeats one that the log holds.
    pub async fn append(
        self: &Arc<Self>,
        batch: &CheckedBatch,
        acks: Acks,
        (permit, doubts): (Option<Verification>, Doubts),
        now_ms: i64,
    ) -> Result<Appended, ApiError> {
        let state = &mut *self.state.lock().await;
        let appended = self.append_to(state, batch, acks, (permit, doubts), now_ms).await;
        self.settle(state, platform::now());
        appended
    }

    async fn append_to(
        self: &Arc<Self>,
        state: &mut State,
        batch: &CheckedBatch,
        acks: Acks,
        (permit, doubts): (Option<Verification>, Doubts),
        now_ms: i64,
    ) -> Result<Appended, ApiError> {
        let leader =
            state.leader(None).map_err(|code| code.because("this broker does not lead the partition"))?;
        let now = platform::now();
        let admitted = leader.admit(acks == Acks::All, &self.shared.peers.read(), now);
        let Role::Leader(leadership) = &mut state.role else { unreachable!("the lock is held") };
        admitted.inspect_err(|_| leadership.gaps.restart(batch.header()))?;
        let verdict = state.log.admit(batch, permit, now_ms);
        let sequence = leadership.gaps.judge(batch.header(), verdict, doubts, now)?;
        let (base_offset, end, timestamp) = match sequence {
            // The first copy may not be committed yet, so a repeat waits as a new batch does.
            Sequence::Repeat { base_offset, last_offset, timestamp } => {
                (base_offset, last_offset.next(), timestamp)
            }
            Sequence::New if state.log.dir().is_full() => {
                return Err(ErrorCode::KAFKA_STORAGE_ERROR.because("the broker's disk is nearly full"));
            }
            Sequence::New => {
                let appended = state.log.append(batch, state.partition.leader_epoch, now_ms).await;
                let base_offset = appended.map_err(|error| self.disk_failed(state, &error))?;
                self.grew(state, batch.header().size);
                self.traffic.written((state.log.end() - base_offset) as u64, batch.header().size);
                state.feeds.wake(self.id);
                (base_offset, state.log.end(), batch.header().max_timestamp)
            }
        };
        let Role::Leader(leadership) = &mut state.role else { unreachable!("the lock is held") };
        let durable = match acks {
            Acks::All => Some(leadership.awaiting_commit.add_timed(end, Some(now))),
            Acks::Leader if self.needs_sync() => Some(leadership.awaiting_sync.add(end)),
            Acks::Leader | Acks::None => None,
        };
        Ok(Appended { base_offset, log_start: state.log.start(), timestamp, durable })
    }
}

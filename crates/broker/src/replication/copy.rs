//! What a follower does with its leader's answers.

use std::io;
use std::sync::Arc;

use cluster::metadata::Event;
use log::{CopyError, Origin};
use wire::peer::{News, Position};
use wire::{ErrorCode, NodeId, Records, from_bytes, platform};

use super::follower::{Fork, truncation_point};
use super::replica::{Replica, Role, State};
use super::reports::Report;

/// When to fetch again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Now,
    Later,
    /// Later, and the leader should check what it sent.
    AfterDamage,
}

impl Replica {
    /// `None` unless it follows that leader.
    pub(super) async fn position(&self, leader: NodeId) -> Option<Position> {
        let state = self.state.lock().await;
        matches!(state.role, Role::Follower(id, _) if id == leader).then(|| Position {
            leader_epoch: state.partition.leader_epoch,
            last_epoch: state.log.last_epoch(),
            end: state.log.end(),
            synced_end: state.log.synced_end(),
            high_watermark: state.high_watermark,
            start: state.log.start(),
            next_start: state.log.next_start(),
            cleaned: state.log.stored_cleaned(),
            purged: state.log.compaction().purged,
            has_readers: state.has_served_as_follower,
            ..Position::default()
        })
    }

    /// Takes the answer to `position`, unless the replica has moved on since it stood there.
    pub(super) async fn copy(self: &Arc<Self>, position: &Position, news: News) -> Next {
        let state = &mut *self.state.lock().await;
        let stands_there =
            state.partition.leader_epoch == position.leader_epoch && state.log.end() == position.end;
        if !stands_there || !matches!(state.role, Role::Follower(..)) {
            return Next::Now;
        }
        let next = match (news.error_code, news.diverging_end) {
            (ErrorCode::NONE, None) => self.extend(state, news).await,
            (ErrorCode::NONE, Some(end)) => self.cut(state, Fork { epoch: news.diverging_epoch, end }).await,
            (ErrorCode::OFFSET_OUT_OF_RANGE, _) => {
                let origin = from_bytes(news.origin, 0).unwrap_or_else(|_| Origin::at(news.log_start));
                self.start_over(state, origin).await
            }
            _ => Ok(Next::Later),
        };
        if let Err(error) = &next {
            self.disk_failed(state, error);
        }
        self.set_high_watermark(state, state.high_watermark.clamp(state.log.start(), state.log.end()));
        self.settle(state, platform::now());
        next.unwrap_or(Next::Later)
    }

    async fn extend(&self, state: &mut State, news: News) -> io::Result<Next> {
        if state.log.may_miss_tombstones_of(news.compaction, news.log_start) {
            return self.discard_log(state, "it may hold keys whose tombstones the leader has dropped").await;
        }
        state.log.raise_purged(news.compaction.purged);
        state.leader_needs_sync = news.needs_sync;
        let mut next = Next::Now;
        match news.records {
            Records::Memory(batches) if batches.is_empty() => {}
            Records::Memory(batches) if !state.log.dir().is_full() => {
                let (size, now_ms) = (batches.len(), self.shared.platform.host.wall_clock_ms());
                state.log.prepare_to_copy(news.compaction).await?;
                match state.log.append_copied(batches, state.partition.leader_epoch, now_ms).await {
                    Ok(()) => {}
                    Err(CopyError::Io(error)) => return Err(error),
                    Err(error) => {
                        tracing::warn!(
                            "{}: the leader sent bad records, which are asked for again: {error}",
                            self.name
                        );
                        next = Next::AfterDamage;
                    }
                }
                self.grew(state, size);
            }
            _ => next = Next::Later,
        }
        // A newcomer joins the ISR only once its copy is on disk.
        let has_arrived = news.high_watermark <= state.log.end() && state.log.synced_end() < state.log.end();
        if has_arrived && state.partition.is_newcomer(self.shared.config.node_id) {
            self.shared.must_write_back.notify_one();
        }
        // A new leader's mark may trail the old one's, and what was committed stays so.
        self.set_high_watermark(state, news.high_watermark.min(state.log.end()).max(state.high_watermark));
        state.log.raise_start(news.log_start.min(state.high_watermark));
        Ok(next)
    }

    async fn cut(&self, state: &mut State, fork: Fork) -> io::Result<Next> {
        let (point, end) = (truncation_point(&state.log, fork), state.log.end());
        if point < end {
            self.account_for_loss(state, point).await?;
        }
        if point >= end || point < state.log.start() {
            // One of the logs begins after the fork, so nothing here can be shown to match.
            return self.start_over(state, Origin::default()).await;
        }
        if point < state.log.compaction().rewritten {
            return self.discard_log(state, "it was compacted in favour of records that are LOST").await;
        }
        if state.partition.trusts(self.shared.config.node_id) && state.log.hides_boundary(point).await? {
            // The cut would take commits with it, so this replica must first cease to be electable.
            self.shared.outbox.post(self.id, Report::Forfeit);
            return Ok(Next::Later);
        }
        state.log.truncate(point).await?;
        self.tell(
            Event::TRUNCATION,
            &format!("truncated from offset {end} to {point}, where the leader's log differs"),
        );
        Ok(Next::Now)
    }

    async fn discard_log(&self, state: &mut State, reason: &str) -> io::Result<Next> {
        if state.partition.trusts(self.shared.config.node_id) {
            self.shared.outbox.post(self.id, Report::Forfeit);
            return Ok(Next::Later);
        }
        tracing::warn!("{}: discarding the log, because {reason}", self.name);
        self.start_over(state, Origin::default()).await
    }

    /// From offset 0, the leader's next answer tells where its log begins.
    async fn start_over(&self, state: &mut State, origin: Origin) -> io::Result<Next> {
        let start = origin.offset;
        self.tell(
            Event::TRUNCATION,
            &format!("is starting over at offset {start}, with a new copy of the leader's log"),
        );
        state.log.reset(origin).await?;
        self.set_high_watermark(state, start);
        Ok(Next::Now)
    }
}

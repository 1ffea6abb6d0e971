//! What a follower does with its leader's responses. `rules::follower` decides, and this carries it out.

use std::io;
use std::sync::Arc;

use cluster::metadata::Event;
use log::{CopyError, Origin};
use wire::peer::{PartitionResponse, Position};
use wire::{ErrorCode, LeaderEpoch, NodeId, Offset, from_bytes};

use super::{Replica, Role, Writer};
use crate::replication::partition::{Serving, Snapshot};
use crate::replication::reports::Report;
use crate::replication::rules::follower::{self, Action, Divergence, Standpoint};

/// How a follower goes on after a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// It has taken the whole response, and its log ends here. Responses that are on their way continue the log.
    Continue(Offset),
    /// Responses that are on their way do not fit, and it fetches again from its log's end.
    Restart,
    RestartLater,
    /// As `RestartLater`, and the leader should check what it sent.
    RestartAfterDamage,
}

impl Replica {
    /// `None` unless the replica follows that leader.
    pub(in crate::replication) fn position(&self, leader: NodeId) -> Option<Position> {
        let state = self.state.lock();
        let log = &state.log;
        matches!(&state.role, Role::Follower(following) if following.leader == leader).then(|| Position {
            leader_epoch: state.partition.leader_epoch,
            last_epoch: log.last_epoch(),
            end: log.end(),
            synced_end: log.synced_end(),
            high_watermark: state.high_watermark,
            start: log.start(),
            next_start: log.next_start(),
            cleaner_checkpoint: log.stored_cleaner_checkpoint(),
            tombstone_removal: log.compaction().tombstone_removal,
            has_readers: state.has_served_as_follower,
            is_full: log.dir().is_full(),
            ..Position::default()
        })
    }

    /// Takes a response that the leader of `epoch` made for a log that ends at `end`.
    pub(in crate::replication) async fn follow(
        self: &Arc<Self>,
        epoch: LeaderEpoch,
        end: Offset,
        response: PartitionResponse,
    ) -> Next {
        let next = match (response.error_code, response.diverging_end) {
            (ErrorCode::NONE, Some(diverging_end)) => {
                let divergence = Divergence { epoch: response.diverging_epoch, end: diverging_end };
                self.resolve_divergence(epoch, end, divergence).await
            }
            (ErrorCode::NONE | ErrorCode::OFFSET_OUT_OF_RANGE, _) => match self.writer_at(epoch, end).await {
                Some((mut writer, _)) if response.error_code == ErrorCode::OFFSET_OUT_OF_RANGE => {
                    let origin =
                        from_bytes(response.origin, 0).unwrap_or_else(|_| Origin::at(response.log_start));
                    writer.start_over(origin).await
                }
                Some((mut writer, snapshot)) => writer.extend(&snapshot, response).await,
                None => Ok(Next::Restart),
            },
            _ => Ok(Next::RestartLater),
        };
        next.unwrap_or_else(|error| {
            self.disk_failed(&error);
            Next::RestartLater
        })
    }

    /// Takes the log lock. `None` if the replica no longer follows in `epoch` with a log that ends at `end`.
    async fn writer_at(self: &Arc<Self>, epoch: LeaderEpoch, end: Offset) -> Option<(Writer<'_>, Snapshot)> {
        let writer = self.writer().await;
        let snapshot = self.snapshot();
        snapshot.follows_at(epoch, end).then_some((writer, snapshot))
    }

    async fn resolve_divergence(
        self: &Arc<Self>,
        epoch: LeaderEpoch,
        end: Offset,
        divergence: Divergence,
    ) -> io::Result<Next> {
        let before = self.snapshot();
        if !before.follows_at(epoch, end) {
            return Ok(Next::Restart);
        }
        // The reading and copying are done without the log lock. They count for nothing if the leader changes meanwhile.
        let point = follower::truncation_point(&*before.log, divergence);
        let prepared = async {
            let loss = self.account_for_loss(&before, point).await?;
            let is_point_hidden =
                (before.log.start()..end).contains(&point) && before.log.hides_boundary(point).await?;
            Ok((loss, before.log.reach_of_truncation(point).await?, is_point_hidden))
        };
        let Ok((loss, reach, is_point_hidden)) = self.finish_read(&before.log, prepared.await) else {
            return Ok(Next::RestartLater);
        };
        let Some((mut writer, snapshot)) = self.writer_at(epoch, end).await else { return Ok(Next::Restart) };
        if snapshot.log.compaction() != before.log.compaction() {
            return Ok(Next::Restart);
        }
        loss.into_iter().for_each(|note| self.shared.outbox.note(note));
        writer
            .carry_out(follower::on_divergence(&snapshot.standpoint(), (point, reach), is_point_hidden))
            .await
    }
}

impl Snapshot {
    fn follows_at(&self, epoch: LeaderEpoch, end: Offset) -> bool {
        self.serving == Serving::Follower && self.partition.leader_epoch == epoch && self.log.end() == end
    }

    fn standpoint(&self) -> Standpoint {
        Standpoint {
            start: self.log.start(),
            end: self.log.end(),
            compaction: self.log.inherited_compaction(),
            is_electable: self.partition.trusts(self.replica.shared.config.node_id),
        }
    }
}

impl Writer<'_> {
    async fn extend(&mut self, snapshot: &Snapshot, response: PartitionResponse) -> io::Result<Next> {
        let replica = self.replica;
        if let Some(action) =
            follower::on_compaction(&snapshot.standpoint(), response.compaction, response.log_start)
        {
            return self.carry_out(action).await;
        }
        self.raise_tombstone_removal(response.compaction.tombstone_removal);
        let batches = response.records.into_bytes();
        let mut setback = None;
        if self.dir().is_full() && !batches.is_empty() {
            setback = Some(Next::RestartLater);
        } else if !batches.is_empty() {
            self.prepare_to_copy(response.compaction).await?;
            self.appended += batches.len();
            match self.append_copied(batches, snapshot.partition.leader_epoch, replica.shared.now_ms()).await
            {
                Ok(()) => self.raise_idle_end(response.idle_end),
                Err(CopyError::Io(error)) => return Err(error),
                Err(error) => {
                    tracing::warn!(
                        "{}: the leader sent bad records, which are asked for again: {error}",
                        replica.name
                    );
                    setback = Some(Next::RestartAfterDamage);
                }
            }
        }
        let end = self.end();
        // A new replica of a reassignment joins the ISR only once its copy is on disk.
        let has_arrived = response.high_watermark <= end && self.synced_end() < end;
        if has_arrived && snapshot.partition.is_newcomer(replica.shared.config.node_id) {
            replica.signals.must_write_back.notify_one();
        }
        let committed = follower::high_watermark(snapshot.high_watermark, response.high_watermark, end);
        self.raise_start(response.log_start.min(committed));
        self.publish(|state| {
            if let Role::Follower(following) = &mut state.role {
                following.leader_high_watermark = committed;
                following.leader_needs_sync = response.needs_sync;
            }
        });
        Ok(setback.unwrap_or(Next::Continue(end)))
    }

    async fn carry_out(&mut self, action: Action) -> io::Result<Next> {
        let replica = self.replica;
        match action {
            Action::Truncate(point) => {
                let end = self.end();
                self.truncate(point).await?;
                let text = format!("truncated from offset {end} to {point}, where the leader's log differs");
                replica.tell(Event::TRUNCATION, &text);
                Ok(Next::Restart)
            }
            Action::LeaveIsr => {
                replica.shared.outbox.post(replica.id, Report::LeaveIsrAndElr);
                Ok(Next::RestartLater)
            }
            Action::Discard(reason) => {
                tracing::warn!("{}: discarding the log, because {reason}", replica.name);
                self.start_over(Origin::default()).await
            }
            // From offset 0, the leader's next response tells where its log begins.
            Action::StartOver => self.start_over(Origin::default()).await,
        }
    }

    async fn start_over(&mut self, origin: Origin) -> io::Result<Next> {
        let start = origin.offset;
        let text = format!("is starting over at offset {start}, with a new copy of the leader's log");
        self.replica.tell(Event::TRUNCATION, &text);
        self.reset(origin).await?;
        Ok(Next::Restart)
    }
}

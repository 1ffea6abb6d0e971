//! Each broker's part in a restore point. `take.rs` has the order of the steps, and the reasons.

use std::sync::Arc;
use std::time::Duration;

use cluster::metadata::SHARE_STATE_TOPIC;
use futures_util::future::{join_all, try_join_all};
use tokio::time::timeout;
use wire::tiering::{GroupOffsets, Manifest, PointEnd, PointStep, PointStepRequest, PointStepResponse};
use wire::{ApiError, ErrorCode};

use crate::coordinator::WriteBatch;
use crate::tiering::Tiering;
use crate::tiering::archiver::Desk;

/// The curator asks again for the partitions that take longer.
pub const UPLOAD_PATIENCE: Duration = Duration::from_secs(5);
/// A topic with a larger first upload is left out, so that it does not hold up the points of all others.
const LARGEST_FIRST_UPLOAD: u64 = 256 << 20;

fn moved() -> ApiError {
    ErrorCode::NOT_LEADER_OR_FOLLOWER.because("a partition has changed its leader")
}

fn check_epoch(batch: &WriteBatch, asked: PointEnd) -> Result<(), ApiError> {
    if batch.coordinator_position.epoch == asked.leader_epoch { Ok(()) } else { Err(moved()) }
}

impl Tiering {
    pub async fn take_step(&self, request: PointStepRequest) -> PointStepResponse {
        let mut response = PointStepResponse::default();
        match self.try_step(request, &mut response).await {
            Ok(()) => PointStepResponse { version: self.replicas.newest_image().version, ..response },
            Err(error) => PointStepResponse {
                error_code: error.code,
                error_message: error.message,
                ..Default::default()
            },
        }
    }

    async fn try_step(
        &self,
        request: PointStepRequest,
        response: &mut PointStepResponse,
    ) -> Result<(), ApiError> {
        let each = request.partitions.iter().copied();
        match request.step {
            PointStep::Hold((token, version)) => {
                // The coordinators must know every topic that the point will cover.
                _ = self.replicas.images().wait_for(|image| image.version >= version).await;
                try_join_all(each.map(|shard| self.hold(shard, token))).await?;
            }
            PointStep::Release(token) => {
                // Every shard must hear, even if another refuses.
                join_all(each.map(|shard| self.release(shard, token)))
                    .await
                    .into_iter()
                    .collect::<Result<(), _>>()?;
            }
            PointStep::ListOffsets => {
                response.groups = try_join_all(each.map(|it| self.offsets(it))).await?.concat()
            }
            PointStep::FindEnds => {
                response.ends =
                    try_join_all(each.map(|asked| self.end_of(asked))).await?.into_iter().flatten().collect();
            }
            PointStep::Upload => {
                response.ends =
                    try_join_all(each.map(|asked| self.upload(asked))).await?.into_iter().flatten().collect();
            }
            PointStep::Create => {
                let curator = self.follow_metadata().curator.as_ref().map(|handle| handle.curator.clone());
                response.point = curator.ok_or_else(moved)?.take(true).await?;
            }
        }
        Ok(())
    }

    async fn hold(&self, shard: PointEnd, token: u64) -> Result<(), ApiError> {
        let answer = self.transactions.submit_to(Some(shard.partition), move |machine, batch, promise| {
            machine.hold_commits(batch, token, promise)
        });
        answer.await.await
    }

    async fn release(&self, shard: PointEnd, token: u64) -> Result<(), ApiError> {
        self.transactions
            .ask_at(shard.partition, move |machine, batch| machine.release_commits(batch, token))
            .await
            .await
    }

    async fn offsets(&self, shard: PointEnd) -> Result<Vec<GroupOffsets>, ApiError> {
        if self
            .replicas
            .image()
            .topics_by_name
            .get(SHARE_STATE_TOPIC)
            .is_some_and(|it| it.id == shard.partition.topic)
        {
            let answer = self.share_states.ask_at(shard.partition, move |states, batch| {
                check_epoch(batch, shard).map(|()| states.tiered_offsets(&batch.image))
            });
            return answer.await.await;
        }
        let answer = self.groups.ask_at(shard.partition, move |groups, batch| {
            check_epoch(batch, shard).map(|()| groups.tiered_offsets(&batch.image))
        });
        answer.await.await
    }

    fn desk(&self, asked: PointEnd) -> Result<Arc<Desk>, ApiError> {
        if self.host.is_none() {
            return Err(ErrorCode::INVALID_CONFIG.because("remote.log.storage.system.enable is not set"));
        }
        let followed = self.follow_metadata();
        let archiver = followed.archivers.get(&asked.partition).filter(|it| it.epoch == asked.leader_epoch);
        archiver.map(|it| it.desk.clone()).ok_or_else(moved)
    }

    async fn end_of(&self, asked: PointEnd) -> Result<Option<PointEnd>, ApiError> {
        self.desk(asked)?;
        let own = self.replicas.get(asked.partition).ok_or_else(moved)?.snapshot();
        let end = own.certain_high_watermark(asked.leader_epoch).ok_or_else(moved)?;
        let manifest = &own.archive().ok_or_else(moved)?.manifest;
        let backlog = match manifest.has_caught_up {
            true => 0,
            false => own.bytes_between(manifest.end()..end).await.map_err(|_| moved())?,
        };
        Ok((backlog <= LARGEST_FIRST_UPLOAD).then_some(PointEnd {
            end,
            last_stable: own.last_stable,
            ..asked
        }))
    }

    /// `None` if the upload is still under way.
    async fn upload(&self, asked: PointEnd) -> Result<Option<PointEnd>, ApiError> {
        let desk = self.desk(asked)?;
        let replica = self.replicas.get(asked.partition).ok_or_else(moved)?;
        if replica.config().tiered.is_none_or(|tiered| tiered.is_copy_disabled) {
            return Err(ErrorCode::OFFSET_NOT_AVAILABLE.because("a topic's uploads have just been stopped"));
        }
        let own = replica.snapshot();
        // Only the loss of records can leave a gap below the local start, and no upload will fill it.
        let committed_end = own.archive().ok_or_else(moved)?.manifest.end();
        let goal = if own.log.start() >= asked.end { asked.end.min(committed_end) } else { asked.end };
        let reaches = |manifest: &Option<Arc<Manifest>>| manifest.as_ref().is_some_and(|it| it.end() >= goal);
        let mut published = desk.published.subscribe();
        if !reaches(&published.borrow()) {
            *desk.wanted_end.lock() = asked.end;
            desk.wake.notify_one();
        }
        let found =
            timeout(UPLOAD_PATIENCE, published.wait_for(reaches)).await.ok().and_then(|it| it.ok()?.clone());
        let Some(manifest) = found else {
            return desk.streak.lasting(Duration::ZERO).map_or(Ok(None), |fault| Err(fault.into()));
        };
        // The cleaner has removed some value in favour of one that the point lacks, or would abort.
        if manifest.rewritten > asked.last_stable {
            return Err(ErrorCode::OFFSET_NOT_AVAILABLE.because("compaction has overtaken an upload"));
        }
        let end = asked.end.min(manifest.end());
        Ok(Some(PointEnd {
            end,
            branch: manifest.branch,
            start: manifest.start.min(end),
            bytes: manifest.bytes(),
            ..asked
        }))
    }
}

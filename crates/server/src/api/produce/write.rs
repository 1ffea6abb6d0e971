//! Validates one partition's batch, and appends it to the log.

use std::sync::Arc;
use std::time::Duration;

use broker::replication::{Acks, Doubts, Replica};
use cluster::metadata::{Image, is_internal};
use log::Verification;
use tokio::sync::oneshot;
use wire::batch::{self, CheckedBatch, Rules};
use wire::kafka::{BatchIndexAndErrorMessage, PartitionProduceResponse};
use wire::peer::Identity;
use wire::{ApiError, ErrorCode, PartitionId, Records, platform};

use crate::api::{Broker, Caller};

const LONG_CHECK: Duration = Duration::from_millis(2);

/// A batch that has passed the topic's rules.
pub struct Write {
    pub replica: Arc<Replica>,
    pub batch: CheckedBatch,
    acks: Acks,
    doubts: Doubts,
    now_ms: i64,
}

pub async fn check(
    broker: &Broker,
    image: &Image,
    id: PartitionId,
    records: Records,
    (acks, version): (i16, i16),
    response: &mut PartitionProduceResponse,
) -> Result<Write, ApiError> {
    if is_internal(&image.topics[&id.topic].name) {
        return Err(ErrorCode::INVALID_TOPIC_EXCEPTION.because("only coordinators write to internal topics"));
    }
    let acks = match acks {
        -1 => Acks::All,
        0 => Acks::None,
        1 => Acks::Leader,
        other => {
            return Err(
                ErrorCode::INVALID_REQUIRED_ACKS.because(format!("acks must be 0, 1 or all, not {other}"))
            );
        }
    };
    let replica =
        broker.replica(image, id).map_err(|code| code.because("this broker does not serve the partition"))?;
    let (config, now_ms) = (replica.config(), broker.platform.host.wall_clock_ms());
    let rules = Rules { allows_zstd: version >= 7, ..config.batch_rules() };
    let began_at = platform::now();
    let checked = batch::check_on(&broker.decompression, records.into_bytes(), rules, now_ms).await;
    // A few bytes can decompress to many, and other connections share this thread.
    if platform::now() > began_at + LONG_CHECK {
        tokio::task::yield_now().await;
    }
    let batch = checked.map_err(|error| {
        let describe = |(batch_index, why)| BatchIndexAndErrorMessage {
            batch_index,
            batch_index_error_message: Some(why),
        };
        response.record_errors = error.records.into_iter().map(describe).collect();
        error.code.because(error.message)
    })?;
    let may_be_deposed = batch.header().producer_id.is_some() && broker.may_be_deposed(image);
    Ok(Write { replica, batch, acks, doubts: Doubts { may_be_deposed, ..Doubts::default() }, now_ms })
}

impl Write {
    pub fn producer(&self) -> Option<Identity> {
        let header = self.batch.header();
        header.producer_id.map(|id| Identity { id, epoch: header.producer_epoch })
    }

    /// Applies the rules for a producer that the partition does not know.
    pub async fn check_producer(&mut self, broker: &Broker, caller: &mut Caller) -> Result<(), ApiError> {
        let Some(id) = self.batch.header().producer_id else { return Ok(()) };
        let (is_another, overtakes) =
            (caller.writer.last != Some(id), caller.writer.overtakes(self.replica.id, self.batch.header()));
        if (is_another || overtakes) && !self.replica.with_log(|log| log.producers().knows(id)).await {
            if overtakes {
                self.doubts.overtakes_its_first = true;
                return Ok(());
            }
            // A client can make up producer ids, so unknown ids count against the same limit as
            // InitProducerId.
            let why = "the client starts producers faster than producer.ids.per.second allows";
            broker
                .new_producers
                .admit(caller)
                .await
                .map_err(|_| ErrorCode::REQUEST_TIMED_OUT.because(why))?;
        }
        caller.writer.last = Some(id);
        Ok(())
    }

    pub async fn append(
        &self,
        verification: Option<Verification>,
        response: &mut PartitionProduceResponse,
    ) -> Result<Option<oneshot::Receiver<()>>, ApiError> {
        let appended =
            self.replica.produce(&self.batch, self.acks, verification, self.doubts, self.now_ms).await?;
        (response.base_offset, response.log_start_offset) =
            (Some(appended.base_offset), Some(appended.log_start));
        if self.batch.header().log_append_time {
            response.log_append_time_ms = appended.timestamp;
        }
        Ok(appended.durable)
    }
}

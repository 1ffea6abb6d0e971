//! What an administrator can ask of a replica.

use std::sync::Arc;

use log::{LogDir, ReadError};
use wire::batch::{self, HEADER_SIZE};
use wire::inspect::FingerprintResponse;
use wire::kafka::ProducerState;
use wire::{ErrorCode, Offset, ProducerId};

use super::Replica;

/// It bounds the time for which the replica is locked.
const FINGERPRINT_BYTES: usize = 1 << 20;

impl Replica {
    /// The log's directory, and its size in bytes.
    pub async fn storage(&self) -> (Arc<LogDir>, u64) {
        let state = self.state.lock().await;
        (state.log.dir().clone(), state.log.size())
    }

    /// Reads committed batches, and has any damage that it meets repaired.
    pub async fn fingerprint(self: &Arc<Self>, from: Offset) -> Result<FingerprintResponse, ErrorCode> {
        let (mut response, mut next) = (FingerprintResponse::default(), from);
        let state = &mut *self.state.lock().await;
        state.check(None)?;
        if from < state.log.start().max(state.log.compaction().rewritten) {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        let bytes = match state.log.read(from, state.high_watermark, FINGERPRINT_BYTES, true).await {
            Ok(None) => return Ok(response),
            Ok(Some(range)) => range.read().await.map_err(|error| self.disk_failed(state, &error).code)?,
            Err(ReadError::Damaged) => Default::default(),
            Err(ReadError::Io(error)) => return Err(self.disk_failed(state, &error).code),
        };
        response.is_damaged = bytes.is_empty();
        for batch in batch::batches(&bytes) {
            let Some(batch) = batch.ok().filter(|it| it.has_valid_crc() && it.header.end_offset() > next)
            else {
                response.is_damaged = true;
                self.verify(state, next).await;
                break;
            };
            next = batch.header.end_offset();
            // The header holds the checksum of the rest.
            response.batches.push((next, crc32c::crc32c(&batch.bytes[..HEADER_SIZE])));
        }
        Ok(response)
    }

    pub async fn knows_producer(&self, id: ProducerId) -> bool {
        self.state.lock().await.log.knows_producer(id)
    }

    /// Any replica answers, from its own log.
    pub async fn producers(&self, now_ms: i64) -> Result<Vec<ProducerState>, ErrorCode> {
        let state = self.state.lock().await;
        state.check(None).map(|()| state.log.active_producers(now_ms))
    }
}

//! What an administrator can ask of a replica.

use std::sync::Arc;

use super::Replica;
use crate::log::LogDir;
use crate::wire::kafka::ProducerState;
use crate::wire::{ErrorCode, ProducerId};

impl Replica {
    /// The log's directory, and its size in bytes.
    pub async fn storage(&self) -> (Arc<LogDir>, u64) {
        let state = self.state.lock().await;
        (state.log.dir().clone(), state.log.size())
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

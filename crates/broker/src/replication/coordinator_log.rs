//! An internal topic's partition, as the coordinator that leads it sees it.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;
use wire::batch::CheckedBatch;
use wire::peer::CoordinatorPosition;
use wire::{ErrorCode, LeaderEpoch, Offset};

use super::Replica;
use super::partition::Appender;

const READ_BYTES: usize = 1 << 20;

/// Every call fails once the leadership of `epoch` has ended.
pub struct CoordinatorLog {
    pub replica: Arc<Replica>,
    pub epoch: LeaderEpoch,
}

impl CoordinatorLog {
    /// Intact batches, committed or not, starting with the batch that holds `from`. `None` at the log's end.
    pub async fn read(&self, from: Offset) -> Result<Option<Bytes>, ErrorCode> {
        let snapshot = self.replica.snapshot();
        snapshot.check_leader(Some(self.epoch))?;
        let log = &snapshot.log;
        let from = from.max(log.start());
        let read = async {
            let Some(slice) = log.read_for_consumer(from, log.end(), READ_BYTES, true).await? else {
                return Ok(None);
            };
            self.replica.unless_damaged(slice.read().await).map(Some)
        };
        self.replica.finish_read(log, read.await)
    }

    /// Whether a write with acks=all would be accepted now, and where the next batch will go.
    pub async fn writable_position(&self) -> (bool, CoordinatorPosition) {
        match Appender::begin(&self.replica, Some(self.epoch), true).await {
            Ok(appender) => (!appender.is_disk_full(), appender.position()),
            Err(_) => {
                (false, CoordinatorPosition { epoch: self.epoch, offset: self.replica.snapshot().log.end() })
            }
        }
    }

    /// Appends even where a producer would be refused, because the coordinator has already acted on these records.
    /// The receiver hears once the whole log, as it then is, has been committed.
    pub async fn append(&self, batches: &[CheckedBatch]) -> Result<oneshot::Receiver<()>, ErrorCode> {
        let appended = async {
            let mut appender = Appender::begin(&self.replica, Some(self.epoch), false).await?;
            for batch in batches {
                appender.append(batch, self.replica.shared.now_ms()).await?;
            }
            appender.commit()
        };
        appended.await.map_err(|error| error.code)
    }
}

//! Hands out producer ids from blocks that the controller grants.

use std::ops::Range;
use std::time::Duration;

use tokio::sync::{Mutex, mpsc};
use tokio::time::timeout;
use wire::ProducerId;
use wire::peer::AllocateProducerIdsRequest;
use wire::platform::Task;

use super::Line;

const BLOCK: u32 = 1000;
const LIMIT: Duration = Duration::from_secs(5);

/// Keeps a spare block, so that producers can start while no controller is active.
pub struct ProducerIds {
    stock: Mutex<(Range<i64>, mpsc::Receiver<Range<i64>>)>,
    _refill: Task,
}

impl ProducerIds {
    pub fn start(mut line: Line) -> Self {
        let (blocks, reserve) = mpsc::channel(1);
        let refill = Task::spawn(async move {
            while let Ok(room) = blocks.reserve().await {
                let first = line.ask(&AllocateProducerIdsRequest { count: BLOCK }, LIMIT).await.first.0;
                room.send(first..first + i64::from(BLOCK));
            }
        });
        Self { stock: Mutex::new((0..0, reserve)), _refill: refill }
    }

    /// `None` if the stock has run out and the controller does not answer.
    pub async fn next(&self) -> Option<ProducerId> {
        let take = async {
            let (block, reserve) = &mut *self.stock.lock().await;
            if block.is_empty() {
                *block = reserve.recv().await?;
            }
            block.next().map(ProducerId)
        };
        timeout(LIMIT, take).await.ok()?
    }
}

//! The end of a transaction, on the leader of one of its partitions.

use std::sync::Arc;

use tokio::sync::oneshot;
use wire::peer::TransactionResult;
use wire::{ErrorCode, platform};

use super::replica::{Replica, Role, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Coordinator(TransactionResult),
    /// For a transaction that no coordinator will end. Of its stamp, only the epoch counts.
    Operator(TransactionResult),
}

impl Replica {
    /// Appends a marker, unless the log has it or a later one. The receiver hears once that is committed.
    pub async fn mark(self: &Arc<Self>, order: Order) -> Result<oneshot::Receiver<()>, ErrorCode> {
        let state = &mut *self.state.lock().await;
        let outcome = self.mark_in(state, order).await;
        self.settle(state, platform::now());
        outcome
    }

    async fn mark_in(
        self: &Arc<Self>,
        state: &mut State,
        order: Order,
    ) -> Result<oneshot::Receiver<()>, ErrorCode> {
        state.leader(None)?.admit(true, &self.shared.peers.read(), platform::now()).map_err(|it| it.code)?;
        let (Order::Coordinator(result) | Order::Operator(result)) = order;
        let last = state.log.last_marker_position(result.producer.id);
        let due = match order {
            // A repeat that has been slow to arrive would otherwise end the producer's next transaction.
            Order::Coordinator(_) => Some(result).filter(|it| last < Some(it.coordinator_position)),
            Order::Operator(_) if last.is_some_and(|it| it.epoch > result.coordinator_position.epoch) => {
                return Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED);
            }
            Order::Operator(_) => match state.log.open_epoch(result.producer.id) {
                Some(epoch) if epoch != result.producer.epoch => {
                    return Err(ErrorCode::INVALID_PRODUCER_EPOCH);
                }
                open => open
                    .map(|_| TransactionResult { coordinator_position: last.unwrap_or_default(), ..result }),
            },
        };
        if let Some(result) = due {
            // Even on a disk that is nearly full: it is small, and readers wait for it.
            let now_ms = self.shared.platform.host.wall_clock_ms();
            let batch = state.log.marker(result).batch(now_ms);
            let appended = state.log.append(&batch, state.partition.leader_epoch, now_ms).await;
            appended.map_err(|error| self.disk_failed(state, &error).code)?;
            self.grew(state, batch.header().size);
            state.feeds.wake(self.id);
        }
        let Role::Leader(leadership) = &mut state.role else { unreachable!("the lock is held") };
        Ok(leadership.awaiting_commit.add(state.log.end()))
    }
}

//! How the elected leader of a mirrored partition gets rid of void records. Its followers then truncate as they do
//! after any election.

use std::sync::Arc;

use cluster::metadata::{Event, Stretch};
use log::Origin;
use wire::ErrorCode;

use super::{Replica, Serving, Snapshot};

impl Snapshot {
    fn due_cut(&self) -> Option<Stretch> {
        let is_elected = self.serving == Serving::Idle
            && self.partition.leader == Some(self.replica.shared.config.node_id);
        self.partition.lineage.void_from(|epoch| self.log.end_before_epoch(epoch)).filter(|_| is_elected)
    }
}

impl Replica {
    /// Sets the void records aside, truncates them, and takes up the leadership.
    pub(in crate::replication) async fn cut(self: &Arc<Self>) -> Result<(), ErrorCode> {
        let before = self.snapshot();
        before.check_disk()?;
        let Some(cut @ Stretch { from, .. }) = before.due_cut() else { return Ok(()) };
        let prepared = async {
            Ok((self.account_for_loss(&before, from).await?, before.log.reach_of_truncation(from).await?))
        };
        let (loss, reach) = self.finish_read(&before.log, prepared.await)?;
        let mut writer = self.writer().await;
        let now = self.snapshot();
        if now.due_cut() != Some(cut)
            || now.log.end() != before.log.end()
            || now.log.compaction() != before.log.compaction()
        {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        loss.into_iter().for_each(|note| self.shared.outbox.note(note));
        // Compaction may have removed an old value because of a newer one that is now void.
        let (outcome, text) = match reach < writer.compaction().rewritten || from < writer.next_start() {
            true => (
                writer.reset(Origin::default()).await,
                "is starting over, with a new copy of the source".into(),
            ),
            false => {
                (writer.truncate(from).await, format!("truncated to offset {from}, where the source differs"))
            }
        };
        outcome.map_err(|error| self.disk_failed(&error).code)?;
        self.tell(Event::TRUNCATION, &text);
        // The high watermark must fall with the log before the new leader takes it over.
        writer.publish(|_| ());
        self.assume_role(writer, now.partition, None).await;
        Ok(())
    }
}

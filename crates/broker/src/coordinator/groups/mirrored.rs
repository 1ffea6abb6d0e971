//! The offsets that a mirror copies from its source's groups.

use cluster::metadata::Image;
use wire::{ApiError, LeaderEpoch, Offset, PartitionId};

use super::Groups;
use super::records::Committed;
use crate::coordinator::WriteBatch;

#[derive(Clone, Debug)]
pub struct MirroredOffset {
    pub partition: PartitionId,
    pub offset: Offset,
    pub metadata: String,
}

pub(super) fn last_break(image: &Image, id: PartitionId) -> Option<LeaderEpoch> {
    image.partitions.get(&id)?.lineage.last_break()
}

impl Committed {
    /// Where the group goes on, if the partition has since been cut or promoted below its offset. Other records follow
    /// there now, and the group must not skip them.
    pub(super) fn cut_to(&self, image: &Image, index: i32) -> Option<Offset> {
        let partition = image.partitions.get(&PartitionId { topic: self.topic_id, index })?;
        partition.lineage.break_since(self.after_break).filter(|&from| from < self.offset)
    }
}

impl Groups {
    /// Gives a group the offsets that it has on the source of `mirror`. Returns false if the group keeps any offsets of
    /// its own: it has members here, or has committed here since the topic became a copy.
    pub(crate) fn copy_offsets(
        &mut self,
        batch: &mut WriteBatch,
        mirror: &str,
        id: &str,
        offsets: Vec<MirroredOffset>,
    ) -> Result<bool, ApiError> {
        self.check_room(id)?;
        batch.check_can_commit()?;
        let image = batch.image.clone();
        Ok(self.with(id, batch, |group, scope| {
            if !group.members.is_empty() {
                return false;
            }
            // An offset that is not written again now and then would expire right after the promotion.
            let stale_before_ms = scope.batch.now_ms - scope.config.retention.as_millis() as i64 / 8;
            let mut takes_all = true;
            for MirroredOffset { partition, offset, metadata } in offsets {
                let topic =
                    image.topics.get(&partition.topic).filter(|topic| topic.source.mirror() == Some(mirror));
                let Some(topic) = topic else { continue };
                let after_break = last_break(&image, partition);
                match group.offset(topic, partition.index) {
                    Some(own) if own.copy_since == topic.source.since => takes_all = false,
                    Some(known)
                        if (known.offset, &known.metadata, known.leader_epoch)
                            == (offset, &metadata, None)
                            && known.after_break == after_break
                            && known.committed_ms > stale_before_ms => {}
                    _ => {
                        // The source's leader epoch would mean nothing here.
                        let (committed_ms, topic_id) = (scope.batch.now_ms, topic.id);
                        let copy = Committed {
                            offset,
                            metadata,
                            committed_ms,
                            topic_id,
                            after_break,
                            ..Committed::default()
                        };
                        group.overrule(scope, topic, partition.index, Some(copy));
                        scope.batch.part();
                    }
                }
            }
            takes_all
        }))
    }
}

//! Keeps the loss receipts of elections that may have lost commits, and applies brokers' notes to the receipts and the history.

use std::sync::Arc;

use cluster::metadata::{Event, Loss, Partition, Record};
use wire::peer::Note;
use wire::{ApiError, ErrorCode, NodeId, Offset, PartitionId};

use super::{Controller, Draft};

/// The most loss receipts that one partition keeps.
const MAX_RECEIPTS: usize = 4;

impl Controller {
    pub(super) fn open_receipt(draft: &mut Draft, loss: Loss) {
        let partition = loss.partition;
        let oldest = draft.image().losses_of(partition).nth_back(MAX_RECEIPTS - 1).map(|it| it.leader_epoch);
        oldest.into_iter().for_each(|epoch| draft.write(Record::RemoveLoss((partition, epoch))));
        draft.write(Record::Loss(Arc::new(Loss { time_ms: draft.time_ms, ..loss })));
    }

    /// Leaves a receipt if the most complete log, which ends at `end`, may lack commits. Each commit was synced on the
    /// minimum ISR of its time, so it is safe unless that many replicas are depleted, or the topic does not sync.
    pub(super) fn audit_comparison(
        draft: &mut Draft,
        id: PartitionId,
        elected: &Partition,
        depleted: &[NodeId],
        end: Offset,
    ) {
        let cause = if draft.image().cluster.format < 2 {
            return;
        } else if depleted.len() >= elected.synced_copies().into() {
            format!("brokers {depleted:?} have lost their copies")
        } else if draft.image().caches_writes(id.topic, &elected.replicas) {
            "the topic caches writes, and every complete replica stopped uncleanly".into()
        } else {
            return;
        };
        let text = format!("committed records from offset {end} on may be LOST, because {cause}");
        draft.explain(draft.event_of(id, Event::LOSS, depleted.to_vec(), &text));
        let leader_epoch = elected.leader_epoch;
        Self::open_receipt(
            draft,
            Loss { partition: id, leader_epoch, from: end, is_final: true, ..Loss::default() },
        );
    }

    pub(super) fn take_note(draft: &mut Draft, sender: NodeId, note: &Note) {
        if !draft.image().partitions.contains_key(&note.partition) {
            return;
        }
        if !note.text.is_empty() {
            let event = draft.event_of(note.partition, &note.kind, vec![sender], &note.text);
            // A retried request repeats its notes. The retry follows at once, so only recent
            // events are checked.
            let is_same = |it: &Arc<Event>| it.time_ms == note.time_ms && it.text == event.text;
            if !draft.image().history.of_partitions().take(2 * Note::MAX_IN_REQUEST).any(is_same) {
                draft.explain(Event { time_ms: note.time_ms, ..event });
            }
        }
        let Some(key) = note.lost_in.map(|epoch| (note.partition, epoch)) else { return };
        if let Some(from) = note.cut_from.filter(|_| !draft.image().losses.contains_key(&key)) {
            let (partition, leader_epoch) = key;
            let is_of_mirror = draft.image().partitions[&partition].lineage.is_copy();
            Self::open_receipt(
                draft,
                Loss { partition, leader_epoch, from, is_of_mirror, ..Loss::default() },
            );
        }
        let Some(old) = draft.image().losses.get(&key).cloned() else { return };
        let mut loss = Loss::clone(&old);
        (loss.from, loss.to) = (loss.from.min(note.cut_from.unwrap_or(loss.from)), loss.to.max(note.cut_to));
        if note.is_set_aside && !loss.set_aside_on.contains(&sender) {
            loss.set_aside_on.push(sender);
        }
        for (group, &offset) in &note.groups {
            if loss.groups.len() < Loss::MAX_GROUPS {
                loss.groups.entry(group.clone()).or_insert(offset);
            }
        }
        if loss != *old {
            draft.write(Record::Loss(Arc::new(loss)));
        }
    }

    pub(super) fn forget_losses(draft: &mut Draft, id: PartitionId) -> Result<(), ApiError> {
        let epochs = Vec::from_iter(draft.image().losses_of(id).map(|it| it.leader_epoch));
        if epochs.is_empty() {
            let why = format!("{} has no loss on record", draft.image().name_of(id));
            return Err(ErrorCode::INVALID_REQUEST.because(why));
        }
        epochs.into_iter().for_each(|epoch| draft.write(Record::RemoveLoss((id, epoch))));
        let text = "an operator has dismissed its losses, and what was set aside is deleted";
        draft.explain(draft.event_of(id, Event::LOSS, Vec::new(), text));
        Ok(())
    }
}

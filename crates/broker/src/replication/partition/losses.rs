//! What a replica does before it truncates records that were committed, or may have been.

use std::io;

use cluster::metadata::Event;
use wire::peer::Note;
use wire::{LeaderEpoch, Offset};

use super::Replica;
use crate::replication::Snapshot;

impl Replica {
    /// Sets aside the records from `from` on if they may have been committed, and returns the report of that.
    /// A follower's high watermark trails the old leader's, so after an unclean election all of them may have been.
    pub(super) async fn account_for_loss(
        &self,
        snapshot: &Snapshot,
        from: Offset,
    ) -> io::Result<Option<Note>> {
        // A copy that starts over also drops records that its source has.
        let (lineage, end) = (&snapshot.partition.lineage, snapshot.log.end());
        let cut = lineage.cut_since(snapshot.log.last_epoch()).filter(|cut| lineage.is_copy() || cut.1 < end);
        let from = from.max(snapshot.log.start()).max(cut.map_or(from, |(_, cut_from)| cut_from));
        let image = self.shared.image.load_full();
        let election = image
            .losses_of(self.id)
            .map(|loss| loss.leader_epoch)
            .find(|&epoch| Some(epoch) > snapshot.log.last_epoch());
        // After `quorum recover`, a broker that came back too late for the election may hold the only copy of a whole log.
        let renewed_in =
            Some(image.recovery.first_epoch).filter(|&first| snapshot.log.last_epoch() < Some(first));
        let renewed_in = renewed_in.filter(|_| image.cluster.generation > 0);
        let cut_in = cut.map(|(epoch, _)| epoch);
        let election = election.or(cut_in).or(renewed_in.map(LeaderEpoch::next));
        if from >= end || election.is_none() && from >= snapshot.high_watermark {
            return Ok(None);
        }
        let who = if cut.is_some() { "the mirror's source" } else { "the new leader" };
        if from < snapshot.high_watermark {
            let last = snapshot.high_watermark + -1;
            tracing::error!("{}: committed offsets {from} to {last} are LOST: {who} lacks them", self.name);
        }
        let lost_in = election.unwrap_or(snapshot.partition.leader_epoch);
        let limit = match renewed_in {
            Some(_) => u64::MAX,
            // A leader that cuts a copy keeps all of the records, since no other cluster has them.
            None if snapshot.partition.leader == Some(self.shared.config.node_id) => u64::MAX,
            None if snapshot.log.dir().is_full() => 0,
            None => self.shared.config.set_aside_bytes,
        };
        let kept = snapshot.log.set_aside().add(from, lost_in, limit).await?;
        let text = format!(
            "held offsets {from} to {}, which {who} lacks; {}",
            end + -1,
            match kept {
                _ if kept >= end => "they are set aside".into(),
                _ if kept > from => format!("those below {kept} are set aside"),
                _ => "none could be set aside".to_owned(),
            }
        );
        Ok(Some(Note {
            lost_in: Some(lost_in),
            cut_from: Some(from),
            cut_to: Some(end),
            is_set_aside: kept > from,
            ..self.event(Event::LOSS, &text)
        }))
    }
}

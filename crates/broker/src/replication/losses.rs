//! What a follower does before it cuts records that were committed, or may have been.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use cluster::metadata::Event;
use wire::peer::Note;
use wire::{ErrorCode, LeaderEpoch, Offset};

use super::replica::{Replica, State};

impl Replica {
    /// Its own watermark trails the old leader's, so after an unclean election all that it cuts counts.
    pub(super) async fn account_for_loss(&self, state: &mut State, from: Offset) -> io::Result<()> {
        let (from, end) = (from.max(state.log.start()), state.log.end());
        let image = self.shared.image.lock().clone();
        let election =
            image.losses_of(self.id).map(|it| it.leader_epoch).find(|&it| Some(it) > state.log.last_epoch());
        // A broker that a new quorum heard of too late may hold the only copy of a whole log.
        let renewed_in = Some(image.recovery.first_epoch).filter(|&it| state.log.last_epoch() < Some(it));
        let renewed_in = renewed_in.filter(|_| image.cluster.generation > 0);
        let election = election.or(renewed_in.map(LeaderEpoch::next));
        if from >= end || election.is_none() && from >= state.high_watermark {
            return Ok(());
        }
        if from < state.high_watermark {
            let last = state.high_watermark + -1;
            tracing::error!(
                "{}: committed offsets {from} to {last} are LOST: the new leader lacks them",
                self.name
            );
        }
        let lost_in = election.unwrap_or(state.partition.leader_epoch);
        let limit = match renewed_in {
            Some(_) => u64::MAX,
            None if state.log.dir().is_full() => 0,
            None => self.shared.config.set_aside_bytes,
        };
        let kept = state.log.set_aside(from, lost_in, limit).await?;
        let text = format!(
            "held offsets {from} to {}, which the new leader lacks; {}",
            end + -1,
            match kept {
                _ if kept >= end => "they are set aside".into(),
                _ if kept > from => format!("those below {kept} are set aside"),
                _ => "none could be set aside".to_owned(),
            }
        );
        self.shared.outbox.note(Note {
            lost_in: Some(lost_in),
            cut_from: Some(from),
            cut_to: Some(end),
            is_set_aside: kept > from,
            ..self.event(Event::LOSS, &text)
        });
        Ok(())
    }

    pub async fn read_set_aside(self: &Arc<Self>, position: u64) -> Result<Bytes, ErrorCode> {
        let state = &mut *self.state.lock().await;
        state.check(None)?;
        state.log.read_set_aside(position).await.map_err(|error| self.disk_failed(state, &error).code)
    }

    pub(super) async fn drop_set_aside(self: &Arc<Self>) {
        let state = &mut *self.state.lock().await;
        if let Err(error) = state.log.drop_set_aside().await {
            self.disk_failed(state, &error);
        }
    }
}

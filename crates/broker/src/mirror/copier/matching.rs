//! Finds the source's leader, and makes sure that the copy is a prefix of that leader's log.

use std::time::Instant;

use wire::peer::Proposed;
use wire::{ErrorCode, Offset, TopicId, batch};

use super::Copier;
use crate::mirror::client::Route;
use crate::mirror::compare;
use crate::mirror::lane::Fetched;
use crate::mirror::source::Feed;
use crate::mirror::trouble::Trouble;
use crate::replication::Snapshot;

impl Copier {
    pub(super) async fn route(&self, since: Instant) -> Result<Route, Trouble> {
        let layout = self.worker.source()?.layout(since).await?;
        match layout.topics.get(&self.topic) {
            None => {
                return Err(
                    self.broken_off("the source has deleted the topic, or hides it from the mirror's user")
                );
            }
            Some(topic) if topic.id != self.source_topic && self.source_topic != TopicId::ZERO => {
                return Err(self.broken_off("the source has deleted the topic, and made it anew"));
            }
            Some(_) => {}
        }
        let route = layout.route(&self.topic, self.id.index)?;
        if route.epoch >= self.replica()?.1.partition.lineage.source_leader_epoch {
            Ok(route)
        } else if self.source_topic == TopicId::ZERO {
            Err(self.broken_off("the source's leader epoch has gone back, so the topic was made anew"))
        } else {
            Err(Trouble::passing("the source names a leader that has been replaced"))
        }
    }

    /// Returns if the copy is a prefix of that leader's log. Otherwise it has the copy cut back (KIP-320).
    pub(super) async fn match_source(&mut self, feed: &Feed, route: &Route) -> Result<(), Trouble> {
        let (replica, own) = self.replica()?;
        let (lineage, end) = (&own.partition.lineage, own.log.end());
        let mut shared = end;
        while let Some(epoch) = lineage.epoch_to_ask(shared) {
            let lower = lineage.shared_end(shared, feed.end_of_epoch(route, epoch).await?);
            if std::mem::replace(&mut shared, lower) == lower {
                break;
            }
        }
        if self.source_topic == TopicId::ZERO && end > own.log.start() {
            self.recognise(feed, route, &own, shared).await?;
        }
        if shared == end {
            return Ok(());
        }
        replica.propose_for_copy(self.epoch, end, Proposed::Cut(shared)).await;
        Err(Trouble::local(format!(
            "the copy is being cut back to offset {shared}, because the source has lost the rest"
        )))
    }

    /// A source without topic ids can show only by its records that the topic is still the one that was copied.
    async fn recognise(
        &self,
        feed: &Feed,
        route: &Route,
        own: &Snapshot,
        shared: Offset,
    ) -> Result<(), Trouble> {
        let anew =
            || self.broken_off("the source holds other records than were copied, so the topic was made anew");
        if shared <= own.log.start() {
            return Err(anew());
        }
        let last = shared + -1;
        let Fetched { data, room: _room, .. } = feed.fetch(route, last).await?;
        match data.error_code {
            ErrorCode::NONE => {}
            ErrorCode::OFFSET_OUT_OF_RANGE if shared == own.log.end() => return Ok(()),
            code => return Err(Trouble::refused("to send records", code)),
        }
        let ours = own.read_batches(last, 0).await.map_err(|_| Trouble::local("the copy cannot be read"))?;
        // The source's cleaner may have removed the copy's last record. But only a match justifies a cut.
        let is_whole = shared == own.log.end();
        let has_records =
            batch::batches(&ours).next().is_some_and(|it| it.is_ok_and(|it| it.header.record_count > 0));
        if !is_whole && !has_records {
            return Err(anew());
        }
        let (theirs, rewritten) = (data.records.into_bytes(), if is_whole { shared } else { Offset(0) });
        let sides = compare::Sides { theirs, ours, is_compacted: is_whole, rewritten };
        let offsets = if is_whole { Offset(0) } else { last }..shared;
        let difference = self.worker.host.platform.compute(move || sides.difference(offsets)).await;
        difference.map_or(Ok(()), |_| Err(anew()))
    }
}

//! A slow active controller delays every failover, so it lets another voter take over.

use std::sync::atomic::Ordering;
use std::time::Duration;

use cluster::metadata::{BrokerState, Event, MaintenanceState};
use tokio::time::sleep;
use wire::peer::{MetadataFollower, Profile};
use wire::{NodeId, platform};

use super::Driver;

/// After an attempt, this node makes no other for this many stall limits. So even if every controller seems slow, the
/// role moves seldom.
const REST: u32 = 150;

impl Driver {
    /// How often this process has found itself slow, and asked another voter to take over.
    pub fn step_downs(&self) -> u64 {
        self.step_downs.load(Ordering::Relaxed)
    }

    pub(super) async fn step_down_when_slow(&self) -> ! {
        loop {
            self.may_be_slow.notified().await;
            let Some(why) = self.unfitness() else { continue };
            let Some(successor) = self.fit_successor().await else {
                sleep(self.config.session_timeout).await;
                continue;
            };
            let (me, other) = (self.config.node_id, successor.node);
            let event = Event::of_node(
                Event::SLOW,
                me,
                format!("controller {me} hands over to controller {other}, because {why}"),
            );
            if self.requests.decide(move |_, draft, _| draft.explain(event)).await.is_some() {
                self.step_downs.fetch_add(1, Ordering::Relaxed);
                self.quorum.transfer_leadership(&successor).await;
                sleep(self.config.stall.limit * REST).await;
            }
        }
    }

    pub(super) fn unfitness(&self) -> Option<String> {
        let image = Some(self.quorum.image()).filter(|image| image.cluster.format >= 2)?;
        let rules = self.config.stall;
        let by_others = self.consult(|controller| controller.unfitness(&image, platform::now()))?;
        let own_disk =
            self.quorum.slow_syncs(rules.limit).filter(|it| it.is_lasting && rules.leaves_out_slow);
        by_others.or(own_disk.map(|trouble| format!("its syncs take {} ms", trouble.wait.as_millis())))
    }

    async fn fit_successor(&self) -> Option<MetadataFollower> {
        let quorum = self.quorum.describe_members()?;
        let profiles = self.profiles(&quorum).await;
        let image = self.quorum.image();
        let is_quick =
            |profile: &Profile| Duration::from_millis(profile.sync_ms.into()) < self.config.stall.limit / 2;
        let is_well = |id: NodeId| {
            image.maintenance_state_of(id) == MaintenanceState::InService
                && image
                    .brokers
                    .get(&id)
                    .is_none_or(|it| it.state == BrokerState::Active && !it.impairment.is_some())
        };
        let others = quorum.followers.into_iter().filter(|it| it.votes && it.node != self.config.node_id);
        others
            .filter(|it| is_well(it.node) && profiles.get(&it.node).is_some_and(is_quick))
            .max_by_key(|it| it.end)
    }
}

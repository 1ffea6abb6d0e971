//! The readiness probe: whether this node does its whole share of the work, so that another node may restart.

use std::sync::atomic::Ordering;
use std::time::Duration;

use cluster::client::Link;
use cluster::metadata::{Image, Partition};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;
use wire::peer::{DescribeVotersRequest, DescribeVotersResponse};
use wire::{NodeId, PartitionId};

use super::{Monitor, Serving};

/// Kubernetes gives a probe one second, unless it is told otherwise.
const QUORUM_LIMIT: Duration = Duration::from_millis(800);

impl Monitor {
    /// Asks the active controller to describe the quorum. `None` on a node that is no controller.
    pub(super) async fn ask_quorum(&self) -> Option<DescribeVotersResponse> {
        let quorum = &self.roles.driver.get()?.quorum;
        let ask = |(_, address)| async move {
            let request = DescribeVotersRequest::default();
            let answer = Link::new(quorum.network(), address).call(&request, QUORUM_LIMIT).await;
            answer.ok().filter(|it| !it.error_code.is_error())
        };
        let answers = FuturesUnordered::from_iter(quorum.voters().into_iter().map(ask));
        timeout(QUORUM_LIMIT, answers.filter_map(std::future::ready).next()).await.ok()?
    }

    pub(super) fn readiness(&self, quorum: Option<&DescribeVotersResponse>) -> Result<(), String> {
        let me = self.config.node_id;
        if self.roles.is_stopping.load(Ordering::Relaxed) {
            return Err("it is stopping".into());
        }
        if self.config.is_controller {
            let own = &self.roles.driver.get().ok_or("it is reading the metadata log")?.quorum;
            let followers = &quorum.ok_or("it reaches no active controller")?.followers;
            if !followers.iter().any(|it| (it.node, it.store, it.is_live) == (me, own.store(), true)) {
                return Err("it has not caught up with the metadata log".into());
            }
            if own.has_outdated_voter(me, own.store()) {
                return Err("it has lost its disk, and has not yet got its vote back".into());
            }
        }
        if self.config.is_broker {
            let starting = "it is recovering its logs, or waiting for a controller to admit it";
            self.roles.serving.get().ok_or(starting)?.readiness(me, self.is_detailed)?;
        }
        Ok(())
    }
}

impl Serving {
    fn readiness(&self, me: NodeId, may_name_topics: bool) -> Result<(), String> {
        let image = self.replicas.image();
        if *self.disk_hangs.borrow() {
            return Err("its disk hangs".into());
        }
        if self.controllers.active().is_none() {
            return Err("it reaches no active controller, and so cannot tell whether it is in sync".into());
        }
        if !self.controllers.is_in_touch(image.version) {
            return Err("it has been out of touch, and has not yet heard what became of it".into());
        }
        if !image.is_active(me) {
            return Err(format!("the controller counts it as {}", image.state_of(me)));
        }
        let behind = image.partitions.iter().filter(|(_, it)| is_behind(&image, it, me));
        let behind: Vec<PartitionId> = behind.map(|(&id, _)| id).collect();
        match behind.is_empty() {
            true => Ok(()),
            false if may_name_topics => Err(format!("it is not in the ISR of {}", image.names_of(&behind))),
            false => Err(format!("it is not in the ISR of {} of its partitions", behind.len())),
        }
    }
}

/// Whether this broker has yet to join the partition's ISR. A leaderless partition that waits for another
/// broker does not count, or an ordered start would never get to that broker.
fn is_behind(image: &Image, partition: &Partition, me: NodeId) -> bool {
    let awaits_another =
        || partition.leader.is_none() && !partition.replicas.iter().all(|&it| image.is_active(it));
    partition.assignment().contains(&me) && !partition.isr.contains(&me) && !awaits_another()
}

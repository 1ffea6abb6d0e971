//! Carries the replicas' proposals and reports to the controller, many in one request.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Replicas;
use crate::membership::Line;
use crate::metadata::Partition;
use crate::wire::peer::{AlterPartitionsRequest, LogReport, Proposal};
use crate::wire::{BrokerEpoch, NodeId, PartitionId};

#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    Propose(Proposal),
    /// The partition has no leader, and this is what the replica could offer.
    Log(LogReport),
    /// The replica cannot be relied on to hold the commits.
    Forfeit,
}

impl Report {
    /// What the controller must hear of a replica whose log cannot be used.
    pub fn of_failure(partition: &Partition, me: NodeId) -> Option<Self> {
        (partition.trusts(me) || partition.leader.is_none()).then_some(Self::Forfeit)
    }
}

/// Holds each partition's latest report.
#[derive(Default)]
pub struct Outbox {
    reports: Mutex<BTreeMap<PartitionId, Report>>,
    posted: Notify,
}

impl Outbox {
    pub fn post(&self, partition: PartitionId, report: Report) {
        self.reports.lock().insert(partition, report);
        self.posted.notify_one();
    }
}

impl Replicas {
    /// Answers are not read: what came of a report arrives as metadata, in order with all else.
    pub(super) async fn send_reports(&self, mut line: Line, epoch: BrokerEpoch) -> ! {
        let outbox = &self.shared.outbox;
        loop {
            outbox.posted.notified().await;
            let reports = std::mem::take(&mut *outbox.reports.lock());
            let (node, version) = (self.shared.config.node_id, self.newest_image().version);
            let mut request =
                AlterPartitionsRequest { node, epoch, version, ..AlterPartitionsRequest::default() };
            for (partition, report) in reports {
                match report {
                    Report::Propose(proposal) => request.proposals.push((partition, proposal)),
                    Report::Log(log) => request.logs.push((partition, log)),
                    Report::Forfeit => request.forfeited.push(partition),
                }
            }
            line.ask(&request, self.shared.config.session_timeout * 2).await;
        }
    }
}

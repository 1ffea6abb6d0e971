//! Carries the replicas' proposals and reports to the controller, many in one request.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Replicas;
use crate::membership::Line;
use crate::wire::peer::{AlterPartitionsRequest, LogReport, Proposal};
use crate::wire::{BrokerEpoch, PartitionId};

#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    Propose(Proposal),
    /// The partition has no leader, and this is what the replica could offer.
    Log(LogReport),
    /// The replica is still trusted, and its disk has failed.
    Forfeit,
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
            let (node, version) = (self.shared.config.node_id, *self.applying.lock());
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

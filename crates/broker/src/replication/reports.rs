//! Carries the replicas' proposals and reports to the controller, many in one request.

use std::collections::{BTreeMap, VecDeque};

use cluster::membership::Line;
use cluster::metadata::Partition;
use parking_lot::Mutex;
use tokio::sync::Notify;
use wire::peer::{AlterPartitionsRequest, LogReport, Note, Proposal};
use wire::{BrokerEpoch, NodeId, PartitionId};

use super::Replica;
use super::shared::Shared;

#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    Propose(Proposal),
    /// The partition has no leader, and this is what the replica could offer.
    Log(LogReport),
    /// The replica cannot be relied on to hold the commits.
    LeaveIsrAndElr,
}

impl Report {
    /// What the controller must hear of a replica whose log cannot be used.
    pub fn of_failure(partition: &Partition, me: NodeId) -> Option<Self> {
        (partition.trusts(me) || partition.leader.is_none()).then_some(Self::LeaveIsrAndElr)
    }
}

/// Beyond it the oldest go, as they would from the history.
const MAX_NOTES: usize = 10_000;

/// Holds each partition's latest report, and notes for the history.
#[derive(Default)]
pub struct Outbox {
    reports: Mutex<BTreeMap<PartitionId, Report>>,
    notes: Mutex<VecDeque<Note>>,
    posted: Notify,
}

impl Outbox {
    pub fn post(&self, partition: PartitionId, report: Report) {
        self.reports.lock().insert(partition, report);
        self.posted.notify_one();
    }

    pub fn note(&self, note: Note) {
        let mut notes = self.notes.lock();
        if notes.len() == MAX_NOTES {
            notes.pop_front();
        }
        notes.push_back(note);
        self.posted.notify_one();
    }

    fn take_notes(&self) -> Vec<Note> {
        let mut notes = self.notes.lock();
        let count = notes.len().min(Note::MAX_IN_REQUEST);
        if count < notes.len() {
            self.posted.notify_one();
        }
        notes.drain(..count).collect()
    }
}

impl Replica {
    /// An event for the cluster's history. `text` says what this broker did.
    pub(super) fn event(&self, kind: &str, text: &str) -> Note {
        let (node, time_ms) = (self.shared.config.node_id, self.shared.platform.host.wall_clock_ms());
        Note {
            partition: self.id,
            time_ms,
            kind: kind.into(),
            text: format!("broker {node} {text}"),
            ..Note::default()
        }
    }

    /// Logs it too, since the controller may not hear of it for a while.
    pub(super) fn tell(&self, kind: &str, text: &str) {
        tracing::info!("{}: {text}", self.name);
        self.shared.outbox.note(self.event(kind, text));
    }
}

impl Shared {
    /// Answers are not read: what came of a report arrives as metadata, in order with all else.
    pub async fn send_reports(&self, mut line: Line, epoch: BrokerEpoch) -> ! {
        let outbox = &self.outbox;
        loop {
            outbox.posted.notified().await;
            let reports = std::mem::take(&mut *outbox.reports.lock());
            let mut request = AlterPartitionsRequest {
                node: self.config.node_id,
                epoch,
                version: self.image.load().version,
                notes: outbox.take_notes(),
                ..AlterPartitionsRequest::default()
            };
            for (partition, report) in reports {
                match report {
                    Report::Propose(proposal) => request.proposals.push((partition, proposal)),
                    Report::Log(log) => request.logs.push((partition, log)),
                    Report::LeaveIsrAndElr => request.leaves_isr_and_elr.push(partition),
                }
            }
            line.ask(&request, self.config.session_timeout * 2).await;
        }
    }
}

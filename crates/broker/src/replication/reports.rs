//! Carries the replicas' proposals and reports to the controller, many in one request.

use std::collections::{BTreeMap, VecDeque};

use cluster::metadata::Partition;
use parking_lot::Mutex;
use tokio::sync::Notify;
use wire::peer::{AlterPartitionsRequest, LogReport, Note, Proposal};
use wire::{NodeId, PartitionId};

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

/// Beyond this many, the oldest notes are dropped, as they would be from the history.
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

    /// Waits until something has been posted, and takes it. The caller fills in who is sending it.
    pub async fn next_request(&self) -> AlterPartitionsRequest {
        self.posted.notified().await;
        let mut request =
            AlterPartitionsRequest { notes: self.take_notes(), ..AlterPartitionsRequest::default() };
        for (partition, report) in std::mem::take(&mut *self.reports.lock()) {
            match report {
                Report::Propose(proposal) => request.proposals.push((partition, proposal)),
                Report::Log(log) => request.logs.push((partition, log)),
                Report::LeaveIsrAndElr => request.leaves_isr_and_elr.push(partition),
            }
        }
        request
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

//! The audit behind `highwater check`: risks to the cluster's data or service, and the fix for each.

mod faults;
mod mirrors;
mod queues;
mod risks;
mod tiering;

use std::collections::{BTreeMap, BTreeSet};

use cluster::metadata::Image;
use serde::Serialize;
use wire::PartitionId;

use super::ClusterSnapshot;

const HOUR_MS: i64 = 3_600_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// Names the kind of finding, for programs.
    pub code: &'static str,
    pub severity: Severity,
    pub problem: String,
    /// The remedy, as a command if a command is enough.
    pub fix: String,
    /// The partitions of which `problem` names the first few, by topic.
    pub partitions: BTreeMap<String, Vec<i32>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Records are lost, or some reads, writes or elections have stopped.
    Outage,
    /// Something is wrong now, and the cluster works in spite of it.
    Fault,
    /// Something could go wrong.
    Risk,
}

const OUTAGES: [&str; 6] = ["lost-records", "no-quorum", "recovering", "offline", "stalled", "under-min-isr"];

struct Audit<'a> {
    snapshot: &'a ClusterSnapshot,
    image: &'a Image,
    /// That of the next findings, unless they are outages.
    severity: Severity,
    findings: Vec<Finding>,
}

/// Returns the findings: current faults first, and then risks.
pub fn check(snapshot: &ClusterSnapshot, now_ms: i64) -> Vec<Finding> {
    let mut audit =
        Audit { snapshot, image: &snapshot.image, severity: Severity::Fault, findings: Vec::new() };
    audit.losses();
    audit.nodes();
    audit.slow_nodes();
    audit.health();
    audit.addresses();
    audit.disks();
    audit.mirrors();
    audit.tiering();
    audit.dead_letters();
    audit.severity = Severity::Risk;
    snapshot.image.topics_by_name.values().for_each(|topic| audit.topic(topic));
    audit.voters();
    audit.writers();
    audit.flapping(now_ms);
    audit.quick_rules();
    audit.leaders();
    audit.findings
}

impl Audit<'_> {
    fn find(&mut self, code: &'static str, problem: impl Into<String>, fix: impl Into<String>) {
        self.find_in(&[], code, problem, fix);
    }

    fn find_in(
        &mut self,
        ids: &[PartitionId],
        code: &'static str,
        problem: impl Into<String>,
        fix: impl Into<String>,
    ) {
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        for id in BTreeSet::from_iter(ids) {
            if let Some(topic) = self.image.topics.get(&id.topic) {
                partitions.entry(topic.name.clone()).or_default().push(id.index);
            }
        }
        let severity = if OUTAGES.contains(&code) { Severity::Outage } else { self.severity };
        self.findings.push(Finding { code, severity, problem: problem.into(), fix: fix.into(), partitions });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use cluster::metadata::{Event, Record};
    use wire::NodeId;
    use wire::inspect::{DescribeBrokerResponse, DiskDescription};

    use super::*;

    fn finds(snapshot: &ClusterSnapshot, now_ms: i64, code: &str) -> bool {
        check(snapshot, now_ms).iter().any(|it| it.code == code)
    }

    #[test]
    fn a_disk_is_filling_from_85_percent_on() {
        for (available_bytes, is_filling) in [(16, false), (15, true)] {
            let disks = vec![DiskDescription { total_bytes: 100, available_bytes, ..Default::default() }];
            let brokers = [(NodeId(1), Ok(DescribeBrokerResponse { disks, ..Default::default() }))].into();
            assert_eq!(
                finds(&ClusterSnapshot { brokers, ..ClusterSnapshot::default() }, 0, "disk-filling"),
                is_filling
            );
        }
    }

    #[test]
    fn three_evictions_within_an_hour_are_flapping() {
        let mut snapshot = ClusterSnapshot::default();
        for time_ms in 1..=3 {
            assert!(!finds(&snapshot, HOUR_MS, "isr-flaps"));
            let event = Event::of_topic(Event::LAG, "orders", String::new());
            snapshot.image.apply(Record::Event(Arc::new(Event {
                time_ms,
                index: 0,
                nodes: vec![NodeId(3)],
                ..event
            })));
        }
        assert!(finds(&snapshot, HOUR_MS, "isr-flaps") && !finds(&snapshot, HOUR_MS + 1, "isr-flaps"));
    }
}

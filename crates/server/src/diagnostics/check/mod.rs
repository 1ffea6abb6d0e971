//! The audit behind `highwater check`: risks to the cluster's data or service, and the fix for each.

mod faults;
mod mirrors;
mod queues;
mod risks;
mod tiering;

use cluster::metadata::Image;
use serde::Serialize;

use super::ClusterSnapshot;

const HOUR_MS: i64 = 3_600_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// Names the kind of finding, for programs.
    pub code: &'static str,
    pub problem: String,
    /// The remedy, as a command if a command is enough.
    pub fix: String,
}

struct Audit<'a> {
    snapshot: &'a ClusterSnapshot,
    image: &'a Image,
    findings: Vec<Finding>,
}

/// Returns the findings: current faults first, and then risks.
pub fn check(snapshot: &ClusterSnapshot, now_ms: i64) -> Vec<Finding> {
    let mut audit = Audit { snapshot, image: &snapshot.image, findings: Vec::new() };
    audit.losses();
    audit.nodes();
    audit.slow_nodes();
    audit.health();
    audit.addresses();
    audit.disks();
    audit.mirrors();
    audit.tiering();
    audit.dead_letters();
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
        self.findings.push(Finding { code, problem: problem.into(), fix: fix.into() });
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

//! The audit of a topic whose replicas need not hold the same bytes.

use std::collections::{BTreeMap, BTreeSet};

use wire::{NodeId, Offset};

use super::{Cluster, Topic};
use crate::check::cleaning::compare;

/// Long enough for a scrub and a repair, in seconds.
const ATTEMPTS: usize = 90;

impl Cluster {
    /// Whether the topic has had its start raised, or has a policy that removes records.
    pub fn is_cleaned(&self, topic: Topic) -> bool {
        let has_start = |&node: &NodeId| self.view(topic, node).start > Offset(0);
        self.has_setting(topic, "cleanup.policy", "") || self.state(topic).replicas.iter().any(has_start)
    }

    fn has_setting(&self, topic: Topic, name: &str, part: &str) -> bool {
        self.image().topics[&topic.id.topic].settings.get(name).is_some_and(|it| it.contains(part))
    }

    /// A replica's records from its start on. `None` if some cannot be read.
    pub fn held(&mut self, topic: Topic, node: NodeId) -> Option<BTreeMap<Offset, String>> {
        let view = self.view(topic, node);
        self.perform("the log is read", self.client.read_copy(topic, node, (view.start, view.history.end())))
    }

    /// Clients must have heard of every record, as they do when all writes are repeated until acknowledged.
    #[track_caller]
    pub fn audit_cleaned(&mut self, topic: Topic) {
        for attempt in 1.. {
            self.converge();
            // Damage heals and starts level out. Nothing heals a record that was lost or came back.
            match self.find_fault(topic) {
                Ok(()) => return,
                Err(fault) if attempt == ATTEMPTS => {
                    self.checker.lock().describe();
                    panic!("{}: {fault}", topic.name)
                }
                Err(_) => self.run_for(1000),
            }
        }
    }

    fn find_fault(&mut self, topic: Topic) -> Result<(), String> {
        let replicas = self.state(topic).replicas;
        let first = self.view(topic, replicas[0]);
        let (committed, has_losses, requested) = {
            let checker = &mut *self.checker.lock();
            let ledger = checker.ledger(topic.id);
            (ledger.committed(), ledger.has_losses(), checker.starts(topic.id).requested)
        };
        let has_limit = ["retention.ms", "retention.bytes"].iter().any(|it| self.has_setting(topic, it, ""));
        assert!(has_limit || first.start <= requested, "nobody asked for the start {}", first.start);
        let distinct: BTreeSet<_> = committed.values().collect();
        assert!(
            has_losses || Offset(distinct.len() as i64) == first.history.end(),
            "{} records were written, and the log ends at {}",
            distinct.len(),
            first.history.end()
        );
        for node in replicas {
            if self.view(topic, node).start != first.start {
                return Err(format!("node {node} has a start of its own"));
            }
            let held = self.held(topic, node).ok_or(format!("the log of node {node} cannot be read"))?;
            if !has_losses {
                compare(&held, &committed, first.start, self.has_setting(topic, "cleanup.policy", "compact"))
                    .map_err(|fault| format!("on node {node}, {fault}"))?;
            }
        }
        Ok(())
    }
}

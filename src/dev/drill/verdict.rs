//! Compares the records that were acknowledged with the records that a consumer finds.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::scenario::Scenario;
use super::stage::{Line, Stage};
use super::writer::Tally;

#[derive(Serialize)]
pub struct Verdict {
    scenario: Scenario,
    pub passed: bool,
    acknowledged: u64,
    lost: u64,
    duplicated: u64,
    longest_stall_seconds: f64,
    /// The settings that would have prevented the loss or the duplicates.
    advice: Vec<&'static str>,
    story: Vec<Line>,
}

/// How many acknowledged numbers are missing, and how many records repeat another.
fn compare(acknowledged: u64, found: &[u64]) -> (u64, u64) {
    let distinct = BTreeSet::from_iter(found);
    (
        acknowledged - distinct.iter().filter(|&&&it| it < acknowledged).count() as u64,
        (found.len() - distinct.len()) as u64,
    )
}

impl Verdict {
    pub fn new(scenario: Scenario, stage: &Stage, tally: &Tally, found: &[u64]) -> Self {
        let (lost, duplicated) = compare(tally.acknowledged, found);
        let (settings, config) = (&stage.settings, stage.topic_config());
        let is_unclean = config.as_ref().is_some_and(|it| it.unclean_leader_election == Some(true));
        let is_cached = config.is_some_and(|it| !it.durability.is_synced());
        let is_only_copy = stage.partition().replicas.len() == 1;
        let advice = [
            (
                lost > 0 && !settings.acks_all,
                "acks=all: with acks=1, the leader answers before any follower has the record",
            ),
            (
                lost > 0 && is_unclean,
                "unclean.leader.election.enable=false: a replica that lacks commits was allowed to lead",
            ),
            (lost > 0 && is_only_copy, "replication.factor=3: there was only one copy"),
            (
                lost > 0 && is_cached && (scenario == Scenario::PowerCut || is_only_copy),
                "write.caching=false: copies that are only in memory do not survive a power cut of them all",
            ),
            (
                duplicated > 0 && !settings.is_idempotent,
                "enable.idempotence=true: without it, a repeated request is stored again",
            ),
        ];
        Self {
            scenario,
            passed: lost == 0 && duplicated == 0,
            acknowledged: tally.acknowledged,
            lost,
            duplicated,
            longest_stall_seconds: tally.longest_stall.as_millis() as f64 / 1000.0,
            advice: advice.into_iter().filter(|it| it.0).map(|it| it.1).collect(),
            story: stage.story(),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { acknowledged, lost, duplicated, longest_stall_seconds: stall, .. } = self;
        writeln!(f, "Acknowledged   {acknowledged}\nLost           {lost}\nDuplicated     {duplicated}")?;
        writeln!(f, "Longest stall  {stall:.2} s\n")?;
        f.write_str(match (lost, duplicated) {
            (0, 0) => "PASSED: every acknowledged record is there, exactly once.",
            (0, _) => "FAILED: records were stored twice.",
            _ => "FAILED: acknowledged records are gone.",
        })?;
        self.advice.iter().try_for_each(|it| write!(f, "\n  Try --config {it}."))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_record_that_was_never_acknowledged_makes_up_for_no_loss() {
        assert_eq!(super::compare(5, &[0, 1, 1, 1, 4, 5]), (2, 2));
    }
}

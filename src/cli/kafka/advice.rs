//! Makes the findings of `check` fit Kafka, where the commands that move replicas and manage nodes do not work.

use server::diagnostics::Finding;

const NEEDS_HIGHWATER: [&str; 4] =
    ["--replication-factor", "highwater nodes", "highwater partitions", "highwater quorum"];

pub fn adapt_findings(findings: &mut Vec<Finding>, lacks_settings: bool) {
    // Kafka's metadata lacks the minimum ISR, which is known only from the settings.
    findings.retain(|finding| !(lacks_settings && finding.code.contains("min-isr")));
    for finding in findings.iter_mut().filter(|it| NEEDS_HIGHWATER.iter().any(|words| it.fix.contains(words)))
    {
        finding.fix = match finding.code {
            "single-copy" | "min-isr-too-high" | "min-isr-1" => {
                "give it three replicas with kafka-reassign-partitions.sh, then set min.insync.replicas=2"
            }
            "replicas-share-rack" => "spread the replicas over more racks with kafka-reassign-partitions.sh",
            "uneven-leaders" if finding.fix.ends_with("elect") => {
                "kafka-leader-election.sh --election-type preferred --all-topic-partitions"
            }
            "uneven-leaders" => "spread the preferred leaders with kafka-reassign-partitions.sh",
            "offline" => {
                "start their brokers; if those are gone, kafka-leader-election.sh --election-type unclean"
            }
            "no-quorum" => "start most of the voters",
            "node-down" => "start it",
            _ => "mend their nodes, and wait for the replicas to catch up",
        }
        .into();
    }
}

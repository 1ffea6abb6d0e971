//! `highwater drill`: each scenario with safe settings, and with unsafe ones.

use serde_json::Value;

use crate::harness::{HIGHWATER, highwater, run};

const UNCLEAN: &str = "min.insync.replicas=1 unclean.leader.election.enable=true";

#[track_caller]
fn drill(scenario: &str, settings: &str) -> (Option<i32>, Value) {
    let dir = tempfile::tempdir().unwrap();
    let mut command = highwater(&format!("drill {scenario} --json"));
    command.args(settings.split_whitespace().flat_map(|it| ["--config", it])).env("TMPDIR", dir.path());
    let done = run(&mut command, "");
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
    let verdict: Value = serde_json::from_str(&done.stdout).expect(&done.stderr);
    assert!(verdict["acknowledged"].as_u64() >= Some(100), "{verdict:#}");
    (done.code, verdict)
}

/// `told` shows that the failure really came about.
#[track_caller]
fn keeps_all(scenario: &str, settings: &str, told: &str) {
    let (code, verdict) = drill(scenario, settings);
    assert_eq!(
        (code, verdict["lost"].as_u64(), verdict["duplicated"].as_u64()),
        (Some(0), Some(0), Some(0)),
        "{verdict:#}"
    );
    assert!(verdict["story"].to_string().contains(told), "{verdict:#}");
}

#[track_caller]
fn loses(scenario: &str, settings: &str, advice: &str) {
    let (code, verdict) = drill(scenario, settings);
    assert!(code == Some(1) && verdict["lost"].as_u64() > Some(0), "{verdict:#}");
    assert!(verdict["advice"].to_string().contains(advice), "{verdict:#}");
}

#[test]
fn a_leader_crash_loses_only_with_acks_1() {
    keeps_all("leader-crash", "", "from the ISR");
    loses("leader-crash", "acks=1", "acks=all");
}

#[test]
fn a_slow_follower_loses_only_if_it_may_lead() {
    keeps_all("slow-follower", "", "from the ISR");
    loses("slow-follower", &format!("replication.factor=2 {UNCLEAN}"), "unclean");
}

#[test]
fn a_rack_outage_loses_only_with_acks_1() {
    keeps_all("rack-outage", "", "from the ISR");
    loses("rack-outage", "acks=1", "acks=all");
}

#[test]
fn a_rolling_restart_loses_nothing_even_with_unsafe_settings() {
    keeps_all("rolling-restart", "", "by handover");
    let (_, verdict) = drill("rolling-restart", &format!("acks=1 {UNCLEAN}"));
    assert_eq!(verdict["lost"], 0, "{verdict:#}");
}

#[test]
fn the_death_of_all_replicas_loses_only_with_an_unclean_election() {
    keeps_all("all-replicas-down", "", "the partition waits");
    loses("all-replicas-down", UNCLEAN, "unclean");
}

#[test]
fn a_power_cut_of_every_node_loses_only_with_write_caching() {
    // So that no background sync can come just before the cut.
    let lazy = "replica.high.watermark.checkpoint.interval.ms=3600000";
    keeps_all("power-cut", lazy, "Cut the power of every node");
    loses("power-cut", &format!("{lazy} write.caching=true"), "write.caching=false");
}

#[test]
fn a_leader_that_limps_hands_over_and_loses_nothing() {
    keeps_all("stuttering-node", "", "drill:0: broker");
    keeps_all("slow-disk", "", "its syncs take");
    keeps_all("full-disk", "", "is full");
}

#[test]
fn a_command_meets_the_failure_once_it_writes_and_its_exit_code_is_returned() {
    let script = r#"
        "$0" lab status | grep -c running
        echo first | "$0" produce orders >&2
        until "$0" events | grep -q "orders:0.*from the ISR"; do sleep 0.1; done
        echo second | "$0" produce orders >&2
        "$0" consume orders --from-beginning --until-end
        exit 7"#;
    let done = run(highwater("drill leader-crash -- sh -ec").args([script, &HIGHWATER]), "");
    assert_eq!((done.code, &*done.stdout), (Some(7), "4\nfirst\nsecond\n"), "{}", done.stderr);
    assert!(done.stderr.contains("Killed broker"), "{}", done.stderr);
    run(&mut highwater("drill -- true"), "").fails(0, &["not put to the test"]);
}

#[test]
fn mistakes_are_named() {
    let drill = |arguments: &str| run(&mut highwater(&format!("drill {arguments}")), "");
    drill("flood").fails(2, &["leader-crash"]);
    drill("--config acks=0").fails(2, &["all or 1"]);
    drill("--config acks=1 --config enable.idempotence=true").fails(2, &["needs acks=all"]);
    drill("--config acks=1 -- true").fails(2, &["your own program"]);
    drill("--config min.insync.replica=1").fails(3, &["min.insync.replicas"]);
}

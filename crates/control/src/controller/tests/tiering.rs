use super::*;

fn with_buckets(defaults: &[(&str, &str)]) -> Cluster {
    let mut cluster = Cluster::with_partition();
    let own = defaults.iter().chain(&[("remote.log.storage.system.enable", "true")]);
    for id in 1..=3 {
        let set = |it: &mut RegisterRequest| {
            it.defaults = own.clone().map(|it| (it.0.into(), it.1.into())).collect()
        };
        cluster.register(id, set).unwrap();
    }
    cluster
}

fn set(cluster: &mut Cluster, settings: &[(&str, &str)]) -> bool {
    let edits = settings.iter().map(|&(name, value)| (name.into(), Edit::Set(value.into()))).collect();
    let subject = Subject::Topic(cluster.image.topics[&FIRST.topic].name.clone());
    cluster.administer(Change::Configure(Configuration { subject, replaces_all: false, edits }))
        == ErrorCode::NONE
}

fn since(cluster: &Cluster) -> u64 {
    cluster.image.topics[&FIRST.topic].tiered_since
}

const ON: (&str, &str) = ("remote.storage.enable", "true");
const OFF: (&str, &str) = ("remote.storage.enable", "false");
const COMPACT: (&str, &str) = ("cleanup.policy", "compact");

#[test]
fn tiering_needs_a_bucket_on_every_broker_and_the_new_format() {
    let mut cluster = with_buckets(&[]);
    cluster.image.cluster.format = 1;
    assert!(!set(&mut cluster, &[ON]));
    cluster.image.cluster.format = 2;
    cluster.crash_and_restart(3);
    assert!(!set(&mut cluster, &[ON]));
    assert!(set(&mut with_buckets(&[]), &[ON]));
}

#[test]
fn tiering_ends_only_with_consent_and_then_begins_a_new_archive() {
    let mut cluster = with_buckets(&[]);
    assert!(set(&mut cluster, &[ON]) && !set(&mut cluster, &[OFF]));
    let first = since(&cluster);
    assert!(set(&mut cluster, &[("retention.ms", "5")]) && since(&cluster) == first);
    assert!(!set(&mut cluster, &[("local.retention.ms", "6")]));
    assert!(set(&mut cluster, &[OFF, ("remote.log.delete.on.disable", "true")]) && since(&cluster) == 0);
    assert!(set(&mut cluster, &[ON]) && since(&cluster) > first);
}

#[test]
fn neither_its_own_setting_nor_a_default_makes_a_tiered_topic_compacted() {
    let mut cluster = with_buckets(&[]);
    assert!(set(&mut cluster, &[ON]) && !set(&mut cluster, &[COMPACT]));
    let file = [("log.cleanup.policy".into(), "compact".into())].into();
    assert!(!cluster.image.topic_config(&cluster.image.topics[&FIRST.topic], NodeId(1), &file).compacted);

    let mut cluster = with_buckets(&[("log.cleanup.policy", "compact")]);
    assert!(!set(&mut cluster, &[ON]) && set(&mut cluster, &[ON, COMPACT]));
}

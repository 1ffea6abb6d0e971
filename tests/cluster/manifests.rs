//! `export` and `apply`, and what commands say before a change of settings destroys records.

use serde_json::json;

use crate::harness::{Cluster, Finished, highwater, run, wait_until};

fn apply(cluster: &Cluster, flags: &str, file: impl AsRef<[u8]>) -> Finished {
    cluster.run_with(&format!("apply - {flags}"), file)
}

fn write(cluster: &Cluster, topic: &str, records: impl IntoIterator<Item = serde_json::Value>) {
    let lines = String::from_iter(records.into_iter().map(|record| format!("{record}\n")));
    cluster.run_with(&format!("produce {topic} --partition 0 --format json"), lines).succeeds();
}

#[test]
fn apply_makes_the_cluster_as_the_file_says_and_removes_only_with_prune() {
    let cluster = Cluster::start(&["offsets.topic.num.partitions=1"]);
    cluster
        .run("topics create orders --partitions 2 --replication-factor 1 --config segment.ms=1h")
        .succeeds();
    cluster.run("topics create old").succeeds();
    write(&cluster, "old", [json!({"value": "a"})]);
    cluster.run("groups reset billing orders --to-earliest --yes").succeeds();
    cluster.run("users quota former --producer-byte-rate 1KiB").succeeds();
    let before = cluster.run("export").succeeds();
    let file = "\
settings:
  log.retention.ms: 2592000000
topics:
  \"007\":
    partitions: 1
    replication_factor: 3
    settings:
      cleanup.policy: compact,delete
  orders:
    partitions: 3
    replication_factor: 2
    settings:
      retention.bytes: 10737418240
quotas:
  - user: shop
    client-id: \"<default>\"
    consumer_byte_rate: 1048576
version: 1
";
    let typed = file.replace("2592000000", "30d").replace("10737418240", "10GiB").replace('\n', "\r\n");
    let drift = apply(&cluster, "--dry-run", &typed);
    assert_eq!(drift.code, Some(1));
    assert!(drift.stdout.contains("~ topic orders: partitions = 2 -> 3"), "{}", drift.stdout);
    apply(&cluster, "", &typed).fails(2, &["--yes"]);

    let mistaken = typed.replace("cleanup.policy", "cleanup.polcy").replace("partitions: 3", "partitions: 1");
    apply(&cluster, "--yes", mistaken).fails(2, &["line 8: cleanup.polcy", "line 10: topic orders has 2"]);
    let refused = typed.replace("consumer_byte", "reader_byte").replace("factor: 3", "factor: 4");
    apply(&cluster, "--yes", refused).fails(2, &["4 replicas need 4 brokers", "line 17: quota of user shop"]);
    apply(&cluster, "--yes", typed.replace("30d", "604.000"))
        .fails(2, &["line 2: log.retention.ms cannot be"]);
    for length in [0, file.find("  orders").unwrap(), file.find("version").unwrap()] {
        apply(&cluster, "--yes", &file[..length]).fails(2, &["nothing was changed"]);
    }
    assert_eq!(cluster.run("export").succeeds(), before);

    let utf16 = Vec::from_iter(format!("\u{feff}{typed}").encode_utf16().flat_map(u16::to_le_bytes));
    apply(&cluster, "--yes", utf16).succeeds();
    let unlisted = apply(&cluster, "--dry-run --json", file).json()["unlisted"].take();
    assert_eq!(unlisted.as_array().unwrap().len(), 3, "{unlisted}");
    let pruned = apply(&cluster, "--yes --prune", file).succeeds();
    assert!(
        pruned.contains("- topic old, with 1 record") && pruned.contains("; it can be restored for"),
        "{pruned}"
    );
    assert_eq!(cluster.run("export").succeeds(), file);
    assert!(cluster.run("topics list --all").succeeds().contains("__consumer_offsets"));
    apply(&cluster, "--dry-run --prune", cluster.run("export --json").succeeds()).succeeds();
}

#[test]
fn a_change_of_settings_says_what_it_destroys_and_what_has_no_effect() {
    let cluster = Cluster::start_combined(1, &["log.retention.hours=100000w"]);
    cluster.run("topics create orders").succeeds();
    cluster.run("topics create ledger --config retention.ms=-1").succeeds();
    for topic in ["orders", "ledger"] {
        let old = (0..7).map(|_| json!({"key": "k", "value": "old", "timestamp": 1_000_000}));
        write(&cluster, topic, old.chain((0..3).map(|_| json!({"key": "k", "value": "new"}))));
    }
    let says = |command: &str, words: &str| {
        let printed = cluster.run(&format!("{command} --dry-run")).succeeds();
        assert!(printed.contains(words), "'{words}' is not in: {printed}");
    };
    says("topics alter ledger --config retention.ms=90d", "retention.ms=7776000000 (90d)");
    says("topics alter ledger --config retention.ms=90d", "destroy 7 of the 10 records in topic ledger");
    says("topics alter ledger --config retention.bytes=0", "up to 10 of the 10 records");
    says("topics alter ledger --config cleanup.policy=compact", "up to 9 of the 10 records");
    says("topics alter ledger --config retention.bytes=1GiB", "no record");
    let by_default =
        cluster.run("settings set --config log.retention.ms=90d --dry-run --json").json()["destroys"].take();
    assert_eq!((&by_default[0]["topic"], &by_default[0]["records"]), (&json!("orders"), &json!(7)));
    assert_eq!(by_default.as_array().unwrap().len(), 1);

    // The default alone spares the ledger, and so does dropping the ledger's own retention alone.
    let both = "{settings: {log.retention.ms: 90d}, topics: {orders: {}, ledger: {}}, version: 1}";
    let shown = apply(&cluster, "--dry-run --prune", both).stdout;
    assert!(shown.contains("destroy 7 of the 10 records in topic ledger"), "{shown}");

    let cut = "topics:\n  ledger:\n    settings:\n      retention.ms: 7776";
    apply(&cluster, "--yes", cut).fails(2, &["cut short"]);

    let idle =
        cluster.run("topics alter orders --config cleanup.policy=compact --config retention.ms=1 --dry-run");
    assert!(idle.stderr.contains("retention.ms has no effect on topic orders"), "{}", idle.stderr);
    let idle = cluster.run("settings set --config num.io.threads=4");
    assert!(idle.stderr.contains("num.io.threads has no effect"), "{}", idle.stderr);
    cluster.run("topics alter orders --config retention.bytes=10G").fails(2, &["10GiB"]);

    // A script has no terminal, and gives no --yes.
    assert_eq!(cluster.run("topics alter ledger --config retention.ms=90d").stderr, "");
    let described = cluster.run("topics describe ledger --json").json()[0].take();
    assert_eq!(described["settings"], json!({"retention.ms": "7776000000"}));

    let size = &described["partitions"][0]["replicas"][0]["size_bytes"];
    assert!(size.as_u64() > Some(0) && described["size_bytes"] == *size);
    assert_eq!(cluster.run("topics list --json").json()[0]["disk_bytes"], *size);
    assert!(cluster.run("topics list --sizes").succeeds().contains(&format!("{size} B")));
    assert_eq!(cluster.run("topics list").succeeds(), "ledger\norders\n");

    // A twentieth of the bytes holds nearly all of the records.
    cluster.run("topics create uneven --config deletion.grace.ms=0").succeeds();
    write(&cluster, "uneven", (0..500).map(|_| json!({"value": "small"})));
    for _ in 0..2 {
        write(&cluster, "uneven", [json!({"value": "x".repeat(100_000)})]);
    }
    says("topics alter uneven --config retention.bytes=190kB", "up to 500 of the 502 records");
    let pruned = apply(&cluster, "--dry-run --prune", "{topics: {orders: , ledger: }, version: 1}").stdout;
    assert!(pruned.contains("it cannot be restored"), "{pruned}");
    cluster.run("topics alter uneven --config deletion.protection=true").succeeds();
    cluster.run("topics delete uneven --dry-run").fails(1, &["is protected"]);

    cluster.run("topics delete orders --yes").succeeds();
    says("settings set --config log.retention.ms=90d", "Not counted, and may lose records: 1 deleted topic");
    let raised = cluster.run("settings set --config log.retention.ms=-1 --dry-run --json").json();
    assert_eq!(raised["uncounted"], json!([]));
}

#[test]
fn the_file_in_the_docs_is_applied_and_no_file_locks_its_user_out() {
    let authorizer = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let cluster = Cluster::start_combined(1, &[authorizer, "allow.everyone.if.no.acl.found=true"]);
    let documented =
        include_str!("../../docs/git.md").split("```yaml").nth(1).unwrap().split("```").next().unwrap();
    let documented = documented.replace("replication_factor: 3", "replication_factor: 1");
    apply(&cluster, "--yes", documented.split("    host:").next().unwrap()).fails(2, &["`version: 1`"]);
    apply(&cluster, "--yes", &documented).succeeds();
    apply(&cluster, "--dry-run --prune", &documented).succeeds();
    apply(&cluster, "--dry-run --prune", cluster.run("export").succeeds()).succeeds();

    let lowered = cluster.run("settings set --config log.retention.ms=1d --dry-run").succeeds();
    assert!(lowered.contains("topics that ACLs hide"), "{lowered}");

    let admin = |user: &str| {
        format!(
            "acls:\n- {{principal: 'User:{user}', permission: Allow, operations: All, resource: Cluster}}\nversion: 1"
        )
    };
    apply(&cluster, "--yes", admin("other")).fails(1, &["User:ANONYMOUS would lose Alter"]);
    apply(&cluster, "--yes", admin("ANONYMOUS")).succeeds();
    apply(&cluster, "--yes", admin("ANONYMOUS").replace("Allow", "Deny")).fails(1, &["would lose Alter"]);
    apply(&cluster, "--yes", admin("other")).succeeds();
    apply(&cluster, "--yes --prune", admin("other")).fails(1, &["would lose Alter"]);

    let listed = cluster.run("acls list --json").succeeds();
    cluster.run("acls remove --principal User:shop").fails(2, &["remove 2 ACLs"]);
    cluster.run("acls remove --principal User:shop --yes").succeeds();
    let imported = cluster.run_with("acls import", &listed).succeeds();
    assert!(imported.starts_with("Added 2 ACLs; 2 existed already"), "{imported}");
    assert_eq!(cluster.run("acls list --json").succeeds(), listed);
}

#[test]
fn a_mirrors_copies_are_neither_exported_nor_pruned() {
    let (source, target) = (Cluster::start_combined(1, &[]), Cluster::start_combined(1, &[]));
    source.run("topics create orders").succeeds();
    let file = target.path("source.properties");
    std::fs::write(&file, format!("bootstrap.servers={}", source.bootstrap())).unwrap();
    let mut create = highwater(&format!("mirrors create move --bootstrap-server {}", target.bootstrap()));
    run(create.arg("--source-config").arg(file), "").succeeds();
    wait_until("the copy", || target.run("topics list").stdout == "orders\n");

    let exported = target.run("export").succeeds();
    assert!(exported.contains("topics: {}"), "{exported}");
    assert_eq!(apply(&target, "--yes --prune --json", exported).json()["changes"], json!([]));
    assert_eq!(target.run("topics list").succeeds(), "orders\n");
}

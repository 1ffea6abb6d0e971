//! Releases side by side, and the data that earlier ones wrote.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::harness::{Cluster, Node, PATIENCE, Writer, contents, highwater, kafka, run, wait_until};

const RELEASE: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("HIGHWATER_COMMIT"), ")");
/// Release 0.1.0, whose clusters use format 1.
const EARLIER_COMMIT: &str = "c680ee0";
const ALL: [i32; 3] = [1, 2, 3];

/// `HIGHWATER_EARLIER` names its binary, which is otherwise built.
fn earlier_release() -> PathBuf {
    std::env::var_os("HIGHWATER_EARLIER").map(PathBuf::from).unwrap_or_else(|| {
        let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(EARLIER_COMMIT);
        // Without a workspace of its own, cargo would take the copy for a part of this one.
        let build = r#"mkdir -p "$1" && git archive "$2" | tar -xC "$1" && cd "$1" &&
            echo '[workspace]' >>Cargo.toml && HIGHWATER_COMMIT=$2 cargo build --locked --target-dir target"#;
        assert!(
            Command::new("sh")
                .args(["-c", build, "sh"])
                .arg(&dir)
                .arg(EARLIER_COMMIT)
                .status()
                .unwrap()
                .success()
        );
        dir.join("target/debug/highwater")
    })
}

/// A steady writer, and a transaction that is open while each node is replaced.
struct Load {
    writer: Writer,
    till: BaseProducer,
    committed: Vec<String>,
    transactions: usize,
}

impl Load {
    fn start(cluster: &Cluster) -> Self {
        kafka::create_topic(cluster, "payments", 1, &[]);
        let settings = [("transactional.id", "till"), ("transaction.timeout.ms", "600000")];
        let till: BaseProducer = kafka::config(cluster, &settings).create().unwrap();
        till.init_transactions(PATIENCE).unwrap();
        Self { writer: Writer::start(cluster), till, committed: Vec::new(), transactions: 0 }
    }

    /// One release begins the transaction, and the other may have to end it. Every third is aborted.
    fn across(&mut self, cluster: &mut Cluster, change: impl FnOnce(&mut Cluster, &Writer)) {
        self.transactions += 1;
        let value = self.transactions.to_string();
        self.till.begin_transaction().unwrap();
        self.till.send(BaseRecord::<(), _>::to("payments").payload(&value)).unwrap();
        self.till.flush(PATIENCE).unwrap();

        change(cluster, &self.writer);
        cluster.await_healthy();
        self.writer.await_progress();

        if self.transactions.is_multiple_of(3) {
            self.till.abort_transaction(PATIENCE).unwrap();
        } else {
            self.till.commit_transaction(PATIENCE).unwrap();
            // The group goes on from the offset that it committed before the change.
            let consumed = cluster.run("consume payments --group billing --from-beginning --max-messages 1");
            assert_eq!(consumed.succeeds().trim_end(), value);
            self.committed.push(value);
        }
        cluster.run("topics create scratch").succeeds();
        cluster.run("topics delete scratch --yes").succeeds();
    }

    /// Ends each node with `end`, and starts it with `binary` or else with this release.
    fn roll(&mut self, cluster: &mut Cluster, ids: &[i32], end: fn(&mut Node), binary: Option<&PathBuf>) {
        for &id in ids {
            self.across(cluster, |cluster, writer| {
                end(cluster.node(id));
                cluster.node(id).binary = binary.cloned();
                writer.await_progress();
                cluster.node(id).start();
            });
        }
    }

    /// No node is left that could refill another, so each must open what it has.
    fn kill_all(&mut self, cluster: &mut Cluster, binary: Option<&PathBuf>) {
        self.across(cluster, |cluster, _| {
            ALL.into_iter().for_each(|id| cluster.node(id).kill());
            for id in ALL {
                cluster.node(id).binary = binary.cloned();
                cluster.node(id).start();
            }
        });
    }

    fn finish(self, cluster: &Cluster) {
        self.writer.finish(cluster);
        let read = cluster.run("consume payments --from-beginning --until-end").succeeds();
        assert_eq!(Vec::from_iter(read.lines()), self.committed);
        cluster.run("partitions verify").succeeds();
        println!("{} changes of nodes, {} committed transactions", self.transactions, self.committed.len());
    }
}

#[test]
#[ignore = "it builds an earlier release"]
fn a_loaded_cluster_is_upgraded_rolled_back_and_upgraded_for_good() {
    let earlier = earlier_release();
    let settings = [
        "metadata.log.max.batches.between.snapshots=5",
        "offsets.topic.num.partitions=2",
        "transaction.state.log.num.partitions=2",
    ];
    let mut cluster = Cluster::prepare(&ALL, &ALL, &settings);
    ALL.into_iter().for_each(|id| cluster.node(id).binary = Some(earlier.clone()));
    let cluster = &mut cluster.started();
    let mut load = Load::start(cluster);
    let upgraded = |cluster: &Cluster| {
        let brokers = cluster.run("status --json").json()["brokers"].take();
        Vec::from_iter(brokers.as_array().unwrap().iter().map(|it| it["version"] == RELEASE))
    };

    load.roll(cluster, &[1, 2, 3], Node::stop, None);
    load.roll(cluster, &[3], Node::stop, Some(&earlier));
    let finalized = run(
        highwater("nodes finalize --yes --timeout 5s --bootstrap-server").arg(cluster.node(1).address()),
        "",
    );
    assert!(finalized.code != Some(0) && cluster.run("status --json").json()["format"] == 1, "{finalized:?}");
    load.roll(cluster, &[2, 1], Node::stop, Some(&earlier));
    assert_eq!(upgraded(cluster), [false; 3]);

    load.kill_all(cluster, None);
    load.kill_all(cluster, Some(&earlier));

    load.roll(cluster, &[2, 3, 1], Node::kill, None);
    wait_until("every version to show", || upgraded(cluster) == [true; 3]);
    cluster.await_finding("not-finalized", "format 1");
    load.across(cluster, |cluster, _| _ = cluster.run("nodes finalize --yes").succeeds());
    load.across(cluster, |cluster, _| {
        let node = cluster.node(1);
        node.stop();
        node.binary = Some(earlier);
        let before = contents(&node.data);
        // It meets the new format in a redo file, if one has been written since, and otherwise in the metadata.
        let refusal = node.refuses_to_run();
        assert!(
            refusal.contains("start the newer Highwater") || refusal.contains("newer release"),
            "{refusal}"
        );
        assert!(contents(&node.data) == before, "the earlier release has changed the directory");
        node.binary = None;
        node.start();
    });
    load.kill_all(cluster, None);
    assert_eq!(cluster.run("status --json").json()["format"], cluster::metadata::FORMAT);
    load.finish(cluster);
}

#[test]
fn metadata_of_a_newer_format_is_refused_and_nothing_is_changed() {
    let mut cluster = Cluster::start_combined(1, &[]);
    cluster.run_with("produce orders", "paid\n").succeeds();
    cluster.node(1).stop();
    let (data, mut position) = (cluster.node(1).data.clone(), 0);
    let mut journal = fs::read(data.join("metadata/journal")).unwrap();
    // The frame that holds the first batch, found by its format and its version.
    let batch = [&cluster::metadata::FORMAT.to_be_bytes()[..], &1u64.to_be_bytes()].concat();
    loop {
        let length = u32::from_be_bytes(journal[position..position + 4].try_into().unwrap()) as usize;
        let body = &mut journal[position + 12..position + 12 + length];
        let is_first = body.windows(15).any(|it| it == b"founded cluster");
        if let Some(at) = body.windows(batch.len()).rposition(|it| it == batch).filter(|_| is_first) {
            body[at + 1] += 1;
            let checksum = crc32c::crc32c(body);
            journal[position + 8..position + 12].copy_from_slice(&checksum.to_be_bytes());
            break;
        }
        position += 12 + length;
    }
    fs::write(data.join("metadata/journal"), journal).unwrap();

    let before = contents(&data);
    let said = cluster.node(1).refuses_to_run();
    assert!(said.contains("from a newer release; upgrade this node"), "{said}");
    assert!(contents(&data) == before);
}

#[test]
fn blank_disks_found_no_cluster_where_that_is_forbidden() {
    let mut cluster = Cluster::start_combined(1, &[]);
    cluster.node(1).stop();
    cluster.node(1).set("auto.create.cluster.enable=false");
    cluster.node(1).start();
    cluster.await_healthy();

    cluster.node(1).wipe();
    assert!(cluster.node(1).refuses_to_run().contains("auto.create.cluster.enable=false"));
}

#[test]
fn the_version_the_completions_and_the_manual_come_from_the_commands() {
    let version = run(&mut highwater("--version"), "").succeeds();
    assert_eq!(version.trim(), format!("highwater {}", RELEASE));
    assert!(run(&mut highwater("completions bash"), "").succeeds().contains("--power-cut"));
    let dir = tempfile::tempdir().unwrap();
    run(highwater("man").arg(dir.path()), "").succeeds();
    assert!(fs::read_to_string(dir.path().join("highwater.1")).unwrap().contains("what\\-if"));
    assert!(
        fs::read_to_string(dir.path().join("highwater-nodes-drain.1")).unwrap().contains("harms nothing")
    );
}

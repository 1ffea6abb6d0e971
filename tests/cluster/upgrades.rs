//! Releases side by side, and the data that earlier ones wrote.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::{Cluster, Writer, highwater, run, wait_until};

const RELEASE: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("HIGHWATER_COMMIT"), ")");
/// Release 0.1.0, whose clusters use format 1.
const EARLIER_COMMIT: &str = "c680ee0";

/// `HIGHWATER_EARLIER` names its binary, which is otherwise built.
fn earlier_release() -> PathBuf {
    std::env::var_os("HIGHWATER_EARLIER").map(PathBuf::from).unwrap_or_else(|| {
        let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(EARLIER_COMMIT);
        let build = r#"mkdir -p "$1" && git archive "$2" | tar -xC "$1" && cd "$1" && HIGHWATER_COMMIT=$2 cargo build --locked --target-dir target"#;
        assert!(Command::new("sh").args(["-c", build, "sh"]).arg(&dir).arg(EARLIER_COMMIT).status().unwrap().success());
        dir.join("target/debug/highwater")
    })
}

fn roll(cluster: &mut Cluster, writer: &Writer, ids: &[i32], binary: Option<&PathBuf>) {
    for &id in ids {
        cluster.node(id).stop();
        cluster.node(id).binary = binary.cloned();
        writer.await_progress();
        cluster.node(id).start();
        cluster.await_healthy();
        cluster.run("topics create scratch").succeeds();
        cluster.run("topics delete scratch --yes").succeeds();
    }
}

#[test]
#[ignore = "it builds an earlier release"]
fn a_loaded_cluster_is_upgraded_rolled_back_and_upgraded_for_good() {
    let (earlier, all) = (earlier_release(), [1, 2, 3]);
    let mut cluster = Cluster::prepare(&all, &all, &["metadata.log.max.batches.between.snapshots=5"]);
    all.into_iter().for_each(|id| cluster.node(id).binary = Some(earlier.clone()));
    let mut cluster = cluster.started();
    let writer = Writer::start(&cluster);
    let upgraded = |cluster: &Cluster| {
        let brokers = cluster.run("status --json").json()["brokers"].take();
        Vec::from_iter(brokers.as_array().unwrap().iter().map(|it| it["version"] == RELEASE))
    };

    roll(&mut cluster, &writer, &[1, 2, 3], None);
    roll(&mut cluster, &writer, &[3], Some(&earlier));
    let finalized = run(
        highwater("nodes finalize --yes --timeout 5s --bootstrap-server").arg(cluster.node(1).address()),
        "",
    );
    assert!(finalized.code != Some(0) && cluster.run("status --json").json()["format"] == 1, "{finalized:?}");
    roll(&mut cluster, &writer, &[2, 1], Some(&earlier));
    assert_eq!(upgraded(&cluster), [false; 3]);

    roll(&mut cluster, &writer, &[2, 3, 1], None);
    wait_until("every version to show", || upgraded(&cluster) == [true; 3]);
    cluster.await_finding("not-finalized", "format 1");
    cluster.run("nodes finalize --yes").succeeds();
    cluster.run("nodes drain 1").succeeds();
    cluster.node(1).stop();
    cluster.node(1).binary = Some(earlier);
    // It meets the new format in a redo file, if one has been written since, and otherwise in the metadata.
    let refusal = cluster.node(1).refuses_to_run();
    assert!(refusal.contains("start the newer Highwater") || refusal.contains("newer release"), "{refusal}");
    cluster.node(1).binary = None;
    cluster.node(1).start();
    cluster.await_healthy();
    writer.finish(&cluster);
}

fn contents(dir: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut paths = Vec::from_iter(fs::read_dir(dir).unwrap().map(|it| it.unwrap().path()));
    paths.sort();
    paths
        .into_iter()
        .flat_map(|it| if it.is_dir() { contents(&it) } else { vec![(it.clone(), fs::read(it).unwrap())] })
        .collect()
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

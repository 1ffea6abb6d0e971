//! Faults that take root to cause: cut links between network namespaces, and a file system that hangs.
//!
//! Each test runs itself again in namespaces of its own, so it changes nothing on the machine.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rdkafka::producer::BaseRecord;

use crate::harness::kafka::Sender;
use crate::harness::{Cluster, Writer, highwater, number_in, run};

const NODES: [i32; 3] = [1, 2, 3];
const INSIDE: &str = "HIGHWATER_TEST_IS_ISOLATED";

fn isolated(test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        system("ip link set lo up");
        return test();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut again = Command::new("unshare");
    again.args(["--net", "--mount"]).arg(std::env::current_exe().unwrap());
    let output =
        again.args(["--ignored", "--exact", "--nocapture", &name]).env(INSIDE, "1").output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("test result: ok. 1 passed"), "{said}");
    print!("{}", String::from_utf8_lossy(&output.stdout));
}

#[track_caller]
fn system(command: &str) {
    let mut words = command.split_whitespace();
    run(Command::new(words.next().unwrap()).args(words), "").succeeds();
}

fn host(id: i32) -> String {
    format!("192.0.2.{id}")
}

/// Each node in a namespace of its own, on a bridge with the test.
fn bridged(mut cluster: Cluster) -> Cluster {
    system("mount -t tmpfs none /run");
    system("ip link add name hub type bridge");
    system("ip address add 192.0.2.254/24 dev hub");
    system("ip link set dev hub up");
    for id in NODES {
        system(&format!("ip netns add node{id}"));
        system(&format!("ip link add name port{id} type veth peer name eth0 netns node{id}"));
        system(&format!("ip link set dev port{id} master hub up"));
        system(&format!("ip -n node{id} address add {}/24 dev eth0", host(id)));
        system(&format!("ip -n node{id} link set dev eth0 up"));
        system(&format!("ip -n node{id} link set dev lo up"));
        cluster.node(id).namespace = Some(format!("node{id}"));
    }
    cluster
}

#[test]
#[ignore = "it needs root"]
fn nodes_known_by_name_appear_late_move_and_vanish() {
    isolated(|| {
        let mut cluster = bridged(Cluster::prepare_on(|id| format!("pod-{id}.test"), &NODES, &NODES, &[]));
        let (hosts, order) = (cluster.path("hosts"), cluster.path("nsswitch.conf"));
        let publish = |addresses: &[i32]| {
            let lines = addresses.iter().zip(NODES).map(|(&at, id)| format!("{} pod-{id}.test\n", host(at)));
            std::fs::write(&hosts, String::from_iter(lines)).unwrap();
        };
        // Only that file resolves names, in this test's own view of the machine.
        std::fs::write(&order, "hosts: files\n").unwrap();
        publish(&[]);
        system(&format!("mount --bind {} /etc/hosts", hosts.display()));
        system(&format!("mount --bind {} /etc/nsswitch.conf", order.display()));
        for id in NODES {
            cluster.node(id).listen_everywhere();
            cluster.node(id).start();
        }
        cluster.node(1).process().await_output("no leader yet");
        publish(&NODES);
        cluster.await_healthy();
        let writer = Writer::start(&cluster);

        // A vanished pod sends no reset and refuses nothing. Its successor has another address.
        let mut addresses = NODES;
        for (id, round) in [1, 2, 3].into_iter().zip(1..) {
            cluster.run("partitions elect").succeeds();
            let (survivor, cut_at) = (cluster.node(id % 3 + 1).address(), SystemTime::now());
            system(&format!("ip link set dev port{id} nomaster"));
            cluster.node(id).kill();
            cluster.await_replaced(Writer::TOPIC, id);
            let events = run(highwater(&format!("events {id} --json --bootstrap-server")).arg(survivor), "")
                .succeeds();
            let mut events = events.lines().map(|it| serde_json::from_str::<serde_json::Value>(it).unwrap());
            let moved = events.rfind(|it| it["kind"] == "election").unwrap()["time_ms"].as_u64().unwrap();
            let took = (UNIX_EPOCH + Duration::from_millis(moved)).duration_since(cut_at).unwrap();
            println!("leaders left node {id} after {} ms", took.as_millis());
            writer.await_progress();

            addresses[id as usize - 1] = 10 * round + id;
            system(&format!("ip -n node{id} address flush dev eth0"));
            system(&format!("ip -n node{id} address add {}/24 dev eth0", host(10 * round + id)));
            system(&format!("ip link set dev port{id} master hub"));
            cluster.node(id).start();
            publish(&addresses);
            cluster.await_healthy();
            writer.await_progress();
        }
        writer.finish(&cluster);
    });
}

#[test]
#[ignore = "it needs root"]
fn network_partitions_lose_duplicate_and_reorder_nothing() {
    isolated(|| {
        let mut random = SmallRng::seed_from_u64(number_in("HIGHWATER_STORM_SEED", 1));
        let cluster =
            bridged(Cluster::prepare_on(host, &NODES, &NODES, &["replica.lag.time.max.ms=4000"])).started();
        let writer = Writer::start(&cluster);
        for round in 0..number_in("HIGHWATER_STORM_ROUNDS", 8) {
            let mut ids = NODES;
            ids.shuffle(&mut random);
            let [a, b, c] = ids;
            let cuts = match round % 4 {
                0 => vec![(a, b), (b, a), (a, c), (c, a)],
                1 => vec![(a, b), (a, c)],
                2 => vec![(b, a), (c, a)],
                _ => vec![(a, b), (b, a)],
            };
            eprintln!("round {round}: cutting {cuts:?}");
            // Sent to a hardware address that nobody has, packets vanish without an error.
            for &(from, to) in &cuts {
                system(&format!(
                    "ip -n node{from} neighbor replace {} lladdr 02:00:00:00:00:00 dev eth0",
                    host(to)
                ));
            }
            writer.await_progress();
            for (from, to) in cuts {
                system(&format!("ip -n node{from} neighbor delete {} dev eth0", host(to)));
            }
            writer.await_progress();
            if random.random() {
                cluster.await_healthy();
            }
        }
        cluster.await_healthy();
        writer.finish(&cluster);
    });
}

/// A process cannot even be killed while it waits for a frozen file system.
struct Frozen<'a>(&'a Path);

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        system(&format!("fsfreeze --unfreeze {}", self.0.display()));
    }
}

#[test]
#[ignore = "it needs root"]
fn a_leader_whose_writes_hang_is_replaced_and_comes_back() {
    hang_the_disk_of_node_1(&[100]);
}

#[test]
#[ignore = "it needs root"]
fn a_leader_whose_metadata_log_hangs_too_is_replaced_and_comes_back() {
    hang_the_disk_of_node_1(&NODES);
}

fn hang_the_disk_of_node_1(voters: &[i32]) {
    isolated(|| {
        // The long timeouts leave it to the broker to notice the disk and to let its clients go.
        let mut cluster = Cluster::prepare(&NODES, voters, &["replica.lag.time.max.ms=600000"]);
        let (image, data) = (tempfile::NamedTempFile::new().unwrap(), cluster.node(1).data.clone());
        image.as_file().set_len(256 << 20).unwrap();
        std::fs::create_dir(&data).unwrap();
        system(&format!("mkfs.ext4 -q {}", image.path().display()));
        system(&format!("mount -o loop {} {}", image.path().display(), data.display()));
        let mut cluster = cluster.started();
        let writer = Writer::start(&cluster);
        let waiting =
            Sender::new(&cluster, &[("request.timeout.ms", "600000"), ("socket.timeout.ms", "300000")]);
        cluster.run("topics create orders --partitions 3").succeeds();
        let write = |value: &'static str| {
            let records = (0..3).map(|index| {
                BaseRecord::with_opaque_to("orders", index).partition(index as i32).payload(value.as_bytes())
            });
            assert!(waiting.send_all(records).iter().all(Result::is_ok));
        };
        write("before");

        system(&format!("fsfreeze --freeze {}", data.display()));
        let frozen = Frozen(&data);
        // On a voter, this write to the metadata log blocks the control thread.
        cluster.run("topics create other --timeout 3s").code.unwrap();
        write("during");
        writer.await_progress();
        cluster.node(1).process().await_output("a disk call has hung");
        drop(frozen);

        cluster.await_healthy();
        writer.finish(&cluster);
        cluster.node(1).stop();
        system(&format!("umount {}", data.display()));
    });
}

//! `highwater lab`, against a running `dev`.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::http::{get, send};
use crate::harness::{Finished, Process, highwater, run, wait_for, wait_until};

struct Dev {
    process: Process,
    bootstrap: String,
    console: String,
    dir: TempDir,
}

impl Dev {
    /// With the topic `orders`.
    fn start(flags: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut command = highwater(&format!("dev --data-dir highwater-data/dev {flags} -- sh -c"));
        command.arg("echo $HIGHWATER_BOOTSTRAP_SERVER $HIGHWATER_LAB ready; exec cat").current_dir(&dir);
        let mut process = Process::start(&mut command);
        process.await_output("ready");
        let words = Vec::from_iter(process.stdout().split(' ').map(String::from));
        let dev =
            Self { process, bootstrap: words[0].clone(), console: words[1].replace("http://", ""), dir };
        dev.run("topics create orders").succeeds();
        dev
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = highwater(arguments);
        command.env("HIGHWATER_BOOTSTRAP_SERVER", &self.bootstrap).current_dir(&self.dir);
        command
    }

    fn run(&self, arguments: &str) -> Finished {
        run(&mut self.command(arguments), "")
    }

    fn write(&self, line: &str) {
        run(&mut self.command("produce orders"), line).succeeds();
    }

    fn read(&self) -> String {
        self.run("consume orders --from-beginning --until-end").succeeds()
    }

    /// Each replica of `orders:0` by its broker's id, as the console has it.
    fn replicas(&self) -> Value {
        let row = &get(&self.console, "/api/partitions?topic=orders").json()["rows"][0];
        let replicas = row["replicas"].as_array().into_iter().flatten();
        Value::from_iter(replicas.map(|it| (it["broker"].to_string(), it.clone())))
    }

    fn with_role(&self, role: &str) -> String {
        let find = |(id, it): (&String, &Value)| (it["role"] == role).then(|| id.clone());
        wait_for(role, || self.replicas().as_object()?.iter().find_map(find))
    }

    fn await_role(&self, broker: &str, role: &str) {
        wait_until(&format!("broker {broker} to be {role}"), || self.replicas()[broker]["role"] == role);
    }

    fn node(&self, id: &str) -> Value {
        let nodes = self.run("lab status --json").json();
        nodes.as_array().unwrap().iter().find(|it| it["id"] == id.parse::<i32>().unwrap()).unwrap().clone()
    }
}

impl Drop for Dev {
    fn drop(&mut self) {
        if self.process.is_running() {
            self.process.signal(Signal::TERM);
            self.process.wait();
        }
    }
}

#[test]
fn a_node_comes_back_on_its_ports_from_a_kill_a_stop_a_freeze_and_a_wipe() {
    let dev = Dev::start("");
    for (fault, state) in [("kill", "killed"), ("stop", "stopped"), ("freeze", "frozen"), ("wipe", "wiped")] {
        dev.write(fault);
        let leader = dev.with_role("leader");
        let before = dev.node(&leader);
        assert_eq!(dev.run(&format!("lab {fault} orders:0 --json")).json()["nodes"], json!([before["id"]]));
        assert_eq!(
            (&dev.node(&leader)["state"], &dev.node(&leader)["ready"]),
            (&json!(state), &json!(false))
        );
        dev.await_role(&leader, "out");
        let data = dev.dir.path().join(format!("highwater-data/dev/broker-{leader}"));
        assert_eq!(data.read_dir().unwrap().count() == 0, fault == "wipe");
        dev.run(&format!("lab heal rack:{} --wait", before["rack"].as_str().unwrap())).succeeds();
        dev.await_role(&leader, "isr");
        let after = dev.node(&leader);
        assert_eq!((&after["address"], &after["http"]), (&before["address"], &before["http"]));
        assert_eq!(after["pid"] == before["pid"], fault == "freeze");
    }
    assert_eq!(dev.read(), "kill\nstop\nfreeze\nwipe\n");
}

#[test]
fn a_power_cut_discards_cached_writes_that_a_kill_keeps() {
    let dev = Dev::start(
        "--brokers 1 --config log.write.caching=true --config replica.high.watermark.checkpoint.interval.ms=3600000",
    );
    let restart_after = |faults: &[&str]| {
        faults.iter().for_each(|fault| _ = dev.run(&format!("lab {fault} 1")).succeeds());
        dev.run("lab start 1 --wait").succeeds();
        dev.read()
    };
    dev.write("kept");
    assert_eq!(restart_after(&["kill"]), "kept\n");
    assert_eq!(restart_after(&["stop", "power-cut"]), "kept\n");
    for faults in [&["power-cut"][..], &["freeze", "power-cut"], &["kill", "power-cut"]] {
        dev.write("unsynced");
        assert_eq!(restart_after(faults), "kept\n");
    }
}

#[test]
fn an_isolated_follower_answers_clients_but_copies_nothing() {
    let dev = Dev::start("");
    let follower = dev.with_role("isr");
    dev.run(&format!("lab isolate {follower}")).succeeds();
    dev.await_role(&follower, "out");
    let address = dev.node(&follower)["address"].as_str().unwrap().to_owned();
    let others = Vec::from_iter(dev.bootstrap.split(',').filter(|it| *it != address)).join(",");
    run(&mut highwater(&format!("produce orders --bootstrap-server {others}")), "a\nb\n").succeeds();
    assert_eq!(wait_for("its log", || dev.replicas()[&follower]["log"]["end"].as_i64()), 0);
    dev.run("lab heal --wait").succeeds();
    wait_until("it to catch up", || dev.replicas()[&follower]["log"]["end"] == 2);
}

#[test]
fn a_slow_follower_leaves_the_isr_for_its_lag_while_it_stays_up() {
    let dev = Dev::start("--config replica.lag.time.max.ms=700");
    let follower = dev.with_role("isr");
    dev.run(&format!("lab slow {follower} --delay 1500ms")).succeeds();
    assert_eq!(dev.node(&follower)["delay_ms"], 1500);
    dev.write("late");
    wait_until("its eviction", || {
        let events = get(&dev.console, "/api/events?kind=lag").json();
        events["rows"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["nodes"] == json!([follower.parse::<i32>().unwrap()]))
    });
    dev.run("lab heal --wait").succeeds();
}

#[test]
fn a_slow_or_full_node_is_left_out_and_named_until_it_is_healed() {
    let dev = Dev::start("");
    for (fault, problem) in [("slow --delay 300ms", "is slow"), ("stutter", "is slow"), ("fill", "is full")] {
        let follower = dev.with_role("isr");
        dev.run(&format!("lab {fault} {follower}")).succeeds();
        wait_until("its eviction", || {
            dev.write(fault);
            dev.replicas()[&follower]["role"] == "out"
        });
        wait_until("status to name it", || {
            let status = dev.run("status");
            status.code == Some(1) && status.stdout.contains(&format!("broker {follower} {problem}"))
        });
        dev.run("lab heal --wait").succeeds();
        wait_until("a healthy cluster", || dev.run("status").code == Some(0));
    }
}

#[test]
fn mistakes_are_named() {
    let dev = Dev::start("--brokers 1");
    dev.run("lab kill 7").fails(1, &["'7'", "lab status"]);
    dev.run("lab kill rack:z").fails(1, &["rack:z"]);
    dev.run("lab kill nothing:0").fails(1, &["no topic nothing"]);
    dev.run("lab wipe all").fails(1, &["metadata"]);
    dev.run("lab slow 1 --delay 2h").fails(1, &["a minute"]);
    dev.run("lab kill 1 --data-dir elsewhere").fails(3, &["elsewhere", "--lab"]);
    assert_eq!(dev.node("1")["state"], "running");
    dev.run("lab kill 1").succeeds();
    dev.run("lab freeze 1").fails(1, &["lab start"]);
}

#[test]
fn a_wiped_controller_counts_as_blank_until_it_has_refilled() {
    let dev = Dev::start("--brokers 1 --controllers 3");
    for order in ["isolate 101", "wipe 101", "power-cut 101", "start 101"] {
        dev.run(&format!("lab {order}")).succeeds();
    }
    dev.run("lab wipe 102").fails(1, &["metadata"]);
    dev.run("lab heal --wait").succeeds();
    wait_until("the next wipe to be safe", || dev.run("lab wipe 102").code == Some(0));
}

#[test]
fn no_other_page_and_no_node_takes_an_order() {
    let dev = Dev::start("--brokers 1");
    let token =
        format!("X-Highwater-Token: {}", get(&dev.console, "/api/lab").json()["token"].as_str().unwrap());
    let order = |address: &str, headers: &[&str]| {
        send(address, "POST /api/lab", headers, r#"{"action": "kill", "targets": ["1"]}"#).status
    };
    let samples = |address: &str, headers: &[&str]| {
        [("topics", r#"{"topic": "new"}"#), ("records", r#"{"topic": "orders", "value": "paid"}"#)]
            .map(|(route, body)| send(address, &format!("POST /api/lab/{route}"), headers, body).status)
    };
    for headers in [
        &[][..],
        &["X-Highwater-Token: guess"],
        &[&token, "Origin: http://127.0.0.1:1"],
        &[&token, "Origin: null"],
        &[&token, "Sec-Fetch-Site: same-site"],
        &[&token, "Host: rebound.test", "Origin: http://rebound.test"],
    ] {
        assert_eq!(order(&dev.console, headers), 403, "{headers:?}");
        assert_eq!(samples(&dev.console, headers), [403; 2], "{headers:?}");
    }
    assert_eq!(send(&dev.console, "GET /api/lab", &["Host: rebound.test"], "").status, 403);
    let node = dev.node("1");
    let own = node["http"].as_str().unwrap();
    assert_eq!((order(own, &[&token]), get(own, "/api/lab").status), (405, 404));
    assert_eq!((samples(own, &[&token]), samples(&dev.console, &[&token])), ([405; 2], [200; 2]));
    assert_eq!(dev.read(), "paid\n");
    assert_eq!(dev.node("1")["state"], "running");
    assert_eq!(order(&dev.console, &[&token, &format!("Origin: http://{}", dev.console)]), 200);
    assert_eq!(dev.node("1")["state"], "killed");
}

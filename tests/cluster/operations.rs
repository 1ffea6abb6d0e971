//! The routine work of docs/operations.md, by the command line.

use serde_json::{Value, json};

use crate::harness::{Cluster, Finished, Process, Writer, wait_for, wait_until};

impl Finished {
    /// The JSON of a command that has found something.
    #[track_caller]
    pub fn findings(self) -> Value {
        assert_eq!(self.code, Some(1), "{}{}", self.stdout, self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }
}

impl Cluster {
    /// Each finding of `check`, with its code.
    pub fn check(&self) -> Vec<Value> {
        let checked = self.run("check --json");
        let findings =
            serde_json::from_str::<Value>(&checked.stdout).unwrap()["findings"].as_array().unwrap().clone();
        assert_eq!(checked.code, Some(i32::from(!findings.is_empty())));
        // How full this machine's disk is has nothing to do with the test.
        findings.into_iter().filter(|finding| finding["code"] != "disk-filling").collect()
    }

    #[track_caller]
    pub fn await_finding(&self, code: &str, words: &str) -> Value {
        wait_for(&format!("check to find {code}: {words}"), || {
            self.check()
                .into_iter()
                .find(|it| it["code"] == code && it["problem"].as_str().unwrap().contains(words))
        })
    }

    /// Runs the command that the finding gives, and sees the finding go.
    #[track_caller]
    fn mend(&self, code: &str, words: &str) {
        let finding = self.await_finding(code, words);
        let fix = finding["fix"].as_str().unwrap().strip_prefix("highwater ").unwrap();
        self.run(&format!("{fix} {}", if fix.ends_with("elect") { "" } else { "--yes" })).succeeds();
        wait_until(&format!("{finding} to go"), || !self.check().contains(&finding));
    }

    fn replicas_on(&self, node: i32) -> Option<u64> {
        let nodes = self.run("nodes list --json").json();
        nodes.as_array().unwrap().iter().find(|it| it["id"] == node)?["replicas"].as_u64()
    }
}

fn lines(count: usize) -> String {
    (0..count).map(|number| format!("{number}:{number:0500}\n")).collect()
}

#[test]
fn six_brokers_are_restarted_lose_a_rack_grow_and_shrink_under_load() {
    let mut cluster =
        Cluster::prepare(&[1, 2, 3, 4, 5, 6, 7], &[1, 2, 3], &["offsets.topic.num.partitions=3"]);
    (1..=7)
        .zip("abcabca".chars())
        .for_each(|(id, rack)| cluster.node(id).set(&format!("broker.rack={rack}")));
    cluster.node(7).is_member = false;
    let mut cluster = cluster.started();
    cluster.run("topics create archive --partitions 12").succeeds();
    cluster.run_with("produce archive --key-separator :", lines(600)).succeeds();
    cluster.run("consume archive --group audit --from-beginning --max-messages 1").succeeds();
    let writer = Writer::start(&cluster);

    for id in 1..=6 {
        cluster.run(&format!("nodes drain {id}")).succeeds();
        if id == 1 {
            cluster.run("nodes drain 2").fails(1, &["drained already"]);
        }
        cluster.node(id).stop();
        writer.await_progress();
        cluster.node(id).start();
        cluster.run(&format!("nodes wait {id} --timeout 90s")).succeeds();
    }

    let outlook = cluster.run("what-if rack:b --json").json();
    assert_eq!((&outlook["nodes"], &outlook["writable"]), (&json!([2, 5]), &json!(18)));
    [2, 5].into_iter().for_each(|id| cluster.node(id).kill());
    writer.await_progress();
    cluster.await_finding("at-min-isr", "archive:0");
    cluster.run("nodes drain 1").fails(1, &["archive:", "no quorum"]);
    [2, 5].into_iter().for_each(|id| cluster.node(id).start());

    cluster.node(7).is_member = true;
    cluster.node(7).start();
    cluster.await_healthy();
    cluster.run("partitions rebalance").fails(2, &["--yes"]);
    let plan = cluster.run("partitions rebalance --dry-run --json").json();
    assert!(plan["bytes"].as_u64() > Some(0) && cluster.replicas_on(7) == Some(0), "{plan}");
    cluster.run("partitions rebalance --yes").succeeds();
    assert_eq!([1, 4, 7].map(|id| cluster.replicas_on(id)), [Some(6); 3]);
    writer.await_progress();

    cluster.run("nodes decommission 4 --yes").succeeds();
    assert_eq!(cluster.replicas_on(4), Some(0));
    cluster.node(4).stop();
    cluster.node(4).is_member = false;
    cluster.await_healthy();
    writer.await_progress();

    writer.finish(&cluster);
    assert_eq!(cluster.run("consume archive --from-beginning --until-end").succeeds().lines().count(), 600);
    assert!(cluster.run("partitions verify").succeeds().contains("18 partitions: the replicas agree"));
    assert_eq!(cluster.run("what-if rack:a --json").json()["writable"], 18);
}

#[test]
fn each_finding_comes_with_the_command_that_mends_it() {
    let mut cluster = Cluster::start(&[]);
    let created = cluster.run("topics create orders --partitions 6").succeeds();
    assert!(created.contains("without any one broker, or any one rack"), "{created}");
    assert_eq!(cluster.check(), [] as [Value; 0]);

    assert!(
        cluster.run("topics create lone --replication-factor 1").succeeds().contains("One lost disk loses")
    );
    cluster.run("topics create lax --config min.insync.replicas=1").succeeds();
    cluster.run("topics create strict --config min.insync.replicas=3").succeeds();
    cluster.run("topics create rash --config unclean.leader.election.enable=true").succeeds();
    cluster.run("topics create hasty --config write.caching=true").succeeds();
    cluster.run_with("produce lone", "paid\n").succeeds();
    let outlook = cluster.run(&format!("what-if {} --json", cluster.leader("lone"))).findings();
    assert_eq!(
        (&outlook["offline"], &outlook["read_only"], &outlook["may_lose_data"]),
        (&json!(1), &json!(1), &json!(1))
    );
    assert_eq!(cluster.run("what-if --power-cut --json").findings()["may_lose_data"], 1);
    assert_eq!(cluster.run("what-if 100 --json").findings()["quorum"]["survives"], false);
    cluster.run("what-if rack:z").fails(1, &["no node is in rack z"]);
    for (code, topic) in [
        ("single-copy", "lone"),
        ("min-isr-1", "lax"),
        ("min-isr-too-high", "strict"),
        ("unclean-election", "rash"),
        ("write-caching", "hasty"),
    ] {
        cluster.mend(code, topic);
    }
    assert_eq!(cluster.run("consume lone --from-beginning --until-end").succeeds(), "paid\n");

    let mut events = Process::start(&mut cluster.command("events 3 --follow"));
    cluster.node(3).kill();
    events.await_output("broker 3 is down: ");
    cluster.await_finding("at-min-isr", "orders:0");
    let filtered = |flag| {
        cluster.run(&format!("topics describe --json --{flag}-partitions")).json().as_array().unwrap().len()
    };
    assert_eq!(
        ["under-replicated", "at-min-isr", "under-min-isr", "unavailable"].map(filtered),
        [6, 6, 0, 0]
    );
    cluster.run("nodes wait 3 --timeout 1ms").fails(1, &["it is not up"]);
    cluster.node(3).start();
    cluster.await_healthy();
    cluster.mend("uneven-leaders", "broker 3 leads 0");
    (0..2).for_each(|_| _ = cluster.run("topics alter orders --config retention.ms=-1").succeeds());
    let history = wait_for("the change", || {
        Some(cluster.run("events orders:1").succeeds()).filter(|it| it.contains("retention.ms"))
    });
    assert_eq!(history.matches("retention.ms").count(), 1);
    assert!(
        history.contains("topic orders was created")
            && history.contains("orders:1: ")
            && !history.contains("orders:2")
    );

    cluster.run_with("produce orders --acks 1", "hasty\n").succeeds();
    cluster.await_finding("weak-acks", "orders with acks=1");

    // Commands that only look still answer.
    cluster.controller().kill();
    cluster.await_finding("no-quorum", "no controller");
    assert!(cluster.run("events").stderr.contains("may be out of date"));
    assert_eq!(cluster.run("what-if 1 --json").findings()["writable"], 0);
    assert_eq!(cluster.run("nodes list --json").json().as_array().unwrap().len(), 4);
}

#[test]
fn shared_racks_wrong_addresses_and_a_low_lag_limit_are_found() {
    let mut cluster = Cluster::prepare(&[1, 2, 3], &[1, 2, 3], &["replica.lag.time.max.ms=1500"]);
    cluster.node(2).set("broker.rack=a");
    let mut cluster = cluster.started();
    cluster.run("topics create orders").succeeds();
    cluster.await_finding("replicas-share-rack", "orders:0");
    cluster.await_finding("voters-share-rack", "[1, 2]");
    cluster.await_finding("lag-limit-low", "1500");
    cluster.await_finding("quick-rule-off", "set replica.lag.time.max.ms");
    cluster.run("topics alter orders --config min.insync.racks=3").fails(1, &["min.insync.racks is 3"]);

    // It accepts no connection, and refuses none, since a refusal would show the broker to be dead.
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    cluster.node(3).stop();
    cluster.node(3).set(&format!("advertised.listeners=PLAINTEXT://{}", mute.local_addr().unwrap()));
    cluster.node(3).start();
    cluster.node(3).process().await_output("is ready");
    std::thread::spawn(move || mute.incoming().for_each(drop));
    cluster.await_finding("unreachable", "broker 3");
}

#[test]
fn moves_are_listed_throttled_and_cancelled() {
    let cluster = Cluster::start(&[]);
    cluster.run("topics create orders --replication-factor 1").succeeds();
    (0..5).for_each(|_| _ = cluster.run_with("produce orders", lines(100)).succeeds());
    let grow = "topics alter orders --replication-factor 3 --throttle 1 --no-wait --yes";
    let copies = || {
        cluster.run("topics describe orders --json").json()[0]["partitions"][0]["replicas"]
            .as_array()
            .unwrap()
            .len()
    };

    cluster.run(grow).succeeds();
    wait_until("the move to be listed", || cluster.run("partitions moves").succeeds().contains("1 B/s"));
    assert_eq!(cluster.run("partitions moves orders:0 --cancel --yes --json").json()["cancelled"], true);
    wait_until("the new replicas to go", || copies() == 1);

    cluster.run(grow).succeeds();
    cluster.run("partitions moves --throttle 0 --wait").succeeds();
    cluster.await_topic("orders", "three replicas", |it| it.isr.len() == 3);
    cluster.run("nodes decommission 3 --yes").fails(1, &["orders:0 has 3 replicas", "add a broker"]);
    cluster.run("topics alter orders --replication-factor 2 --yes").succeeds();
    assert_eq!(copies(), 2);
}

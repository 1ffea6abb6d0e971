//! The records that a node's console reads.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::harness::http::get;
use crate::harness::{Cluster, PATIENCE, kafka, wait_until};

struct Console {
    cluster: Cluster,
    address: String,
}

impl Console {
    fn create(&self, topic: &str, flags: &str) {
        self.cluster.run(&format!("topics create {topic} --replication-factor 1 {flags}")).succeeds();
        wait_until("the topic", || get(&self.address, &format!("/api/topic?topic={topic}")).status == 200);
    }

    fn write(&self, topic_and_flags: &str, records: impl IntoIterator<Item = Value>) {
        let lines = String::from_iter(records.into_iter().map(|record| format!("{record}\n")));
        self.cluster.run_with(&format!("produce {topic_and_flags} --format json"), lines).succeeds();
    }

    fn page(&self, query: &str) -> Value {
        get(&self.address, &format!("/api/records?topic={query}")).json()
    }

    /// Follows the links to the last page.
    fn pages(&self, query: &str) -> Vec<Value> {
        let next = |page: &Value| Some(self.page(&format!("{query}&at={}", page["next"].as_str()?)));
        let pages = Vec::from_iter(std::iter::successors(Some(self.page(query)), next).take(100));
        assert!(pages.len() < 100, "the pages never end");
        pages
    }

    fn values(&self, query: &str) -> Vec<String> {
        rows(&self.pages(query)).iter().map(|row| row["value"]["text"].as_str().unwrap().into()).collect()
    }
}

fn rows(pages: &[Value]) -> Vec<Value> {
    pages.iter().flat_map(|page| page["rows"].as_array().unwrap().clone()).collect()
}

fn texts(numbers: impl Iterator<Item = i32>) -> Vec<String> {
    numbers.map(|number| number.to_string()).collect()
}

#[test]
fn records_are_found_in_bounded_pages_and_shown_as_they_are() {
    let settings = ["http.console.records=true", "transaction.state.log.num.partitions=1"];
    let mut cluster = Cluster::prepare(&[1], &[1], &settings);
    let address = cluster.node(1).with_http();
    let console = Console { cluster: cluster.started(), address };
    every_way_finds_each_record_once(&console);
    only_committed_records_are_shown(&console);
    binary_and_large_data_is_marked(&console);
    a_search_stops_at_its_limits_and_goes_on(&console);
}

fn every_way_finds_each_record_once(console: &Console) {
    console.create("orders", "--partitions 3 --config retention.ms=-1");
    let record = |n: i32| json!({"partition": n % 3, "timestamp": 1000 + n, "key": format!("k{}", n % 10), "value": n.to_string()});
    for (numbers, codec) in [(0..100, "none"), (100..101, "gzip"), (101..200, "zstd")] {
        console.write(&format!("orders --compression-codec {codec}"), numbers.map(record));
    }
    assert_eq!(rows(&[console.page("orders")]).len(), 25);
    assert_eq!(rows(&[console.page("orders&size=5000")]).len(), 100);
    assert_eq!(console.values("orders"), texts((0..200).rev()));
    assert_eq!(console.values("orders&time=1090"), texts(90..200));
    assert_eq!(console.values("orders&time=2000"), texts(0..0));
    assert_eq!(console.values("orders&partition=1&offset=30&size=7"), texts((91..200).step_by(3)));
    assert_eq!(console.values("orders&key=k9&size=3"), texts((0..200).rev().step_by(10)));
    for (query, status) in [
        ("nothing", 404),
        ("orders&offset=1", 400),
        ("orders&partition=3", 400),
        ("orders&time=-1", 400),
        ("orders&at=5.5", 400),
    ] {
        assert_eq!(get(&console.address, &format!("/api/records?topic={query}")).status, status, "{query}");
    }
}

fn only_committed_records_are_shown(console: &Console) {
    console.create("ledger", "--partitions 1");
    let producer: BaseProducer =
        kafka::config(&console.cluster, &[("transactional.id", "t")]).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    for value in ["first", "aborted", "second", "aborted", "open"] {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<(), _>::to("ledger").payload(value)).unwrap();
        producer.flush(PATIENCE).unwrap();
        match value {
            "aborted" => producer.abort_transaction(PATIENCE).unwrap(),
            "open" => {}
            _ => producer.commit_transaction(PATIENCE).unwrap(),
        }
    }
    assert_eq!(console.page("ledger")["partitions"][0]["end"], 8);
    assert_eq!(console.values("ledger&size=1"), ["second", "first"]);
    assert_eq!(console.values("ledger&offset=0"), ["first", "second"]);
}

fn binary_and_large_data_is_marked(console: &Console) {
    console.create("blobs", "--partitions 1");
    let headers = json!([{"key": "h", "value": ""}]);
    let binary = json!({"key": {"base64": "/wA="}, "value": null, "headers": headers});
    console.write("blobs", [binary, json!({"value": "x".repeat(300_000)})]);
    let found = &console.page("blobs&key=0xff00")["rows"][0];
    assert_eq!(found["key"], json!({"hex": "ff00", "bytes": 2, "is_cut": false}));
    assert_eq!((&found["value"], &found["headers"][0][1]["text"]), (&Value::Null, &json!("")));
    let cut = &console.page("blobs")["rows"][0]["value"];
    assert!(cut["is_cut"] == true && cut["bytes"] == 300_000 && cut["text"].as_str().unwrap().len() < 50_000);
    assert_eq!(console.page("blobs&offset=1&size=1")["rows"][0]["value"]["is_cut"], false);
}

fn a_search_stops_at_its_limits_and_goes_on(console: &Console) {
    let settings = [("compression.type", "zstd"), ("message.max.bytes", "50000000"), ("batch.size", "1")];
    let send = |topic: &str, settings: &[(&str, &str)], sizes: &[usize]| {
        console.create(topic, "--partitions 1");
        console.write(topic, [json!({"key": "needle", "value": "found"})]);
        let sender = kafka::Sender::new(&console.cluster, settings);
        sizes.iter().for_each(|&size| _ = sender.send(topic, &"x".repeat(size)).unwrap());
    };
    send("plain", &settings[1..], &[1_000_000; 40]);
    send("packed", &settings, &[30 << 20, 30 << 20, 33 << 20]);
    for (topic, limit) in [("plain", "fetched"), ("packed", "decompressed")] {
        let pages = console.pages(&format!("{topic}&key=needle"));
        // A loaded machine can run out of time first.
        assert!(pages[0]["limit"] == limit || pages[0]["limit"] == "time", "{}", pages[0]);
        assert!(pages.iter().all(|page| page["fetched_bytes"].as_u64().unwrap() < 34 << 20));
        assert!(rows(&pages[..1]).iter().all(|row| row["key"].is_null()));
        assert_eq!(rows(&pages).last().unwrap()["value"]["text"], "found");
    }
    let skipped = &console.page("packed&offset=3")["rows"][0];
    assert_eq!(skipped["skipped"], "the batch decompresses to more than 32 MiB");
}

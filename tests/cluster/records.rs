//! What librdkafka writes, it reads back.

use std::fs;

use rdkafka::Message;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use wire::batch::{self, Codec};

use crate::harness::kafka::{self, Reader, Sender, text};
use crate::harness::{Cluster, wait_until};

#[test]
fn records_come_back_whole_in_every_codec() {
    let cluster = Cluster::start(&[]);
    kafka::create_topic(&cluster, "orders", 1, &[]);
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    // librdkafka sends a batch uncompressed unless compressing shrinks it.
    let value_of = |number: usize| format!("order {number} ").repeat(20);
    let values: Vec<_> = (0..500).map(value_of).collect();
    for (round, codec) in codecs.into_iter().enumerate() {
        let numbers = round * 100..(round + 1) * 100;
        let records = numbers.clone().map(|number| {
            BaseRecord::with_opaque_to("orders", number)
                .key(codec.as_bytes())
                .payload(values[number].as_bytes())
                .timestamp(1_000 + number as i64)
                .headers(OwnedHeaders::new().insert(Header { key: "codec", value: Some(codec) }))
        });
        let sender = Sender::new(&cluster, &[("compression.type", codec), ("enable.idempotence", "true")]);
        assert_eq!(sender.send_all(records), Vec::from_iter(numbers.map(|number| Ok((0, number as i64)))));
    }

    let mut reader = Reader::new(&cluster, "orders", 1);
    let log = &reader.read(values.len())[0];
    assert_eq!(log.len(), values.len());
    for (number, record) in log.iter().enumerate() {
        assert_eq!(record.offset(), number as i64);
        assert_eq!(record.timestamp().to_millis(), Some(1_000 + number as i64));
        assert_eq!(text(record.key()), codecs[number / 100]);
        assert_eq!(text(record.headers().unwrap().get(0).value), codecs[number / 100]);
        assert_eq!(text(record.payload()), values[number]);
    }
}

/// The codec of each batch in a node's first segment of `topic`.
fn stored_codecs(cluster: &mut Cluster, node: i32, topic: &str) -> Vec<Codec> {
    let mut entries = fs::read_dir(&cluster.node(node).data).unwrap().map(Result::unwrap);
    let folder = entries.find(|it| it.file_name().to_str().unwrap().starts_with(&format!("{topic}-0.")));
    let segment = fs::read(folder.unwrap().path().join(format!("{:020}.log", 0))).unwrap();
    batch::batches(&segment).map(|it| it.unwrap().header.codec).collect()
}

#[test]
fn every_replica_stores_the_topics_codec_whatever_the_producers() {
    let mut cluster = Cluster::start(&[]);
    let senders = Codec::ALL.map(|codec| Sender::new(&cluster, &[("compression.type", codec.name())]));
    let values = Codec::ALL.map(|codec| codec.name().repeat(100));
    for (topic, expected) in [
        ("producer", Codec::ALL),
        ("uncompressed", [Codec::None; 5]),
        ("gzip", [Codec::Gzip; 5]),
        ("snappy", [Codec::Snappy; 5]),
        ("lz4", [Codec::Lz4; 5]),
        ("zstd", [Codec::Zstd; 5]),
    ] {
        kafka::create_topic(&cluster, topic, 1, &[("compression.type", topic)]);
        for (sender, value) in senders.iter().zip(&values) {
            sender.send(topic, value).unwrap();
        }
        assert_eq!(kafka::values(&cluster, topic, 5), values);
        for node in 1..=3 {
            assert_eq!(stored_codecs(&mut cluster, node, topic), expected, "{topic} on node {node}");
        }
    }
}

#[test]
fn a_compacted_topic_is_read_as_each_keys_last_value_at_its_offset() {
    let cluster = Cluster::start(&["log.cleaner.backoff.ms=50"]);
    let settings =
        [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "100"), ("delete.retention.ms", "0")];
    kafka::create_topic(&cluster, "prices", 1, &settings);
    let sender = Sender::new(&cluster, &[("compression.type", "zstd"), ("enable.idempotence", "true")]);
    let value_of = |number: usize| format!("price {number} ").repeat(20);
    for round in 0..10 {
        let values = [0, 1, 2].map(|place| value_of(round * 3 + place));
        let records = ["tea", "milk", "salt"].into_iter().zip(&values).map(|(key, value)| {
            let record = BaseRecord::with_opaque_to("prices", 0).key(key.as_bytes());
            if (round, key) == (9, "salt") { record } else { record.payload(value.as_bytes()) }
        });
        assert!(sender.send_all(records).iter().all(Result::is_ok));
    }
    wait_until("only the last values are left", || {
        let mut reader = Reader::new(&cluster, "prices", 1);
        let log = reader.read(2)[0].iter().map(|it| (it.offset(), it.payload().map(|it| text(Some(it)))));
        log.eq([(27, Some(value_of(27))), (28, Some(value_of(28)))])
    });
}

#[test]
fn every_level_of_acks_is_stored() {
    let cluster = Cluster::start(&[]);
    kafka::create_topic(&cluster, "orders", 1, &[]);
    let levels = ["0", "1", "all"];
    for (earlier, acks) in levels.into_iter().enumerate() {
        let sender = Sender::new(&cluster, &[("acks", acks)]);
        sender.send("orders", acks).unwrap();
        assert_eq!(kafka::values(&cluster, "orders", earlier + 1), levels[..=earlier]);
    }
}

#[test]
fn a_first_write_creates_a_safe_topic() {
    let cluster = Cluster::start(&[]);
    assert_eq!(Sender::new(&cluster, &[("enable.idempotence", "true")]).send("new", "first"), Ok(0));
    cluster.await_topic("new", "three replicas in sync", |partition| partition.isr.len() == 3);
    assert_eq!(cluster.run("topics describe new --json").json()[0]["min_insync_replicas"], 2);
}

#[test]
fn a_batch_that_is_refused_leaves_no_trace() {
    let cluster = Cluster::start(&[]);
    kafka::create_topic(&cluster, "small", 1, &[("max.message.bytes", "1000")]);
    let sender = Sender::new(&cluster, &[]);
    assert_eq!(sender.send("small", &"x".repeat(2000)), Err(RDKafkaErrorCode::MessageSizeTooLarge));
    assert_eq!(sender.send("small", "fits"), Ok(0));
    assert_eq!(kafka::values(&cluster, "small", 1), ["fits"]);
}

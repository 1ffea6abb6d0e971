//! What librdkafka writes, it reads back.

use rdkafka::Message;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::BaseRecord;

use crate::harness::Cluster;
use crate::harness::kafka::{self, Reader, Sender, text};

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

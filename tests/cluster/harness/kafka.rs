//! librdkafka, which knows nothing of Highwater.

use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use super::{Cluster, PATIENCE};

const POLL: Duration = Duration::from_millis(20);

pub type Settings<'a> = &'a [(&'a str, &'a str)];

pub fn config(cluster: &Cluster, settings: Settings) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", cluster.bootstrap());
    // The defaults of 10 s and 5 min would make every restart a long wait.
    config.set("reconnect.backoff.max.ms", "200").set("topic.metadata.refresh.interval.ms", "500");
    config.set("metadata.max.age.ms", "900000");
    for &(name, value) in settings {
        config.set(name, value);
    }
    config
}

/// Gives each partition a replica on each of three brokers, and returns when all know of it.
pub fn create_topic(cluster: &Cluster, name: &str, partitions: i32, settings: Settings) {
    let admin: AdminClient<DefaultClientContext> = config(cluster, &[]).create().unwrap();
    let topic =
        NewTopic { config: settings.to_vec(), ..NewTopic::new(name, partitions, TopicReplication::Fixed(3)) };
    let options = AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    assert_eq!(runtime.block_on(admin.create_topics([&topic], &options)).unwrap(), [Ok(name.into())]);
    cluster
        .await_topic(name, "a new topic", |partition| partition.leader.is_some() && partition.isr.len() == 3);
}

/// A record's partition and offset, or why it has none.
pub type Delivery = Result<(i32, i64), RDKafkaErrorCode>;

/// Collects deliveries, each with the number that its record was sent under.
#[derive(Default)]
pub struct Deliveries(pub parking_lot::Mutex<Vec<(usize, Delivery)>>);

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult, number: usize) {
        let delivery = match result {
            Ok(message) => Ok((message.partition(), message.offset())),
            Err((error, _)) => Err(error.rdkafka_error_code().unwrap()),
        };
        self.0.lock().push((number, delivery));
    }
}

pub struct Sender(pub BaseProducer<Deliveries>);

impl Sender {
    pub fn new(cluster: &Cluster, settings: Settings) -> Self {
        Self(config(cluster, settings).create_with_context(Deliveries::default()).unwrap())
    }

    pub fn send_all<'a>(
        &self,
        records: impl IntoIterator<Item = BaseRecord<'a, [u8], [u8], usize>>,
    ) -> Vec<Delivery> {
        for record in records {
            self.0.send(record).map_err(|(error, _)| error).unwrap();
        }
        let start = Instant::now();
        while self.0.in_flight_count() > 0 {
            assert!(start.elapsed() < PATIENCE, "waited in vain for deliveries");
            self.0.poll(POLL);
        }
        let mut deliveries = std::mem::take(&mut *self.0.context().0.lock());
        deliveries.sort_by_key(|(number, _)| *number);
        deliveries.into_iter().map(|(_, delivery)| delivery).collect()
    }

    /// Writes to partition 0, and returns the offset.
    pub fn send(&self, topic: &str, value: &str) -> Result<i64, RDKafkaErrorCode> {
        let record = BaseRecord::with_opaque_to(topic, 0).partition(0).payload(value.as_bytes());
        self.send_all([record])[0].map(|(_, offset)| offset)
    }
}

/// Reads partitions from their beginning, as a member of no group.
pub struct Reader {
    consumer: BaseConsumer,
    /// By partition.
    pub records: Vec<Vec<OwnedMessage>>,
    at_end: Vec<bool>,
}

impl Reader {
    pub fn new(cluster: &Cluster, topic: &str, partitions: i32) -> Self {
        let settings = [
            // librdkafka assigns nothing without one.
            ("group.id", "unused"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "error"),
            ("check.crcs", "true"),
            ("fetch.wait.max.ms", "50"),
            ("fetch.error.backoff.ms", "50"),
        ];
        let consumer: BaseConsumer = config(cluster, &settings).create().unwrap();
        let mut assignment = TopicPartitionList::new();
        for partition in 0..partitions {
            assignment.add_partition_offset(topic, partition, Offset::Offset(0)).unwrap();
        }
        consumer.assign(&assignment).unwrap();
        let count = partitions as usize;
        Self { consumer, records: vec![Vec::new(); count], at_end: vec![false; count] }
    }

    /// Reads until there are `count` records, and each partition has been read to its end.
    pub fn read(&mut self, count: usize) -> &[Vec<OwnedMessage>] {
        let mut last_record = Instant::now();
        loop {
            let read: usize = self.records.iter().map(Vec::len).sum();
            if read >= count && !self.at_end.contains(&false) {
                return &self.records;
            }
            assert!(last_record.elapsed() < PATIENCE, "read {read} of {count} records");
            if self.poll(POLL) {
                last_record = Instant::now();
            }
        }
    }

    /// Returns whether a record came.
    pub fn poll(&mut self, wait: Duration) -> bool {
        match self.consumer.poll(wait) {
            Some(Ok(message)) => {
                self.at_end[message.partition() as usize] = false;
                self.records[message.partition() as usize].push(message.detach());
                return true;
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => self.at_end[partition as usize] = true,
            Some(Err(error)) => assert!(
                matches!(
                    error.rdkafka_error_code(),
                    Some(RDKafkaErrorCode::BrokerTransportFailure | RDKafkaErrorCode::AllBrokersDown)
                ),
                "{error}"
            ),
            None => {}
        }
        false
    }
}

pub fn text(bytes: Option<&[u8]>) -> String {
    String::from_utf8(bytes.unwrap().into()).unwrap()
}

/// All the values of partition 0, once there are at least `count`.
pub fn values(cluster: &Cluster, topic: &str, count: usize) -> Vec<String> {
    Reader::new(cluster, topic, 1).read(count)[0].iter().map(|record| text(record.payload())).collect()
}

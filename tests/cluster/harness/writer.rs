//! A steady load that notices any record lost, duplicated or reordered.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rdkafka::Message;
use rdkafka::producer::{BaseRecord, Producer};

use super::kafka::{self, Delivery, Reader, Sender};
use super::{Cluster, wait_until};

const TOPIC: &str = Writer::TOPIC;
const PARTITIONS: usize = 3;
const MAX_IN_FLIGHT: i32 = 300;

/// An idempotent producer that deals the numbers 0, 1, 2, ... to the partitions in turn, so that
/// each belongs at one known offset, and a consumer that follows it.
pub struct Writer {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<Reader>>,
}

struct Shared {
    sender: Sender,
    sent: AtomicUsize,
    should_stop: AtomicBool,
}

impl Writer {
    pub const TOPIC: &str = "ledger";

    pub fn start(cluster: &Cluster) -> Self {
        // Small segments, so that faults meet rolls.
        kafka::create_topic(cluster, TOPIC, PARTITIONS as i32, &[("internal.segment.bytes", "65536")]);
        let sender = Sender::new(cluster, &[("enable.idempotence", "true"), ("request.timeout.ms", "3000")]);
        let shared = Arc::new(Shared { sender, sent: 0.into(), should_stop: false.into() });
        let (theirs, reader) = (shared.clone(), Reader::new(cluster, TOPIC, PARTITIONS as i32));
        let writer = Self { shared, thread: Some(thread::spawn(move || theirs.work(reader))) };
        writer.await_progress();
        writer
    }

    /// Waits until each partition has acknowledged a record that was sent after this call.
    #[track_caller]
    pub fn await_progress(&self) {
        let target = self.shared.sent.load(Ordering::SeqCst) + 2 * PARTITIONS;
        let deliveries = &self.shared.sender.0.context().0;
        let (mut seen, mut has_progressed) = (deliveries.lock().len(), [false; PARTITIONS]);
        wait_until("new writes to be acknowledged", || {
            assert!(!self.thread.as_ref().unwrap().is_finished(), "the writer has failed");
            for &(number, delivery) in &deliveries.lock()[seen..] {
                check_acknowledged(number, delivery);
                has_progressed[number % PARTITIONS] |= number >= target;
                seen += 1;
            }
            !has_progressed.contains(&false)
        });
    }

    /// Checks that every record was acknowledged in its place, and was read there both at the time
    /// and afterwards.
    pub fn finish(mut self, cluster: &Cluster) {
        self.shared.should_stop.store(true, Ordering::SeqCst);
        let live = self.thread.take().unwrap().join().unwrap();
        let sent = self.shared.sent.load(Ordering::SeqCst);
        let deliveries = self.shared.sender.send_all([]);
        assert_eq!(deliveries.len(), sent);
        for (number, delivery) in deliveries.into_iter().enumerate() {
            check_acknowledged(number, delivery);
        }
        for mut reader in [live, Reader::new(cluster, TOPIC, PARTITIONS as i32)] {
            let logs = reader.read(sent);
            assert_eq!(logs.iter().map(Vec::len).sum::<usize>(), sent);
            for number in 0..sent {
                let record = &logs[number % PARTITIONS][number / PARTITIONS];
                assert_eq!((record.partition(), record.offset()), place_of(number));
                assert_eq!(kafka::text(record.payload()), value_of(number));
            }
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.shared.should_stop.store(true, Ordering::SeqCst);
    }
}

impl Shared {
    fn work(&self, mut reader: Reader) -> Reader {
        let producer = &self.sender.0;
        while !self.should_stop.load(Ordering::SeqCst) {
            if producer.in_flight_count() < MAX_IN_FLIGHT {
                let number = self.sent.fetch_add(1, Ordering::SeqCst);
                let value = value_of(number);
                let record = BaseRecord::<(), _, _>::with_opaque_to(TOPIC, number).payload(&value);
                if let Err((error, _)) = producer.send(record.partition(place_of(number).0)) {
                    panic!("{error}: {:?}", producer.client().fatal_error());
                }
            }
            producer.poll(Duration::ZERO);
            while reader.poll(Duration::ZERO) {}
            thread::sleep(Duration::from_millis(1));
        }
        reader
    }
}

/// When a batch times out and the next one succeeds, librdkafka infers that the first was written, and
/// reports it with no offset. The readers check its place all the same.
#[track_caller]
fn check_acknowledged(number: usize, delivery: Delivery) {
    let (partition, offset) = place_of(number);
    let is_inferred = delivery == Ok((partition, rdkafka::Offset::Invalid.to_raw().unwrap()));
    assert!(is_inferred || delivery == Ok((partition, offset)), "record {number} got {delivery:?}");
}

fn place_of(number: usize) -> (i32, i64) {
    ((number % PARTITIONS) as i32, (number / PARTITIONS) as i64)
}

fn value_of(number: usize) -> String {
    format!("{number:0100}")
}

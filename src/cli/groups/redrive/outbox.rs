//! Writes the records back in the order of their letters, so that one offset says how far a redrive has come.

use cluster::client::Cluster;
use wire::Offset;
use wire::platform::os;

use super::letters::Origin;
use super::page::size_of_line;
use crate::cli::producer::{BATCH_BYTES, Producer};
use crate::cli::record_json::Line;
use crate::cli::{Outcome, options};

pub struct Outbox<'a> {
    cluster: &'a Cluster,
    /// For the topic that was written last.
    producer: Option<Producer<'a>>,
    /// All unsent records go to this topic and partition.
    destination: (String, i32),
    unsent: Vec<Line>,
    /// The offsets of their letters.
    letters: Vec<Offset>,
    bytes: usize,
    pub sent: usize,
}

impl<'a> Outbox<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self {
            cluster,
            producer: None,
            destination: Default::default(),
            unsent: Vec::new(),
            letters: Vec::new(),
            bytes: 0,
            sent: 0,
        }
    }

    pub fn oldest_unsent(&self) -> Option<Offset> {
        self.letters.first().copied()
    }

    pub async fn add(&mut self, letter: Offset, origin: Origin, mut record: Line) -> Outcome {
        let (destination, size) = ((origin.topic, origin.partition), size_of_line(&record));
        if destination != self.destination || self.bytes + size > BATCH_BYTES {
            self.flush().await?;
        }
        // With its old time, retention could delete the record at once.
        record.timestamp = Some(os::platform().host.wall_clock_ms());
        self.destination = destination;
        self.unsent.push(record);
        self.letters.push(letter);
        self.bytes += size;
        Ok(())
    }

    pub async fn flush(&mut self) -> Outcome {
        if self.unsent.is_empty() {
            return Ok(());
        }
        let (name, index) = &self.destination;
        let producer = match &mut self.producer {
            Some(producer) if producer.topic.name == *name => producer,
            other => {
                let topic = options::find_topic(self.cluster, name).await??;
                other.insert(Producer::start(self.cluster, topic).await?)
            }
        };
        let before = producer.acknowledged;
        let outcome = producer.write(*index, &self.unsent).await;
        let count = producer.acknowledged - before;
        self.unsent.drain(..count);
        self.letters.drain(..count);
        self.sent += count;
        self.bytes = 0;
        Ok(outcome?)
    }
}

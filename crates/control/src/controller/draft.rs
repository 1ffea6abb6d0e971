//! The metadata records that the controller has decided but not yet committed.

use std::sync::Arc;

use cluster::metadata::{Batch, Event, History, Image, Record};
use wire::{NodeId, PartitionId};

/// A batch under construction. Each decision sees the earlier decisions in the draft, and none takes effect
/// until the quorum commits the batch.
#[derive(Clone)]
pub struct Draft {
    image: Image,
    /// The wall-clock time, for timestamps. No decision of the controller depends on it.
    pub time_ms: i64,
    records: Vec<Record>,
    explanations: Vec<String>,
    keeps_events: bool,
}

impl Draft {
    pub fn new(image: Image, time_ms: i64) -> Self {
        Self { image, time_ms, records: Vec::new(), explanations: Vec::new(), keeps_events: true }
    }

    /// A draft that will never be committed, and so spends no time or memory on events.
    pub fn without_events(image: Image) -> Self {
        Self { keeps_events: false, ..Self::new(image, 0) }
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn records(&self) -> &[Record] {
        &self.records
    }

    /// The version that the batch will have.
    pub fn version(&self) -> u64 {
        self.image.version + 1
    }

    pub fn write(&mut self, record: Record) {
        let is_readable =
            record.format() <= self.image.cluster.format || matches!(record, Record::Cluster(_));
        assert!(is_readable, "older nodes could not read {record:?}");
        self.image.apply(record.clone());
        self.records.push(record);
    }

    /// Adds an event that says what was decided and why. The event joins the history, and is logged
    /// after the commit.
    pub fn explain(&mut self, mut event: Event) {
        if !self.keeps_events {
            return;
        }
        if event.text.len() > Event::MAX_TEXT_BYTES {
            event.text =
                format!("{}...", &event.text[..event.text.floor_char_boundary(Event::MAX_TEXT_BYTES)]);
        }
        self.explanations.push(event.text.clone());
        if event.partition().is_some() && self.explanations.len() > History::MAX_PARTITION_EVENTS {
            return;
        }
        let time_ms = if event.time_ms == 0 { self.time_ms } else { event.time_ms };
        self.write(Record::Event(Arc::new(Event { version: self.version(), time_ms, ..event })));
    }

    /// Decides something that another event has explained already.
    pub fn quietly<T>(&mut self, decide: impl FnOnce(&mut Self) -> T) -> T {
        let kept_events = std::mem::replace(&mut self.keeps_events, false);
        let outcome = decide(self);
        self.keeps_events = kept_events;
        outcome
    }

    /// Builds an event about a partition, which must exist.
    pub fn event_of(&self, id: PartitionId, kind: &str, nodes: Vec<NodeId>, text: &str) -> Event {
        let topic = &self.image.topics[&id.topic].name;
        Event {
            index: id.index,
            nodes,
            ..Event::of_topic(kind, topic, format!("{}: {text}", self.image.name_of(id)))
        }
    }

    /// The batch and its explanations, if anything was decided.
    pub fn finish(self) -> Option<(Batch, Vec<String>)> {
        let version = self.version();
        (!self.records.is_empty()).then_some((Batch { version, records: self.records }, self.explanations))
    }
}

//! Keeps a producer from writing to a topic that has another name than the producer thinks.
//!
//! A topic keeps its id when it is restored under a new name, and newer producers send only the id. A producer that was
//! idle meanwhile would write there, and not to the topic that has the old name now. No request shows how old a client's
//! metadata is, so each connection's first writes are refused with an error that makes clients refresh it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cluster::metadata::Topic;
use wire::{ApiError, ErrorCode, TopicId};

/// A client may retry before its refresh is done.
const TIME_TO_REFRESH: Duration = Duration::from_secs(2);
const MAX_TOPICS: usize = 1024;

/// When a connection first wrote to each topic, by the time of the topic's renaming.
#[derive(Default)]
pub struct Renamed(BTreeMap<(i64, TopicId), Instant>);

impl Renamed {
    /// For a write by id to a topic with `renamed_ms`, which the controller clears after ten minutes.
    pub fn admit(&mut self, topic: &Topic, now: Instant) -> Result<(), ApiError> {
        let first_at = *self.0.entry((topic.renamed_ms, topic.id)).or_insert(now);
        if self.0.len() > MAX_TOPICS {
            self.0.pop_first();
        }
        if now < first_at + TIME_TO_REFRESH {
            let why =
                format!("the topic has been restored as {}; refresh the metadata, and retry", topic.name);
            return Err(ErrorCode::LEADER_NOT_AVAILABLE.because(why));
        }
        Ok(())
    }
}

//! A page of a topic's records. The console reads them as a `read_committed` consumer in no group.

mod decode;
mod reader;
mod search;
mod shown;

use std::sync::Arc;
use std::time::{Duration, Instant};

use cluster::metadata::Topic;
use reader::Reader;
use search::{Direction, Search};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use wire::platform::{self, Platform};
use wire::{ApiError, ErrorCode};

use super::Picture;
use crate::http::Request;

/// Each page can hold its budgets in memory, and keeps one thread busy.
const CONCURRENT_PAGES: usize = 2;
/// A page starts no fetch and no decompression once it has used up one of these.
const FETCHED_BYTES: usize = 32 << 20;
const DECOMPRESSED_BYTES: usize = 64 << 20;
const TIME: Duration = Duration::from_secs(5);

pub struct Records {
    turns: Arc<Semaphore>,
}

/// What the readers of one page share.
struct Scan<'a> {
    platform: &'a Platform,
    picture: &'a Picture,
    topic: &'a Topic,
    search: Arc<Search>,
    /// Decompression keeps the turn, because it goes on when the browser has left.
    turn: Arc<OwnedSemaphorePermit>,
    deadline: Instant,
    fetched_bytes: usize,
    decompressed_bytes: usize,
    records_seen: usize,
}

impl Default for Records {
    fn default() -> Self {
        Self { turns: Arc::new(Semaphore::new(CONCURRENT_PAGES)) }
    }
}

impl Records {
    pub async fn page(
        &self,
        platform: &Platform,
        picture: &Picture,
        request: &Request,
    ) -> Result<Value, ApiError> {
        let topic = super::topic::named(picture, request)?;
        let search = Search::read(request, topic).map_err(|why| ErrorCode::INVALID_REQUEST.because(why))?;
        let Ok(Ok(turn)) = timeout(TIME, self.turns.clone().acquire_owned()).await else {
            return Err(
                ErrorCode::REQUEST_TIMED_OUT.because("the console is busy with other records; try again")
            );
        };
        let scan = Scan {
            platform,
            picture,
            topic,
            search: Arc::new(search),
            turn: Arc::new(turn),
            deadline: platform::now() + TIME,
            fetched_bytes: 0,
            decompressed_bytes: 0,
            records_seen: 0,
        };
        scan.run().await
    }
}

impl Scan<'_> {
    /// Merges the partitions by time. Each partition's own records stay in the order of their offsets.
    async fn run(mut self) -> Result<Value, ApiError> {
        let mut readers = reader::open(&self).await?;
        // A leader that has hung meanwhile must not cost the other partitions their time.
        self.deadline = platform::now() + TIME;
        let (mut rows, mut limit) = (Vec::new(), None);
        while rows.len() < self.search.size {
            // The partitions take turns, so that a long search of one does not keep the others unread.
            while limit.is_none() && readers.iter().any(Reader::needs_more) {
                for reader in readers.iter_mut().filter(|reader| reader.needs_more()) {
                    limit = self.spent_budget();
                    if limit.is_some() {
                        break;
                    }
                    reader.read_more(&mut self).await?;
                }
            }
            let heads = readers.iter_mut().filter_map(|reader| Some((reader.next_time()?, reader)));
            let first = match self.search.direction {
                Direction::Forward => heads.min_by_key(|(time, _)| *time),
                Direction::Backward => heads.max_by_key(|(time, _)| *time),
            };
            let Some((_, reader)) = first else { break };
            rows.extend(reader.take());
        }
        let positions = Vec::from_iter(readers.iter().map(Reader::position));
        Ok(json!({
            "rows": rows,
            "is_newest_first": self.search.direction == Direction::Backward,
            "next": readers.iter().any(Reader::has_more).then(|| search::write_positions(&positions)),
            "limit": limit,
            "records_seen": self.records_seen,
            "fetched_bytes": self.fetched_bytes,
            "partition_count": self.topic.partitions,
            "partitions": Value::from_iter(readers.iter().map(Reader::describe)),
        }))
    }

    fn spent_budget(&self) -> Option<&'static str> {
        let budgets = [
            ("fetched", self.fetched_bytes >= FETCHED_BYTES),
            ("decompressed", self.decompressed_bytes >= DECOMPRESSED_BYTES),
            ("time", platform::now() >= self.deadline),
        ];
        budgets.into_iter().find_map(|(name, is_spent)| is_spent.then_some(name))
    }
}

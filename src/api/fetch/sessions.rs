//! Remembers what each consumer fetches, so that requests and responses name only what has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::platform::{self, Host};
use crate::replication::Inbox;
use crate::wire::kafka::{FetchPartition, FetchRequest};
use crate::wire::{ErrorCode, Offset, PartitionId, TopicId, Uuid};

/// A session that has been idle this long gives its slot to a new one.
const EVICTABLE_AFTER: Duration = Duration::from_secs(120);
const NO_SESSION: i32 = -1;
const NEW_SESSION: i32 = 0;

/// A partition as the consumer names it: by topic name or by topic id.
pub type Key = (Arc<str>, TopicId, i32);

pub struct Wanted {
    pub asked: FetchPartition,
    /// Lower ranks are read first. One that gave records goes last, so that none starves.
    pub rank: u64,
    /// The log start and high watermark that the consumer was last told.
    pub told: Option<(Option<Offset>, Option<Offset>)>,
}

/// A fetch without a session uses one of these once.
#[derive(Default)]
pub struct Session {
    pub id: i32,
    next_epoch: i32,
    uses_topic_ids: bool,
    pub wanted: BTreeMap<Key, Wanted>,
    /// Those that must be read even if `inbox` is not told of them.
    pub due: BTreeSet<Key>,
    pub inbox: Arc<Inbox>,
    pub watched: BTreeMap<PartitionId, Key>,
    ranks: u64,
}

impl Session {
    pub fn next_rank(&mut self) -> u64 {
        self.ranks += 1;
        self.ranks
    }

    fn update(&mut self, request: &mut FetchRequest) {
        for topic in std::mem::take(&mut request.topics) {
            let name: Arc<str> = topic.topic.into();
            for asked in topic.partitions {
                let key = (name.clone(), topic.topic_id, asked.partition);
                let known = self.wanted.get(&key).map(|it| (it.rank, it.told));
                let (rank, told) = known.unwrap_or_else(|| (self.next_rank(), None));
                self.wanted.insert(key.clone(), Wanted { asked, rank, told });
                self.due.insert(key);
            }
        }
        for topic in std::mem::take(&mut request.forgotten_topics_data) {
            let name: Arc<str> = topic.topic.into();
            for index in topic.partitions {
                self.wanted.remove(&(name.clone(), topic.topic_id, index));
            }
        }
        if self.watched.len() > self.wanted.len() {
            self.watched.retain(|_, key| self.wanted.contains_key(key));
        }
        self.next_epoch = self.next_epoch.checked_add(1).unwrap_or(1);
    }
}

pub struct Sessions {
    slots: usize,
    /// A session that is in use is taken out, so that a second request for it finds none.
    idle: Mutex<BTreeMap<i32, (Session, Instant)>>,
}

impl Sessions {
    pub fn new(slots: usize) -> Self {
        Self { slots, idle: Mutex::default() }
    }

    /// The request's session with its changes made. Its id is zero if it will not be kept.
    pub fn take(
        &self,
        request: &mut FetchRequest,
        version: i16,
        host: &dyn Host,
    ) -> Result<Session, ErrorCode> {
        let (mut idle, uses_topic_ids) = (self.idle.lock(), version >= 13);
        let mut session = match (request.session_epoch, idle.remove(&request.session_id)) {
            (NO_SESSION, _) => Session::default(),
            (NEW_SESSION, _) => {
                let id = if self.make_room(&mut idle) {
                    (Uuid::random(host).0 as i32 & i32::MAX).max(1)
                } else {
                    0
                };
                Session { id, uses_topic_ids, ..Session::default() }
            }
            (_, None) => return Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND),
            (epoch, Some((session, _))) if epoch != session.next_epoch => {
                return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH);
            }
            (_, Some((session, _))) if uses_topic_ids != session.uses_topic_ids => {
                return Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR);
            }
            (_, Some((session, _))) => session,
        };
        drop(idle);
        session.update(request);
        Ok(session)
    }

    /// If it is not kept, the consumer's next request is refused, and it starts a new one.
    pub fn put_back(&self, session: Session, max_partitions: usize) {
        if session.id != 0 && session.wanted.len() <= max_partitions {
            let mut idle = self.idle.lock();
            if self.make_room(&mut idle) {
                idle.insert(session.id, (session, platform::now()));
            }
        }
    }

    fn make_room(&self, idle: &mut BTreeMap<i32, (Session, Instant)>) -> bool {
        if idle.len() >= self.slots {
            let now = platform::now();
            idle.retain(|_, (_, used_at)| now < *used_at + EVICTABLE_AFTER);
        }
        idle.len() < self.slots
    }
}

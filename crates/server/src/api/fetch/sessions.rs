//! Remembers what each consumer fetches, so that requests and responses name only what has changed (KIP-227).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use broker::replication::Inbox;
use parking_lot::Mutex;
use wire::kafka::{FetchPartition, FetchRequest};
use wire::platform::{self, Host};
use wire::{ErrorCode, Offset, PartitionId, TopicId, Uuid};

/// A session that has been idle this long gives its slot to a new one.
const EVICTABLE_AFTER: Duration = Duration::from_secs(120);
/// The limit for all sessions together. A partition takes about 200 bytes.
const MAX_KEPT_PARTITIONS: usize = 500_000;
/// The longest legal topic name.
const MAX_NAME_BYTES: usize = 249;
const NO_SESSION: i32 = -1;
const NEW_SESSION: i32 = 0;

/// A partition as the consumer names it: by topic name or by topic id.
pub type Key = (Arc<str>, TopicId, i32);

pub struct Wanted {
    pub asked: FetchPartition,
    /// Lower ranks are read first. A partition that returned records moves to the end, so that none starves.
    pub rank: u64,
    /// The log start and high watermark that the consumer was last told.
    pub told: Option<(Option<Offset>, Option<Offset>)>,
}

/// A fetch session. A sessionless fetch gets a temporary session too.
#[derive(Default)]
pub struct Session {
    pub id: i32,
    next_epoch: i32,
    uses_topic_ids: bool,
    pub wanted: BTreeMap<Key, Wanted>,
    /// Partitions that must be read even if `inbox` reports no change.
    pub due: BTreeSet<Key>,
    pub inbox: Arc<Inbox>,
    pub watched: BTreeMap<PartitionId, Key>,
    ranks: u64,
    has_long_names: bool,
}

impl Session {
    pub fn next_rank(&mut self) -> u64 {
        self.ranks += 1;
        self.ranks
    }

    fn update(&mut self, request: &mut FetchRequest) {
        for topic in std::mem::take(&mut request.topics) {
            self.has_long_names |= topic.topic.len() > MAX_NAME_BYTES;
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
    /// A fetch of an existing session locks only its own slot.
    kept: ArcSwap<Slots>,
    /// Held while a session is opened, closed or enlarged.
    changing: Mutex<()>,
}

type Slots = BTreeMap<i32, Arc<Mutex<Slot>>>;

struct Slot {
    /// The session is taken out while in use, so that a second request for it finds none.
    session: Option<Session>,
    used_at: Instant,
    /// How many partitions the session had when it was last put back.
    size: usize,
}

impl Sessions {
    pub fn new(slots: usize) -> Self {
        Self { slots, kept: ArcSwap::default(), changing: Mutex::default() }
    }

    /// How many partitions a session has.
    pub fn size(&self, id: i32) -> usize {
        self.kept.load().get(&id).map_or(0, |slot| slot.lock().size)
    }

    /// Takes out the request's session, with the request's changes applied. Id 0 means a session that is not
    /// kept.
    pub fn take(
        &self,
        request: &mut FetchRequest,
        version: i16,
        host: &dyn Host,
    ) -> Result<Session, ErrorCode> {
        let uses_topic_ids = version >= 13;
        let found = self.kept.load().get(&request.session_id).and_then(|slot| {
            let slot = &mut *slot.lock();
            slot.used_at = platform::now();
            slot.session.take()
        });
        let continued = match found {
            None => Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND),
            Some(session) if request.session_epoch != session.next_epoch => {
                Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH)
            }
            Some(session) if uses_topic_ids != session.uses_topic_ids => {
                Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR)
            }
            Some(session) => Ok(session),
        };
        if continued.is_err() {
            self.close(request.session_id);
        }
        let mut session = match request.session_epoch {
            NO_SESSION => Session::default(),
            NEW_SESSION => {
                let asked = request.topics.iter().map(|topic| topic.partitions.len()).sum();
                Session { id: self.open(asked, host).unwrap_or(0), uses_topic_ids, ..Session::default() }
            }
            _ => continued?,
        };
        session.update(request);
        Ok(session)
    }

    /// If the session is not kept, the consumer's next request is refused, and the consumer starts a new one.
    pub fn put_back(&self, session: Session, max_partitions: usize) {
        let Some(slot) = self.kept.load().get(&session.id).cloned() else { return };
        let size = session.wanted.len();
        let growth = size.saturating_sub(slot.lock().size);
        let changing = (growth > 0).then(|| self.changing.lock());
        if size > max_partitions || session.has_long_names || growth > 0 && !fits(&self.kept.load(), growth) {
            drop(changing);
            return self.close(session.id);
        }
        *slot.lock() = Slot { session: Some(session), used_at: platform::now(), size };
    }

    /// Returns the id of a new slot, if there is room for a session of that many partitions.
    fn open(&self, partitions: usize, host: &dyn Host) -> Option<i32> {
        let _changing = self.changing.lock();
        let mut kept = Slots::clone(&self.kept.load());
        let now = platform::now();
        let has_room = |kept: &Slots| kept.len() < self.slots && fits(kept, partitions);
        if !has_room(&kept) {
            kept.retain(|_, slot| now < slot.lock().used_at + EVICTABLE_AFTER);
        }
        let id = Uuid::random(host).0 as i32 & i32::MAX;
        if !has_room(&kept) || id == 0 || kept.contains_key(&id) {
            return None;
        }
        kept.insert(id, Arc::new(Slot { session: None, used_at: now, size: 0 }.into()));
        self.kept.store(Arc::new(kept));
        Some(id)
    }

    fn close(&self, id: i32) {
        if self.kept.load().contains_key(&id) {
            let _changing = self.changing.lock();
            let mut kept = Slots::clone(&self.kept.load());
            kept.remove(&id);
            self.kept.store(Arc::new(kept));
        }
    }
}

fn fits(kept: &Slots, more: usize) -> bool {
    kept.values().map(|slot| slot.lock().size).sum::<usize>() + more <= MAX_KEPT_PARTITIONS
}

#[cfg(test)]
mod tests {
    use wire::kafka::{FetchTopic, ForgottenTopic};

    use super::*;

    fn take(
        sessions: &Sessions,
        (session_id, session_epoch): (i32, i32),
        add: &[i32],
        drop: &[i32],
    ) -> Result<Session, ErrorCode> {
        let partitions =
            add.iter().map(|&partition| FetchPartition { partition, ..Default::default() }).collect();
        let topics = vec![FetchTopic { partitions, ..Default::default() }];
        let forgotten_topics_data = vec![ForgottenTopic { partitions: drop.to_vec(), ..Default::default() }];
        let mut request =
            FetchRequest { session_id, session_epoch, topics, forgotten_topics_data, ..Default::default() };
        sessions.take(&mut request, 12, &*platform::os::platform().host)
    }

    #[tokio::test]
    async fn a_session_remembers_its_partitions_and_demands_its_epochs_in_order() {
        let sessions = Sessions::new(1);
        let session = take(&sessions, (0, NEW_SESSION), &[0, 1], &[]).unwrap();
        let id = session.id;
        sessions.put_back(session, 10);
        let session = take(&sessions, (id, 1), &[2], &[0]).unwrap();
        assert_eq!(session.wanted.keys().map(|key| key.2).collect::<Vec<_>>(), [1, 2]);
        sessions.put_back(session, 10);
        assert_eq!(take(&sessions, (id, 1), &[], &[]).err(), Some(ErrorCode::INVALID_FETCH_SESSION_EPOCH));
        assert_eq!(take(&sessions, (id, 2), &[], &[]).err(), Some(ErrorCode::FETCH_SESSION_ID_NOT_FOUND));
    }

    #[tokio::test]
    async fn sessions_share_one_limit_on_partitions() {
        let (sessions, most) = (Sessions::new(10), Vec::from_iter(0..MAX_KEPT_PARTITIONS as i32 - 1));
        sessions.put_back(take(&sessions, (0, NEW_SESSION), &most, &[]).unwrap(), usize::MAX);
        assert_eq!(take(&sessions, (0, NEW_SESSION), &[0, 1], &[]).unwrap().id, 0);
        let small = take(&sessions, (0, NEW_SESSION), &[0], &[]).unwrap();
        let id = small.id;
        sessions.put_back(small, 10);
        sessions.put_back(take(&sessions, (id, 1), &[1], &[]).unwrap(), 10);
        assert_eq!(take(&sessions, (id, 2), &[], &[]).err(), Some(ErrorCode::FETCH_SESSION_ID_NOT_FOUND));
    }

    #[tokio::test]
    async fn a_session_in_use_keeps_its_slot() {
        let sessions = Sessions::new(1);
        let first = take(&sessions, (0, NEW_SESSION), &[0], &[]).unwrap();
        let second = take(&sessions, (0, NEW_SESSION), &[0], &[]).unwrap();
        let id = first.id;
        assert_eq!((id != 0, second.id), (true, 0));
        sessions.put_back(second, 10);
        sessions.put_back(first, 10);
        assert!(take(&sessions, (id, 1), &[], &[]).is_ok());
    }
}

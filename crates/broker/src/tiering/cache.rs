//! The pieces of objects that have been read lately, or are being read.
//!
//! A piece holds its share of the memory until its last byte is dropped, so the bound also covers what fetches have
//! taken and not yet answered. A download has its own task, and goes on if the fetch that began it is answered first.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::sleep;
use wire::platform::{self, Task};
use wire::tiering::{ArchiveId, Entry, Extent, ObjectName};

use super::pace::Pace;
use super::{Fault, Store, names};

/// Bounds the downloads that have begun, or wait for memory.
const MAX_DOWNLOADS: usize = 256;
/// What a piece costs besides its bytes. This also bounds the number of pieces.
const OVERHEAD_BYTES: usize = 2 << 10;
/// Those who ask again this soon get the same failure, so that eager consumers do not hammer a bucket that fails.
const FAILURE_MEMORY: Duration = Duration::from_millis(200);
const ROOM_INTERVAL: Duration = Duration::from_millis(5);

type Key = (ArchiveId, ObjectName, Extent);
type Outcome = watch::Receiver<Option<Result<Bytes, Fault>>>;

pub struct Cache {
    pub store: Arc<Store>,
    pub pace: Pace,
    pub capacity: usize,
    room: Arc<Semaphore>,
    downloads: Arc<Semaphore>,
    slots: Mutex<Slots>,
}

#[derive(Default)]
struct Slots {
    by_key: BTreeMap<Key, Slot>,
    by_use: BTreeMap<u64, Key>,
    uses: u64,
}

struct Slot {
    outcome: Outcome,
    last_use: u64,
    began_at: Instant,
    _download: Task,
}

struct Piece {
    bytes: Bytes,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Cache {
    pub fn new(store: Arc<Store>, capacity: usize) -> Arc<Self> {
        let [room, downloads] = [capacity, MAX_DOWNLOADS].map(|permits| Arc::new(Semaphore::new(permits)));
        Arc::new(Self { store, pace: Pace::default(), capacity, room, downloads, slots: Mutex::default() })
    }

    /// The checked bytes of an entry's extent. Safe to cancel.
    pub async fn get(self: &Arc<Self>, archive: ArchiveId, entry: &Entry) -> Result<Bytes, Fault> {
        let mut outcome = self.request(archive, entry).await;
        let known = outcome.wait_for(Option::is_some).await.ok().and_then(|known| known.clone());
        known.unwrap_or_else(|| Err(Fault::cluster("the broker is stopping")))
    }

    /// Begins the download unless the piece is there, and counts as a use.
    pub async fn request(self: &Arc<Self>, archive: ArchiveId, entry: &Entry) -> Outcome {
        let key = (archive, entry.object, entry.extent);
        if let Some(outcome) = self.slots.lock().touch(&key) {
            return outcome;
        }
        let turn = self.downloads.clone().acquire_owned().await;
        let mut slots = self.slots.lock();
        slots.touch(&key).unwrap_or_else(|| {
            let (sender, outcome) = watch::channel(None);
            // The task must not keep the cache alive, since the cache owns the task.
            let cache = Arc::downgrade(self);
            let _download = Task::spawn(async move {
                let Some(cache) = cache.upgrade() else { return };
                let downloaded = cache.download(key).await;
                drop(turn);
                sender.send_replace(Some(downloaded));
            });
            slots.insert(
                key,
                Slot { outcome: outcome.clone(), last_use: 0, began_at: platform::now(), _download },
            );
            outcome
        })
    }

    async fn download(&self, (archive, object, extent): Key) -> Result<Bytes, Fault> {
        self.pace.admit(extent.length as usize).await;
        let cost = (extent.length as usize + OVERHEAD_BYTES).min(self.capacity).min(u32::MAX as usize) as u32;
        let _room = loop {
            match self.room.clone().try_acquire_many_owned(cost) {
                Ok(room) => break room,
                Err(_) if self.slots.lock().evict() => {}
                Err(_) => sleep(ROOM_INTERVAL).await,
            }
        };
        match self.store.read(&names::object(archive, object), extent).await {
            Ok(bytes) => Ok(Bytes::from_owner(Piece { bytes, _room })),
            Err(fault) => {
                self.slots.lock().forget_failures();
                Err(fault)
            }
        }
    }
}

impl Slot {
    fn is_old_failure(&self) -> bool {
        matches!(*self.outcome.borrow(), Some(Err(_))) && platform::now() >= self.began_at + FAILURE_MEMORY
    }
}

impl Slots {
    fn touch(&mut self, key: &Key) -> Option<Outcome> {
        let slot = self.by_key.remove(key)?;
        self.by_use.remove(&slot.last_use);
        let outcome = Some(slot.outcome.clone()).filter(|_| !slot.is_old_failure())?;
        self.insert(*key, slot);
        Some(outcome)
    }

    fn insert(&mut self, key: Key, slot: Slot) {
        self.uses += 1;
        self.by_use.insert(self.uses, key);
        self.by_key.insert(key, Slot { last_use: self.uses, ..slot });
    }

    /// Drops the finished piece that was used longest ago. False if there is none.
    fn evict(&mut self) -> bool {
        let oldest = self.by_use.iter().find(|(_, key)| self.by_key[key].outcome.borrow().is_some());
        let Some((&last_use, key)) = oldest else { return false };
        self.by_key.remove(key);
        self.by_use.remove(&last_use);
        true
    }

    /// A failure holds no memory of the cache's, so nothing else would make it go.
    fn forget_failures(&mut self) {
        for (_, slot) in self.by_key.extract_if(.., |_, slot| slot.is_old_failure()) {
            self.by_use.remove(&slot.last_use);
        }
    }
}

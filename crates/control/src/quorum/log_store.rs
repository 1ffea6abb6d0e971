//! A voter's Raft log and vote. Both are held in memory, and each change is synced to the file `journal`.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::Arc;

use cluster::metadata::{Batch, PIECE_BYTES};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use wire::Uuid;
use wire::platform::{Disk, Platform, Task};

use super::frames;
use super::log_changes::Change;
use super::log_writer::{Job, LogWriter, Queue};
use super::types::{Entry, LogId, LogStart, Types, Vote};

#[derive(Default)]
pub struct Contents {
    pub store: Uuid,
    pub purged: Option<LogId>,
    pub vote: Option<Vote>,
    pub entries: BTreeMap<u64, Entry>,
}

pub const FILE: &str = "journal";

impl Contents {
    pub async fn read(disk: &(dyn Disk + 'static), path: &Path) -> io::Result<Option<Self>> {
        let Some(file) = disk.read(path).await? else { return Ok(None) };
        let mut contents = Self::default();
        frames::decode(&file, path)?.0.into_iter().for_each(|change| contents.apply(change));
        // Decode every entry now, so that a release that is too old fails before it changes any file.
        for entry in contents.entries.values() {
            if let EntryPayload::Normal(payload) = &entry.payload {
                Batch::decode(payload.0.clone()).map_err(io::Error::other)?;
            }
        }
        Ok(Some(contents))
    }

    fn apply(&mut self, change: Change) {
        let after = |id: Option<LogId>| id.map_or(0, |id| id.index.saturating_add(1));
        match change {
            Change::Begin(LogStart { store, purged }) => {
                (self.store, self.purged) = (store, purged);
                self.entries = self.entries.split_off(&after(purged));
            }
            Change::Seal => {}
            Change::Vote(vote) => self.vote = Some(vote),
            Change::Append(entries) => {
                self.entries.extend(entries.into_iter().map(|it| (it.log_id.index, it)))
            }
            Change::TruncateAfter(last) => _ = self.entries.split_off(&after(last)),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut file = frames::encode(&Change::Begin(LogStart { store: self.store, purged: self.purged }), 0);
        let entries = Change::Append(self.entries.values().cloned().collect());
        for change in [entries].into_iter().chain(self.vote.map(Change::Vote)) {
            file.extend(frames::encode(&change, file.len()));
        }
        file
    }
}

fn size(entry: &Entry) -> usize {
    if let EntryPayload::Normal(payload) = &entry.payload { payload.0.len() } else { 0 }
}

/// Reads the Raft log, including the entries that are not synced yet.
#[derive(Clone)]
pub struct Reader(Arc<Mutex<Contents>>);

impl Reader {
    pub fn entries(&self) -> Vec<Entry> {
        self.0.lock().entries.values().cloned().collect()
    }

    pub fn bytes(&self) -> usize {
        self.0.lock().entries.values().map(size).sum()
    }
}

pub struct LogStore {
    contents: Arc<Mutex<Contents>>,
    pub queue: Arc<Queue>,
    _log_writer: Task,
}

impl LogStore {
    /// Opens the log's file. A missing file is created, or is reported as damage if `must_exist`, which the
    /// caller sets when there is a snapshot.
    pub async fn open(platform: &Platform, dir: &Path, must_exist: bool) -> io::Result<Self> {
        let (disk, path) = (platform.disk.clone(), dir.join(FILE));
        let contents = match Contents::read(&*disk, &path).await? {
            Some(contents) => contents,
            None if must_exist => return Err(frames::damaged(&path)),
            None => Contents { store: Uuid::random(&*platform.host), ..Contents::default() },
        };
        // Rewriting the file removes a torn tail, and makes everything that was just read durable.
        let (log_writer, queue) =
            (LogWriter::create(disk, path, &contents.encode()).await?, Arc::<Queue>::default());
        Ok(Self {
            contents: Arc::new(contents.into()),
            _log_writer: Task::spawn(log_writer.run(queue.clone())),
            queue,
        })
    }

    pub fn reader(&self) -> Reader {
        Reader(self.contents.clone())
    }

    pub fn store(&self) -> Uuid {
        self.contents.lock().store
    }

    /// Applies a change, and returns once it and all earlier changes are synced.
    async fn record(&mut self, change: Change) -> io::Result<()> {
        let (done, synced) = oneshot::channel();
        self.queue.push(Job::Record(change.clone()), Box::new(|outcome| _ = done.send(outcome)));
        synced.await.map_err(io::Error::other)??;
        self.contents.lock().apply(change);
        Ok(())
    }
}

impl RaftLogReader<Types> for Reader {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(self.0.lock().entries.range(range).map(|(_, entry)| entry.clone()).collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let (contents, mut bytes) = (self.0.lock(), 0);
        let entries = contents.entries.range(start..end).map(|(_, entry)| entry);
        let fits = |entry: &&Entry| {
            bytes += size(entry);
            bytes - size(entry) < PIECE_BYTES
        };
        Ok(entries.take_while(fits).cloned().collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.lock().vote)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Reader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.contents.lock();
        let last = contents.entries.values().next_back().map(|entry| entry.log_id);
        Ok(LogState { last_purged_log_id: contents.purged, last_log_id: last.or(contents.purged) })
    }

    async fn get_log_reader(&mut self) -> Reader {
        self.reader()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        // Marking the same vote as committed makes no new promise, so it needs no sync. A sync here would
        // delay the new leader's first heartbeats.
        if let Some(saved) = self.contents.lock().vote.as_mut().filter(|it| it.leader_id == vote.leader_id) {
            *saved = *vote;
            return Ok(());
        }
        self.record(Change::Vote(*vote)).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let change = Change::Append(entries.into_iter().collect());
        self.contents.lock().apply(change.clone());
        self.queue.push(Job::Record(change), Box::new(|outcome| flushed.io_completed(outcome)));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.record(Change::TruncateAfter(last)).await
    }

    async fn purge(&mut self, up_to: LogId) -> io::Result<()> {
        let mut contents = self.contents.lock();
        let store = contents.store;
        contents.apply(Change::Begin(LogStart { store, purged: Some(up_to) }));
        // Do not wait for the write: only later jobs depend on it, and they fail if it fails.
        let warn = |outcome: io::Result<()>| {
            if let Err(error) = outcome {
                tracing::error!(
                    "the metadata log takes no more writes, so the next one will stop this node: {error}"
                );
            }
        };
        self.queue.push(Job::Replace(contents.encode()), Box::new(warn));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quorum::types::Voter;

    #[tokio::test]
    async fn a_vote_is_kept_and_damage_to_it_is_not_taken_for_a_torn_write() {
        let (platform, dir) = (wire::platform::os::platform(), tempfile::tempdir().unwrap());
        let vote = Vote::new(7, Voter::default());
        LogStore::open(&platform, dir.path(), false).await.unwrap().save_vote(&vote).await.unwrap();
        let mut log_store = LogStore::open(&platform, dir.path(), true).await.unwrap();
        assert_eq!(log_store.contents.lock().vote, Some(vote));

        log_store.save_vote(&Vote::new(8, Voter::default())).await.unwrap();
        let file = platform.disk.open(&dir.path().join(FILE)).await.unwrap();
        let end = file.size().await.unwrap() - frames::encode(&Change::Seal, 0).len() as u64;
        file.write_at(end - 3, &[io::IoSlice::new(b"!")]).await.unwrap();
        let error = LogStore::open(&platform, dir.path(), true).await.err().unwrap();
        assert!(error.to_string().contains("is damaged"), "{error}");
    }
}

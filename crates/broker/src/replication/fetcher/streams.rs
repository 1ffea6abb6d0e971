//! The partitions that one fetcher follows: which positions it must state, and where each response goes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cluster::config::Side;
use futures_util::FutureExt;
use tokio::task::{JoinError, JoinSet, consume_budget};
use wire::peer::{PartitionResponse, Position, ReplicaFetchResponse};
use wire::{LeaderEpoch, NodeId, Offset, PartitionId, platform};

use super::delays::{FIRST_DELAY, back_off, until};
use crate::replication::partition::Next;
use crate::replication::shared::Shared;
use crate::replication::syncer::SYNC_PATIENCE;
use crate::replication::{Inbox, Replica, ReplicaMap};

pub struct Streams {
    replicas: Weak<ReplicaMap>,
    shared: Arc<Shared>,
    leader: NodeId,
    /// Partitions that have begun to follow, or whose position has changed by itself, as after a sync.
    inbox: Arc<Inbox>,
    followed: BTreeMap<PartitionId, Stream>,
    /// Partitions whose position the leader must hear.
    due: BTreeSet<PartitionId>,
    /// When to acknowledge the writes that wait for their sync, if that has not come by then. Oldest first.
    held: VecDeque<(Instant, PartitionId)>,
    /// When to try again the partitions that had a setback.
    retries: BTreeSet<(Instant, PartitionId)>,
    /// Responses that have to wait for the device, such as those that truncate. They hold up no other partition.
    slow: JoinSet<(PartitionId, Next)>,
    last_number: u32,
}

struct Stream {
    replica: Arc<Replica>,
    number: u32,
    /// The leader epoch, and the offset from which the next response continues. `None` if no response is wanted.
    expected: Option<(LeaderEpoch, Offset)>,
    /// Set while a slow response is being taken: the responses that have arrived since.
    backlog: Option<VecDeque<PartitionResponse>>,
    /// The back-off after the last setback. `retry_at` is set while the stream is still waiting.
    delay: Option<Duration>,
    retry_at: Option<Instant>,
    got_damage: bool,
    /// Its time in `Streams::held`. An entry with another time is stale.
    held_until: Option<Instant>,
}

impl Streams {
    pub fn new(shared: Arc<Shared>, replicas: Weak<ReplicaMap>, leader: NodeId, inbox: Arc<Inbox>) -> Self {
        Self {
            replicas,
            shared,
            leader,
            inbox,
            followed: BTreeMap::new(),
            due: BTreeSet::new(),
            held: VecDeque::new(),
            retries: BTreeSet::new(),
            slow: JoinSet::new(),
            last_number: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.followed.is_empty() && self.due.is_empty()
    }

    /// Returns once there may be a new position to state. Safe to cancel.
    pub async fn changed(&mut self) {
        let next_due =
            [self.retries.first(), self.held.front()].into_iter().flatten().map(|&(at, _)| at).min();
        tokio::select! {
            biased;
            Some(done) = self.slow.join_next() => self.finish_slow(done),
            () = self.inbox.filled() => self.due.append(&mut self.inbox.take()),
            () = until(next_due) => {}
        }
    }

    /// Drops the partitions that are due and no longer follow this leader.
    pub fn forget_unfollowed(&mut self) {
        for id in std::mem::take(&mut self.due) {
            if self.look_up(id).is_some() {
                self.due.insert(id);
            }
        }
        // An entry whose time has passed would otherwise end every `changed` at once.
        self.release_held();
    }

    /// For a new connection, which knows no position.
    pub fn restate_all(&mut self) {
        self.due.extend(self.followed.keys());
        self.forget_unfollowed();
    }

    /// The partition's stream and its position, unless it no longer follows this leader.
    fn look_up(&mut self, id: PartitionId) -> Option<(&mut Stream, Position)> {
        let replica = self.replicas.upgrade().and_then(|replicas| replicas.read().get(&id).cloned());
        let position = replica.as_ref().and_then(|replica| replica.position(self.leader));
        let is_busy = self.followed.get(&id).is_some_and(|stream| stream.backlog.is_some());
        let Some((replica, position)) = replica.zip(position).filter(|_| !is_busy) else {
            // A busy stream is due again when it has finished.
            if !is_busy && let Some(Stream { retry_at: Some(at), .. }) = self.followed.remove(&id) {
                self.retries.remove(&(at, id));
            }
            return None;
        };
        let stream = self.followed.entry(id).or_insert_with(|| Stream::new(replica.clone()));
        if !Arc::ptr_eq(&stream.replica, &replica) {
            stream.replica = replica;
            stream.expected = None;
        }
        Some((stream, position))
    }

    pub async fn positions(&mut self, is_pipelined: bool) -> Vec<(PartitionId, Position)> {
        self.release_held();
        self.due.append(&mut self.inbox.take());
        while let Some(done) = self.slow.try_join_next() {
            self.finish_slow(done);
        }
        while self.retries.first().is_some_and(|&(at, _)| at <= platform::now()) {
            self.due.extend(self.retries.pop_first().map(|(_, id)| id));
        }
        let mut positions = Vec::with_capacity(self.due.len());
        while let Some(id) = self.due.pop_first() {
            positions.extend(self.state(id, is_pipelined).map(|position| (id, position)));
            consume_budget().await;
        }
        self.release_held();
        positions
    }

    /// Drops the stale entries at the front, and makes those due whose sync is late.
    fn release_held(&mut self) {
        while let Some(&(at, id)) = self.held.front() {
            if let Some(stream) = self.followed.get_mut(&id).filter(|stream| stream.held_until == Some(at)) {
                if at > platform::now() {
                    return;
                }
                stream.held_until = None;
                self.inbox.post(id);
            }
            self.held.pop_front();
        }
    }

    /// Whether an acknowledgement is about to follow.
    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    fn state(&mut self, id: PartitionId, is_pipelined: bool) -> Option<Position> {
        let throttles = &self.shared.throttles;
        let is_throttled =
            throttles.is_limiting(Side::Follower) && throttles[Side::Follower].lock().covers(id);
        self.last_number = self.last_number.wrapping_add(1).max(1);
        let new_number = self.last_number;
        let (stream, position) = self.look_up(id)?;
        let stands_at = Some((position.leader_epoch, position.end));
        if is_pipelined && (stream.expected != stands_at || stream.number == 0) {
            stream.number = new_number;
        }
        stream.expected = stands_at;
        stream.held_until = None;
        let got_damage = std::mem::take(&mut stream.got_damage);
        let position = Position { stream: stream.number, got_damage, is_throttled, ..position };
        if let Some(at) = stream.retry_at.take() {
            self.retries.remove(&(at, id));
        }
        Some(position)
    }

    pub async fn deliver(&mut self, response: ReplicaFetchResponse) {
        for (id, answer) in response.partitions {
            if answer.is_throttled {
                self.shared.throttles[Side::Follower].lock().spend(answer.records.len(), platform::now());
            }
            self.take(id, answer);
            consume_budget().await;
        }
    }

    fn take(&mut self, id: PartitionId, answer: PartitionResponse) {
        let Some(stream) = self.followed.get_mut(&id).filter(|stream| stream.number == answer.stream) else {
            return;
        };
        if let Some(backlog) = &mut stream.backlog {
            return backlog.push_back(answer);
        }
        let Some((epoch, end)) = stream.expected else { return };
        let replica = stream.replica.clone();
        let is_notice = answer.is_notice;
        let mut taking = Box::pin(async move { (id, replica.follow(epoch, end, answer).await) });
        match (&mut taking).now_or_never() {
            Some((_, Next::Continue(_))) if is_notice => {}
            Some((_, next)) => self.finish(id, next),
            None => {
                stream.backlog = Some(VecDeque::new());
                self.slow.spawn(taking);
            }
        }
    }

    fn finish_slow(&mut self, done: Result<(PartitionId, Next), JoinError>) {
        match done {
            Ok((id, next)) => self.finish(id, next),
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down.
            Err(_) => {}
        }
    }

    fn finish(&mut self, id: PartitionId, next: Next) {
        let stream = self.followed.get_mut(&id).expect("a stream stays while it takes a response");
        let backlog = stream.backlog.take();
        stream.expected = match next {
            Next::Continue(end) => stream.expected.map(|(epoch, _)| (epoch, end)),
            _ => None,
        };
        if let Next::Continue(_) | Next::Restart = next {
            stream.delay = None;
            let may_hold = next != Next::Restart && stream.number != 0 && stream.replica.expects_quick_sync();
            if !may_hold {
                self.due.insert(id);
            } else if stream.held_until.is_none() {
                self.held.push_back((*stream.held_until.insert(platform::now() + SYNC_PATIENCE), id));
            }
        } else {
            let delay = stream.delay.map_or(FIRST_DELAY, |delay| back_off(delay, &self.shared));
            let retry_at = platform::now() + delay;
            stream.delay = Some(delay);
            stream.retry_at = Some(retry_at);
            stream.got_damage = next == Next::RestartAfterDamage;
            self.retries.insert((retry_at, id));
        }
        backlog.into_iter().flatten().for_each(|answer| self.take(id, answer));
    }
}

impl Stream {
    fn new(replica: Arc<Replica>) -> Self {
        Self {
            replica,
            number: 0,
            expected: None,
            backlog: None,
            delay: None,
            retry_at: None,
            got_damage: false,
            held_until: None,
        }
    }
}

//! Where one follower stands in each partition of its session, and what it gets next. Nothing here waits.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cluster::config::Side;
use log::View;
use wire::peer::{PartitionResponse, Position};
use wire::{BrokerEpoch, ErrorCode, NodeId, Offset, PartitionId, platform};

use super::reads::{Outcome, Read, Reads};
use crate::replication::partition::{Acknowledged, Offer, Room, Sent};
use crate::replication::rules::OPEN_FETCHES;
use crate::replication::shared::Shared;
use crate::replication::{Inbox, Replica};

pub struct Cursors {
    shared: Arc<Shared>,
    inbox: Arc<Inbox>,
    reads: Reads,
    follower: NodeId,
    broker_epoch: BrokerEpoch,
    /// When the follower's entry among the peers was last refreshed.
    noted_at: Option<Instant>,
    /// How many more bytes the follower takes for its throttled replicas.
    allowance: usize,
    open: BTreeMap<PartitionId, Cursor>,
    /// Partitions that may have something for the follower, oldest first, so that full responses starve none.
    queue: VecDeque<PartitionId>,
    /// Answers to positions that were not counted.
    refusals: BTreeMap<PartitionId, PartitionResponse>,
    /// Partitions with records that each side's throttle holds back. They are served in order, so that one after the
    /// other catches up and leaves the rate to the rest.
    throttled: [BTreeSet<PartitionId>; 2],
    /// The last partition that a throttle let through. Its bytes are counted only once they are read, so no other is
    /// let through until then.
    last_throttled: Option<PartitionId>,
    /// Partitions for which only the high watermark has moved. They go with the next response.
    high_watermarks: BTreeMap<PartitionId, PartitionResponse>,
}

struct Cursor {
    replica: Arc<Replica>,
    /// What the follower last said.
    position: Position,
    sent: Sent,
    /// Where the records of each unacknowledged response end.
    unacknowledged: VecDeque<Offset>,
    /// The cursor offers nothing else until this has finished.
    read: Option<Read>,
    is_queued: bool,
}

/// A response that is being filled.
pub struct Response {
    pub partitions: Vec<(PartitionId, PartitionResponse)>,
    pub bytes: usize,
    /// It holds an answer that must not wait for `min_bytes`.
    pub is_urgent: bool,
    max_bytes: usize,
    partition_max_bytes: usize,
    named: BTreeSet<PartitionId>,
    /// A partition gets one turn in each response. These have had theirs, and wait for the next response.
    put_off: Vec<PartitionId>,
}

impl Response {
    pub fn new(max_bytes: usize, partition_max_bytes: usize) -> Self {
        Self {
            partitions: Vec::new(),
            bytes: 0,
            is_urgent: false,
            max_bytes,
            partition_max_bytes: partition_max_bytes.max(1),
            named: BTreeSet::new(),
            put_off: Vec::new(),
        }
    }

    fn add(&mut self, id: PartitionId, answer: PartitionResponse) {
        self.bytes += answer.records.len();
        self.is_urgent |= answer.records.is_empty();
        self.named.insert(id);
        self.partitions.push((id, answer));
    }
}

impl Cursors {
    pub fn new(shared: Arc<Shared>, inbox: Arc<Inbox>) -> Self {
        Self {
            shared,
            reads: Reads::new(inbox.clone()),
            inbox,
            follower: NodeId::default(),
            broker_epoch: BrokerEpoch::default(),
            noted_at: None,
            allowance: 0,
            open: BTreeMap::new(),
            queue: VecDeque::new(),
            refusals: BTreeMap::new(),
            throttled: Default::default(),
            last_throttled: None,
            high_watermarks: BTreeMap::new(),
        }
    }

    pub fn hear_from(&mut self, (follower, broker_epoch): (NodeId, BrokerEpoch), allowance: usize) {
        self.follower = follower;
        self.broker_epoch = broker_epoch;
        self.allowance = allowance;
        let now = platform::now();
        let is_stale = self.noted_at.is_none_or(|at| now >= at + self.shared.peer_precision());
        if is_stale && self.shared.peers.load().knows(follower) {
            self.noted_at = Some(now);
            self.shared.update_peer(follower, |peer| peer.fetched_at = peer.fetched_at.max(Some(now)));
        }
    }

    pub fn take_position(&mut self, id: PartitionId, replica: Option<Arc<Replica>>, position: Position) {
        let Some(replica) = replica else {
            return self.refuse(id, position.stream, PartitionResponse::refusal(ErrorCode::UNKNOWN_TOPIC_ID));
        };
        if position.got_damage {
            // The last batch that the follower took may be the bad one.
            replica.suspect(Offset(position.end.0.saturating_sub(1)));
        }
        self.refusals.remove(&id);
        let continues =
            |cursor: &&mut Cursor| position.stream != 0 && position.stream == cursor.position.stream;
        match self.open.get_mut(&id).filter(continues) {
            Some(cursor) => {
                cursor.position = position;
                cursor.sent.is_answered = false;
                cursor.unacknowledged.retain(|&end| end > position.end);
            }
            None => {
                let sent =
                    Sent { end: position.end, high_watermark: position.high_watermark, is_answered: false };
                let is_queued = self.close(id).is_some_and(|cursor| cursor.is_queued);
                let cursor = Cursor {
                    replica,
                    position,
                    sent,
                    unacknowledged: VecDeque::new(),
                    read: None,
                    is_queued,
                };
                self.open.insert(id, cursor);
            }
        }
        self.count_position(id, None);
    }

    fn count_position(&mut self, id: PartitionId, first_batch: Option<(&View, Offset)>) {
        let cursor = self.open.get_mut(&id).expect("the position has a cursor");
        match cursor.replica.acknowledge(self.follower, self.broker_epoch, &cursor.position, first_batch) {
            Acknowledged::Counted => {}
            // Records that extend the follower's log are still in flight. If the follower were told to start
            // over now, it would do so after this leader had counted those records. So the decision waits for
            // their acknowledgement.
            Acknowledged::NeedsFirstBatch | Acknowledged::OutOfRange
                if cursor.sent.end > cursor.position.end => {}
            Acknowledged::NeedsFirstBatch => cursor.read = Some(self.reads.first_batch(&cursor.replica)),
            Acknowledged::OutOfRange => cursor.read = Some(self.reads.origin(&cursor.replica)),
            Acknowledged::Refused(answer) => {
                let stream = cursor.position.stream;
                return self.refuse(id, stream, answer);
            }
        }
        self.enqueue(id);
    }

    fn refuse(&mut self, id: PartitionId, stream: u32, answer: PartitionResponse) {
        self.close(id);
        self.refusals.insert(id, PartitionResponse { stream, ..answer });
    }

    fn close(&mut self, id: PartitionId) -> Option<Cursor> {
        self.high_watermarks.remove(&id);
        self.open.remove(&id)
    }

    fn enqueue(&mut self, id: PartitionId) {
        if self.open.get_mut(&id).is_some_and(|cursor| !std::mem::replace(&mut cursor.is_queued, true)) {
            self.queue.push_back(id);
        }
    }

    /// Queues the partitions that have changed, and those whose throttle now lets records pass.
    pub fn queue_changed(&mut self) {
        let mut changed = Vec::from_iter(self.inbox.take());
        if self.throttled_for() == Some(Duration::ZERO) {
            changed.extend(std::mem::take(&mut self.throttled[Side::Leader as usize]));
        }
        if self.allowance > 0 && !self.is_throttled_read_waiting() {
            changed.extend(std::mem::take(&mut self.throttled[Side::Follower as usize]));
        }
        changed.into_iter().for_each(|id| self.enqueue(id));
    }

    /// How long the leader's throttle will go on holding records back, if it holds any.
    pub fn throttled_for(&self) -> Option<Duration> {
        let delay = || self.shared.throttles[Side::Leader].lock().delay(platform::now());
        (!self.throttled[Side::Leader as usize].is_empty() && !self.is_throttled_read_waiting()).then(delay)
    }

    fn is_throttled_read_waiting(&self) -> bool {
        self.last_throttled.and_then(|id| self.open.get(&id)).is_some_and(|cursor| cursor.read.is_some())
    }

    /// Looks at one partition. False once there is none left to look at, or the response is full.
    pub fn serve_next(&mut self, response: &mut Response) -> bool {
        if let Some((id, refusal)) = self.refusals.pop_first() {
            response.add(id, refusal);
            return true;
        }
        let Some(id) = self.queue.pop_front_if(|_| response.bytes < response.max_bytes) else { return false };
        let must_wait = self.is_throttled_read_waiting();
        let Some(cursor) = self.open.get_mut(&id) else { return true };
        if response.named.contains(&id) {
            response.put_off.push(id);
            return true;
        }
        cursor.is_queued = false;
        self.high_watermarks.remove(&id);
        let has_waited = cursor.read.is_some();
        if !has_waited {
            let has_room = cursor.unacknowledged.len() < OPEN_FETCHES;
            let max_bytes = response.partition_max_bytes.min(response.max_bytes - response.bytes);
            let room = Room { max_bytes: if has_room { max_bytes } else { 0 }, allowance: self.allowance };
            match cursor.replica.offer(self.follower, &cursor.position, cursor.sent, room, &self.inbox) {
                Offer::Nothing => {}
                Offer::Throttled(side) => _ = self.throttled[side as usize].insert(id),
                Offer::HighWatermark(answer) => {
                    let is_notice = cursor.position.stream != 0;
                    self.high_watermarks.insert(id, PartitionResponse { is_notice, ..answer });
                }
                Offer::Urgent(answer) => self.send(id, answer, None, response),
                Offer::Records(offer) => match offer.throttled_by() {
                    Some(side) if must_wait => _ = self.throttled[side as usize].insert(id),
                    side => {
                        self.last_throttled = side.map(|_| id).or(self.last_throttled);
                        cursor.read = Some(self.reads.records(&cursor.replica, cursor.sent.end, offer));
                    }
                },
            }
        }
        self.finish_read(id, has_waited, response);
        true
    }

    /// A read that has to wait for the device posts its partition when it is done.
    fn finish_read(&mut self, id: PartitionId, has_waited: bool, response: &mut Response) {
        let Some(cursor) = self.open.get_mut(&id) else { return };
        let Some(outcome) = cursor.read.as_mut().and_then(Read::try_take) else { return };
        cursor.read = None;
        match outcome {
            Outcome::FirstBatch(log, offset) => self.count_position(id, Some((&log, offset))),
            Outcome::Refusal(answer) => self.send(id, answer, None, response),
            Outcome::Records { answer, end, throttles_leader, .. } => {
                let bytes = answer.records.len();
                if throttles_leader {
                    self.shared.throttles[Side::Leader].lock().spend(bytes, platform::now());
                }
                if answer.is_throttled {
                    self.allowance = self.allowance.saturating_sub(bytes);
                }
                // The log may have grown during the read, or hold more than fitted.
                let may_have_more = end < cursor.replica.log_end();
                self.send(id, answer, Some(end), response);
                // News that came during the wait was passed over, and it may be the last: the partition's deletion.
                if may_have_more || has_waited {
                    self.enqueue(id);
                }
            }
        }
    }

    fn send(
        &mut self,
        id: PartitionId,
        answer: PartitionResponse,
        end: Option<Offset>,
        response: &mut Response,
    ) {
        let cursor = self.open.get_mut(&id).expect("only an open cursor is answered");
        let stream = cursor.position.stream;
        cursor.unacknowledged.extend(end);
        cursor.sent = Sent {
            end: end.unwrap_or(cursor.sent.end),
            high_watermark: answer.high_watermark,
            is_answered: cursor.sent.is_answered || !answer.is_notice,
        };
        if stream == 0 || answer.error_code.is_error() {
            self.close(id);
        }
        response.add(id, PartitionResponse { stream, ..answer });
    }

    pub fn has_high_watermarks(&self) -> bool {
        !self.high_watermarks.is_empty()
    }

    /// Completes a response.
    pub fn add_high_watermarks(&mut self, response: &mut Response) {
        while let Some((id, answer)) = self.high_watermarks.pop_first() {
            self.send(id, answer, None, response);
        }
        self.queue.extend(response.put_off.drain(..));
    }
}

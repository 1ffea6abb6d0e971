//! The leader's side of a follower's fetches.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cluster::config::Side;
use tokio::sync::{Mutex, watch};
use tokio::time::{Sleep, sleep};
use wire::peer::{News, NudgeRequest, Position, ReplicaFetchRequest, ReplicaFetchResponse};
use wire::{BrokerEpoch, ErrorCode, NodeId, Offset, PartitionId, platform};

use super::follower::find_fork;
use super::leader::Ends;
use super::replica::{Replica, Role, State};
use super::shared::Shared;
use super::{Inbox, Replicas};

const MAX_WAIT: Duration = Duration::from_secs(30);
const MAX_BYTES: usize = 256 << 20;
/// Where records follow each other this closely, a new high watermark waits for the next to travel with them. Alone,
/// it would double the exchanges.
const MARK_DELAY: Duration = Duration::from_millis(10);

/// One follower's session. It lasts as long as its connection.
#[derive(Default)]
pub struct Feed {
    inbox: Arc<Inbox>,
    nudges: watch::Sender<()>,
    open: Mutex<Open>,
}

/// The positions that have had no answer yet.
#[derive(Default)]
struct Open {
    positions: BTreeMap<PartitionId, (Arc<Replica>, Position)>,
    /// Those that may have news, oldest first, so that a full response starves none.
    queue: VecDeque<PartitionId>,
    /// Those with records that each side's throttle holds back. They are served in order, so that one
    /// after the other catches up and leaves the rate to the rest.
    held: [BTreeSet<PartitionId>; 2],
    /// Those whose only news is the high watermark. It goes with the next response.
    marked: BTreeMap<PartitionId, News>,
    pace: Pace,
}

/// Tells whether more records are likely to follow soon.
#[derive(Default)]
struct Pace {
    fed_at: Option<Instant>,
    /// One timer that is put off again and again. A new one for each fetch would wake the runtime each time.
    lull: Option<Pin<Box<Sleep>>>,
}

impl Pace {
    fn note_records(&mut self, now: Instant) {
        if self.fed_at.replace(now).is_some_and(|before| now <= before + MARK_DELAY) {
            self.lull
                .get_or_insert_with(|| Box::pin(sleep(MARK_DELAY)))
                .as_mut()
                .reset((now + MARK_DELAY).into());
        }
    }

    async fn lull(&mut self) {
        if let Some(lull) = &mut self.lull {
            lull.await;
        }
    }
}

/// What a leader has for a follower's position.
enum Offer {
    News(News),
    /// Only the high watermark has moved.
    Mark(News),
    Nothing,
    Held(Side),
}

/// How much of one partition a response may take.
struct Room<'a> {
    max_bytes: usize,
    /// What is left of the follower's allowance for its throttled replicas.
    allowance: &'a mut usize,
}

impl Feed {
    /// Counts the syncs that a follower tells of. Any other news ends the wait of its fetch.
    pub async fn nudge(&self, replicas: &Replicas, request: NudgeRequest) {
        let mut is_all = !request.synced.is_empty();
        for (id, position) in request.synced {
            is_all &= match replicas.get(id) {
                Some(replica) => {
                    replica.acknowledge_sync((request.follower, request.broker_epoch), &position).await
                }
                None => false,
            };
        }
        if !is_all {
            self.nudges.send_replace(());
        }
    }

    /// Takes the follower's acknowledgements at once. The future waits for news, and is safe to cancel.
    pub async fn fetch(
        self: Arc<Self>,
        replicas: &Replicas,
        mut request: ReplicaFetchRequest,
    ) -> impl Future<Output = ReplicaFetchResponse> + use<> {
        let sender = (request.follower, request.broker_epoch);
        if let Some(peer) = replicas.shared.peers.write().get_mut(request.follower) {
            peer.fetched_at = Some(platform::now());
        }
        let mut partitions = Vec::new();
        let mut open = self.open.lock().await;
        for (id, position) in std::mem::take(&mut request.positions) {
            let was_open = open.positions.remove(&id).is_some();
            open.marked.remove(&id);
            let Some(replica) = replicas.get(id) else {
                partitions.push((id, refusal(ErrorCode::UNKNOWN_TOPIC_ID)));
                continue;
            };
            if let Err(news) = replica.acknowledge(sender, &position).await {
                partitions.push((id, news));
                continue;
            }
            open.positions.insert(id, (replica, position));
            if was_open {
                self.inbox.post(id);
            } else {
                open.queue.push_back(id);
            }
        }
        drop(open);
        let (nudged, shared) = (self.nudges.subscribe(), replicas.shared.clone());
        async move {
            ReplicaFetchResponse { partitions: self.gather(&shared, &request, partitions, nudged).await }
        }
    }

    async fn gather(
        &self,
        shared: &Shared,
        request: &ReplicaFetchRequest,
        mut partitions: Vec<(PartitionId, News)>,
        mut nudged: watch::Receiver<()>,
    ) -> Vec<(PartitionId, News)> {
        let Open { positions, queue, held, marked, pace } = &mut *self.open.lock().await;
        let mut deadline = std::pin::pin!(sleep(Duration::from_millis(request.wait_ms.into()).min(MAX_WAIT)));
        let (mut size, limit) = (0, (request.max_bytes as usize).clamp(1, MAX_BYTES));
        let mut allowance = request.allowance as usize;
        let delay = || shared.throttles[Side::Leader].lock().delay(platform::now());
        loop {
            if queue.len() <= positions.len() {
                queue.extend(self.inbox.take());
                let [by_leader, by_follower] = held;
                if !by_leader.is_empty() && delay().is_zero() {
                    queue.extend(std::mem::take(by_leader));
                }
                if allowance > 0 {
                    queue.extend(std::mem::take(by_follower));
                }
            }
            while size < limit
                && let Some(id) = queue.pop_front()
            {
                let Some((replica, position)) = positions.get(&id) else { continue };
                let max_bytes = (request.partition_max_bytes as usize).min(limit - size);
                let room = Room { max_bytes, allowance: &mut allowance };
                let offer = replica.offer(request.follower, position, room, &self.inbox).await;
                marked.remove(&id);
                match offer {
                    Offer::Mark(news) => _ = marked.insert(id, news),
                    Offer::News(news) => {
                        size += news.records.len();
                        positions.remove(&id);
                        partitions.push((id, news));
                    }
                    Offer::Held(side) => _ = held[side as usize].insert(id),
                    Offer::Nothing => {}
                }
            }
            let is_urgent = partitions.iter().any(|(_, news)| news.records.is_empty());
            if is_urgent || size >= (request.min_bytes as usize).clamp(1, limit) {
                break;
            }
            tokio::select! {
                biased;
                () = self.inbox.filled() => {}
                _ = nudged.changed() => break,
                () = &mut deadline => break,
                () = pace.lull(), if !marked.is_empty() => break,
                () = async { sleep(delay().min(MAX_WAIT)).await }, if !held[Side::Leader as usize].is_empty() => {}
            }
        }
        if size > 0 {
            pace.note_records(platform::now());
        }
        partitions.extend(std::mem::take(marked).into_iter().inspect(|(id, _)| _ = positions.remove(id)));
        partitions
    }
}

fn refusal(error_code: ErrorCode) -> News {
    News { error_code, ..News::default() }
}

impl Replica {
    /// Counts a follower's position, or says why its log is not a prefix of this leader's.
    async fn acknowledge(
        self: &Arc<Self>,
        sender: (NodeId, BrokerEpoch),
        position: &Position,
    ) -> Result<(), News> {
        let state = &mut *self.state.lock().await;
        state.leader(Some(position.leader_epoch)).map_err(refusal)?;
        let (follower, broker_epoch) = sender;
        if !state.partition.replicas.contains(&follower) {
            return Err(refusal(ErrorCode::NOT_LEADER_OR_FOLLOWER));
        }
        if broker_epoch < self.shared.peers.read().get(follower).epoch {
            return Err(refusal(ErrorCode::STALE_BROKER_EPOCH));
        }
        if position.got_damage {
            // The last batch that it took may be the bad one.
            self.verify(state, Offset(position.end.0.saturating_sub(1))).await;
        }
        let log_start = self.copyable_from(state, position.end).await.map_err(refusal)?;
        if let Some(fork) =
            find_fork(&state.log, position.last_epoch, position.end).filter(|_| position.end >= log_start)
        {
            return Err(News {
                diverging_epoch: fork.epoch,
                diverging_end: Some(fork.end),
                log_start,
                ..News::default()
            });
        }
        if !(log_start..=state.log.end()).contains(&position.end) {
            return Err(self.order_to_start_over(state).await.unwrap_or_else(refusal));
        }
        self.acknowledge_cleaning(state, follower, position);

        // Until it has heard which tombstones are gone, it may yet have to discard its log, and must not join.
        let may_start_over = position.purged < state.log.compaction_as_leader().purged;
        if let Role::Leader(leadership) = &mut state.role
            && (!may_start_over || leadership.rules.maximal_isr_holds(follower))
        {
            let (ends, now) = (Ends { end: position.end, synced: position.synced_end }, platform::now());
            leadership.rules.acknowledge(follower, broker_epoch, ends, now);
            self.settle(state, now);
        }
        Ok(())
    }

    async fn acknowledge_sync(self: &Arc<Self>, sender: (NodeId, BrokerEpoch), position: &Position) -> bool {
        let state = &mut *self.state.lock().await;
        let is_current = state.check(Some(position.leader_epoch)).is_ok();
        let Role::Leader(leadership) = &mut state.role else { return false };
        let counts = is_current && leadership.rules.acknowledge_sync(sender.0, sender.1, position.synced_end);
        self.settle(state, platform::now());
        counts
    }

    /// What a follower at this position has not heard. Unless that is news, `inbox` is told of the next
    /// change.
    async fn offer(
        self: &Arc<Self>,
        follower: NodeId,
        position: &Position,
        room: Room<'_>,
        inbox: &Arc<Inbox>,
    ) -> Offer {
        let state: &mut State = &mut *self.state.lock().await;
        let leader = match state.leader(Some(position.leader_epoch)) {
            Ok(leader) => leader,
            Err(code) => return Offer::News(refusal(code)),
        };
        let (known, known_start, log_start) =
            (leader.ends_of(follower), leader.start_of(follower), leader.wanted_start());
        let mut news = News {
            log_start,
            high_watermark: state.high_watermark,
            compaction: state.log.compaction_as_leader(),
            needs_sync: self.needs_sync(),
            ..News::default()
        };
        if position.end < state.log.end() {
            let (throttle, now) = (&self.shared.throttles[Side::Leader], platform::now());
            let may_wait = !leader.awaits(follower, &self.shared.peers.read(), now);
            let (ours, theirs) =
                (may_wait && throttle.lock().covers(self.id), may_wait && position.is_throttled);
            let allowances = [
                ours.then(|| (throttle.lock().allowance(now), Side::Leader)),
                theirs.then_some((*room.allowance, Side::Follower)),
            ];
            let max_bytes = match allowances.into_iter().flatten().min_by_key(|&(bytes, _)| bytes) {
                Some((0, side)) => {
                    state.feeds.add(inbox);
                    return Offer::Held(side);
                }
                Some((bytes, _)) => bytes.min(room.max_bytes),
                None => room.max_bytes,
            };
            match state.log.copy_from(position.end, max_bytes).await {
                Ok(records) => news.records = records,
                Err(error) => news.error_code = self.read_failed(state, &error),
            }
            if ours {
                throttle.lock().spend(news.records.len(), now);
            }
            if theirs {
                *room.allowance = room.allowance.saturating_sub(news.records.len());
            }
            return Offer::News(News { is_throttled: theirs, ..news });
        }
        // The leader forgets the position of a follower that leaves the ISR, and must ask for it again.
        let is_forgotten = known.is_none_or(|it| it.end < position.end || it.synced < position.synced_end);
        let has_new_mark = position.high_watermark < state.high_watermark;
        if is_forgotten || has_new_mark && position.has_readers {
            return Offer::News(news);
        }
        if position.next_start < log_start
            || known_start < position.start
            || position.purged < news.compaction.purged
        {
            return Offer::News(news);
        }
        state.feeds.add(inbox);
        if has_new_mark { Offer::Mark(news) } else { Offer::Nothing }
    }
}

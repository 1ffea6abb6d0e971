//! A consumer's fetch. Followers have a request of their own.

mod downloads;
mod sessions;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use broker::replication::{Isolation, Read, ReadOrder};
use cluster::security::Operation;
use downloads::Downloads;
pub use sessions::Sessions;
use sessions::{Key, Session};
use tokio::time::{Instant, sleep_until};
use wire::access::QuotaKind;
use wire::kafka::{
    AbortedTransaction, FetchEpochEndOffset, FetchRequest, FetchResponse, FetchableTopicResponse,
    PartitionData,
};
use wire::{ErrorCode, LeaderEpoch, NodeId, PartitionId, Records, Request, platform};

use super::broker::{SPARE_PARTITIONS, find_topic, is_absurd, storage_error_as_known};
use super::{Broker, Caller, Handler, Reply, millis};

/// The memory that a waiting fetch holds for each partition.
const PARTITION_BYTES: usize = 1 << 10;
/// The most local records that a response holds in memory. The rest are sent from their files.
const COPIED_BYTES: usize = 48 << 10;
const MAX_WAIT: Duration = Duration::from_secs(60);

impl Handler<Broker> for FetchRequest {
    async fn handle(
        mut self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        version: i16,
    ) -> Reply<FetchResponse> {
        let forgotten = self.forgotten_topics_data.iter().map(|it| &it.topic);
        if self.topics.iter().map(|it| &it.topic).chain(forgotten).any(|name| is_absurd(name)) {
            return Reply::Close;
        }
        let (meter, arrived_at) =
            (caller.meter(broker, &broker.replicas.image(), QuotaKind::Fetch), Instant::now());
        // As in Kafka, a client that is over its quota gets an empty answer, which opens no session.
        let pause = meter.as_ref().map_or(Duration::ZERO, |it| it.charge(0, arrived_at.into()));
        caller.throttle(QuotaKind::Fetch, pause);
        if !pause.is_zero() && self.session_epoch <= 0 {
            return Reply::Now(FetchResponse::default());
        }
        let deadline = arrived_at + millis(self.max_wait_ms).min(MAX_WAIT);
        let named: usize = self.topics.iter().map(|it| it.partitions.len()).sum();
        let kept = if self.session_epoch > 0 { broker.fetch_sessions.size(self.session_id) } else { 0 };
        if !caller.borrow(named.max(kept) * PARTITION_BYTES).await {
            return Reply::Close;
        }
        let session = match broker.fetch_sessions.take(&mut self, version, &*broker.platform.host) {
            Ok(session) => session,
            Err(error_code) => return Reply::Now(FetchResponse { error_code, ..FetchResponse::default() }),
        };
        let max_bytes = (self.max_bytes.max(0) as usize).min(broker.config.fetch_max_bytes);
        let max_bytes = meter.as_ref().map_or(max_bytes, |it| it.burst_bytes().min(max_bytes));
        let min_bytes = (self.min_bytes.max(0) as usize).min(max_bytes.max(1));
        let mut fetch = Fetch {
            broker,
            caller,
            request: &self,
            version,
            session,
            max_bytes,
            min_bytes,
            found: BTreeMap::new(),
            downloads: Downloads::default(),
            working_since: arrived_at,
        };
        if pause.is_zero() {
            fetch.read_due().await;
            let began = Instant::now();
            while !fetch.has_enough() && fetch.await_news(began, deadline).await {
                fetch.read_due().await;
            }
        }
        fetch.check_records().await;
        if let Some(line) = &caller.line {
            let sent = fetch.found.values().map(|found| (found.id.topic, found.checked.len()));
            line.fetched(fetch.session.watched.keys().map(|id| id.topic), sent);
        }
        let response = fetch.respond(&caller.listener);
        if let Some(timings) = &broker.replicas.meters().timings {
            timings.fetch.record(Instant::now() - fetch.working_since);
        }
        let session = fetch.into_session();
        broker.fetch_sessions.put_back(session, broker.replicas.image().partitions.len() + SPARE_PARTITIONS);
        if let Some(meter) = meter {
            let bytes =
                response.responses.iter().flat_map(|it| &it.partitions).map(|it| it.records.len()).sum();
            caller.throttle(QuotaKind::Fetch, meter.charge(bytes, platform::now()));
        }
        Reply::Now(response)
    }
}

struct Fetch<'a> {
    broker: &'a Broker,
    caller: &'a Caller,
    request: &'a FetchRequest,
    version: i16,
    session: Session,
    max_bytes: usize,
    min_bytes: usize,
    /// What has been read for each partition, keyed by `Wanted::rank`.
    found: BTreeMap<u64, Found>,
    downloads: Downloads<'a>,
    /// When the request arrived, or its last wait for new records ended. A wait for the bucket counts as work.
    working_since: Instant,
}

struct Found {
    key: Key,
    id: PartitionId,
    read: Result<Read, ErrorCode>,
    /// The records of `read`, once they have been checked. Those from the bucket are checked from the start.
    checked: Records,
    /// The bytes that this partition counts towards `min_bytes`.
    available: usize,
}

fn size(read: &Result<Read, ErrorCode>) -> usize {
    read.as_ref().ok().and_then(|it| it.records.as_ref()).map_or(0, |records| records.slice.range.length)
}

impl Found {
    fn size(&self) -> usize {
        size(&self.read).max(self.checked.len())
    }

    fn new(key: Key, id: PartitionId, read: Result<Read, ErrorCode>, available: usize) -> Self {
        Self { key, id, read, checked: Records::default(), available }
    }

    /// Whether the consumer must hear at once: of an error, a diverging epoch or a preferred read replica.
    fn is_urgent(&self) -> bool {
        !self.read.as_ref().is_ok_and(|it| it.divergence.is_none() && it.nearer.is_none())
    }
}

impl Fetch<'_> {
    fn into_session(self) -> Session {
        self.session
    }

    /// Waits for a partition to change. False if the fetch must be answered now.
    async fn await_news(&mut self, began: Instant, deadline: Instant) -> bool {
        let Caller { signs, pool, .. } = self.caller;
        let has_news = tokio::select! {
            biased;
            () = self.session.inbox.filled() => true,
            Some(key) = self.downloads.next() => {
                self.session.due.insert(key);
                return true;
            }
            () = sleep_until(deadline) => false,
            _ = signs.is_gone.wait() => false,
            () = pool.recalls(began) => false,
        };
        if self.broker.replicas.meters().timings.is_some() {
            self.working_since = Instant::now();
        }
        has_news
    }

    async fn read_due(&mut self) {
        let Session { due, inbox, watched, wanted, .. } = &mut self.session;
        due.extend(inbox.take().iter().filter_map(|id| watched.get(id).cloned()));
        let ranked = |key: Key| Some((wanted.get(&key)?.rank, key));
        let due: BTreeMap<_, _> = std::mem::take(due).into_iter().filter_map(ranked).collect();
        self.found.retain(|rank, _| !due.contains_key(rank));
        let mut used = self.found.values().map(Found::size).sum();
        // The ACLs are checked at each read, so that an open session does not outlast an ACL.
        let guard = self
            .caller
            .is_bound
            .then(|| self.caller.guard(&self.broker.replicas.image(), FetchRequest::NAME));
        for (rank, key) in due {
            let found = match guard.as_ref().map(|it| it.check_topic(Operation::Read, &key.0, key.1)) {
                Some(Err(code)) => Found::new(key, PartitionId::default(), Err(code), 0),
                _ => self.read(key, used).await,
            };
            used += found.size();
            self.found.insert(rank, found);
        }
    }

    async fn read(&mut self, key: Key, used: usize) -> Found {
        let image = self.broker.replicas.image();
        let topic = find_topic(&image, &key.0, key.1);
        let id = PartitionId { topic: topic.unwrap_or_default(), index: key.2 };
        let replica = match topic.and_then(|_| self.broker.replica(&image, id)) {
            Ok(replica) => replica,
            Err(code) => return Found::new(key, id, Err(code), 0),
        };
        self.session.watched.entry(id).or_insert_with(|| key.clone());
        let asked = &self.session.wanted[&key].asked;
        let partition_max = asked.partition_max_bytes.max(0) as usize;
        let order = ReadOrder {
            offset: asked.fetch_offset,
            leader_epoch: asked.current_leader_epoch,
            last_epoch: asked.last_fetched_epoch,
            isolation: self.request.isolation_level.into(),
            max_bytes: partition_max.min(self.max_bytes.saturating_sub(used)),
            at_least_one: used == 0,
            rack: (self.version >= 11).then_some(&self.request.rack_id),
            may_be_deposed: self.broker.may_be_deposed(&image),
            inbox: &self.session.inbox,
        };
        let mut read = replica.read(&order).await;
        if let Some(remote) = read.as_mut().ok().filter(|read| read.archive.is_some()) {
            let (read, bytes) = match self.downloads.batches(&self.broker.tiering, &key, &order, remote) {
                Ok(bytes) => (read, bytes),
                Err(code) => (Err(code), Default::default()),
            };
            // More records follow, so waiting would add nothing.
            let available = if bytes.is_empty() { 0 } else { self.min_bytes };
            return Found { checked: Records::Memory(bytes), ..Found::new(key, id, read, available) };
        }
        let mut available = size(&read);
        if self.min_bytes > 1 && available < self.min_bytes {
            // Whole batches seldom fill a byte limit exactly, so `min_bytes` is compared with what an
            // unlimited read finds.
            let unlimited = replica.read(&ReadOrder { max_bytes: i32::MAX as usize, ..order }).await;
            // A read stops at the end of a segment. If more records follow, waiting would add nothing.
            let is_behind = unlimited.as_ref().is_ok_and(|it| it.is_partial);
            available =
                if is_behind { self.min_bytes } else { available.max(size(&unlimited).min(partition_max)) };
        }
        Found::new(key, id, read, available)
    }

    fn has_enough(&self) -> bool {
        self.request.max_wait_ms <= 0
            || self.session.wanted.is_empty()
            || self.found.values().any(Found::is_urgent)
            || self.found.values().map(|it| it.available).sum::<usize>() >= self.min_bytes
    }

    /// Gives each partition its checked records, or an error if they are damaged.
    async fn check_records(&mut self) {
        let mut may_copy = COPIED_BYTES;
        for found in self.found.values_mut() {
            let Ok(Read { records: Some(records), .. }) = &found.read else {
                let remote = Some(found.id).filter(|_| !found.checked.is_empty());
                remote
                    .and_then(|id| self.broker.replicas.get(id))
                    .inspect(|it| it.traffic.read(found.checked.len()));
                continue;
            };
            let checked = async {
                let replica = self.broker.replicas.get(found.id).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
                let checked = replica.check(records, may_copy).await?;
                replica.traffic.read(checked.len());
                Ok(checked)
            };
            match checked.await {
                Ok(checked) => found.checked = checked,
                Err(code) => found.read = Err(code),
            }
            if let Records::Memory(bytes) = &found.checked {
                may_copy -= bytes.len();
            }
        }
    }

    fn respond(&mut self, listener: &str) -> FetchResponse {
        let mut response = FetchResponse { session_id: self.session.id, ..FetchResponse::default() };
        for found in std::mem::take(&mut self.found).into_values() {
            let (is_urgent, last_rank) = (found.is_urgent(), self.session.next_rank());
            let Found { key, id, read, checked, .. } = found;
            let wanted = self.session.wanted.get_mut(&key).expect("only what is wanted is read");
            let has_more = |it: &Read| it.is_from_follower || wanted.asked.fetch_offset < it.high_watermark;
            if is_urgent || read.as_ref().is_ok_and(has_more) {
                self.session.due.insert(key.clone());
            }
            let mut data = describe(key.2, read, checked, self.request.isolation_level.into());
            let marks = Some((data.log_start_offset, data.high_watermark));
            let has_moved = std::mem::replace(&mut wanted.told, marks) != marks;
            if !data.records.is_empty() {
                wanted.rank = last_rank;
            } else if !is_urgent && !has_moved {
                continue;
            }
            if let Some(hint) =
                self.broker.leader_hint((id, data.error_code), listener, &mut response.node_endpoints)
                && self.version >= 16
            {
                data.current_leader = hint;
            }
            let epoch = wanted.asked.current_leader_epoch;
            if data.error_code.is_error() && !self.request.rack_id.is_empty() {
                data.preferred_read_replica = way_back(self.broker, id, data.error_code, epoch);
            }
            data.error_code = storage_error_as_known(data.error_code, self.version >= 6);
            match response.responses.last_mut().filter(|it| *it.topic == *key.0 && it.topic_id == key.1) {
                Some(topic) => topic.partitions.push(data),
                None => {
                    let (topic, topic_id) = (key.0.to_string(), key.1);
                    response.responses.push(FetchableTopicResponse {
                        topic,
                        topic_id,
                        partitions: vec![data],
                    });
                }
            }
        }
        response
    }
}

/// The leader, for a consumer that this follower turns away. franz-go leaves a follower only if it is told
/// where to go: on an error alone, it would ask here again for half an hour.
fn way_back(
    broker: &Broker,
    id: PartitionId,
    error: ErrorCode,
    epoch: Option<LeaderEpoch>,
) -> Option<NodeId> {
    let (image, me) = (broker.replicas.image(), broker.config.node_id);
    // A consumer with another epoch may take this broker for the leader, and needs new metadata.
    let partition = image.partitions.get(&id).filter(|it| Some(it.leader_epoch) == epoch)?;
    let is_turned_away = match error {
        ErrorCode::NOT_LEADER_OR_FOLLOWER => true,
        // The leader would send the consumer straight back to a member of the ISR.
        ErrorCode::KAFKA_STORAGE_ERROR => !partition.isr.contains(&me),
        _ => false,
    };
    partition.leader.filter(|&leader| is_turned_away && leader != me)
}

fn describe(
    partition_index: i32,
    read: Result<Read, ErrorCode>,
    records: Records,
    isolation: Isolation,
) -> PartitionData {
    let empty = PartitionData { partition_index, ..PartitionData::default() };
    match read {
        Err(error_code) => PartitionData { error_code, ..empty },
        Ok(read) => PartitionData {
            high_watermark: Some(read.high_watermark),
            last_stable_offset: Some(read.last_stable),
            log_start_offset: Some(read.log_start),
            diverging_epoch: FetchEpochEndOffset {
                epoch: read.divergence.and_then(|it| it.epoch),
                end_offset: read.divergence.map(|it| it.end),
            },
            aborted_transactions: (isolation == Isolation::Committed).then(|| {
                let each = read.aborted.into_iter();
                each.map(|(first_offset, producer_id)| AbortedTransaction { producer_id, first_offset })
                    .collect()
            }),
            preferred_read_replica: read.nearer,
            records,
            ..empty
        },
    }
}

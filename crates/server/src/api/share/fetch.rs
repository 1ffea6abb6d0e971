//! ShareFetch: takes a member's acknowledgements, and acquires more records for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use broker::share::{Attempt, Delivery, Order, Room};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};
use wire::access::QuotaKind;
use wire::kafka::{ShareFetchRequest, ShareFetchResponse, ShareFetchedPartition, ShareFetchedTopic};
use wire::{ApiError, ErrorCode, PartitionId, Records, Request, platform};

use super::acknowledge::{Acknowledged, Context, await_receipt};
use super::sessions::{self, CLOSE, OPEN, Session};
use crate::api::{Broker, Caller, Handler, Reply, millis};

const MAX_WAIT: Duration = Duration::from_secs(60);
const MAX_WAITS: usize = 32;
const RECORD_LIMIT_MODE: i8 = 1;

impl Handler<Broker> for ShareFetchRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<ShareFetchResponse> {
        let deadline = Instant::now() + millis(self.max_wait_ms).min(MAX_WAIT);
        let outcome = answer(self, broker, caller, deadline).await;
        // As in Kafka, so that the client does not ask again at once.
        if outcome.as_ref().is_err_and(|error| error.code == ErrorCode::SHARE_SESSION_LIMIT_REACHED) {
            caller.unless_gone(sleep_until(deadline)).await;
        }
        Reply::Now(outcome.unwrap_or_else(|ApiError { code, message }| ShareFetchResponse {
            error_code: code,
            error_message: Some(message),
            ..Default::default()
        }))
    }
}

fn session(
    request: &mut ShareFetchRequest,
    broker: &Broker,
    caller: &mut Caller,
) -> Result<Arc<Session>, ApiError> {
    broker.replicas.image().require_format(2)?;
    let ids = sessions::ids(request.group_id.take(), request.member_id.take())?;
    let invalid = |why: &str| Err(ErrorCode::INVALID_REQUEST.because(why));
    if request.is_renew_ack
        && [request.max_wait_ms, request.min_bytes, request.max_bytes, request.max_records] != [0; 4]
    {
        return invalid("a fetch that renews locks must ask for no records, and for no wait");
    }
    if request.share_session_epoch != OPEN {
        return broker.share_sessions.resume(&ids, request.share_session_epoch);
    }
    if request
        .topics
        .iter()
        .flat_map(|topic| &topic.partitions)
        .any(|it| !it.acknowledgement_batches.is_empty())
    {
        return invalid("a fetch that opens a session cannot acknowledge");
    }
    let (session, opened) = broker.share_sessions.open(ids)?;
    caller.share_sessions.retain(|earlier| earlier.is_open());
    caller.share_sessions.push(opened);
    Ok(session)
}

async fn answer(
    mut request: ShareFetchRequest,
    broker: &Broker,
    caller: &mut Caller,
    deadline: Instant,
) -> Result<ShareFetchResponse, ApiError> {
    let context = Context::new(broker, session(&mut request, broker, caller)?);
    let named = request.topics.iter().flat_map(|topic| {
        topic
            .partitions
            .iter()
            .map(|partition| PartitionId { topic: topic.topic_id, index: partition.partition_index })
    });
    let forgotten = (request.forgotten_topics_data.iter())
        .flat_map(|topic| topic.partitions.iter().map(|&index| PartitionId { topic: topic.topic_id, index }));
    context.session.change(broker, &context.policy, named, forgotten)?;
    let guard = context.guard(caller, ShareFetchRequest::NAME);
    let acknowledged = context.acknowledge(guard.as_ref(), &request.topics, request.is_renew_ack);

    let meter = caller.meter(broker, &broker.replicas.image(), QuotaKind::Fetch);
    let is_throttled = meter.as_ref().is_some_and(|meter| !meter.charge(0, platform::now()).is_zero());
    let max_bytes = (request.max_bytes.max(0) as usize).min(broker.config.fetch_max_bytes);
    let mut fetch = Fetch {
        context: &context,
        records_left: request.max_records.into(),
        bytes_left: meter.as_ref().map_or(max_bytes, |meter| meter.burst_bytes().min(max_bytes)),
        is_strict: request.share_acquire_mode == RECORD_LIMIT_MODE,
        found: BTreeMap::new(),
        waiting: BTreeSet::new(),
        waits: FuturesUnordered::new(),
    };
    if request.share_session_epoch == CLOSE {
        broker.share_sessions.close(&context.session);
    } else if request.max_records > 0 && request.max_bytes > 0 && !is_throttled {
        let deadline = if acknowledged.has_failed() { Instant::now() } else { deadline };
        fetch.fill(caller, (request.min_bytes.max(0) as usize).min(fetch.bytes_left), deadline).await;
    }
    let response = fetch.respond(acknowledged, caller).await;
    if let Some(line) = &caller.line {
        let sent = response.responses.iter();
        let sent =
            sent.map(|topic| (topic.topic_id, topic.partitions.iter().map(|it| it.records.len()).sum()));
        line.fetched(std::iter::once_with(|| context.session.topics()).flatten(), sent);
    }
    if let Some(meter) = meter {
        let bytes =
            response.responses.iter().flat_map(|topic| &topic.partitions).map(|it| it.records.len()).sum();
        caller.throttle(QuotaKind::Fetch, meter.charge(bytes, platform::now()));
    }
    Ok(response)
}

struct Fetch<'a> {
    context: &'a Context<'a>,
    records_left: i64,
    bytes_left: usize,
    is_strict: bool,
    found: BTreeMap<PartitionId, Result<Box<Delivery>, ErrorCode>>,
    waiting: BTreeSet<PartitionId>,
    waits: FuturesUnordered<BoxFuture<'static, (PartitionId, Result<(), ErrorCode>)>>,
}

impl Fetch<'_> {
    fn order(&self) -> Order<'_> {
        let is_response_empty = !self.found.values().any(Result::is_ok);
        let room = Room { records: self.records_left, is_strict: self.is_strict, is_response_empty };
        Order {
            policy: &self.context.policy,
            room,
            max_bytes: self.bytes_left,
            inbox: &self.context.session.inbox,
        }
    }

    /// Returns once the response has records or an error, or must leave without.
    async fn fill(&mut self, caller: &Caller, min_bytes: usize, deadline: Instant) {
        let began = Instant::now();
        // No record is locked while the fetch waits for more.
        while min_bytes > 1
            && !self.has_at_least(caller, min_bytes).await
            && self.await_news(caller, began, deadline).await
        {}
        loop {
            let has_progress = self.acquire_due(caller).await;
            if !self.found.is_empty() {
                return;
            } else if has_progress && Instant::now() < deadline {
                tokio::task::yield_now().await;
            } else if !self.await_news(caller, began, deadline).await {
                return;
            }
        }
    }

    async fn has_at_least(&mut self, caller: &Caller, min_bytes: usize) -> bool {
        let Context { broker, session, policy } = self.context;
        let (guard, order, mut sum) = (self.context.guard(caller, ShareFetchRequest::NAME), self.order(), 0);
        for id in session.due() {
            let available = async {
                session.attachment(broker, guard.as_ref(), policy, id)?.available_bytes(&order).await
            };
            match available.await {
                Ok(0) => session.rest(id),
                Ok(bytes) if sum + bytes < min_bytes => sum += bytes,
                Ok(_) | Err(_) => return true,
            }
        }
        false
    }

    /// Tries each due partition once. Returns whether one of them should be tried again at once.
    async fn acquire_due(&mut self, caller: &Caller) -> bool {
        let Context { broker, session, policy } = self.context;
        let (guard, mut has_progress) = (self.context.guard(caller, ShareFetchRequest::NAME), false);
        for id in session.due() {
            if self.waiting.contains(&id) || self.found.contains_key(&id) {
                continue;
            }
            let order = self.order();
            let attempt =
                async { session.attachment(broker, guard.as_ref(), policy, id)?.acquire(&order).await };
            match attempt.await {
                Ok(Attempt::Reserved(delivery)) => {
                    session.note_served(id);
                    self.records_left -= delivery.record_count();
                    self.bytes_left = self.bytes_left.saturating_sub(delivery.batches.len());
                    let is_full = delivery.is_alone || self.records_left <= 0 || self.bytes_left == 0;
                    self.found.insert(id, Ok(delivery));
                    if is_full {
                        break;
                    }
                }
                Ok(Attempt::Progress) => has_progress = true,
                // The next fetch begins with this partition.
                Ok(Attempt::NoRoom) => break,
                Ok(Attempt::Nothing) => session.rest(id),
                Ok(Attempt::Wait(wait)) if self.waits.len() < MAX_WAITS => {
                    self.waiting.insert(id);
                    self.waits.push(wait.map(move |outcome| (id, outcome)).boxed());
                }
                Ok(Attempt::Wait(_)) => {}
                Err(code) => _ = self.found.insert(id, Err(code)),
            }
        }
        has_progress
    }

    /// False if the fetch must be answered now.
    async fn await_news(&mut self, caller: &Caller, began: Instant, deadline: Instant) -> bool {
        tokio::select! {
            biased;
            () = sleep_until(deadline) => false,
            _ = caller.signs.is_gone.wait() => false,
            () = self.context.session.inbox.filled() => true,
            Some((id, outcome)) = self.waits.next() => {
                self.waiting.remove(&id);
                self.found.extend(outcome.err().map(|code| (id, Err(code))));
                true
            }
            () = caller.pool.recalls(began) => false,
        }
    }

    async fn respond(mut self, acknowledged: Acknowledged, caller: &mut Caller) -> ShareFetchResponse {
        let (context, deadline) = (self.context, self.context.store_deadline());
        let mut partitions = BTreeMap::<_, ShareFetchedPartition>::new();
        for (id, outcome) in acknowledged.outcomes(deadline).await {
            let data = partitions.entry(id).or_default();
            (data.acknowledge_error_code, data.acknowledge_error_message) = ApiError::fields(&outcome);
        }
        let mut stored = Vec::new();
        for (id, found) in std::mem::take(&mut self.found) {
            match found {
                Ok(mut delivery) => {
                    if await_receipt(&mut delivery.receipt, deadline).await.is_ok() {
                        stored.push((id, delivery));
                    }
                }
                Err(code) => partitions.entry(id).or_default().error_code = code,
            }
        }
        // Records that nobody can receive any more must not count as delivered.
        for (id, mut delivery) in stored.into_iter().filter(|_| caller.signs.is_gone.get().is_none()) {
            let Some(acquired) = delivery.confirm(&context.policy) else { continue };
            let data = partitions.entry(id).or_default();
            (data.acquired_records, data.records) = (acquired, Records::Memory(delivery.batches.clone()));
            caller.loan = caller.loan.take().or(delivery.loan.take());
        }

        let mut response =
            ShareFetchResponse { acquisition_lock_timeout_ms: context.lock_ms(), ..Default::default() };
        for (id, mut data) in partitions {
            let code = if data.error_code.is_error() { data.error_code } else { data.acknowledge_error_code };
            let hint = context.broker.leader_hint((id, code), &caller.listener, &mut response.node_endpoints);
            (data.partition_index, data.current_leader) = (id.index, hint.unwrap_or_default());
            match response.responses.last_mut().filter(|topic| topic.topic_id == id.topic) {
                Some(topic) => topic.partitions.push(data),
                None => {
                    response.responses.push(ShareFetchedTopic { topic_id: id.topic, partitions: vec![data] })
                }
            }
        }
        response
    }
}

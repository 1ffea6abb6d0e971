//! Acknowledgements, which come in a ShareAcknowledge request or with a ShareFetch.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use broker::share::{Acknowledgement, Receipt};
use cluster::config::SharePolicy;
use cluster::security::Guard;
use tokio::time::{Instant, timeout_at};
use wire::kafka::{
    AcknowledgementBatch, ShareAcknowledgeRequest, ShareAcknowledgeResponse, ShareAcknowledgedPartition,
    ShareAcknowledgedTopic, ShareTopic,
};
use wire::{ApiError, ErrorCode, Offset, PartitionId, Request};

use super::sessions::{self, CLOSE, OPEN, Session};
use crate::api::{Broker, Caller, Handler, Reply};

/// The acknowledgements of one request. They have taken effect, and wait to be stored.
pub struct Acknowledged(BTreeMap<PartitionId, Result<Receipt, ApiError>>);

/// What every step of one request works with.
pub struct Context<'a> {
    pub broker: &'a Broker,
    pub session: Arc<Session>,
    pub policy: SharePolicy,
}

impl<'a> Context<'a> {
    pub fn new(broker: &'a Broker, session: Arc<Session>) -> Self {
        let policy = broker.config.share.policy(broker.replicas.image().group_settings(&session.ids.0));
        Self { broker, session, policy }
    }

    pub fn guard(&self, caller: &Caller, request: &'static str) -> Option<Guard> {
        caller.is_bound.then(|| caller.guard(&self.broker.replicas.image(), request))
    }

    pub fn lock_ms(&self) -> i32 {
        self.policy.lock_duration.as_millis() as i32
    }

    /// How long to wait for receipts.
    pub fn store_deadline(&self) -> Instant {
        Instant::now() + self.broker.config.share.write_timeout
    }

    pub fn acknowledge(&self, guard: Option<&Guard>, topics: &[ShareTopic], may_renew: bool) -> Acknowledged {
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        for topic in topics {
            for partition in topic.partitions.iter().filter(|it| !it.acknowledgement_batches.is_empty()) {
                let id = PartitionId { topic: topic.topic_id, index: partition.partition_index };
                batches.entry(id).or_default().extend(&partition.acknowledgement_batches);
            }
        }
        let apply = |id, batches: Vec<_>| {
            let attachment = self.session.attachment(self.broker, guard, &self.policy, id);
            let attachment = attachment.map_err(|code| code.because("the partition cannot be read here"))?;
            attachment.acknowledge(&decode(&batches, may_renew)?, &self.policy)
        };
        Acknowledged(batches.into_iter().map(|(id, batches)| (id, apply(id, batches))).collect())
    }
}

impl Acknowledged {
    pub fn has_failed(&self) -> bool {
        self.0.values().any(Result::is_err)
    }

    pub async fn outcomes(self, deadline: Instant) -> BTreeMap<PartitionId, Result<(), ApiError>> {
        let mut outcomes = BTreeMap::new();
        for (id, receipt) in self.0 {
            outcomes.insert(id, async { await_receipt(&mut receipt?, deadline).await }.await);
        }
        outcomes
    }
}

pub async fn await_receipt(receipt: &mut Receipt, deadline: Instant) -> Result<(), ApiError> {
    match timeout_at(deadline, receipt).await {
        Ok(Ok(())) => Ok(()),
        Ok(Err(_)) => {
            Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.because("the partition's leader or its state has changed"))
        }
        Err(_) => Err(ErrorCode::COORDINATOR_NOT_AVAILABLE
            .because("the acknowledgement is not stored yet, and may still be; see `highwater status`")),
    }
}

fn decode(
    batches: &[&AcknowledgementBatch],
    may_renew: bool,
) -> Result<Vec<(Range<Offset>, Acknowledgement)>, ApiError> {
    let invalid = |why: &str| Err(ErrorCode::INVALID_REQUEST.because(why));
    let mut all = Vec::<(Range<Offset>, _)>::new();
    for &&AcknowledgementBatch { first_offset, last_offset, ref acknowledge_types } in batches {
        let least = all.last().map_or(Offset(0), |(offsets, _)| offsets.end);
        if first_offset < least || !(first_offset.0..i64::MAX).contains(&last_offset.0) {
            return invalid("the offsets of acknowledgements must ascend, and not overlap");
        }
        let count = last_offset.next() - first_offset;
        let step = match acknowledge_types.len() as i64 {
            1 => count,
            types if types == count => 1,
            _ => return invalid("a batch of acknowledgements has one type, or one for each offset"),
        };
        let mut first = first_offset;
        for alike in acknowledge_types.chunk_by(|one, next| one == next) {
            let acknowledgement = match alike[0] {
                AcknowledgementBatch::GAP | AcknowledgementBatch::ACCEPT => Acknowledgement::Accept,
                AcknowledgementBatch::RELEASE => Acknowledgement::Release,
                AcknowledgementBatch::REJECT => Acknowledgement::Reject,
                AcknowledgementBatch::RENEW if may_renew => Acknowledgement::Renew,
                AcknowledgementBatch::RENEW => {
                    return invalid("a request that renews locks must set IsRenewAck");
                }
                _ => return invalid("there is no such type of acknowledgement"),
            };
            let end = first + step * alike.len() as i64;
            all.push((first..end, acknowledgement));
            first = end;
        }
    }
    Ok(all)
}

impl Handler<Broker> for ShareAcknowledgeRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        _: i16,
    ) -> Reply<ShareAcknowledgeResponse> {
        Reply::Now(answer(self, broker, caller).await.unwrap_or_else(|ApiError { code, message }| {
            ShareAcknowledgeResponse { error_code: code, error_message: Some(message), ..Default::default() }
        }))
    }
}

async fn answer(
    request: ShareAcknowledgeRequest,
    broker: &Broker,
    caller: &Caller,
) -> Result<ShareAcknowledgeResponse, ApiError> {
    let ids = sessions::ids(request.group_id, request.member_id)?;
    if request.share_session_epoch == OPEN {
        return Err(ErrorCode::INVALID_SHARE_SESSION_EPOCH.because("only a ShareFetch opens a session"));
    }
    let context = Context::new(broker, broker.share_sessions.resume(&ids, request.share_session_epoch)?);
    let guard = context.guard(caller, ShareAcknowledgeRequest::NAME);
    let acknowledged = context.acknowledge(guard.as_ref(), &request.topics, request.is_renew_ack);
    if request.share_session_epoch == CLOSE {
        broker.share_sessions.close(&context.session);
    }
    let mut response =
        ShareAcknowledgeResponse { acquisition_lock_timeout_ms: context.lock_ms(), ..Default::default() };
    for (id, outcome) in acknowledged.outcomes(context.store_deadline()).await {
        let (error_code, error_message) = ApiError::fields(&outcome);
        let hint = broker.leader_hint((id, error_code), &caller.listener, &mut response.node_endpoints);
        let current_leader = hint.unwrap_or_default();
        let partition = ShareAcknowledgedPartition {
            partition_index: id.index,
            error_code,
            error_message,
            current_leader,
        };
        match response.responses.last_mut().filter(|topic| topic.topic_id == id.topic) {
            Some(topic) => topic.partitions.push(partition),
            None => response
                .responses
                .push(ShareAcknowledgedTopic { topic_id: id.topic, partitions: vec![partition] }),
        }
    }
    Ok(response)
}

#[cfg(test)]
mod tests {
    use Acknowledgement::*;

    use super::*;

    fn batch(first: i64, last: i64, types: &[i8]) -> AcknowledgementBatch {
        AcknowledgementBatch {
            first_offset: Offset(first),
            last_offset: Offset(last),
            acknowledge_types: types.into(),
        }
    }

    #[test]
    fn a_batch_has_one_type_or_one_for_each_offset() {
        let decoded = decode(&[&batch(0, 4, &[1]), &batch(7, 10, &[2, 2, 3, 4])], true).unwrap();
        let plain =
            Vec::from_iter(decoded.into_iter().map(|(offsets, kind)| (offsets.start.0..offsets.end.0, kind)));
        assert_eq!(plain, [(0..5, Accept), (7..9, Release), (9..10, Reject), (10..11, Renew)]);
    }

    #[test]
    fn malformed_acknowledgements_are_refused() {
        let alone = [
            batch(3, 2, &[1]),
            batch(-1, 2, &[1]),
            batch(0, i64::MAX, &[1]),
            batch(0, 2, &[1, 1]),
            batch(0, 0, &[]),
        ];
        for bad in alone.iter().chain(&[batch(0, 0, &[4]), batch(0, 0, &[5])]) {
            assert_eq!(decode(&[bad], false).unwrap_err().code, ErrorCode::INVALID_REQUEST, "{bad:?}");
        }
        assert!(decode(&[&batch(0, 4, &[1]), &batch(4, 5, &[1])], false).is_err());
    }
}

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::broker::{find_topic, storage_error_as_known};
use super::transactions::{abortable_as_known, obtain_permit};
use super::{Broker, Caller, Handler, Reply, millis};
use crate::log::Permit;
use crate::metadata::{Image, is_internal};
use crate::platform;
use crate::replication::{Acks, Replica};
use crate::security::{Access, Operation};
use crate::wire::batch::{self, CheckedBatch, Rules};
use crate::wire::kafka::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, ProduceRequest, ProduceResponse,
    TopicProduceResponse,
};
use crate::wire::peer::{Identity, PermitRequest};
use crate::wire::{ApiError, ErrorCode, PartitionId, Records};

const LONG_CHECK: Duration = Duration::from_millis(2);
/// For one request. The reasons are far longer than the records that they refuse.
const MAX_RECORD_ERRORS: usize = 1000;

/// A response that is not sent yet, and what its partitions wait for.
struct Pending {
    response: ProduceResponse,
    /// One for each partition of the response, in order.
    partitions: Vec<(PartitionId, Option<oneshot::Receiver<()>>)>,
}

/// A batch that has passed the topic's rules.
struct Write {
    replica: Arc<Replica>,
    batch: CheckedBatch,
    acks: Acks,
    now_ms: i64,
}

/// One that begins a transaction on its partition, and so waits for a permit.
struct Held {
    write: Write,
    /// Among the response's topics, among that topic's partitions, and among all partitions.
    place: (usize, usize, usize),
}

impl Handler<Broker> for ProduceRequest {
    const NEEDS: Access = Access::Topics(Operation::Write);

    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, version: i16) -> Reply<ProduceResponse> {
        let (image, deadline) = (broker.replicas.image(), platform::now() + millis(self.timeout_ms));
        let mut pending = Pending { response: ProduceResponse::default(), partitions: Vec::new() };
        let (mut room_for_errors, mut held) = (MAX_RECORD_ERRORS, Vec::new());
        for topic in self.topic_data {
            let found = find_topic(&image, &topic.name, topic.topic_id);
            let mut partition_responses = Vec::with_capacity(topic.partition_data.len());
            for data in topic.partition_data {
                let id = PartitionId { topic: found.unwrap_or_default(), index: data.index };
                let mut response = PartitionProduceResponse { index: data.index, ..Default::default() };
                let appended = async {
                    found.map_err(|code| code.because("there is no such topic"))?;
                    let write =
                        check(broker, &image, id, data.records, (self.acks, version), &mut response).await?;
                    write.count_producer(broker, caller).await?;
                    match write.append(None, &mut response).await {
                        Err(error)
                            if error.code == ErrorCode::INVALID_TXN_STATE
                                && write.batch.header().is_transactional =>
                        {
                            let topics = pending.response.responses.len();
                            held.push(Held {
                                write,
                                place: (topics, partition_responses.len(), pending.partitions.len()),
                            });
                            Ok(None)
                        }
                        outcome => outcome,
                    }
                };
                let durable = appended.await.map_err(|error| refuse(&mut response, error)).ok().flatten();
                pending.partitions.push((id, durable));
                response.record_errors.truncate(room_for_errors);
                response.record_errors.shrink_to_fit();
                room_for_errors -= response.record_errors.len();
                partition_responses.push(response);
            }
            let (name, topic_id) = (topic.name, topic.topic_id);
            pending.response.responses.push(TopicProduceResponse { name, topic_id, partition_responses });
        }
        if !held.is_empty() {
            // Boxed, so that other requests do not pay for its size.
            Box::pin(pending.append_held(broker, &image, held, self.transactional_id, version)).await;
        }
        if self.acks == 0 {
            let mut partitions = pending.response.responses.iter().flat_map(|it| &it.partition_responses);
            return if partitions.any(|it| it.error_code.is_error()) { Reply::Close } else { Reply::Silent };
        }
        let size = pending.partitions.len() * 2 * size_of::<PartitionProduceResponse>();
        Reply::Later(
            size,
            Box::pin(pending.finish(broker.clone(), caller.listener.clone(), version, deadline.into())),
        )
    }
}

async fn check(
    broker: &Broker,
    image: &Image,
    id: PartitionId,
    records: Records,
    (acks, version): (i16, i16),
    response: &mut PartitionProduceResponse,
) -> Result<Write, ApiError> {
    if is_internal(&image.topics[&id.topic].name) {
        return Err(ErrorCode::INVALID_TOPIC_EXCEPTION.because("only coordinators write to internal topics"));
    }
    let acks = match acks {
        -1 => Acks::All,
        0 => Acks::None,
        1 => Acks::Leader,
        other => {
            return Err(
                ErrorCode::INVALID_REQUIRED_ACKS.because(format!("acks must be 0, 1 or all, not {other}"))
            );
        }
    };
    let replica =
        broker.replica(image, id).map_err(|code| code.because("this broker does not serve the partition"))?;
    let (config, now_ms) = (replica.config(), broker.platform.host.wall_clock_ms());
    let rules = Rules {
        max_bytes: config.max_message_bytes,
        requires_key: config.compacted,
        log_append_time: config.log_append_time,
        timestamp_before_max_ms: config.timestamp_before_max_ms,
        timestamp_after_max_ms: config.timestamp_after_max_ms,
        allows_zstd: version >= 7,
        codec: config.codec,
        levels: config.levels,
    };
    let began_at = platform::now();
    let checked = batch::check(records.into_bytes(), &rules, now_ms);
    // A few bytes can decompress to many, and other connections share this thread.
    if platform::now() > began_at + LONG_CHECK {
        tokio::task::yield_now().await;
    }
    let batch = checked.map_err(|error| {
        let describe = |(batch_index, why)| BatchIndexAndErrorMessage {
            batch_index,
            batch_index_error_message: Some(why),
        };
        response.record_errors = error.records.into_iter().map(describe).collect();
        error.code.because(error.message)
    })?;
    Ok(Write { replica, batch, acks, now_ms })
}

impl Write {
    fn producer(&self) -> Option<Identity> {
        let header = self.batch.header();
        header.producer_id.map(|id| Identity { id, epoch: header.producer_epoch })
    }

    /// A client can make up producer ids, so those that it writes with count as well as those it asks for.
    async fn count_producer(&self, broker: &Broker, caller: &mut Caller) -> Result<(), ApiError> {
        let Some(id) = self.batch.header().producer_id.filter(|&id| caller.producer != Some(id)) else {
            return Ok(());
        };
        if !self.replica.knows_producer(id).await {
            let why = "the client starts producers faster than producer.ids.per.second allows";
            broker
                .new_producers
                .admit(caller)
                .await
                .map_err(|_| ErrorCode::REQUEST_TIMED_OUT.because(why))?;
        }
        caller.producer = Some(id);
        Ok(())
    }

    async fn append(
        &self,
        permit: Option<Permit>,
        response: &mut PartitionProduceResponse,
    ) -> Result<Option<oneshot::Receiver<()>>, ApiError> {
        let appended = self.replica.append(&self.batch, self.acks, permit, self.now_ms).await?;
        (response.base_offset, response.log_start_offset) =
            (Some(appended.base_offset), Some(appended.log_start));
        if self.batch.header().log_append_time {
            response.log_append_time_ms = appended.timestamp;
        }
        Ok(appended.durable)
    }
}

/// An offset beside an error would be taken for a promise.
fn refuse(response: &mut PartitionProduceResponse, error: ApiError) {
    (response.error_code, response.error_message) = (error.code, Some(error.message));
    (response.base_offset, response.log_append_time_ms) = (None, -1);
}

impl Pending {
    /// One permit covers them all. From version 12 on, asking for it adds them to the transaction.
    async fn append_held(
        &mut self,
        broker: &Broker,
        image: &Image,
        held: Vec<Held>,
        transactional_id: Option<String>,
        version: i16,
    ) {
        let (producer, is_new_protocol) = (held[0].write.producer().unwrap_or_default(), version >= 12);
        let name = |id: PartitionId| (image.topics[&id.topic].name.clone(), id.index);
        let partitions = held.iter().map(|it| name(it.write.replica.id)).collect();
        let permit = match transactional_id {
            None => Err(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED
                .because("a request with transactional batches must name its transactional.id")),
            Some(_) if held.iter().any(|it| it.write.producer() != Some(producer)) => {
                Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING
                    .because("a request's batches must be of one producer"))
            }
            Some(transactional_id) => {
                let request =
                    PermitRequest { transactional_id, producer, partitions, may_add: is_new_protocol };
                obtain_permit(broker, request, ErrorCode::NOT_ENOUGH_REPLICAS).await
            }
        };
        for Held { write, place: (topic, partition, overall) } in held {
            let response = &mut self.response.responses[topic].partition_responses[partition];
            let appended = match permit.clone() {
                Ok(stamp) => {
                    write.append(Some(Permit { stamp, is_new_epoch: is_new_protocol }), response).await
                }
                Err(error) => Err(error),
            };
            match appended {
                Ok(durable) => self.partitions[overall].1 = durable,
                Err(error) => {
                    refuse(response, abortable_as_known(error.code, version >= 11).because(error.message))
                }
            }
        }
    }

    async fn finish(
        mut self,
        broker: Arc<Broker>,
        listener: Arc<str>,
        version: i16,
        deadline: Instant,
    ) -> ProduceResponse {
        let ProduceResponse { responses, node_endpoints, .. } = &mut self.response;
        let responses: Vec<_> = responses.iter_mut().flat_map(|it| &mut it.partition_responses).collect();
        for (response, (id, durable)) in responses.into_iter().zip(self.partitions) {
            if let Some(durable) = durable
                && let Err(error) = await_durable(durable, deadline).await
            {
                refuse(response, error);
            }
            if let Some(hint) = broker.leader_hint((id, response.error_code), &listener, node_endpoints) {
                response.current_leader = hint;
            }
            response.error_code = storage_error_as_known(response.error_code, version >= 4);
        }
        self.response
    }
}

async fn await_durable(durable: oneshot::Receiver<()>, deadline: Instant) -> Result<(), ApiError> {
    match timeout_at(deadline, durable).await {
        Ok(Ok(())) => Ok(()),
        Ok(Err(_)) => {
            Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.because("the leader changed; the write may yet commit"))
        }
        Err(_) => {
            Err(ErrorCode::REQUEST_TIMED_OUT
                .because("the ISR did not get the write in time; it may yet commit"))
        }
    }
}

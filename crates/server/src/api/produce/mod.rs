//! Produce. `write` handles the batch of each partition.

mod renamed;
mod weak_acks;
mod write;
mod writer;

use std::ops::Range;
use std::sync::Arc;

use cluster::metadata::Image;
use log::Verification;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
pub use weak_acks::WeakAcksProducers;
use wire::access::QuotaKind;
use wire::kafka::{PartitionProduceResponse, ProduceRequest, ProduceResponse, TopicProduceResponse};
use wire::peer::VerifyTransactionRequest;
use wire::{ApiError, ErrorCode, PartitionId, Request, platform};
use write::{Write, check};
pub use writer::Writer;

use super::broker::storage_error_as_known;
use super::transactions::{abortable_as_known, verify_transaction};
use super::{Broker, Caller, Handler, Reply, millis};

/// The limit for one request, since an error message can be far longer than the record that it refuses.
const MAX_RECORD_ERRORS: usize = 1000;

/// A response that is not sent yet, and what its partitions wait for.
struct Pending {
    response: ProduceResponse,
    /// One for each partition of the response, in order.
    partitions: Vec<(PartitionId, Option<oneshot::Receiver<()>>)>,
}

/// A write that begins a transaction on its partition, and so waits for verification (KIP-890).
struct Held {
    write: Write,
    /// The indexes of the topic in the response, of the partition in that topic, and in
    /// `Pending::partitions`.
    place: (usize, usize, usize),
}

impl Handler<Broker> for ProduceRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, version: i16) -> Reply<ProduceResponse> {
        let began_at = platform::now();
        let (image, deadline) = (broker.replicas.image(), began_at + millis(self.timeout_ms));
        let mut pending = Pending { response: ProduceResponse::default(), partitions: Vec::new() };
        if let Some(meter) = caller.meter(broker, &image, QuotaKind::Produce) {
            let bytes =
                self.topic_data.iter().flat_map(|it| &it.partition_data).map(|it| it.records.len()).sum();
            caller.throttle(QuotaKind::Produce, meter.charge(bytes, began_at));
        }
        let (mut room_for_errors, mut held) = (MAX_RECORD_ERRORS, Vec::new());
        for topic in self.topic_data {
            let found = image.find_topic(&topic.name, topic.topic_id);
            let admission = match found {
                // With acks=0 a refusal would lose the records.
                Ok(found) if found.renamed_ms != 0 && topic.name.is_empty() && self.acks != 0 => {
                    caller.writer.renamed.admit(found, began_at)
                }
                _ => Ok(()),
            };
            let found = found.map(|topic| topic.id);
            if let (Ok(id), 0 | 1) = (found, self.acks)
                && caller.writer.weak_acks.is_due(id, began_at)
            {
                broker.weak_acks_producers.saw(&image, id, &caller.client_id, self.acks);
            }
            if let (Ok(id), Some(line)) = (found, &caller.line) {
                let bytes = topic.partition_data.iter().map(|it| it.records.len()).sum();
                line.produced(id, self.acks, topic.partition_data.len(), bytes);
            }
            let mut partition_responses = Vec::with_capacity(topic.partition_data.len());
            for data in topic.partition_data {
                let id = PartitionId { topic: found.unwrap_or_default(), index: data.index };
                let mut response = PartitionProduceResponse { index: data.index, ..Default::default() };
                let appended = async {
                    found.map_err(|code| code.because("there is no such topic"))?;
                    let mut write =
                        check(broker, &image, id, data.records, (self.acks, version), &mut response).await?;
                    let outcome = async {
                        admission.clone()?;
                        write.check_producer(broker, caller).await?;
                        write.append(None, &mut response).await
                    };
                    let outcome = outcome.await;
                    caller.writer.note(write.replica.id, write.batch.header(), &outcome);
                    match outcome {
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
            // Boxed, so that this large future does not enlarge the future of every produce.
            Box::pin(pending.append_held(
                broker,
                &mut caller.writer,
                &image,
                held,
                self.transactional_id,
                version,
            ))
            .await;
        }
        if self.acks == 0 {
            let mut partitions = pending.response.responses.iter().flat_map(|it| &it.partition_responses);
            let Some(failed) = partitions.find(|it| it.error_code.is_error()) else { return Reply::Silent };
            caller.line.iter().for_each(|line| line.answered(Self::NAME, 0, failed.error_code));
            return Reply::Close;
        }
        let size = pending.partitions.len() * 2 * size_of::<PartitionProduceResponse>();
        Reply::Later(
            size,
            Box::pin(pending.finish(
                broker.clone(),
                caller.listener.clone(),
                version,
                began_at.into()..deadline.into(),
            )),
        )
    }
}

/// Sets the error, and clears the offset, which a client could mistake for an acknowledgement.
fn refuse(response: &mut PartitionProduceResponse, error: ApiError) {
    (response.error_code, response.error_message) = (error.code, Some(error.message));
    (response.base_offset, response.log_append_time_ms) = (None, -1);
}

impl Pending {
    /// Verifies all held writes with one request, and appends them. From v12 on, the verification also adds
    /// their partitions to the transaction (KIP-890).
    async fn append_held(
        &mut self,
        broker: &Broker,
        writer: &mut Writer,
        image: &Image,
        held: Vec<Held>,
        transactional_id: Option<String>,
        version: i16,
    ) {
        let (producer, is_new_protocol) = (held[0].write.producer().unwrap_or_default(), version >= 12);
        let name = |id: PartitionId| (image.topics[&id.topic].name.clone(), id.index);
        let partitions = held.iter().map(|it| name(it.write.replica.id)).collect();
        let verification = match transactional_id {
            None => Err(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED
                .because("a request with transactional batches must name its transactional.id")),
            Some(_) if held.iter().any(|it| it.write.producer() != Some(producer)) => {
                Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING
                    .because("a request's batches must be of one producer"))
            }
            Some(transactional_id) => {
                let request = VerifyTransactionRequest {
                    transactional_id,
                    producer,
                    partitions,
                    may_add: is_new_protocol,
                    topic_ids: held.iter().map(|it| it.write.replica.id.topic).collect(),
                };
                verify_transaction(broker, request, ErrorCode::NOT_ENOUGH_REPLICAS).await
            }
        };
        for Held { write, place: (topic, partition, overall) } in held {
            let response = &mut self.response.responses[topic].partition_responses[partition];
            let appended = match verification.clone() {
                Ok(coordinator_position) => {
                    write
                        .append(
                            Some(Verification { coordinator_position, is_new_epoch: is_new_protocol }),
                            response,
                        )
                        .await
                }
                Err(error) => Err(error),
            };
            writer.note(write.replica.id, write.batch.header(), &appended);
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
        allowed: Range<Instant>,
    ) -> ProduceResponse {
        let ProduceResponse { responses, node_endpoints, .. } = &mut self.response;
        let responses: Vec<_> = responses.iter_mut().flat_map(|it| &mut it.partition_responses).collect();
        for (response, (id, durable)) in responses.into_iter().zip(self.partitions) {
            if let Some(durable) = durable
                && let Err(error) = await_durable(durable, allowed.end).await
            {
                refuse(response, error);
            }
            if let Some(hint) = broker.leader_hint((id, response.error_code), &listener, node_endpoints) {
                response.current_leader = hint;
            }
            response.error_code = storage_error_as_known(response.error_code, version >= 4);
        }
        if let Some(timings) = &broker.replicas.meters().timings {
            timings.produce.record(Instant::now() - allowed.start);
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

//! Decodes a request and routes it to its handler. ApiVersions advertises the same lists of requests.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use control::controller::Driver;
use control::quorum::{JoinRequest, RaftRequest};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use wire::clients::{DescribeClientsRequest, DisconnectClientsRequest};
use wire::deleted::ListDeletedTopicsRequest;
use wire::frame::{self, RequestHeader};
use wire::inspect::*;
use wire::kafka::*;
use wire::mirror::{DescribeMirrorsRequest, FindEndsRequest, PlanMirrorRequest, VerifyMirrorRequest};
use wire::peer::*;
use wire::share::{
    DescribeShareStateRequest, FindSubscriberRequest, ShareStateRequest, WriteDeadLettersRequest,
};
use wire::tiering::{CatalogRequest, CreateBackupRequest, ListBackupsRequest, PointStepRequest};
use wire::{Chunk, Request, Wire};

use super::access::Authorization;
use super::identity::Identified;
use super::refusal::Refusal;
use super::{Broker, Caller, Handler, Reply, api_versions, login};

/// The pause before a denied node is disconnected. Nodes retry at once, and each denial is logged.
const BEFORE_NO_PEER: Duration = Duration::from_millis(500);

/// A request's size prefix and header, without the client id.
const HEADER_BYTES: usize = 14;

type Answer = Result<Reply<Vec<Chunk>>, Refusal>;

/// The broker or controller that answers a listener's requests.
pub trait Service: Identified + 'static {
    fn answer(self: &Arc<Self>, caller: &mut Caller, frame: Bytes) -> impl Future<Output = Answer> + Send;
}

/// Who sends a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Clients,
    /// Highwater's command line. Its requests are not advertised.
    Tools,
    Brokers,
    Controllers,
}

pub trait Visitor {
    fn visit<R: Request>(&mut self, audience: Audience);
}

/// Lets a test cover every request that is served, without a list of its own that could fall behind.
pub fn each_request(visitor: &mut impl Visitor) {
    Broker::each_request(visitor, Audience::Brokers);
    Driver::each_request(visitor, Audience::Controllers);
}

trait Served {
    fn each_request(visitor: &mut impl Visitor, peers: Audience);
}

macro_rules! serve {
    ($service:ty { kafka: $($kafka:ty),*; tools: $($tool:ty),*; peers: $($peer:ty),*; }) => {
        impl api_versions::Advertised for $service {
            fn versions() -> Vec<ApiVersion> {
                vec![$(api_versions::of::<$kafka>()),*]
            }
        }

        impl Served for $service {
            fn each_request(visitor: &mut impl Visitor, peers: Audience) {
                $(visitor.visit::<$kafka>(Audience::Clients);)*
                $(visitor.visit::<$tool>(Audience::Tools);)*
                $(visitor.visit::<$peer>(peers);)*
            }
        }

        impl Service for $service {
            async fn answer(self: &Arc<Self>, caller: &mut Caller, frame: Bytes) -> Answer {
                if caller.session.as_ref().is_some_and(|it| it.awaits_bare_token()) {
                    let reply = Box::pin(login::take_bare_token(&**self, caller, frame)).await;
                    caller.identify(&**self);
                    return Ok(reply);
                }
                let (header, body) = RequestHeader::split(frame)?;
                if let Some(session) = &mut caller.session {
                    session.admit(header.key)?;
                }
                caller.may_be_stalled = caller.may_be_stalled && super::stall::may_precede(header.key);
                if caller.client_id != header.client_id || !caller.is_identified {
                    caller.client_id = String::from_utf8_lossy(&header.client_id).into();
                    caller.identify(&**self);
                }
                if !caller.is_connection_charged
                    && caller.is_admitted()
                    && let Some(broker) = self.as_broker()
                    && !Box::pin(caller.charge_connection(broker)).await
                {
                    return Ok(Reply::Close);
                }
                match header.key {
                    ApiVersionsRequest::KEY if header.version > *ApiVersionsRequest::VERSIONS.end() => {
                        Ok(Reply::Now(api_versions::too_new(header.correlation_id)))
                    }
                    $(<$kafka>::KEY => call::<$kafka, _>(self, caller, header, body).await,)*
                    $(<$tool>::KEY => call::<$tool, _>(self, caller, header, body).await,)*
                    $(<$peer>::KEY if caller.listener_security.may_be_peer => {
                        // Nodes of release 0.1.0 have no client id of their own.
                        call::<$peer, _>(self, caller, header, body).await.inspect(|_| caller.mark_as_node())
                    })*
                    key => Err(Refusal::Unsupported { key, version: header.version }),
                }
            }
        }
    };
}

serve!(Broker {
    kafka: ProduceRequest, FetchRequest, ListOffsetsRequest, MetadataRequest, ApiVersionsRequest,
        FindCoordinatorRequest, JoinGroupRequest, SyncGroupRequest, GroupHeartbeatRequest, LeaveGroupRequest,
        ConsumerGroupHeartbeatRequest, OffsetCommitRequest, OffsetFetchRequest, OffsetDeleteRequest,
        ListGroupsRequest, DescribeGroupsRequest, ConsumerGroupDescribeRequest, DeleteGroupsRequest,
        AddPartitionsToTxnRequest, AddOffsetsToTxnRequest, TxnOffsetCommitRequest, EndTxnRequest,
        WriteTxnMarkersRequest, DescribeTransactionsRequest, ListTransactionsRequest, DeleteRecordsRequest,
        CreateTopicsRequest, DeleteTopicsRequest, InitProducerIdRequest, OffsetForLeaderEpochRequest,
        DescribeConfigsRequest, AlterConfigsRequest, CreatePartitionsRequest, ElectLeadersRequest,
        AlterPartitionReassignmentsRequest, DescribeLogDirsRequest, DescribeQuorumRequest, UpdateFeaturesRequest,
        DescribeProducersRequest, UnregisterBrokerRequest, ListConfigResourcesRequest, AddRaftVoterRequest,
        RemoveRaftVoterRequest, UnregisterControllerRequest, AlterReplicaLogDirsRequest,
        IncrementalAlterConfigsRequest, ListPartitionReassignmentsRequest, DescribeClusterRequest,
        DescribeTopicPartitionsRequest, SaslHandshakeRequest, SaslAuthenticateRequest, DescribeAclsRequest,
        CreateAclsRequest, DeleteAclsRequest, DescribeClientQuotasRequest, AlterClientQuotasRequest,
        DescribeUserScramCredentialsRequest, AlterUserScramCredentialsRequest, ShareGroupHeartbeatRequest,
        ShareGroupDescribeRequest, ShareFetchRequest, ShareAcknowledgeRequest, DescribeShareGroupOffsetsRequest,
        AlterShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequest;
    tools: ListDeletedTopicsRequest, FindSurplusRequest,
        DescribeReplicasRequest, DescribeStatusRequest, DescribeImageRequest, DescribeBrokerRequest,
        FingerprintRequest, ReadSetAsideRequest, OperateRequest, BackupRequest, SummaryRequest, MeasureLagRequest,
        DescribeLogsRequest, PlanMirrorRequest, DescribeMirrorsRequest, VerifyMirrorRequest, CreateBackupRequest,
        ListBackupsRequest, DescribeShareStateRequest,
        DescribeClientsRequest, DisconnectClientsRequest;
    peers: ReplicaFetchRequest, ReplicaAckRequest, ReadCopyRequest, ObserveRequest, VerifyTransactionRequest, WriteMarkersRequest,
        FindEndsRequest, CatalogRequest, PointStepRequest, ShareStateRequest, FindSubscriberRequest,
        WriteDeadLettersRequest;
});

serve!(Driver {
    kafka: ApiVersionsRequest, SaslHandshakeRequest, SaslAuthenticateRequest;
    tools: ;
    peers: ProbeRequest, RaftRequest, JoinRequest, RegisterRequest, HeartbeatRequest, FetchMetadataRequest,
        AlterPartitionsRequest, AllocateProducerIdsRequest, AdministerRequest, DescribeVotersRequest,
        ChangeVotersRequest;
});

/// If this were inlined, all handlers would form one function, which takes many minutes to compile.
#[inline(never)]
fn call<'a, R: Handler<S> + Send + 'a, S: Identified>(
    service: &'a Arc<S>,
    caller: &'a mut Caller,
    header: RequestHeader,
    body: Bytes,
) -> BoxFuture<'a, Answer> {
    decode_and_handle::<R, S>(service, caller, header, body).boxed()
}

async fn decode_and_handle<R: Handler<S>, S: Identified>(
    service: &Arc<S>,
    caller: &mut Caller,
    header: RequestHeader,
    body: Bytes,
) -> Answer {
    let RequestHeader { key, version, correlation_id, .. } = header;
    if let Some(line) = &caller.line {
        line.requested(R::NAME, HEADER_BYTES + header.client_id.len() + body.len());
    }
    if !R::VERSIONS.contains(&version) {
        return Err(Refusal::Unsupported { key, version });
    }
    let Some((mut request, _loan)) = caller.decode::<R>(body, version).await? else {
        return Ok(Reply::Close);
    };
    let mut amendment = None;
    tracing::trace!("{} v{version} from {}", R::NAME, caller.principal);
    let mut refusal = None;
    if caller.is_bound || R::IS_PRIVILEGED && !caller.listener_security.policy.nodes_are_anonymous {
        let guard = caller.guard(&service.image(), R::NAME);
        match request.authorize(&guard, version) {
            Authorization::Pass | Authorization::LeaveToHandler => {}
            Authorization::Amend(amend) => amendment = Some(Box::new((amend, guard))),
            Authorization::Refuse(response) => refusal = Some(response),
            Authorization::NoPeer => {
                tokio::time::sleep(BEFORE_NO_PEER).await;
                return Err(Refusal::NoPeer);
            }
        }
    }
    let is_amended = amendment.is_some();
    let reply = match refusal {
        Some(response) => Reply::Now(response),
        None => request.handle(service, caller, version).await,
    };
    if let Some(broker) = service.as_broker() {
        caller.charge_request_time(broker, !matches!(reply, Reply::Silent));
    }
    let (line, throttle_time_ms) = (caller.line.clone(), caller.throttle_time_ms());
    let finish = move |mut response: R::Response| {
        if let Some((amend, guard)) = amendment.map(|it| *it) {
            amend(&mut response, &guard);
        }
        if throttle_time_ms > 0 {
            response.set_throttle_time(throttle_time_ms);
        }
        let (chunks, error) = frame::encode_judged_response::<R>(&response, version, correlation_id);
        if let Some(line) = line {
            line.answered(R::NAME, chunks.iter().map(Chunk::size).sum(), error);
        }
        chunks
    };
    Ok(match reply {
        Reply::Now(response) => Reply::Now(finish(response)),
        Reply::Later(size, response) => Reply::Later(size, response.map(finish).boxed()),
        // With acks=0 there is no response, so closing the connection is the only way to report a denial.
        Reply::Silent if !is_amended => Reply::Silent,
        Reply::Silent | Reply::Close => Reply::Close,
    })
}

#[cfg(test)]
mod tests {
    use super::api_versions::Advertised;
    use super::*;

    #[test]
    fn the_docs_list_exactly_the_requests_that_are_served() {
        let lines = include_str!("../../../../docs/compatibility.md").lines();
        let rows =
            lines.map(|line| Vec::from_iter(line.split('|').map(str::trim))).filter(|it| it.len() == 7);
        let rows: Vec<_> =
            rows.filter_map(|it| Some((it[1].parse::<i16>().ok()?, it[3].to_owned(), it[4]))).collect();
        let mut served = Broker::versions();
        served.sort_by_key(|it| it.api_key);
        let served = served.iter().map(|it| (it.api_key, format!("{}-{}", it.min_version, it.max_version)));
        let listed = rows.iter().filter(|it| it.2 != "absent").map(|it| (it.0, it.1.clone()));
        assert_eq!(Vec::from_iter(listed), Vec::from_iter(served));
        assert!(rows.is_sorted_by(|a, b| a.0 < b.0), "a request is listed twice, or out of order");
    }
}

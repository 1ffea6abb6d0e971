//! Authorization of requests about the cluster as a whole, and of requests between nodes.

use std::collections::BTreeSet;

use cluster::security::Operation::*;
use cluster::security::{Guard, Principal, Resource};
use control::quorum::{JoinRequest, RaftRequest};
use wire::access::Permission;
use wire::inspect::ObserveRequest;
use wire::kafka::*;
use wire::mirror::FindEndsRequest;
use wire::peer::*;
use wire::share::{FindSubscriberRequest, ShareStateRequest, WriteDeadLettersRequest};
use wire::tiering::{CatalogRequest, PointStepRequest};

use super::{Authorization, Authorized, adding, sift, unless, whole, why};

macro_rules! for_anyone {
    ($($kind:ty),*) => {$(
        impl Authorized for $kind {
            fn authorize(&mut self, _: &Guard, _: i16) -> Authorization<Self::Response> {
                Authorization::Pass
            }
        }
    )*};
}

// DescribeCluster tells no more than Metadata does.
for_anyone!(ApiVersionsRequest, SaslHandshakeRequest, SaslAuthenticateRequest, DescribeClusterRequest);

macro_rules! for_nodes {
    ($($kind:ty),*) => {$(
        impl Authorized for $kind {
            const IS_PRIVILEGED: bool = true;

            fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
                guard.check_privilege(ClusterAction).map_or(Authorization::NoPeer, |()| Authorization::Pass)
            }
        }
    )*};
}

for_nodes!(
    ReplicaFetchRequest,
    ReplicaAckRequest,
    ReadCopyRequest,
    ObserveRequest,
    VerifyTransactionRequest,
    WriteMarkersRequest
);
for_nodes!(RaftRequest, JoinRequest, RegisterRequest, HeartbeatRequest, FetchMetadataRequest);
for_nodes!(AlterPartitionsRequest, AllocateProducerIdsRequest, AdministerRequest);
for_nodes!(DescribeVotersRequest, ChangeVotersRequest, FindEndsRequest, CatalogRequest, PointStepRequest);
for_nodes!(ShareStateRequest, FindSubscriberRequest, WriteDeadLettersRequest);

impl Authorized for ProbeRequest {
    const IS_PRIVILEGED: bool = true;

    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        match guard.check_privilege(ClusterAction) {
            Ok(()) => Authorization::Pass,
            Err(_) if self.takes_denial => {
                Authorization::Refuse(ProbeResponse { is_denied: true, ..Default::default() })
            }
            Err(_) => Authorization::NoPeer,
        }
    }
}

whole! { |_request, guard|
    AddRaftVoterRequest => guard.check_cluster(Alter), error_message;
    AlterPartitionReassignmentsRequest => guard.check_cluster(Alter), error_message;
    DescribeAclsRequest => guard.check_cluster(Describe), error_message;
    DescribeClientQuotasRequest => guard.check_cluster(DescribeConfigs), error_message;
    DescribeLogDirsRequest => guard.check_cluster(Describe);
    DescribeQuorumRequest => guard.check_cluster(Describe), error_message;
    DescribeUserScramCredentialsRequest => guard.check_cluster(Describe), error_message;
    ListConfigResourcesRequest => guard.check_cluster(DescribeConfigs);
    ListPartitionReassignmentsRequest => guard.check_cluster(Describe), error_message;
    RemoveRaftVoterRequest => guard.check_cluster(Alter), error_message;
    UnregisterBrokerRequest => guard.check_cluster(Alter), error_message;
    UnregisterControllerRequest => guard.check_cluster(Alter), error_message;
    UpdateFeaturesRequest => guard.check_cluster(Alter), error_message;
}

impl Authorized for ElectLeadersRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        unless(guard.check_cluster(Alter), |error_code| {
            let refuse =
                |&partition_id: &i32| PartitionResult { partition_id, error_code, error_message: None };
            let results =
                self.topic_partitions.take().into_iter().flatten().map(|it| ReplicaElectionResult {
                    topic: it.topic,
                    partition_result: it.partitions.iter().map(refuse).collect(),
                });
            ElectLeadersResponse {
                throttle_time_ms: 0,
                error_code,
                replica_election_results: results.collect(),
            }
        })
    }
}

impl Authorized for AlterReplicaLogDirsRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        unless(guard.check_cluster(Alter), |error_code| {
            let refuse =
                |&partition_index: &i32| AlterReplicaLogDirPartitionResult { partition_index, error_code };
            let results =
                self.dirs.drain(..).flat_map(|it| it.topics).map(|it| AlterReplicaLogDirTopicResult {
                    topic_name: it.name,
                    partitions: it.partitions.iter().map(refuse).collect(),
                });
            AlterReplicaLogDirsResponse { throttle_time_ms: 0, results: results.collect() }
        })
    }
}

impl Authorized for CreateAclsRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let leads_to_acting_as_a_node = self.creations.iter().any(|acl| {
            (acl.resource_type, acl.permission_type) == (Resource::Cluster as i8, Permission::Allow as i8)
                && [All, Alter, ClusterAction].iter().any(|&it| it as i8 == acl.operation)
        });
        let verdict =
            if leads_to_acting_as_a_node { guard.check_privilege(Alter) } else { guard.check_cluster(Alter) };
        unless(verdict, |error_code| CreateAclsResponse {
            throttle_time_ms: 0,
            results: vec![AclCreationResult { error_code, error_message: why() }; self.creations.len()],
        })
    }
}

impl Authorized for DeleteAclsRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        unless(guard.check_cluster(Alter), |error_code| {
            let refusal =
                DeleteAclsFilterResult { error_code, error_message: why(), matching_acls: Vec::new() };
            DeleteAclsResponse { throttle_time_ms: 0, filter_results: vec![refusal; self.filters.len()] }
        })
    }
}

impl Authorized for AlterClientQuotasRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let verdict = guard.check_cluster(AlterConfigs);
        let refuse = |it: QuotaAlteration, error_code| QuotaAlterationResult {
            error_code,
            error_message: why(),
            entity: it.entity,
        };
        adding(sift(&mut self.entries, |_| verdict, refuse), |it| &mut it.entries)
    }
}

impl Authorized for AlterUserScramCredentialsRequest {
    /// Whoever sets the password of a node's user, or of a super user, can become that user.
    const IS_PRIVILEGED: bool = true;

    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let users = BTreeSet::from_iter(
            self.deletions.iter().map(|it| &it.name).chain(self.upsertions.iter().map(|it| &it.name)),
        );
        let verdict = match users.iter().any(|user| guard.policy.is_privileged(&Principal::user(user))) {
            true => guard.check_privilege(Alter),
            false => guard.check_cluster(Alter),
        };
        unless(verdict, |error_code| {
            let refuse = |user: &String| AlteredUser { user: user.clone(), error_code, error_message: why() };
            AlterUserScramCredentialsResponse {
                throttle_time_ms: 0,
                results: users.into_iter().map(refuse).collect(),
            }
        })
    }
}

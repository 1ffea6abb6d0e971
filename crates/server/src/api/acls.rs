//! DescribeAcls, CreateAcls and DeleteAcls.

use std::sync::Arc;

use wire::access::AccessChange;
use wire::kafka::*;
use wire::peer::{Change, Outcome};
use wire::{ApiError, ErrorCode};

use super::broker::ADMIN_TIMEOUT_MS;
use super::{Broker, Caller, Handler, Reply};

/// Each filter is compared with every ACL, on the controller's thread.
const MAX_FILTERS: usize = 1000;

fn check_enforced(broker: &Broker) -> Result<(), ApiError> {
    let why = "No Authorizer is configured; set authorizer.class.name on every node";
    if broker.config.security.acls.is_enforced {
        Ok(())
    } else {
        Err(ErrorCode::SECURITY_DISABLED.because(why))
    }
}

fn check_filter(broker: &Broker, filter: &AclFilter) -> Result<(), ApiError> {
    check_enforced(broker)?;
    let why = "the filter has an unknown resource type, pattern type, operation or permission";
    if filter.is_valid() { Ok(()) } else { Err(ErrorCode::INVALID_REQUEST.because(why)) }
}

impl Handler<Broker> for DescribeAclsRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<DescribeAclsResponse> {
        let (image, checked) = (broker.replicas.image(), check_filter(broker, &self));
        let found = Vec::from_iter(image.access.acls.iter().filter(|it| checked.is_ok() && self.matches(it)));
        let resource = |it: &Acl| (it.resource_type, it.resource_pattern_type, it.resource_name.clone());
        let resources = found.chunk_by(|a, b| resource(a) == resource(b)).map(|acls| {
            let (resource_type, pattern_type, resource_name) = resource(acls[0]);
            let acls = acls.iter().map(|it| AclDescription {
                principal: it.principal.clone(),
                host: it.host.clone(),
                operation: it.operation,
                permission_type: it.permission_type,
            });
            DescribeAclsResource { resource_type, resource_name, pattern_type, acls: acls.collect() }
        });
        let (error_code, error_message) = ApiError::fields(&checked);
        Reply::Now(DescribeAclsResponse {
            throttle_time_ms: 0,
            error_code,
            error_message,
            resources: resources.collect(),
        })
    }
}

impl Handler<Broker> for CreateAclsRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<CreateAclsResponse> {
        let changes = self.creations.into_iter().map(|acl| {
            check_enforced(broker)?;
            acl.check().map_err(|why| ErrorCode::INVALID_REQUEST.because(why))?;
            Ok(Change::Access(AccessChange::AddAcl(acl)))
        });
        let outcomes = broker.administer(caller, changes.collect(), false, ADMIN_TIMEOUT_MS).await;
        let result =
            |it: &Outcome| AclCreationResult { error_code: it.error_code, error_message: it.message() };
        Reply::Now(CreateAclsResponse { throttle_time_ms: 0, results: outcomes.iter().map(result).collect() })
    }
}

impl Handler<Broker> for DeleteAclsRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<DeleteAclsResponse> {
        let count = self.filters.len();
        let changes = self.filters.into_iter().map(|filter| {
            check_filter(broker, &filter)?;
            if count > MAX_FILTERS {
                return Err(ErrorCode::POLICY_VIOLATION
                    .because(format!("send at most {MAX_FILTERS} filters at a time")));
            }
            Ok(Change::Access(AccessChange::RemoveAcls(filter)))
        });
        let outcomes = broker.administer(caller, changes.collect(), false, ADMIN_TIMEOUT_MS).await;
        let matching = |acl: Acl| DeleteAclsMatchingAcl {
            resource_type: acl.resource_type,
            resource_name: acl.resource_name,
            pattern_type: acl.resource_pattern_type,
            principal: acl.principal,
            host: acl.host,
            operation: acl.operation,
            permission_type: acl.permission_type,
            ..Default::default()
        };
        let results = outcomes.into_iter().map(|it| DeleteAclsFilterResult {
            error_code: it.error_code,
            error_message: it.message(),
            matching_acls: it.removed_acls.into_iter().map(matching).collect(),
        });
        Reply::Now(DeleteAclsResponse { throttle_time_ms: 0, filter_results: results.collect() })
    }
}

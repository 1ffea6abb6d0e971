//! Describes, creates and deletes ACLs.

use crate::{ErrorCode, message, request};

request!("DescribeAcls", key 29, versions 1..=3, flexible from 2, DescribeAclsRequest => DescribeAclsResponse);
request!("CreateAcls", key 30, versions 1..=3, flexible from 2, CreateAclsRequest => CreateAclsResponse);
request!("DeleteAcls", key 31, versions 1..=3, flexible from 2, DeleteAclsRequest => DeleteAclsResponse);

/// The request is one filter and nothing else.
pub type DescribeAclsRequest = AclFilter;

message! {
    #[derive(Eq, PartialOrd, Ord)]
    pub struct Acl {
        resource_type: i8,
        resource_name: String,
        resource_pattern_type: i8,
        principal: String,
        host: String,
        operation: i8,
        permission_type: i8,
    }

    /// `None` and 1 match anything.
    pub struct AclFilter {
        resource_type_filter: i8 = 1,
        resource_name_filter: Option<String>,
        pattern_type_filter: i8 = 1,
        principal_filter: Option<String>,
        host_filter: Option<String>,
        operation: i8 = 1,
        permission_type: i8 = 1,
    }

    pub struct DescribeAclsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        resources: Vec<DescribeAclsResource>,
    }

    pub struct DescribeAclsResource {
        resource_type: i8,
        resource_name: String,
        pattern_type: i8,
        acls: Vec<AclDescription>,
    }

    pub struct AclDescription {
        principal: String,
        host: String,
        operation: i8,
        permission_type: i8,
    }

    pub struct CreateAclsRequest {
        creations: Vec<Acl>,
    }

    pub struct CreateAclsResponse {
        throttle_time_ms: i32,
        results: Vec<AclCreationResult>,
    }

    pub struct AclCreationResult {
        error_code: ErrorCode,
        error_message: Option<String>,
    }

    pub struct DeleteAclsRequest {
        filters: Vec<AclFilter>,
    }

    pub struct DeleteAclsResponse {
        throttle_time_ms: i32,
        filter_results: Vec<DeleteAclsFilterResult>,
    }

    pub struct DeleteAclsFilterResult {
        error_code: ErrorCode,
        error_message: Option<String>,
        matching_acls: Vec<DeleteAclsMatchingAcl>,
    }

    pub struct DeleteAclsMatchingAcl {
        error_code: ErrorCode,
        error_message: Option<String>,
        resource_type: i8,
        resource_name: String,
        pattern_type: i8,
        principal: String,
        host: String,
        operation: i8,
        permission_type: i8,
    }
}

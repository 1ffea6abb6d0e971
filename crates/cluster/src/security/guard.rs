//! Authorizes one request, and logs its denials.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use wire::access::CLUSTER;
use wire::{ErrorCode, TopicId};

use super::{Operation, Principal, Resource};
use crate::config::AclConfig;
use crate::metadata::{Asker, Image};

/// The most denials that are logged for a request, which can name a million resources. The rest are
/// counted in one line.
const MAX_LOGGED: usize = 100;

#[derive(Debug, Default)]
pub struct Policy {
    pub acls: AclConfig,
    /// The principals as which this node calls other nodes, and so expects other nodes to call it.
    pub own_principals: BTreeSet<String>,
    /// Neither this listener nor the nodes' own listener can tell a node from any other caller.
    pub nodes_are_anonymous: bool,
}

impl Policy {
    pub fn is_super_user(&self, principal: &Principal) -> bool {
        self.acls.super_users.contains(principal.as_str())
    }

    /// Whether the principal may act as a node without any ACL.
    pub fn is_privileged(&self, principal: &Principal) -> bool {
        self.is_super_user(principal) || self.own_principals.contains(principal.as_str())
    }

    /// Whether ACLs apply to the principal.
    pub fn binds(&self, principal: &Principal) -> bool {
        self.acls.is_enforced && !self.is_super_user(principal)
    }
}

pub struct Guard {
    pub policy: Arc<Policy>,
    pub image: Arc<Image>,
    principal: Principal,
    host: IpAddr,
    request: &'static str,
    is_bound: bool,
    denials: AtomicUsize,
}

impl Guard {
    pub fn new(
        policy: Arc<Policy>,
        image: Arc<Image>,
        (principal, host): (Principal, IpAddr),
        request: &'static str,
    ) -> Self {
        Self {
            is_bound: policy.binds(&principal),
            policy,
            image,
            principal,
            host,
            request,
            denials: 0.into(),
        }
    }

    fn asker(&self) -> Asker<'_> {
        Asker { principal: self.principal.as_str(), host: self.host }
    }

    /// Checks without logging a denial. For filtering resources that the request did not name.
    pub fn allows(&self, operation: Operation, resource: Resource, name: &str) -> bool {
        !self.is_bound
            || (self.image.access.decide(self.asker(), operation, resource, name))
                .unwrap_or(self.policy.acls.allows_unlisted)
    }

    pub fn sees(&self, topic: &str) -> bool {
        self.allows(Operation::Describe, Resource::Topic, topic)
    }

    pub fn sees_id(&self, topic: TopicId) -> bool {
        !self.is_bound || self.image.topics.get(&topic).is_some_and(|it| self.sees(&it.name))
    }

    pub fn allows_on_cluster(&self, operation: Operation) -> bool {
        self.allows(operation, Resource::Cluster, CLUSTER)
    }

    pub fn allows_any(&self, operation: Operation, resource: Resource) -> bool {
        // Only wildcard ACLs match the empty name.
        self.allows(operation, resource, "")
            || self.image.access.allows_any(self.asker(), operation, resource)
    }

    pub fn check(&self, operation: Operation, resource: Resource, name: &str) -> Result<(), ErrorCode> {
        if self.allows(operation, resource, name) {
            Ok(())
        } else {
            Err(self.deny(operation, resource, name))
        }
    }

    pub fn check_cluster(&self, operation: Operation) -> Result<(), ErrorCode> {
        self.check(operation, Resource::Cluster, CLUSTER)
    }

    /// Authorizes a topic by name or by id. An unknown id is refused here, or a topic that is created a
    /// moment later would be served unchecked.
    pub fn check_topic(&self, operation: Operation, name: &str, id: TopicId) -> Result<(), ErrorCode> {
        let is_by_id = name.is_empty() && id != TopicId::ZERO;
        let name = if is_by_id { &self.image.find_topic(name, id)?.name } else { name };
        self.check(operation, Resource::Topic, name)
    }

    /// The name of a topic that exists, or is deleted and kept.
    pub fn name_of_kept(&self, id: TopicId) -> Result<&str, ErrorCode> {
        self.image.kept_topic(id).map(|topic| &*topic.name).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)
    }

    /// Authorizes acting as a node, or enabling someone else to. An absence of ACLs allows this only if nodes
    /// are anonymous, when anyone could act as a node anyway.
    pub fn check_privilege(&self, operation: Operation) -> Result<(), ErrorCode> {
        let by_acl = || self.image.access.decide(self.asker(), operation, Resource::Cluster, CLUSTER);
        let is_allowed = self.policy.is_privileged(&self.principal)
            || self.policy.nodes_are_anonymous && self.allows_on_cluster(operation)
            || self.policy.acls.is_enforced && by_acl() == Some(true);
        if is_allowed { Ok(()) } else { Err(self.deny(operation, Resource::Cluster, CLUSTER)) }
    }

    /// Logs a denial, and returns its code.
    pub fn deny(&self, operation: Operation, resource: Resource, name: &str) -> ErrorCode {
        if self.denials.fetch_add(1, Ordering::Relaxed) < MAX_LOGGED {
            let name = &name[..name.floor_char_boundary(300)];
            self.log(format_args!("{operation:?} on {resource:?} {name:?}"));
        }
        match resource {
            Resource::Topic => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
            Resource::Group => ErrorCode::GROUP_AUTHORIZATION_FAILED,
            Resource::TransactionalId => ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
            _ => ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
        }
    }

    fn log(&self, what: fmt::Arguments) {
        tracing::info!("audit: {} at {} is denied {what}, in {}", self.principal, self.host, self.request);
    }

    /// The caller's authorized operations on a resource, as the bit field of KIP-430.
    pub fn operations(&self, resource: Resource, name: &str) -> i32 {
        use Operation::*;
        let possible: &[Operation] = match resource {
            Resource::Topic => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Resource::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            _ => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
        };
        possible
            .iter()
            .filter(|&&it| self.allows(it, resource, name))
            .fold(0, |bits, &it| bits | 1 << it as i32)
    }

    pub fn cluster_operations(&self) -> i32 {
        if self.allows_on_cluster(Operation::Describe) {
            self.operations(Resource::Cluster, CLUSTER)
        } else {
            0
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if let more @ 1.. = self.denials.get_mut().saturating_sub(MAX_LOGGED) {
            self.log(format_args!("{more} more resources"));
        }
    }
}

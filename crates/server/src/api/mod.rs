//! Answers requests: one file for each, with a call down and the response. `access` says who may send it.

mod access;
mod acls;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_replica_log_dirs;
mod api_versions;
mod audit;
mod broker;
mod caller;
mod controller;
mod create_partitions;
mod create_topics;
mod decompression;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_topic_partitions;
mod dispatch;
mod elect_leaders;
mod features;
mod fetch;
mod find_coordinator;
mod groups;
mod init_producer_id;
mod inspect;
mod list_config_resources;
mod list_offsets;
mod list_partition_reassignments;
mod login;
mod metadata;
mod new_producers;
mod observe;
mod offset_for_leader_epoch;
mod operate;
mod produce;
mod quotas;
mod readers;
mod replica_fetch;
mod shipments;
pub mod stall;
mod transactions;
mod unregister_broker;
mod users;
mod voters;

use std::sync::Arc;
use std::time::Duration;

pub use api_versions::Identified;
pub use broker::Broker;
pub use caller::{Caller, ListenerSecurity, Signs};
pub use dispatch::{Audience, Refusal, Service, Visitor, each_request};
use futures_util::future::BoxFuture;

pub enum Reply<T> {
    Now(T),
    /// The connection goes on to the next request meanwhile. With the memory that waiting takes.
    Later(usize, BoxFuture<'static, T>),
    Silent,
    /// Closing is the only way to tell the client.
    Close,
}

/// A request that `S` answers. The next request on its connection begins once `handle` has returned.
trait Handler<S>: access::Authorized {
    fn handle(
        self,
        service: &Arc<S>,
        caller: &mut Caller,
        version: i16,
    ) -> impl Future<Output = Reply<Self::Response>> + Send;
}

fn millis(wire: i32) -> Duration {
    Duration::from_millis(wire.max(0).cast_unsigned().into())
}

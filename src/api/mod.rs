//! Answers requests: one file for each, with its authorization, a call down, and the response.

mod alter_configs;
mod alter_partition_reassignments;
mod alter_replica_log_dirs;
mod api_versions;
mod broker;
mod controller;
mod create_partitions;
mod create_topics;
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
mod metadata;
mod new_producers;
mod observe;
mod offset_for_leader_epoch;
mod operate;
mod produce;
mod readers;
mod replica_fetch;
mod transactions;
mod unregister_broker;
mod voters;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

pub use broker::Broker;
pub use dispatch::{Audience, Refusal, Service, Visitor, each_request};
use futures_util::future::BoxFuture;

use crate::controller::Presence;
use crate::replication::Feed;
use crate::security::{Access, Principal};
use crate::wire::Request;

/// What lasts as long as a connection.
pub struct Caller {
    pub principal: Principal,
    pub host: IpAddr,
    /// As its latest request gave it.
    pub client_id: String,
    /// The listener's name. Addresses in responses are those of the same listener.
    pub listener: Arc<str>,
    /// Other nodes use this listener, so it takes their requests too.
    pub may_be_peer: bool,
    writer: produce::Writer,
    feed: Option<Arc<Feed>>,
    presence: Option<Presence>,
}

impl Caller {
    pub fn new(host: IpAddr, listener: Arc<str>, may_be_peer: bool) -> Self {
        let (principal, client_id) = (Principal::Anonymous, String::new());
        Self {
            principal,
            host,
            client_id,
            listener,
            may_be_peer,
            writer: Default::default(),
            feed: None,
            presence: None,
        }
    }
}

pub enum Reply<T> {
    Now(T),
    /// The connection goes on to the next request meanwhile. With the memory that waiting takes.
    Later(usize, BoxFuture<'static, T>),
    Silent,
    /// Closing is the only way to tell the client.
    Close,
}

/// A request that `S` answers. The next request on its connection begins once `handle` has returned.
trait Handler<S>: Request {
    const NEEDS: Access;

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

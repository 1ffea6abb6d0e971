//! The requests that replicas send to each other.

use std::sync::Arc;

use wire::peer::{NudgeRequest, ReadCopyRequest, ReadCopyResponse, ReplicaFetchRequest};

use super::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for ReplicaFetchRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<Self::Response> {
        let feed = caller.feed.get_or_insert_default().clone();
        Reply::Later(0, Box::pin(feed.fetch(&broker.replicas, self).await))
    }
}

impl Handler<Broker> for NudgeRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<Self::Response> {
        if let Some(feed) = &caller.feed {
            feed.nudge(&broker.replicas, self).await;
        }
        Reply::Silent
    }
}

impl Handler<Broker> for ReadCopyRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<Self::Response> {
        Reply::Now(match broker.replicas.get(self.partition) {
            Some(replica) => replica.read_copy(self.from).await,
            None => ReadCopyResponse::default(),
        })
    }
}

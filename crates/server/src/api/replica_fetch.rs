//! The requests that replicas send to each other.

use std::sync::Arc;

use broker::replication::FetchSession;
use wire::peer::{ReadCopyRequest, ReadCopyResponse, ReplicaAckRequest, ReplicaFetchRequest};

use super::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for ReplicaFetchRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<Self::Response> {
        let session = caller.fetch_session.get_or_insert_with(|| FetchSession::new(&broker.replicas)).clone();
        Reply::Later(0, Box::pin(session.fetch(&broker.replicas, self).await))
    }
}

impl Handler<Broker> for ReplicaAckRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<Self::Response> {
        if let Some(session) = &caller.fetch_session {
            session.acknowledge(&broker.replicas, self).await;
        }
        Reply::Silent
    }
}

impl Handler<Broker> for ReadCopyRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<Self::Response> {
        Reply::Now(match broker.replicas.get(self.partition) {
            Some(replica) => replica.snapshot().read_copy(self.from).await,
            None => ReadCopyResponse::default(),
        })
    }
}

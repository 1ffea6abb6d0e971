//! DescribeClients and DisconnectClients, which `highwater clients` sends to every broker.

use std::sync::Arc;

use wire::clients::*;
use wire::{ErrorCode, Request};

use super::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for DescribeClientsRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<Self::Response> {
        let image = broker.replicas.image();
        let guard = caller.guard(&image, Self::NAME);
        let name_of = |id| image.topics.get(&id).map(|topic| &*topic.name).filter(|name| guard.sees(name));
        Reply::Now(broker.clients.describe(&self, name_of))
    }
}

impl Handler<Broker> for DisconnectClientsRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<Self::Response> {
        if self.filter == ClientFilter::default() {
            return Reply::Now(DisconnectClientsResponse {
                error_code: ErrorCode::INVALID_REQUEST,
                connections: 0,
            });
        }
        let connections = broker.clients.disconnect(&self.filter, caller.line.as_ref(), self.validate_only);
        if !self.validate_only {
            caller.audit(format_args!(
                "did Alter on Cluster: close {connections} connections of {}",
                self.filter
            ));
        }
        Reply::Now(DisconnectClientsResponse { error_code: ErrorCode::NONE, connections })
    }
}

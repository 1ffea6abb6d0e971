use std::sync::Arc;

use cluster::metadata::BrokerState;
use wire::kafka::{DescribeClusterBroker, DescribeClusterRequest, DescribeClusterResponse};
use wire::{ErrorCode, Request};

use super::{Broker, Caller, Handler, Reply};

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

impl Handler<Broker> for DescribeClusterRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        _: i16,
    ) -> Reply<DescribeClusterResponse> {
        let mut response = DescribeClusterResponse::default();
        if self.endpoint_type != BROKERS {
            response.error_code = match self.endpoint_type {
                CONTROLLERS => ErrorCode::MISMATCHED_ENDPOINT_TYPE,
                _ => ErrorCode::UNSUPPORTED_ENDPOINT_TYPE,
            };
            response.error_message = Some("this is a broker's listener; ask it about brokers".into());
            return Reply::Now(response);
        }
        let image = broker.replicas.image();
        for listed in image.brokers.values() {
            let is_fenced = listed.state == BrokerState::Fenced;
            if let Some(address) =
                listed.listeners.get(&*caller.listener).filter(|_| !is_fenced || self.include_fenced_brokers)
            {
                let (host, port, rack) = (address.host.clone(), address.port.into(), listed.rack.clone());
                response.brokers.push(DescribeClusterBroker {
                    broker_id: listed.id,
                    host,
                    port,
                    rack,
                    is_fenced,
                });
            }
        }
        response.cluster_id = image.cluster_id();
        response.controller_id = broker.controller_for_clients(&image);
        if self.include_cluster_authorized_operations {
            response.cluster_authorized_operations = caller.guard(&image, Self::NAME).cluster_operations();
        }
        Reply::Now(response)
    }
}

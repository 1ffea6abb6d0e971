use std::sync::Arc;

use wire::ErrorCode;
use wire::kafka::{ConfigResource, ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::broker_loggers::BROKER_LOGGER;
use super::{Broker, Caller, Handler, Reply};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;
const CLIENT_METRICS: i8 = 16;

impl Handler<Broker> for ListConfigResourcesRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, version: i16) -> Reply<Self::Response> {
        let (image, mut response) = (broker.replicas.image(), ListConfigResourcesResponse::default());
        if self
            .resource_types
            .iter()
            .any(|it| ![TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP].contains(it))
        {
            response.error_code = ErrorCode::UNSUPPORTED_VERSION;
            return Reply::Now(response);
        }
        let mut list = |resource_type, names: &mut dyn Iterator<Item = String>| {
            if version > 0 && (self.resource_types.is_empty() || self.resource_types.contains(&resource_type))
            {
                response
                    .config_resources
                    .extend(names.map(|resource_name| ConfigResource { resource_name, resource_type }));
            }
        };
        list(GROUP, &mut image.groups.keys().cloned());
        list(BROKER_LOGGER, &mut image.brokers.keys().map(ToString::to_string));
        list(BROKER, &mut image.brokers.keys().map(ToString::to_string));
        list(TOPIC, &mut image.topics_by_name.keys().cloned());
        Reply::Now(response)
    }
}

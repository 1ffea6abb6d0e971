use std::sync::Arc;

use wire::kafka::{ApiVersion, ApiVersionsRequest, ApiVersionsResponse, ProduceRequest};
use wire::{Chunk, ErrorCode, Request, frame};

use super::identity::Identified;
use super::{Caller, Handler, Reply, features};

pub trait Advertised {
    fn versions() -> Vec<ApiVersion>;
}

pub fn of<R: Request>() -> ApiVersion {
    // Older librdkafka stops compressing unless Produce is advertised from v0. Kafka does the same.
    let min_version = if R::KEY == ProduceRequest::KEY { 0 } else { *R::VERSIONS.start() };
    ApiVersion { api_key: R::KEY, min_version, max_version: *R::VERSIONS.end() }
}

/// The answer to an ApiVersions request that is too new. It uses v0, which every client can read.
pub fn too_new(correlation_id: i32) -> Vec<Chunk> {
    let response = ApiVersionsResponse {
        api_keys: vec![of::<ApiVersionsRequest>()],
        ..refusal(ErrorCode::UNSUPPORTED_VERSION)
    };
    frame::encode_response::<ApiVersionsRequest>(&response, 0, correlation_id)
}

fn refusal(error_code: ErrorCode) -> ApiVersionsResponse {
    ApiVersionsResponse { error_code, ..ApiVersionsResponse::default() }
}

impl<S: Advertised + Identified> Handler<S> for ApiVersionsRequest {
    async fn handle(self, service: &Arc<S>, caller: &mut Caller, version: i16) -> Reply<ApiVersionsResponse> {
        // Clients that wrap librdkafka report names of their own.
        let (name, release) = (&self.client_software_name, &self.client_software_version);
        caller.line.iter().filter(|_| !name.is_empty()).for_each(|line| line.runs(name, release));
        caller.is_librdkafka =
            name.starts_with("confluent-kafka") || name.contains("rdkafka") || release.contains("rdkafka");
        Reply::Now(match (self.cluster_id, self.node_id) {
            (Some(_), None) | (None, Some(_)) => refusal(ErrorCode::INVALID_REQUEST),
            // The client expects another cluster or node at this address.
            (Some(meant), Some(id)) if meant != service.image().cluster_id() || id != service.node() => {
                refusal(ErrorCode::REBOOTSTRAP_REQUIRED)
            }
            _ => {
                let mut response = ApiVersionsResponse { api_keys: S::versions(), ..Default::default() };
                features::advertise(&mut response, version, &service.image());
                response
            }
        })
    }
}

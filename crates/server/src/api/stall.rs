//! Wakes a transactional librdkafka producer that a quick restart of the whole cluster has left waiting.
//!
//! When every broker is down, librdkafka 2.16 discards its brokers, but still caches one of them as the
//! group's coordinator. `send_offsets_to_transaction` then waits for that broker, with no timeout. librdkafka
//! asks for the coordinator again only when a connection opens or closes, a second or more after it last
//! asked. So a broker that has just started closes any connection that looks like such a producer's idle
//! connection to its transaction coordinator.

use std::time::Duration;

use wire::Request;
use wire::kafka::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, ApiVersionsRequest, EndTxnRequest,
    InitProducerIdRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};

/// How long after the broker's start a new connection may be a stalled producer's. By default, librdkafka
/// waits up to 10 seconds before it reconnects.
pub const WINDOW: Duration = Duration::from_secs(30);
pub(super) const SILENCE: Duration = Duration::from_secs(2);

/// Whether a producer sends this request before it stalls. Any other request shows another use of the
/// connection.
pub(super) fn may_precede(key: i16) -> bool {
    [
        ApiVersionsRequest::KEY,
        SaslHandshakeRequest::KEY,
        SaslAuthenticateRequest::KEY,
        InitProducerIdRequest::KEY,
        AddOffsetsToTxnRequest::KEY,
        AddPartitionsToTxnRequest::KEY,
        EndTxnRequest::KEY,
    ]
    .contains(&key)
}

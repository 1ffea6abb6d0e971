//! Wakes a transactional librdkafka producer that a quick restart of the whole cluster has left waiting.
//!
//! When every broker is down, librdkafka 2.16 discards its brokers, but still caches one of them as the group's
//! coordinator. `send_offsets_to_transaction` then waits for that broker, with no timeout. It asks for the coordinator
//! again only when one of its connections opens or closes, a second or more after it last asked. So a broker that has
//! just started closes what looks like the idle connection of such a producer to its transaction coordinator.

use std::time::Duration;

use wire::Request;
use wire::kafka::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, ApiVersionsRequest, EndTxnRequest,
    InitProducerIdRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};

/// After the start. By default, librdkafka waits up to 10 seconds before it connects again.
pub const WINDOW: Duration = Duration::from_secs(30);
pub(super) const SILENCE: Duration = Duration::from_secs(2);

/// Any other request shows that the connection has another use.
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

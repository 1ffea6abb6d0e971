//! Kafka's protocol and Highwater's own messages, as bytes. Only `platform` does I/O.

pub mod access;
pub mod batch;
pub mod clients;
mod codec;
pub mod consumer_protocol;
pub mod deleted;
mod error_code;
mod fields;
pub mod frame;
mod ids;
pub mod inspect;
pub mod kafka;
mod macros;
pub mod mirror;
pub mod peer;
pub mod platform;
#[cfg(test)]
mod sample;
pub mod share;
pub mod tiering;

pub use codec::{Chunk, DecodeError, Field, Reader, Request, Wire, Writer, from_bytes, to_bytes};
pub use error_code::{ApiError, ErrorCode};
pub use fields::Records;
pub use ids::{
    BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionEpoch, PartitionId, ProducerId, TopicId, Uuid,
};

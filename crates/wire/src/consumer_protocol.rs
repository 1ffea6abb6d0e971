//! The subscriptions and assignments that consumers embed in the classic group protocol. Other kinds of
//! member, such as Kafka Connect's workers, have their own formats.

use bytes::Bytes;

use super::kafka::TopicPartitions;
use super::{DecodeError, Reader, Wire, Writer, message};

/// The protocol type of groups that use these formats.
pub const CONSUMER: &str = "consumer";

message! {
    pub struct Subscription {
        topics: Vec<String>,
        user_data: Option<Bytes>,
        owned_partitions: Vec<TopicPartitions> [1..],
        generation_id: i32 [2..] = -1,
        rack_id: Option<String> [3..],
    }

    pub struct Assignment {
        assigned_partitions: Vec<TopicPartitions>,
        user_data: Option<Bytes>,
    }
}

/// Later versions only add fields at the end, so any version can be read.
pub fn decode<T: Wire>(bytes: &Bytes) -> Result<T, DecodeError> {
    let reader = &mut Reader::new(bytes.clone(), 0, false);
    reader.version = i16::read(reader)?;
    T::read(reader)
}

pub fn encode(message: &impl Wire, version: i16) -> Bytes {
    let mut writer = Writer::new(version, false);
    version.write(&mut writer);
    message.write(&mut writer);
    writer.into_bytes()
}

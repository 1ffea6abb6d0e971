//! Ends a transaction on some partitions. Only operators' tools send this; Highwater's coordinators use
//! `peer::WriteMarkersRequest`.

use super::PartitionError;
use crate::{LeaderEpoch, ProducerId, message, request};

request!("WriteTxnMarkers", key 27, versions 1..=2, flexible from 1,
    WriteTxnMarkersRequest => WriteTxnMarkersResponse);

message! {
    pub struct WriteTxnMarkersRequest {
        markers: Vec<WritableTxnMarker>,
    }

    pub struct WritableTxnMarker {
        producer_id: ProducerId,
        producer_epoch: i16,
        transaction_result: bool,
        topics: Vec<WritableTxnMarkerTopic>,
        coordinator_epoch: LeaderEpoch,
        transaction_version: i8 [2..],
    }

    pub struct WritableTxnMarkerTopic {
        name: String,
        partition_indexes: Vec<i32>,
    }
}

message! {
    pub struct WriteTxnMarkersResponse {
        markers: Vec<WritableTxnMarkerResult>,
    }

    pub struct WritableTxnMarkerResult {
        producer_id: ProducerId,
        topics: Vec<WritableTxnMarkerTopicResult>,
    }

    pub struct WritableTxnMarkerTopicResult {
        name: String,
        partitions: Vec<PartitionError>,
    }
}

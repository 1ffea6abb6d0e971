//! Keeps a broker's image of the cluster up to date.

use std::time::Duration;

use bytes::BytesMut;
use tokio::sync::watch;
use wire::peer::{FetchMetadataRequest, FetchMetadataResponse};
use wire::platform::Platform;
use wire::{DecodeError, Uuid};

use super::Line;
use crate::metadata::{Batch, Cluster, Image};

const WAIT: Duration = Duration::from_secs(2);
const LIMIT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum MetadataError {
    #[error(
        "the controllers hold another cluster's metadata, or have lost this one's; correct \
         controller.quorum.voters, restore their disks, or run `highwater quorum recover`. To join them without \
         this node's records, empty its directories"
    )]
    Foreign,
    #[error("an operator has made a new quorum, which must hear what this broker holds; start it again")]
    Renewed,
    #[error("the controller's metadata cannot be read: {0}")]
    Unreadable(#[from] DecodeError),
}

/// Fetches the metadata and publishes each new image. `known` identifies the cluster that this node's logs
/// belong to, if any.
pub async fn follow_metadata(
    platform: &Platform,
    mut line: Line,
    known: Cluster,
    images: &watch::Sender<Image>,
) -> MetadataError {
    let mut image = Image::default();
    image.cluster = known;
    loop {
        let present = match catch_up(platform, &mut line, &mut image).await {
            Ok(present) => present,
            Err(error) => return error,
        };
        // A snapshot may be slightly old. Publish only after catching up, because a broker treats its first
        // image as current.
        if image.version > images.borrow().version && image.version >= present {
            line.controllers.note_metadata(image.version);
            images.send_replace(image.clone());
        }
    }
}

/// Fetches once, and applies the response to `image`. Returns the controller's version after a snapshot,
/// and otherwise 0.
async fn catch_up(platform: &Platform, line: &mut Line, image: &mut Image) -> Result<u64, MetadataError> {
    let (Cluster { origin, generation, .. }, version) = (image.cluster, image.version);
    line.controllers.demand_generation(generation);
    let request = FetchMetadataRequest {
        origin,
        version,
        wait_ms: WAIT.as_millis() as u32,
        generation,
        takes_pieces: true,
        held: Default::default(),
    };
    let response = fetch_whole(line, request).await;
    if response.error_code.is_error() {
        return Err(MetadataError::Foreign);
    }
    line.controllers.learn(response.voters);
    for batch in response.batches {
        if response.is_snapshot {
            *image = platform.compute(|| Batch::decode(batch).map(Image::from_snapshot)).await?;
        } else {
            assert!(image.replay(Batch::decode(batch)?), "the controller sends batches in order");
        }
    }
    if version > 0 && image.cluster.generation != generation {
        return Err(MetadataError::Renewed);
    }
    Ok(response.present_version)
}

/// Fetches metadata. If the response is a snapshot in pieces, fetches and joins them all.
async fn fetch_whole(line: &mut Line, mut request: FetchMetadataRequest) -> FetchMetadataResponse {
    let mut whole = BytesMut::new();
    loop {
        let response = line.ask(&request, LIMIT).await;
        if response.snapshot == Uuid::ZERO {
            return response;
        }
        if response.snapshot != request.held.0 {
            whole.clear();
        }
        response.batches.iter().for_each(|piece| whole.extend_from_slice(piece));
        if !response.has_more {
            return FetchMetadataResponse { batches: vec![whole.freeze()], ..response };
        }
        request.held = (response.snapshot, whole.len() as u64);
    }
}

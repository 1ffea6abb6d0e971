//! Keeps a broker's image of the cluster up to date.

use std::time::Duration;

use tokio::sync::watch;

use super::Line;
use crate::metadata::{Batch, Cluster, Image};
use crate::wire::DecodeError;
use crate::wire::peer::FetchMetadataRequest;

const WAIT: Duration = Duration::from_secs(2);
/// Enough for the snapshot of a large cluster.
const LIMIT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum MetadataError {
    #[error(
        "the controllers hold another cluster's metadata, or have lost this one's; correct \
         controller.quorum.voters or restore their disks, or empty this node's directories to join them"
    )]
    Foreign,
    #[error("an operator has made a new quorum, which must hear what this broker holds; start it again")]
    Renewed,
    #[error("the controller's metadata cannot be read: {0}")]
    Unreadable(#[from] DecodeError),
}

/// Publishes each new image. `known` names the history that this node's logs belong to, if any.
pub async fn follow_metadata(mut line: Line, known: Cluster, images: &watch::Sender<Image>) -> MetadataError {
    let mut image = Image::default();
    image.cluster = known;
    loop {
        if let Err(error) = catch_up(&mut line, &mut image).await {
            return error;
        }
        if image.version > images.borrow().version {
            images.send_replace(image.clone());
        }
    }
}

async fn catch_up(line: &mut Line, image: &mut Image) -> Result<(), MetadataError> {
    let (Cluster { origin, generation, .. }, version) = (image.cluster, image.version);
    line.controllers.demand_generation(generation);
    let request = FetchMetadataRequest { origin, version, wait_ms: WAIT.as_millis() as u32, generation };
    let response = line.ask(&request, LIMIT).await;
    if response.error_code.is_error() {
        return Err(MetadataError::Foreign);
    }
    line.controllers.learn(response.voters);
    for batch in response.batches {
        let batch = Batch::decode(batch)?;
        if response.is_snapshot {
            *image = Image::from_snapshot(batch);
        } else {
            assert!(image.replay(batch), "the controller sends batches in order");
        }
    }
    if version > 0 && image.cluster.generation != generation {
        return Err(MetadataError::Renewed);
    }
    Ok(())
}

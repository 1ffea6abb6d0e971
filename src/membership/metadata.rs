//! Keeps a broker's image of the cluster up to date.

use std::time::Duration;

use tokio::sync::watch;

use super::Line;
use crate::metadata::{Batch, Image};
use crate::wire::peer::FetchMetadataRequest;
use crate::wire::{DecodeError, Uuid};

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
    #[error("the controller's metadata cannot be read: {0}")]
    Unreadable(#[from] DecodeError),
}

/// Publishes each new image. `origin` names the history that this node's logs belong to, if any.
pub async fn follow_metadata(mut line: Line, origin: Uuid, images: &watch::Sender<Image>) -> MetadataError {
    let mut image = Image::default();
    image.cluster.origin = origin;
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
    let (origin, version) = (image.cluster.origin, image.version);
    let response =
        line.ask(&FetchMetadataRequest { origin, version, wait_ms: WAIT.as_millis() as u32 }, LIMIT).await;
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
    Ok(())
}

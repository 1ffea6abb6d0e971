//! Sends a metadata snapshot to brokers in pieces, so that no response is too large or takes too long.

use std::time::{Duration, Instant};

use bytes::Bytes;
use cluster::metadata::PIECE_BYTES;
use wire::peer::{FetchMetadataRequest, FetchMetadataResponse};
use wire::{Uuid, platform};

use super::Driver;

const KEPT_FOR: Duration = Duration::from_secs(30);

/// An encoded snapshot, cached so that brokers that start together share it.
pub struct Offer {
    id: Uuid,
    version: u64,
    bytes: Bytes,
    used_at: Instant,
}

impl Driver {
    pub(super) async fn add_snapshot(
        &self,
        request: &FetchMetadataRequest,
        response: &mut FetchMetadataResponse,
    ) {
        let mut kept = self.offer.lock().await;
        // Replacing the cached snapshot would restart other brokers' downloads, so keep it while the batches
        // that follow it are still available.
        let is_of_use = |it: &Offer| {
            let can_be_followed = self.quorum.applied().borrow().batches_since(it.version).is_some();
            it.id == request.held.0 || request.takes_pieces && it.version > request.version && can_be_followed
        };
        let offer = match kept.take().filter(is_of_use) {
            Some(offer) => offer,
            None => {
                let image = self.quorum.image();
                let (id, version) = (Uuid::random(&*self.platform.host), image.version);
                let bytes = self.platform.compute(move || image.snapshot().encode()).await;
                Offer { id, version, bytes, used_at: platform::now() }
            }
        };
        let Offer { id, bytes, .. } = kept.insert(Offer { used_at: platform::now(), ..offer });
        let start = if *id == request.held.0 { bytes.len().min(request.held.1 as usize) } else { 0 };
        let end = if request.takes_pieces { bytes.len().min(start + PIECE_BYTES) } else { bytes.len() };
        (response.is_snapshot, response.batches) = (true, vec![bytes.slice(start..end)]);
        (response.snapshot, response.has_more) = (*id, end < bytes.len());
        response.present_version = self.quorum.image().version;
    }

    pub(super) fn drop_idle_snapshot(&self) {
        if let Ok(mut offer) = self.offer.try_lock() {
            offer.take_if(|it| platform::now() > it.used_at + KEPT_FOR);
        }
    }
}
